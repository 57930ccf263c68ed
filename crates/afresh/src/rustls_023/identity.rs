//! A certificate chain and its key.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::{CertificateInfo, Pair};
use rustls::InconsistentKeys::Unknown;
use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;

use crate::Error;

/// A certificate chain with the key that belongs to it.
pub struct Identity {
    key: Arc<CertifiedKey>,
    pub(crate) leaf: CertificateInfo,
    pub(super) provider: Arc<CryptoProvider>,
}

impl Identity {
    pub(super) fn new(pair: &Pair, provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        let key =
            certify(pair, &provider).map_err(|cause| Error::invalid(pair.key_path(), cause))?;
        Ok(Self { key: key.into(), leaf: pair.leaf().clone(), provider })
    }

    /// The chain, leaf first, and its signing key: for a certificate resolver of your own.
    pub fn certified_key(&self) -> &Arc<CertifiedKey> {
        &self.key
    }

    /// When the leaf certificate expires.
    pub fn not_after(&self) -> SystemTime {
        self.leaf.not_after
    }

    pub(super) fn dns_names(&self) -> &[String] {
        &self.leaf.dns_names
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("subject", &self.leaf.subject)
            .field("serial", &self.leaf.serial)
            .finish_non_exhaustive()
    }
}

/// As `CertifiedKey::from_der`, without loading the key a second time.
fn certify(pair: &Pair, provider: &CryptoProvider) -> Result<CertifiedKey, rustls::Error> {
    let load = || provider.key_provider.load_private_key(pair.key().clone_key());
    let key = CertifiedKey::new(pair.chain().to_vec(), pair.signer().map_or_else(load, Ok)?);
    match key.keys_match() {
        Ok(()) | Err(rustls::Error::InconsistentKeys(Unknown)) => Ok(key),
        Err(error) => Err(error),
    }
}
