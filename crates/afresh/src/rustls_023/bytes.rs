//! Identities and trust from bytes, which are read just as files are.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use afresh_core::{Access, Spec, StoredFile, Version};
use rustls::crypto::CryptoProvider;

use super::files::{IdentityFiles, Parse, TrustFiles};
use super::identity::Identity;
use super::trust::Trust;
use crate::{Error, ErrorKind};

impl Identity {
    /// A certificate and its key, in any format that [`Identity::watch`] reads. Both may be the
    /// same bytes.
    ///
    /// ```no_run
    /// # use afresh::{Live, rustls_023::Identity};
    /// # let (cert, key, new_cert, new_key) = ("", "", "", "");
    /// let (identity, setter) = Live::settable(Identity::from_bytes(cert, key)?);
    /// // When the Secret changes:
    /// match Identity::from_bytes(new_cert, new_key) {
    ///     Ok(next) => setter.set(next),
    ///     Err(error) => setter.fail(error),
    /// }
    /// # Ok::<(), afresh::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the key does not match, the certificate has expired or starts more than five minutes
    /// from now, or rustls has no default crypto provider.
    pub fn from_bytes(cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::bytes(cert, key).parse()
    }

    /// Like [`Identity::from_bytes`], with a password or a crypto provider to be added.
    pub fn bytes(cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> IdentityBytes {
        let mut contents = Contents::default();
        let cert = contents.add("certificate", cert.as_ref());
        let files = Self::files(cert, contents.add("key", key.as_ref()));
        IdentityBytes { files, contents }
    }
}

/// The bytes of an [`Identity`], and how to read them.
#[derive(Debug)]
#[must_use = "nothing is read until you call `parse`"]
pub struct IdentityBytes {
    files: IdentityFiles,
    contents: Contents,
}

impl IdentityBytes {
    /// Opens an encrypted key or a PKCS#12 file.
    pub fn password(mut self, password: impl AsRef<[u8]>) -> Self {
        self.files = self.files.password_file(self.contents.add("password", password.as_ref()));
        self
    }

    /// Loads the key with this provider, and not with the default one of the process.
    pub fn provider(self, provider: Arc<CryptoProvider>) -> Self {
        Self { files: self.files.provider(provider), ..self }
    }

    /// The identity.
    ///
    /// # Errors
    ///
    /// As [`Identity::from_bytes`].
    pub fn parse(self) -> Result<Identity, Error> {
        let identity = self.contents.read(self.files.prepare()?)?;
        let (leaf, now) = (&identity.leaf, SystemTime::now());
        let (kind, cause) = if leaf.not_after < now {
            (ErrorKind::Invalid, "has expired; renew it")
        } else if leaf.not_before > now + CLOCK_SKEW {
            (ErrorKind::NotReady, "is not valid yet; check the clock")
        } else {
            return Ok(identity);
        };
        Err(Error::new(kind, None, format_args!("the certificate {} {cause}", leaf.subject)))
    }
}

impl Trust {
    /// A bundle of CA certificates, in any format that [`Trust::watch`] reads.
    ///
    /// # Errors
    ///
    /// If it is empty or damaged, all of it has expired, or rustls has no default crypto provider.
    pub fn from_bytes(ca: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::bytes(ca).parse()
    }

    /// Like [`Trust::from_bytes`], with revocation lists or a provider to be added.
    pub fn bytes(ca: impl AsRef<[u8]>) -> TrustBytes {
        let mut contents = Contents::default();
        TrustBytes { files: Self::files(contents.add("CA", ca.as_ref())), contents }
    }
}

/// The bytes of a [`Trust`].
#[derive(Debug)]
#[must_use = "nothing is read until you call `parse`"]
pub struct TrustBytes {
    files: TrustFiles,
    contents: Contents,
}

impl TrustBytes {
    /// Checks against these revocation lists, as [`TrustFiles::crl`] does. May be repeated.
    pub fn crl(mut self, lists: impl AsRef<[u8]>) -> Self {
        let name = format!("CRL {}", self.contents.0.len());
        self.files = self.files.crl(self.contents.add(&name, lists.as_ref()));
        self
    }

    /// Checks signatures with this provider, and not with the default one of the process.
    pub fn provider(self, provider: Arc<CryptoProvider>) -> Self {
        Self { files: self.files.provider(provider), ..self }
    }

    /// The trust.
    ///
    /// # Errors
    ///
    /// As [`Trust::from_bytes`], or if a list is empty or damaged.
    pub fn parse(self) -> Result<Trust, Error> {
        let trust = self.contents.read(self.files.prepare()?)?;
        if trust.bundle.as_ref().is_some_and(|bundle| bundle.is_expired()) {
            let cause = "every certificate of the CA bundle has expired; renew it";
            return Err(Error::new(ErrorKind::Invalid, None, cause));
        }
        Ok(trust)
    }
}

/// Bytes under names that stand for paths, also in messages.
#[derive(Default)]
struct Contents(Vec<StoredFile>);

impl Contents {
    /// Gives the path. A second call with one name replaces the bytes.
    fn add(&mut self, name: &str, bytes: &[u8]) -> String {
        let (path, access) = (format!("<{name}>"), Access { mode: 0, owner: 0, group: 0 });
        self.0.retain(|file| file.path.as_os_str() != &*path);
        self.0.push(StoredFile { path: path.clone().into(), bytes: bytes.to_vec().into(), access });
        path
    }

    fn read<T>(&self, (spec, parse): (Spec, impl Parse<T>)) -> Result<T, Error> {
        let version = Version::from_stored(&spec, &self.0).map_err(|it| Error::from_problem(&it));
        version.and_then(|version| parse(&version)).map_err(Error::without_path)
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("redacted")
    }
}

/// How far in the future a certificate may start. Unlike a file, bytes are not read again later,
/// and they often come straight from an issuer whose clock is ahead.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
