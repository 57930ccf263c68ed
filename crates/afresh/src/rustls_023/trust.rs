//! Certificate authorities and their revocation lists.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use afresh_core::Version;
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::sessions::VerifiedClients;
use crate::{Certificate, Error, ErrorKind};

/// The authorities whose certificates are accepted, less the certificates that they revoked.
pub struct Trust {
    roots: Arc<RootCertStore>,
    pub(crate) bundle: Option<Certificate>,
    pub(super) server_verifier: Arc<WebPkiServerVerifier>,
    pub(super) client_verifier: Arc<dyn ClientCertVerifier>,
    pub(super) verified_clients: VerifiedClients,
    pub(super) provider: Arc<CryptoProvider>,
}

impl Trust {
    pub(super) fn new(
        version: &Version,
        ca_paths: &[PathBuf],
        crl_paths: &[PathBuf],
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        for authority in version.authorities() {
            roots
                .add(authority.clone())
                .map_err(|cause| Error::of_set(ErrorKind::Invalid, ca_paths, cause))?;
        }
        if let Some(path) = version.unused_crl_file() {
            tracing::warn!(?path, "holds a revocation list that is not used; name it with `crl`");
        }
        let roots = Arc::new(roots);
        let refused = |cause| {
            let paths = if roots.is_empty() { ca_paths } else { crl_paths };
            Error::of_set(ErrorKind::Invalid, paths, cause)
        };
        let crls = || version.crls().iter().cloned();
        let server_verifier =
            WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone())
                .with_crls(crls())
                .build()
                .map_err(refused)?;
        let client_verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
                .with_crls(crls())
                .build()
                .map_err(refused)?;
        let verified_clients = VerifiedClients::new(version.digest());
        let bundle = Certificate::of_bundle(version.authorities());
        Ok(Self { roots, bundle, server_verifier, client_verifier, verified_clients, provider })
    }

    /// The authorities: for a verifier of your own.
    pub fn roots(&self) -> &Arc<RootCertStore> {
        &self.roots
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trust").field("authorities", &self.roots.len()).finish_non_exhaustive()
    }
}
