//! The settings of a credential.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use afresh_core::{Input, Role, Spec};
use azure_core::http::ClientOptions;
use secrecy::SecretString;

use super::authority::token_url;
use super::credential::Credential;
use super::endpoint::Endpoint;
use super::environment;
use super::proxy::Proxy;
use super::source::Source;
use crate::{Error, Token};

/// Sets up a [`Credential`].
///
/// ```no_run
/// # let (tenant_id, client_id) = ("", "");
/// let credential = afresh::azure::Builder::certificate(tenant_id, client_id, "/certs/tls.crt")
///     .key_file("/certs/tls.key")
///     .send_chain(true)
///     .build()?;
/// # Ok::<(), afresh::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "it does nothing until you call `build`"]
pub struct Builder {
    tenant_id: String,
    client_id: String,
    proof: Input,
    key_file: Option<PathBuf>,
    password: Option<SecretString>,
    password_file: Option<PathBuf>,
    send_chain: bool,
    fallback_period: Duration,
    client_options: ClientOptions,
}

impl Builder {
    /// For the client certificate at `path`: PEM or PKCS#12, with its RSA key and any chain.
    pub fn certificate(tenant_id: &str, client_id: &str, path: impl AsRef<Path>) -> Self {
        Self::new(tenant_id, client_id, Input::new(path.as_ref(), Role::Cert))
    }

    /// For the federated token at `path`. The settings for certificates have no effect on it.
    ///
    /// If `AZURE_FEDERATED_TOKEN_FILE` names that path, an identity binding applies as for
    /// [`from_env`](Self::from_env).
    pub fn workload_identity(tenant_id: &str, client_id: &str, path: impl AsRef<Path>) -> Self {
        Self::new(tenant_id, client_id, Input::new(path.as_ref(), Role::Token))
    }

    /// From the variables that the Azure SDKs read. An empty one counts as unset.
    ///
    /// | Variable | Meaning |
    /// |---|---|
    /// | `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` | Required |
    /// | `AZURE_CLIENT_CERTIFICATE_PATH` | As for [`certificate`](Self::certificate) |
    /// | `AZURE_CLIENT_CERTIFICATE_PASSWORD` | As for [`password`](Self::password) |
    /// | `AZURE_CLIENT_SEND_CERTIFICATE_CHAIN` | `1` or `true`: [`send_chain`](Self::send_chain) |
    /// | `AZURE_FEDERATED_TOKEN_FILE` | A workload identity, if no certificate is named |
    /// | `AZURE_KUBERNETES_TOKEN_PROXY` | With an AKS identity binding, where that token goes. The transport of [`client_options`](Self::client_options) is then not used |
    /// | `AZURE_KUBERNETES_SNI_NAME`, `AZURE_KUBERNETES_CA_FILE`, `AZURE_KUBERNETES_CA_DATA` | How that proxy is verified |
    ///
    /// # Errors
    ///
    /// If a required variable is unset, or neither file is named.
    pub fn from_env() -> Result<Self, Error> {
        if let Some(path) = environment::path("AZURE_CLIENT_CERTIFICATE_PATH") {
            return Self::from_env_with_certificate(path);
        }
        let (tenant_id, client_id) = application()?;
        let path = environment::path("AZURE_FEDERATED_TOKEN_FILE").ok_or_else(|| {
            Error::config(
                "set AZURE_CLIENT_CERTIFICATE_PATH or AZURE_FEDERATED_TOKEN_FILE; \
                 for a client secret or a managed identity, use azure_identity",
            )
        })?;
        Ok(Self::workload_identity(&tenant_id, &client_id, path))
    }

    /// Like [`from_env`](Self::from_env), with the certificate at `path` whatever files the
    /// variables name.
    ///
    /// # Errors
    ///
    /// If a required variable is unset.
    pub fn from_env_with_certificate(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (tenant_id, client_id) = application()?;
        Ok(Self {
            password: environment::text("AZURE_CLIENT_CERTIFICATE_PASSWORD")?.map(Into::into),
            send_chain: environment::is_true("AZURE_CLIENT_SEND_CERTIFICATE_CHAIN")?,
            ..Self::certificate(&tenant_id, &client_id, path)
        })
    }

