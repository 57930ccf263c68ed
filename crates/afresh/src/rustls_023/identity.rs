//! A certificate chain and its key.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::{CertificateInfo, Input, Pair, Role, Spec};
use rustls::InconsistentKeys::Unknown;
use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;

use crate::{Error, Live, provider};

/// A certificate chain with the key that belongs to it.
pub struct Identity {
    key: Arc<CertifiedKey>,
    leaf: CertificateInfo,
    pub(super) provider: Arc<CryptoProvider>,
}

impl Identity {
    /// Follows a certificate and its key, in PEM, DER or PKCS#12. Both may be the same file.
    ///
    /// A new pair is taken only when the key matches and the certificate has become valid. An
    /// expired one does not replace one that expires later, and a chain whose issuers did not sign
    /// the leaf does not replace a sound one. A pair that has lost its intermediate, a name or its
    /// issuer is taken, with a warning in the log.
    ///
    /// # Errors
    ///
    /// If the files hold no usable pair now, or rustls has no default crypto provider.
    pub fn watch(cert: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Live<Self>, Error> {
        Self::files(cert, key).watch()
    }

    /// Like [`Identity::watch`], with a password or a crypto provider to be added.
    pub fn files(cert: impl AsRef<Path>, key: impl AsRef<Path>) -> IdentityFiles {
        IdentityFiles {
            cert: cert.as_ref().into(),
            key: key.as_ref().into(),
            password_file: None,
            provider: None,
        }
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

/// Where an [`Identity`] comes from, and how to read it.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until you call `watch`"]
pub struct IdentityFiles {
    cert: PathBuf,
    key: PathBuf,
    password_file: Option<PathBuf>,
    provider: Option<Arc<CryptoProvider>>,
}

impl IdentityFiles {
    /// Opens an encrypted key or a PKCS#12 file with the password in `path`, which rotates too.
    pub fn password_file(mut self, path: impl AsRef<Path>) -> Self {
        self.password_file = Some(path.as_ref().into());
        self
    }

    /// Loads keys with this provider, and not with the default one of the process.
    pub fn provider(mut self, provider: Arc<CryptoProvider>) -> Self {
        self.provider = Some(provider);
        self
    }

    /// Reads the files, and follows them from now on.
    ///
    /// # Errors
    ///
    /// As [`Identity::watch`].
    pub fn watch(self) -> Result<Live<Identity>, Error> {
        let provider = self.provider.map_or_else(provider::process_default, Ok)?;
        let mut inputs = vec![Input::new(&self.cert, Role::Cert), Input::new(self.key, Role::Key)];
        inputs.extend(self.password_file.map(|path| Input::new(path, Role::Password)));
        let mut spec = Spec::new(inputs);
        spec.keys = Some(provider.key_provider);
        spec.signatures = Some(provider.signature_verification_algorithms);
        Live::from_spec(spec, move |version| {
            let Some(pair) = version.pairs().first() else {
                return Err(Error::invalid(&self.cert, "holds no certificate for the key"));
            };
            let key =
                certify(pair, &provider).map_err(|cause| Error::invalid(pair.key_path(), cause))?;
            Ok(Identity { key: key.into(), leaf: pair.leaf().clone(), provider: provider.clone() })
        })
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
