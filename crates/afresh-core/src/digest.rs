//! Content hashes that do not print themselves.

use std::fmt;

use sha2::{Digest as _, Sha256};

/// A SHA-256 hash. The hash of a secret lets anyone test guesses, so it has no `Display`, and its
/// `Debug` shows nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub(crate) [u8; 32]);

impl Digest {
    /// Hashes some bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The hash in hexadecimal. For private state files only, never for output.
    pub fn expose_hex(&self) -> String {
        hex::encode(self.0)
    }

    /// The inverse of [`Digest::expose_hex`].
    pub fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Digest(redacted)")
    }
}
