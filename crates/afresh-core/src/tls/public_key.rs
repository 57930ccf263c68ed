//! Public keys in a form that can be compared, however they were encoded.

use super::asn1::{self, BIT_STRING, INTEGER, OID, SEQUENCE};
use crate::digest::Digest;

/// Object identifiers, as DER contents.
pub(super) const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
pub(super) const RSA_PSS: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0a";
pub(super) const EC: &[u8] = b"\x2a\x86\x48\xce\x3d\x02\x01";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PublicKey {
    algorithm: Digest,
    /// `None` if only the algorithm is known.
    value: Option<Digest>,
}

impl PublicKey {
    /// Reads a SubjectPublicKeyInfo.
    pub fn from_spki(der: &[u8]) -> Option<Self> {
        let [(SEQUENCE, algorithm), (BIT_STRING, [_, key @ ..])] = asn1::sequence(der)?[..] else {
            return None;
        };
        match *asn1::fields(algorithm)?.first()? {
            (OID, RSA | RSA_PSS) => match asn1::sequence(key).as_deref() {
                Some(&[(INTEGER, modulus), (INTEGER, exponent)]) => {
                    Some(Self::rsa(modulus, exponent))
                }
                _ => None,
            },
            (OID, EC) => Some(Self::ec(key)),
            (OID, other) => Some(Self::new(other, key)),
            _ => None,
        }
    }

    pub fn rsa(modulus: &[u8], exponent: &[u8]) -> Self {
        let significant = modulus.iter().position(|&byte| byte != 0).unwrap_or(0);
        Self::new(RSA, &[&modulus[significant..], exponent].concat())
    }

    /// Compresses the point, since a certificate and its key need not agree on that.
    pub fn ec(point: &[u8]) -> Self {
        match point {
            [4 | 6 | 7, both @ ..] if !both.is_empty() => {
                let parity = both[both.len() - 1] & 1;
                Self::new(EC, &[&[2 + parity], &both[..both.len() / 2]].concat())
            }
            compressed => Self::new(EC, compressed),
        }
    }

    pub fn unknown(algorithm: &[u8]) -> Self {
        Self { algorithm: Digest::of(algorithm), value: None }
    }

    /// This key with only its algorithm known, to compare with a key whose public half cannot be
    /// derived.
    pub fn algorithm_only(self) -> Self {
        Self { value: None, ..self }
    }

    fn new(algorithm: &[u8], value: &[u8]) -> Self {
        Self { algorithm: Digest::of(algorithm), value: Some(Digest::of(value)) }
    }
}
