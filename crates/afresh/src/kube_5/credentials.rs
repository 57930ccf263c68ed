//! The CA, the client certificate and the token that one version of the settings leads to.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::{File, Input, Material, Pair, Role, Spec};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::crypto::CryptoProvider;
use secrecy::ExposeSecret;
use zeroize::Zeroizing;

use super::settings::Settings;
use crate::status::{Bundle, Health};
use crate::{Changed, Error, ErrorKind, Live, Token, provider};

pub(super) struct Credentials {
    pub(super) settings: Arc<Settings>,
    pub(super) authorities: Option<Live<Bundle>>,
    pub(super) pair: Option<Live<Pair>>,
    pub(super) token: Option<Live<Token>>,
}

impl Credentials {
    /// Reads what `settings` embed, and starts to follow the files that they name. Blocks.
    ///
    /// A credential whose source has not changed is reused from `older`, with its last good value.
    pub(super) fn open(settings: Arc<Settings>, older: Option<&Self>) -> Result<Self, Error> {
        let provider = provider::process_default()?;
        let authorities = match older.filter(|old| ca_source(&old.settings) == ca_source(&settings))
        {
            Some(old) => old.authorities.clone(),
            None => authorities(&settings)?,
        };
        let pair = match older.filter(|old| pair_source(&old.settings) == pair_source(&settings)) {
            Some(old) => old.pair.clone(),
            None => pair(&settings, &provider)?,
        };
        let token = match older.filter(|old| old.has_token_of(&settings)) {
            Some(old) => old.token.clone(),
            None => token(&settings)?,
        };
        Ok(Self { settings, authorities, pair, token })
    }

    /// Whether our token was read from the file that `settings` name.
    fn has_token_of(&self, settings: &Settings) -> bool {
        let inline = self.settings.user.token.as_ref().map(ExposeSecret::expose_secret);
        self.settings.user.token_file == settings.user.token_file
            && settings.user.token_file.is_some()
            && self
                .token
                .as_ref()
                .is_some_and(|it| Some(it.get().expose()) != inline.map(str::trim))
    }

    /// Whether we authenticate through kube's exec plugin.
    pub(super) fn is_from_plugin(&self) -> bool {
        self.token.is_none() && self.settings.user.exec.is_some()
    }

    /// Grows with each change that needs new connections. A token needs none.
    pub(super) fn tls_version(&self) -> u64 {
        self.authorities.as_ref().map_or(0, Live::version)
            + self.pair.as_ref().map_or(0, Live::version)
    }

    pub(super) fn start_refresh(&self) -> impl Iterator<Item = Changed> {
        let authorities = self.authorities.as_ref().map(Live::start_refresh);
        let pair = self.pair.as_ref().map(Live::start_refresh);
        let token = self.token.as_ref().map(Live::start_refresh);
        [authorities, pair, token].into_iter().flatten()
    }

    pub(super) fn health(&self) -> impl Iterator<Item = &Arc<Health>> {
        let pair = self.pair.iter().map(Live::health);
        let others = self.authorities.iter().map(Live::health);
        pair.chain(others).chain(self.token.iter().map(Live::health))
    }

    /// Checks the dates of a certificate that came with new settings, as the watcher does for a
    /// file.
    pub(super) fn check_successor_of(&self, older: &Self) -> Result<(), Error> {
        let (Some(new), Some(old)) = (&self.pair, &older.pair) else { return Ok(()) };
        let (new, old, now) = (new.get(), old.get(), SystemTime::now());
        let (new, old) = (new.leaf(), old.leaf());
        let origin = &self.settings.origin;
        if new != old && new.not_before > now {
            let cause = "the client certificate is not valid yet";
            return Err(Error::new(ErrorKind::NotReady, Some(origin), cause));
        }
        if new.not_after < now && new.not_after < old.not_after {
            return Err(Error::invalid(origin, "the client certificate has expired"));
        }
        Ok(())
    }
}

fn ca_source(Settings { cluster, .. }: &Settings) -> [Option<&str>; 2] {
    [cluster.certificate_authority.as_deref(), cluster.certificate_authority_data.as_deref()]
}

fn pair_source(Settings { user, .. }: &Settings) -> [Option<&str>; 4] {
    [
        user.client_certificate.as_deref(),
        user.client_certificate_data.as_deref(),
        user.client_key.as_deref(),
        user.client_key_data.as_ref().map(ExposeSecret::expose_secret),
    ]
}

