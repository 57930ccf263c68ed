//! Identities and trust from bytes, which are read just as files are.

use std::time::{Duration, SystemTime};

use afresh_core::{Access, Spec, StoredFile, Version};

use super::files::Parse;
use super::identity::Identity;
use super::trust::Trust;
use crate::{Error, ErrorKind};

impl Identity {
    /// A certificate and its key, in any format that [`Identity::watch`] reads without a password.
    /// Both may be the same bytes.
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
        let files = Self::files("<certificate>", "<key>");
        let identity = read(files.prepare()?, &[cert.as_ref(), key.as_ref()])?;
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
    /// If it is empty or damaged, or rustls has no default crypto provider.
    pub fn from_bytes(ca: impl AsRef<[u8]>) -> Result<Self, Error> {
        read(Self::files("<CA>").prepare()?, &[ca.as_ref()])
    }

    /// The same with revocation lists, which count as for [`crl`](super::TrustFiles::crl).
    ///
    /// # Errors
    ///
    /// As [`Trust::from_bytes`], for the lists too.
    pub fn from_bytes_with_crls(
        ca: impl AsRef<[u8]>,
        crls: impl AsRef<[u8]>,
    ) -> Result<Self, Error> {
        read(Self::files("<CA>").crl("<CRL>").prepare()?, &[ca.as_ref(), crls.as_ref()])
    }
}

/// `contents` has the bytes of each input in turn.
fn read<T>((spec, parse): (Spec, impl Parse<T>), contents: &[&[u8]]) -> Result<T, Error> {
    let files = spec.inputs.iter().zip(contents).map(|(input, bytes)| StoredFile {
        path: input.path.clone(),
        bytes: bytes.to_vec().into(),
        access: Access { mode: 0, owner: 0, group: 0 },
    });
    let version = Version::from_stored(&spec, &Vec::from_iter(files));
    let version = version.map_err(|problem| Error::from_problem(&problem));
    version.and_then(|version| parse(&version)).map_err(Error::without_path)
}

/// A file is read again when its certificate starts. Bytes are given once, often just after they
/// were issued by a machine whose clock is ahead.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
