//! What a credential tells about itself.

use std::time::SystemTime;

use crate::Error;

/// The state of a [`Credential`](super::Credential) at one moment. It holds no secret.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The newest usable certificate on disk. `None` for a workload identity.
    pub newest: Option<Certificate>,
    /// The certificate that got the latest token. `None` until one has.
    pub in_use: Option<Certificate>,
    /// When the fallback ends. Set while a replaced certificate is used in place of a refused one.
    pub fallback_until: Option<SystemTime>,
    /// Why the files are unusable right now. Their last good contents stay in use.
    pub file_error: Option<Error>,
    /// Why the latest token request with the newest certificate or token failed, even if a cached
    /// token or an earlier certificate hid that from the caller.
    pub request_error: Option<String>,
    /// Entra has refused the newest certificate or token itself, and not accepted it since.
    pub is_refused: bool,
    /// Since when there has been a `file_error` or a `request_error` without a break.
    pub failing_since: Option<SystemTime>,
}

/// The public facts of a client certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Certificate {
    /// The distinguished name.
    pub subject: String,
    /// SHA-1 of the certificate in upper-case hexadecimal, as the Azure portal shows it.
    pub thumbprint: String,
    /// In hexadecimal.
    pub serial: String,
    /// SHA-256 of the certificate, in hexadecimal.
    pub fingerprint: String,
    /// The start of its validity.
    pub not_before: SystemTime,
    /// The end of its validity.
    pub not_after: SystemTime,
}
