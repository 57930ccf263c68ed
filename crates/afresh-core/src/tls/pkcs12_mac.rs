//! The integrity check of a PKCS#12 archive.

use hmac::digest::FixedOutputReset;
use hmac::{EagerHash, Hmac, KeyInit, Mac as _};
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use sha1::Sha1;
use sha2::{Sha224, Sha256, Sha384, Sha512, Sha512_224, Sha512_256};
use zeroize::Zeroizing;

use super::ber::Value;
use super::error::ParseError;
use super::passwords::{Passwords, affordable, pkcs12_forms};
use super::pkcs12::UNSUPPORTED;

pub(super) struct Mac<'a> {
    hash: &'a [u8],
    expected: Zeroizing<Vec<u8>>,
    salt: Zeroizing<Vec<u8>>,
    iterations: u32,
}

impl<'a> Mac<'a> {
    /// Reads a `MacData`. `None` if it is damaged.
    pub fn read(data: Value<'a>) -> Option<Self> {
        let (info, salt, iterations) = match data.fields()?[..] {
            [info, salt] => (info, salt, 1),
            [info, salt, iterations] => (info, salt, iterations.count()?),
            _ => return None,
        };
        let [algorithm, expected] = info.fields()?[..] else { return None };
        let hash = algorithm.fields()?.first()?.oid()?;
        Some(Self { hash, expected: expected.octets()?, salt: salt.octets()?, iterations })
    }

    /// Gives the password that fits.
    pub fn verify<'p>(
        &self,
        data: &[u8],
        passwords: &mut Passwords<'p>,
    ) -> Result<&'p str, ParseError> {
        let fits = match (self.hash, self.hash.strip_prefix(SHA2)) {
            (SHA1, _) => Self::fits::<Sha1>,
            (_, Some([1])) => Self::fits::<Sha256>,
            (_, Some([2])) => Self::fits::<Sha384>,
            (_, Some([3])) => Self::fits::<Sha512>,
            (_, Some([4])) => Self::fits::<Sha224>,
            (_, Some([5])) => Self::fits::<Sha512_224>,
            (_, Some([6])) => Self::fits::<Sha512_256>,
            _ => return Err(UNSUPPORTED),
        };
        let attempt = |password: &str| pkcs12_forms(password).find_map(|it| fits(self, &it, data));
        Ok(passwords.find(affordable(self.iterations)?.into(), attempt)?.1)
    }

    /// The algorithm and its cost, with no salt.
    pub fn scheme(&self) -> Vec<u8> {
        [&self.iterations.to_be_bytes(), self.hash].concat()
    }

    fn fits<D: EagerHash + FixedOutputReset>(&self, password: &[u8], data: &[u8]) -> Option<()> {
        let length = <D as sha2::Digest>::output_size();
        let iterations = self.iterations.try_into().ok()?;
        let key = derive_key::<D>(password, &self.salt, Pkcs12KeyType::Mac, iterations, length);
        let mac = Hmac::<D>::new_from_slice(&Zeroizing::new(key.ok()?)).ok()?;
        mac.chain_update(data).verify_slice(&self.expected).ok()
    }
}

/// 1.3.14.3.2.26
const SHA1: &[u8] = b"\x2b\x0e\x03\x02\x1a";
/// 2.16.840.1.101.3.4.2
const SHA2: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02";