    /// Takes the key from a file of its own, as a Kubernetes TLS Secret has it.
    pub fn key_file(self, path: impl AsRef<Path>) -> Self {
        Self { key_file: Some(path.as_ref().into()), ..self }
    }

    /// Opens a PKCS#12 file or an encrypted PKCS#8 key.
    pub fn password(self, password: &str) -> Self {
        Self { password: Some(password.into()), password_file: None, ..self }
    }

    /// Like [`password`](Self::password), from a file that may rotate with the certificate.
    pub fn password_file(self, path: impl AsRef<Path>) -> Self {
        Self { password_file: Some(path.as_ref().into()), password: None, ..self }
    }

    /// Sends the chain as `x5c`, which trust by subject name and issuer needs. Off by default.
    pub fn send_chain(self, send_chain: bool) -> Self {
        Self { send_chain, ..self }
    }

    /// How long a replaced certificate may be used as a fallback while Entra refuses the newer one.
    /// The default is 24 hours, and zero turns the fallback off.
    pub fn fallback_period(self, fallback_period: Duration) -> Self {
        Self { fallback_period, ..self }
    }

    /// The cloud, transport, retries and policies of token requests.
    ///
    /// With no cloud set, the authority is `AZURE_AUTHORITY_HOST`, or else the public cloud's.
    pub fn client_options(self, client_options: ClientOptions) -> Self {
        Self { client_options, ..self }
    }

    /// Reads the files and starts to follow them. It blocks for the first read, and sends nothing.
    ///
    /// # Errors
    ///
    /// If a setting is malformed, a file is unusable now, or the key is not RSA.
    pub fn build(mut self) -> Result<Arc<Credential>, Error> {
        if self.client_id.is_empty() || !self.client_id.chars().all(|c| c.is_ascii_graphic()) {
            return Err(Error::config("the client ID (AZURE_CLIENT_ID) is empty or has spaces"));
        }
        let authority = environment::text("AZURE_AUTHORITY_HOST")?;
        let cloud = self.client_options.cloud.as_deref();
        let mut url = token_url(cloud, authority.as_deref().map(str::trim), &self.tenant_id)?;
        let mut proxy_ca = None;
        // With an identity binding, the pod's token must go to the proxy: Entra would refuse it.
        let is_of_pod = self.proof.role == Role::Token
            && environment::path("AZURE_FEDERATED_TOKEN_FILE").as_ref() == Some(&self.proof.path);
        if is_of_pod && let Some(proxy) = Proxy::from_env()? {
            url = proxy.redirect(&url);
            (self.client_options.transport, proxy_ca) = Some(proxy.open()?).unzip();
        }

        let source = if self.proof.role == Role::Token {
            Source::Federated(Token::watch(&self.proof.path)?)
        } else {
            let mut spec = Spec::new(vec![self.proof]);
            spec.inputs.extend(self.key_file.map(|path| Input::new(path, Role::Key)));
            spec.inputs.extend(self.password_file.map(|path| Input::new(path, Role::Password)));
            spec.password = self.password;
            Source::certificate(spec, self.send_chain, self.fallback_period)?
        };
        let endpoint = Endpoint::new(url, self.client_id, self.client_options)?;
        Ok(Credential::new(source, endpoint, proxy_ca))
    }

    fn new(tenant_id: &str, client_id: &str, proof: Input) -> Self {
        Self {
            // A value taken from a Secret often ends in a line break.
            tenant_id: tenant_id.trim().to_owned(),
            client_id: client_id.trim().to_owned(),
            proof,
            key_file: None,
            password: None,
            password_file: None,
            send_chain: false,
            fallback_period: Duration::from_secs(24 * 3600),
            client_options: ClientOptions::default(),
        }
    }
}

/// The tenant and the client ID.
fn application() -> Result<(String, String), Error> {
    Ok((environment::required("AZURE_TENANT_ID")?, environment::required("AZURE_CLIENT_ID")?))
}

impl Credential {
    /// Short for [`Builder::from_env`] and [`Builder::build`].
    ///
    /// # Errors
    ///
    /// As for those two.
    pub fn from_env() -> Result<Arc<Self>, Error> {
        Builder::from_env()?.build()
    }
}
