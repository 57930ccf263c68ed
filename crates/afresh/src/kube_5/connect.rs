//! Builds a plain kube client, with its own connections, from the current credentials.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::client::AuthError;
use kube::config::{Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use super::credentials::Credentials;
use crate::{Error, ErrorKind};

pub(super) type Configure = Box<dyn Fn(&mut kube::Config) + Send + Sync>;

/// Blocks while an exec plugin runs. Opens no connection yet.
pub(super) fn connect(
    credentials: &Credentials,
    configure: Option<&Configure>,
) -> Result<kube::Client, Error> {
    let settings = &credentials.settings;
    let refused = |cause: String| Error::new(ErrorKind::Config, Some(&settings.origin), cause);
    let mut config = kube::Config::try_from(self_contained(credentials))
        .map_err(|cause| refused(cause.to_string()))?;
    if config.cluster_url.scheme().is_none() || config.cluster_url.host().is_none() {
        return Err(refused("the server is not a URL; write it as https://HOST:PORT".into()));
    }
    if settings.is_in_cluster {
        config.proxy_url = None;
    }
    if let Some(configure) = configure {
        configure(&mut config);
    }
    kube::Client::try_from(config).map_err(|cause| refused(describe(cause)))
}

/// A kubeconfig that names no file, so that kube reads nothing that we have not checked.
fn self_contained(credentials: &Credentials) -> Kubeconfig {
    let settings = &credentials.settings;
    let (mut cluster, mut user) = (settings.cluster.clone(), settings.user.clone());
    cluster.certificate_authority = None;
    cluster.certificate_authority_data = credentials
        .authorities
        .as_ref()
        .map(|authorities| encode_certificates(&authorities.get().0));
    (user.client_certificate, user.client_key) = (None, None);
    if let Some(pair) = credentials.pair.as_ref().map(|pair| pair.get()) {
        user.client_certificate_data = Some(encode_certificates(pair.chain()));
        user.client_key_data = Some(encode_key(pair.key()).into());
    }
    if credentials.token.is_some() {
        // We send the token, and it wins over a plugin as it would in kube.
        (user.token, user.token_file, user.exec) = (None, None, None);
    }
    let name = || "afresh".to_owned();
    let namespace = settings.namespace.clone();
    let context = Context { cluster: name(), user: Some(name()), namespace, ..Context::default() };
    Kubeconfig {
        clusters: vec![NamedCluster { name: name(), cluster: Some(cluster), ..Default::default() }],
        auth_infos: vec![NamedAuthInfo {
            name: name(),
            auth_info: Some(user),
            ..Default::default()
        }],
        contexts: vec![NamedContext { name: name(), context: Some(context), ..Default::default() }],
        current_context: Some(name()),
        ..Kubeconfig::default()
    }
}

fn encode_certificates(certificates: &[CertificateDer<'_>]) -> String {
    STANDARD.encode(certificates.iter().map(|der| pem("CERTIFICATE", der)).collect::<String>())
}

fn encode_key(key: &PrivateKeyDer<'_>) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    STANDARD.encode(Zeroizing::new(pem(label, key.secret_der())).as_bytes())
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

/// Describes the error. kube's own messages for proxy errors contain the proxy's password.
fn describe(error: kube::Error) -> String {
    match error {
        kube::Error::ProxyProtocolDisabled { protocol_feature, .. } => format!(
            "proxy-url or HTTPS_PROXY names a proxy that needs a build with the Cargo feature \
             {protocol_feature}; add the API server to NO_PROXY, or turn the feature on"
        ),
        kube::Error::ProxyProtocolUnsupported { .. } => {
            "the proxy in proxy-url or HTTPS_PROXY must start with http://, https:// or socks5://"
                .into()
        }
        error => without_plugin_output(error).to_string(),
    }
}

/// kube's errors hold a plugin's environment and output, and so perhaps a credential.
pub(super) fn without_plugin_output(error: kube::Error) -> kube::Error {
    let of_plugin = match &error {
        kube::Error::Auth(error) => Some(error),
        // kube's middleware wraps the error when it runs the plugin again later.
        kube::Error::Service(error) => error.downcast_ref(),
        _ => None,
    };
    let cause = match of_plugin {
        Some(AuthError::AuthExecRun { out, .. }) => {
            format!("the exec plugin ended with {}; run it by hand to see why", out.status)
        }
        Some(AuthError::AuthExecParse(_)) => {
            "the exec plugin did not print an ExecCredential".into()
        }
        _ => return error,
    };
    kube::Error::Auth(AuthError::AuthExec(cause))
}
