//! Why bytes did not give TLS material.

use std::borrow::Cow;

/// Each message follows the file's name, and never quotes the file's contents.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ParseError {
    /// The file is not TLS material.
    #[error("{0}")]
    NotTls(Cow<'static, str>),
    /// Material that may be sound, but that we cannot open.
    #[error("{0}")]
    Unopenable(&'static str),
    /// Material that is broken.
    #[error("{0}; write the file again")]
    Damaged(Cow<'static, str>),
}

/// The container is not reported as damaged, since other programs accept more certificates than we
/// do.
pub(super) const UNREADABLE_CERTIFICATE: ParseError = ParseError::Unopenable(
    "holds a certificate or revocation list that cannot be read; remove or replace that one",
);
