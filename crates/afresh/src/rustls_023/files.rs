//! Identities and trust that follow files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use afresh_core::{Input, Role, Spec, Version};
use rustls::crypto::CryptoProvider;

use super::identity::Identity;
use super::trust::Trust;
use crate::{Error, Live, provider};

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
        let (spec, parse) = self.prepare()?;
        Live::from_spec(spec, parse)
    }

    pub(super) fn prepare(self) -> Result<(Spec, impl Parse<Identity>), Error> {
        let provider = self.provider.map_or_else(provider::process_default, Ok)?;
        let mut inputs = vec![Input::new(&self.cert, Role::Cert), Input::new(self.key, Role::Key)];
        inputs.extend(self.password_file.map(|path| Input::new(path, Role::Password)));
        let mut spec = Spec::new(inputs);
        spec.keys = Some(provider.key_provider);
        spec.signatures = Some(provider.signature_verification_algorithms);
        Ok((spec, move |version: &Version| match version.pairs().first() {
            Some(pair) => Identity::new(pair, provider.clone()),
            None => Err(Error::invalid(&self.cert, "holds no certificate for the key")),
        }))
    }
}

impl Trust {
    /// Follows a bundle of CA certificates, or a directory of them.
    ///
    /// An empty or damaged bundle is refused as a whole, and the last good one stays.
    ///
    /// # Errors
    ///
    /// If there is no usable bundle now, or rustls has no default crypto provider.
    pub fn watch(ca: impl AsRef<Path>) -> Result<Live<Self>, Error> {
        Self::files(ca).watch()
    }

    /// Like [`Trust::watch`], with more bundles, revocation lists or a provider to be added.
    pub fn files(ca: impl AsRef<Path>) -> TrustFiles {
        TrustFiles { cas: vec![ca.as_ref().into()], crls: Vec::new(), provider: None }
    }
}

/// Where a [`Trust`] comes from.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until you call `watch`"]
pub struct TrustFiles {
    cas: Vec<PathBuf>,
    crls: Vec<PathBuf>,
    provider: Option<Arc<CryptoProvider>>,
}

impl TrustFiles {
    /// Trusts one more bundle or directory.
    pub fn ca(mut self, path: impl AsRef<Path>) -> Self {
        self.cas.push(path.as_ref().into());
        self
    }

    /// Checks against the revocation lists in a file or directory. May be repeated.
    ///
    /// Every issuer in a peer's chain then needs a list, or the peer is refused. A list that is
    /// past its next update is still used. Of several editions of one list, the latest counts.
    pub fn crl(mut self, path: impl AsRef<Path>) -> Self {
        self.crls.push(path.as_ref().into());
        self
    }

    /// Checks signatures with this provider, and not with the default one of the process.
    pub fn provider(mut self, provider: Arc<CryptoProvider>) -> Self {
        self.provider = Some(provider);
        self
    }

    /// Reads the files, and follows them from now on.
    ///
    /// # Errors
    ///
    /// As [`Trust::watch`].
    pub fn watch(self) -> Result<Live<Trust>, Error> {
        let (spec, parse) = self.prepare()?;
        Live::from_spec(spec, parse)
    }

    pub(super) fn prepare(self) -> Result<(Spec, impl Parse<Trust>), Error> {
        let provider = self.provider.map_or_else(provider::process_default, Ok)?;
        let cas = self.cas.iter().map(|path| Input::new(path, Role::Ca));
        let crls = self.crls.iter().map(|path| Input::new(path, Role::Crl));
        let spec = Spec::new(cas.chain(crls).collect());
        Ok((spec, move |it: &Version| Trust::new(it, &self.cas, &self.crls, provider.clone())))
    }
}

/// Makes a value of one version of a set.
pub(super) trait Parse<T>: Fn(&Version) -> Result<T, Error> + Send + 'static {}

impl<T, F: Fn(&Version) -> Result<T, Error> + Send + 'static> Parse<T> for F {}
