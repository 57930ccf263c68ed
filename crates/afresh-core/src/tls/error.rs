//! Why bytes did not give TLS material.

use std::borrow::Cow;

/// Each text continues a sentence about the file, and never quotes its contents.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ParseError {
    /// Something else altogether.
    #[error("{0}")]
    NotTls(Cow<'static, str>),
    /// Material that may be sound, but that we cannot open.
    #[error("{0}")]
    Unopenable(&'static str),
    /// Material that is broken.
    #[error("{0}; write the file again")]
    Damaged(Cow<'static, str>),
}

/// For a container that is sound, since other programs accept more certificates than we do.
pub(super) const UNREADABLE_CERTIFICATE: ParseError = ParseError::Unopenable(
    "holds a certificate or revocation list that cannot be read; remove or replace that one",
);
