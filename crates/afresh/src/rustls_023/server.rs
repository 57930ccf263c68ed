//! The config of a server.

use std::sync::Arc;

use rustls::server::{ClientHello, ProducesTickets, ResolvesServerCert, StoresServerSessions};
use rustls::sign::CertifiedKey;
use rustls::{ConfigBuilder, ServerConfig, WantsVerifier};

use super::identity::Identity;
use super::trust::Trust;
use super::verifier::ClientVerifier;
use crate::{Error, Live};

/// Builds a [`ServerConfig`] that follows its identities and its trust.
///
/// Change any field of the result but `cert_resolver`, `session_storage` and `ticketer`. The last
/// two keep a client from resuming once its CA is removed or its certificate revoked, so set them
/// here.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the config"]
pub struct ServerBuilder {
    identities: Identities,
    client_trust: Option<Live<Trust>>,
    requires_client_auth: bool,
    session_storage: Option<Arc<dyn StoresServerSessions>>,
    ticketer: Option<Arc<dyn ProducesTickets>>,
}

impl ServerBuilder {
    /// A server that presents `identity`, and asks for no client certificate.
    pub fn new(identity: Live<Identity>) -> Self {
        Self {
            identities: Identities { default: identity, others: Vec::new() },
            client_trust: None,
            requires_client_auth: false,
            session_storage: None,
            ticketer: None,
        }
    }

    /// Presents one more identity, to clients that ask by SNI for a name in its certificate.
    ///
    /// An exact name beats a wildcard, and among equals the first whose key the client supports
    /// wins. A client that asks for no known name gets the identity given to [`Self::new`].
    pub fn add_identity(mut self, identity: Live<Identity>) -> Self {
        self.identities.others.push(identity);
        self
    }

    /// Admits only clients with a certificate that `trust` accepts.
    pub fn require_client_auth(self, trust: Live<Trust>) -> Self {
        Self { client_trust: Some(trust), requires_client_auth: true, ..self }
    }

    /// Admits clients with a certificate that `trust` accepts, and clients with none.
    pub fn optional_client_auth(self, trust: Live<Trust>) -> Self {
        Self { client_trust: Some(trust), requires_client_auth: false, ..self }
    }

    /// Keeps sessions here, and not in rustls's small default cache.
    pub fn session_storage(self, storage: Arc<dyn StoresServerSessions>) -> Self {
        Self { session_storage: Some(storage), ..self }
    }

    /// Issues stateless session tickets, which rustls by default does not.
    pub fn ticketer(self, ticketer: Arc<dyn ProducesTickets>) -> Self {
        Self { ticketer: Some(ticketer), ..self }
    }

    /// The config, with TLS 1.2 and 1.3 and the crypto provider of the first identity.
    ///
    /// # Errors
    ///
    /// If the provider has no cipher suite for those versions.
    pub fn build(self) -> Result<ServerConfig, Error> {
        let provider = self.identities.default.get().provider.clone();
        let base = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::config)?;
        Ok(self.build_on(base))
    }

    /// The config, with the provider and the protocol versions that you chose for `base`.
    pub fn build_on(self, base: ConfigBuilder<ServerConfig, WantsVerifier>) -> ServerConfig {
        let base = match self.client_trust.clone() {
            Some(trust) => base.with_client_cert_verifier(Arc::new(ClientVerifier::new(
                trust,
                self.requires_client_auth,
            ))),
            None => base.with_no_client_auth(),
        };
        let mut config = base.with_cert_resolver(Arc::new(self.identities));
        config.session_storage = self.session_storage.unwrap_or(config.session_storage);
        config.ticketer = self.ticketer.unwrap_or(config.ticketer);
        if let Some(trust) = self.client_trust {
            config.session_storage = Arc::new(TrustBound(config.session_storage, trust.clone()));
            config.ticketer = Arc::new(TrustBound(config.ticketer, trust));
        }
        config
    }
}

#[derive(Clone, Debug)]
struct Identities {
    default: Live<Identity>,
    others: Vec<Live<Identity>>,
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let asked = hello.server_name().filter(|_| !self.others.is_empty());
        let best = asked.and_then(|asked| {
            let candidates = [&self.default].into_iter().chain(&self.others).filter_map(|live| {
                let identity = live.get();
                let fit = identity.dns_names().iter().filter_map(|name| fit(name, asked)).min()?;
                let key = identity.certified_key().clone();
                let is_unusable = key.key.choose_scheme(hello.signature_schemes()).is_none();
                Some(((is_unusable, fit), key))
            });
            candidates.min_by_key(|(rank, _)| *rank)
        });
        Some(best.map_or_else(|| self.default.get().certified_key().clone(), |(_, key)| key))
    }
}

/// How a name in a certificate covers the one that was asked for, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    Wildcard,
}

fn fit(name: &str, asked: &str) -> Option<Fit> {
    let asked = asked.trim_end_matches('.');
    match name.strip_prefix("*.") {
        Some(domain) => {
            asked.split_once('.')?.1.eq_ignore_ascii_case(domain).then_some(Fit::Wildcard)
        }
        None => asked.eq_ignore_ascii_case(name).then_some(Fit::Exact),
    }
}

/// A session store or a ticketer whose sessions last only as long as the trust does.
#[derive(Debug)]
struct TrustBound<T: ?Sized>(Arc<T>, Live<Trust>);

impl StoresServerSessions for TrustBound<dyn StoresServerSessions> {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        let sealed = self.1.get().verified_clients.seal(&zeroize::Zeroizing::new(session));
        sealed.is_some_and(|mut sealed| self.0.put(id, std::mem::take(&mut sealed)))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.0.get(id).and_then(|sealed| self.1.get().verified_clients.open(sealed))
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.0.take(id).and_then(|sealed| self.1.get().verified_clients.open(sealed))
    }

    fn can_cache(&self) -> bool {
        self.0.can_cache()
    }
}

impl ProducesTickets for TrustBound<dyn ProducesTickets> {
    fn enabled(&self) -> bool {
        self.0.enabled()
    }

    fn lifetime(&self) -> u32 {
        self.0.lifetime()
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.0.encrypt(&self.1.get().verified_clients.seal(session)?)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.0.decrypt(ticket).and_then(|sealed| self.1.get().verified_clients.open(sealed))
    }
}
