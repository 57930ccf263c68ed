//! The config of a client.

use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{
    ClientSessionMemoryCache, ClientSessionStore, ResolvesClientCert, Resumption,
    Tls12ClientSessionValue, Tls13ClientSessionValue,
};
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ConfigBuilder, NamedGroup, SignatureScheme, WantsVerifier};

use super::identity::Identity;
use super::trust::Trust;
use super::verifier::ServerVerifier;
use crate::status::Health;
use crate::{Error, Live, provider};

/// Builds a [`ClientConfig`] that follows its trust and its identity.
///
/// A config resumes sessions only until the trust or the identity first changes. rustls does not
/// say which connection a ticket came from, so a later ticket might belong to the old identity, or
/// to a server that is no longer trusted. Leave `resumption` as it is, or disable it.
/// [`build_pooled`](Self::build_pooled) makes a new config for each version, so resumption keeps
/// working there.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the config"]
pub struct ClientBuilder {
    verifier: Arc<dyn ServerCertVerifier>,
    trust: Option<Live<Trust>>,
    identity: Option<Live<Identity>>,
}

impl ClientBuilder {
    /// A client that accepts the servers that `trust` does, and has no certificate of its own.
    pub fn new(trust: Live<Trust>) -> Self {
        Self {
            verifier: Arc::new(ServerVerifier(trust.clone())),
            trust: Some(trust),
            identity: None,
        }
    }

    /// A client whose trust is not in a file of yours, such as the roots of the platform.
    pub fn with_verifier(verifier: Arc<dyn ServerCertVerifier>) -> Self {
        Self { verifier, trust: None, identity: None }
    }

    /// Presents `identity` to servers that ask for a certificate.
    pub fn identity(self, identity: Live<Identity>) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// The config, with TLS 1.2 and 1.3 and the crypto provider of the trust or the identity.
    ///
    /// # Errors
    ///
    /// If there is no provider, or it has no cipher suite for those versions.
    pub fn build(self) -> Result<ClientConfig, Error> {
        let provider = match (&self.trust, &self.identity) {
            (Some(trust), _) => trust.get().provider.clone(),
            (None, Some(identity)) => identity.get().provider.clone(),
            (None, None) => provider::process_default()?,
        };
        let base = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::config)?;
        Ok(self.build_on(base))
    }

    /// The config, with the provider and the protocol versions that you chose for `base`.
    pub fn build_on(self, base: ConfigBuilder<ClientConfig, WantsVerifier>) -> ClientConfig {
        let base = base.dangerous().with_custom_certificate_verifier(self.verifier.clone());
        let mut config = match self.identity.clone() {
            Some(identity) => base.with_client_cert_resolver(Arc::new(IdentityResolver(identity))),
            None => base.with_no_client_auth(),
        };
        config.resumption = Resumption::store(Arc::new(UntilChanged {
            sessions: ClientSessionMemoryCache::new(256),
            built_at: self.generation(),
            client: self,
        }));
        config
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Arc<Health>> {
        self.identity.iter().map(Live::health).chain(self.trust.iter().map(Live::health))
    }

    /// Grows with each change of the trust or the identity.
    pub(super) fn generation(&self) -> u64 {
        self.trust.as_ref().map_or(0, Live::version)
            + self.identity.as_ref().map_or(0, Live::version)
    }
}

#[derive(Debug)]
struct IdentityResolver(Live<Identity>);

impl ResolvesClientCert for IdentityResolver {
    fn resolve(&self, _hints: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.get().certified_key().clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// A session cache that gives nothing out after the first change.
#[derive(Debug)]
struct UntilChanged {
    sessions: ClientSessionMemoryCache,
    built_at: u64,
    client: ClientBuilder,
}

impl UntilChanged {
    fn sessions(&self) -> Option<&ClientSessionMemoryCache> {
        (self.client.generation() == self.built_at).then_some(&self.sessions)
    }
}

impl ClientSessionStore for UntilChanged {
    fn set_kx_hint(&self, server: ServerName<'static>, group: NamedGroup) {
        self.sessions.set_kx_hint(server, group);
    }

    fn kx_hint(&self, server: &ServerName<'_>) -> Option<NamedGroup> {
        self.sessions.kx_hint(server)
    }

    fn set_tls12_session(&self, server: ServerName<'static>, session: Tls12ClientSessionValue) {
        if let Some(sessions) = self.sessions() {
            sessions.set_tls12_session(server, session);
        }
    }

    fn tls12_session(&self, server: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.sessions()?.tls12_session(server)
    }

    fn remove_tls12_session(&self, server: &ServerName<'static>) {
        self.sessions.remove_tls12_session(server);
    }

    fn insert_tls13_ticket(&self, server: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        if let Some(sessions) = self.sessions() {
            sessions.insert_tls13_ticket(server, ticket);
        }
    }

    fn take_tls13_ticket(&self, server: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.sessions()?.take_tls13_ticket(server)
    }
}
