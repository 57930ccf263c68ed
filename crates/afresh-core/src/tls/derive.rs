//! The ways to turn a password into a key that came before PBKDF2.

use md5::Md5;
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use sha1::{Digest, Sha1};
use zeroize::Zeroizing;

type Bytes = Zeroizing<Vec<u8>>;

/// PBKDF1 of RFC 8018.
pub(super) fn pbkdf1<D: Digest>(password: &[u8], salt: &[u8], iterations: u32) -> Bytes {
    let first = D::new_with_prefix(password).chain_update(salt).finalize();
    Zeroizing::new((1..iterations).fold(first, |hash, _| D::digest(hash)).to_vec())
}

/// A key or an IV by appendix B of RFC 7292. `password` is in one of the forms of PKCS#12.
pub(super) fn pkcs12(
    password: &[u8],
    salt: &[u8],
    iterations: u32,
    purpose: Pkcs12KeyType,
    length: usize,
) -> Option<Bytes> {
    let iterations = iterations.try_into().ok()?;
    derive_key::<Sha1>(password, salt, purpose, iterations, length).ok().map(Zeroizing::new)
}

/// 32 bytes, as OpenSSL's `EVP_BytesToKey` gives them for a PEM block.
pub(super) fn openssl(password: &[u8], salt: &[u8]) -> Bytes {
    let mut key = Zeroizing::new(Vec::with_capacity(32));
    for _ in 0..2 {
        let hash = Md5::new_with_prefix(&*key).chain_update(password).chain_update(salt).finalize();
        key.extend_from_slice(&hash);
    }
    key
}

/// 32 bytes, as Java's `PBEWithMD5AndTripleDES` gives them: 16 from each half of the salt.
pub(super) fn jceks(password: &[u8], salt: &[u8], iterations: u32) -> Bytes {
    let step = |input: &[u8]| Md5::new_with_prefix(input).chain_update(password).finalize();
    let (first, second) = salt.split_at(salt.len() / 2);
    let mut key = Zeroizing::new(Vec::with_capacity(32));
    for half in [first, second] {
        key.extend_from_slice(&(1..iterations).fold(step(half), |hash, _| step(&hash)));
    }
    key
}

/// Undoes the protection of a key in a JKS file, whose data are a salt, the key under a stream of
/// SHA-1 hashes, and a checksum. `password` is in UTF-16.
pub(super) fn unmask_jks(password: &[u8], data: &[u8]) -> Option<Bytes> {
    let hash = |input: &[u8]| Sha1::new_with_prefix(password).chain_update(input).finalize();
    let (salt, rest) = data.split_first_chunk::<20>()?;
    let (masked, checksum) = rest.split_last_chunk::<20>()?;
    let (mut key, mut mask) = (Zeroizing::new(masked.to_vec()), Zeroizing::new(*salt));
    for chunk in key.chunks_mut(20) {
        *mask = hash(&*mask).into();
        chunk.iter_mut().zip(*mask).for_each(|(byte, mask)| *byte ^= mask);
    }
    (hash(&key)[..] == checksum[..]).then_some(key)
}
