//! Opens encrypted PKCS#8 keys.

use super::asn1::OID;
use super::ber::{self, Value};
use super::error::ParseError;
use super::key::Key;
use super::passwords::Passwords;
use super::scheme::{Encrypted, PKCS, is_sequence};

/// Checks only the first bytes, so that a truncated key is still recognised.
pub(super) fn is_key(bytes: &[u8]) -> bool {
    let algorithm = ber::inside_sequence(bytes).and_then(ber::inside_sequence);
    let Some([OID, _, id @ ..]) = algorithm else { return false };
    // The schemes of PKCS#5 and of PKCS#12.
    matches!(id.strip_prefix(PKCS), Some([5 | 12, ..]))
}

/// `None` if it is damaged.
pub(super) fn read(bytes: &[u8]) -> Option<Encrypted> {
    Encrypted::from_key_info(Value::whole(bytes)?)
}

/// `None` if it is damaged inside.
pub(super) fn open(
    key: &Encrypted,
    passwords: &mut Passwords<'_>,
) -> Result<Option<Key>, ParseError> {
    Ok(Key::from_ber(&key.open(passwords, MAX_SCRYPT_BYTES, is_sequence)?.bytes))
}

/// OpenSSL's own limit.
const MAX_SCRYPT_BYTES: u64 = 32 * 1024 * 1024;