fn authorities(settings: &Settings) -> Result<Option<Live<Bundle>>, Error> {
    let cluster = &settings.cluster;
    if let Some(data) = &cluster.certificate_authority_data {
        let field = "certificate-authority-data";
        let certificates = embedded(settings, field, data)?.certificates();
        if certificates.is_empty() {
            return Err(Error::invalid(&settings.origin, format_args!("{field}: no certificate")));
        }
        return Ok(Some(Live::fixed(Bundle(certificates))));
    }
    cluster.certificate_authority.as_ref().map(Live::authorities).transpose()
}

/// Embedded data wins over a path, as in kube.
fn pair(settings: &Settings, provider: &CryptoProvider) -> Result<Option<Live<Pair>>, Error> {
    let user = &settings.user;
    let cert_data = user.client_certificate_data.as_deref();
    let cert_data = cert_data.map(|data| embedded(settings, "client-certificate-data", data));
    let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let key_data = key_data.map(|data| embedded(settings, "client-key-data", data));
    let (origin, keys) = (settings.origin.clone(), provider.key_provider);
    let join = move |cert: &Material, key: &Material| {
        Pair::new(cert, key, Some(keys)).map_err(|problem| Error::invalid(&origin, problem))
    };
    let (cert_file, key_file) = (&user.client_certificate, &user.client_key);
    Ok(Some(match (cert_data.transpose()?, key_data.transpose()?, cert_file, key_file) {
        (None, None, None, None) => return Ok(None),
        (Some(cert), Some(key), _, _) => Live::fixed(join(&cert, &key)?),
        (Some(cert), None, _, Some(key)) => {
            half_in_file(key, provider, move |key| join(&cert, key))?
        }
        (None, Some(key), Some(cert), _) => {
            half_in_file(cert, provider, move |cert| join(cert, &key))?
        }
        (None, None, Some(cert), Some(key)) => {
            both_in_files(cert.as_ref(), key.as_ref(), provider)?
        }
        _ => {
            let cause = "the user needs both a client certificate and its key, or neither";
            return Err(Error::invalid(&settings.origin, cause));
        }
    }))
}

fn both_in_files(cert: &Path, key: &Path, provider: &CryptoProvider) -> Result<Live<Pair>, Error> {
    let mut spec = Spec::new(vec![Input::new(cert, Role::Cert), Input::new(key, Role::Key)]);
    spec.keys = Some(provider.key_provider);
    spec.signatures = Some(provider.signature_verification_algorithms);
    let unpaired = Error::invalid(cert, "holds no certificate for the key");
    Live::from_spec(spec, move |version| version.pairs().first().cloned().ok_or(unpaired.clone()))
}

fn half_in_file(
    path: &str,
    provider: &CryptoProvider,
    join: impl Fn(&Material) -> Result<Pair, Error> + Send + 'static,
) -> Result<Live<Pair>, Error> {
    let name = path.to_owned();
    // In this role, the watcher applies its rules of validity to a certificate with no key.
    let spec = Spec {
        keep_bytes: true,
        keys: Some(provider.key_provider),
        signatures: Some(provider.signature_verification_algorithms),
        ..Spec::new(vec![Input::new(path, Role::File)])
    };
    Live::from_spec(spec, move |version| {
        let bytes = version.files().next().and_then(File::bytes).unwrap_or_default();
        join(&Material::parse(&name, bytes, None).map_err(|it| Error::from_problem(&it))?)
    })
}

/// The file wins over an inline token, as in client-go.
fn token(settings: &Settings) -> Result<Option<Live<Token>>, Error> {
    let inline = settings.user.token.as_ref().map(ExposeSecret::expose_secret);
    Ok(Some(match (&settings.user.token_file, inline) {
        (None, None) => return Ok(None),
        (Some(path), None) => Token::watch(path)?,
        (Some(path), Some(inline)) => Token::watch_or(path, inline)?,
        (None, Some(inline)) => Live::fixed(
            Token::new(inline).map_err(|cause| Error::invalid(&settings.origin, cause))?,
        ),
    }))
}

fn embedded(settings: &Settings, field: &str, data: &str) -> Result<Material, Error> {
    let compact = Zeroizing::new(data.split_whitespace().collect::<String>());
    let bytes = STANDARD
        .decode(compact.as_bytes())
        .map_err(|_| Error::invalid(&settings.origin, format_args!("{field}: not base64")))?;
    Material::parse(field, &Zeroizing::new(bytes), None)
        .map_err(|problem| Error::invalid(&settings.origin, problem))
}
