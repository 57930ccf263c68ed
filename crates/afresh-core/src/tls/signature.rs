//! Whether one certificate's key signed another certificate.

use rustls::crypto::WebPkiSupportedAlgorithms;

use super::asn1::{self, BIT_STRING, INTEGER, OID, SEQUENCE};
use super::certificate::Certificate;
use super::public_key::{EC, RSA, RSA_PSS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signature {
    Valid,
    Invalid,
    /// The provider lacks the algorithm or the type of key. The peer may have them.
    Unknown,
}

impl Certificate {
    pub fn signature_by(
        &self,
        issuer: &Self,
        algorithms: Option<&WebPkiSupportedAlgorithms>,
    ) -> Signature {
        algorithms.and_then(|it| check(self, issuer, it)).unwrap_or(Signature::Unknown)
    }

    /// A leaf may have the name of the CA that issued it. Key identifiers tell the two apart, and
    /// so does the signature, which takes far longer to check.
    pub fn is_self_signed(&self, algorithms: Option<&WebPkiSupportedAlgorithms>) -> bool {
        self.is_issued_by(self)
            && (self.has_key_ids() || self.signature_by(self, algorithms) != Signature::Invalid)
    }
}

fn check(
    cert: &Certificate,
    issuer: &Certificate,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Option<Signature> {
    let [_, (SEQUENCE, scheme), (BIT_STRING, [0, signature @ ..])] = asn1::sequence(&cert.der)?[..]
    else {
        return None;
    };
    let (cert, issuer) = (cert.parsed()?, issuer.parsed()?);
    let [(SEQUENCE, key_type), (BIT_STRING, [0, key @ ..])] =
        asn1::sequence(issuer.public_key().raw)?[..]
    else {
        return None;
    };
    let own_family = family(key_type)?;
    let of_scheme = algorithms.all.iter().filter(|it| *it.signature_alg_id() == *scheme);
    if family(&of_scheme.clone().next()?.public_key_alg_id())? != own_family {
        return Some(Signature::Invalid);
    }
    let mut fitting = of_scheme.filter(|it| *it.public_key_alg_id() == *key_type).peekable();
    fitting.peek()?;
    if fitting.any(|it| it.verify_signature(key, cert.tbs_certificate.as_ref(), signature).is_ok())
    {
        return Some(Signature::Valid);
    }
    is_usual(own_family, key).then_some(Signature::Invalid)
}

/// The object identifier of a type of key, without its parameters.
fn family(key_type: &[u8]) -> Option<&[u8]> {
    match *asn1::fields(key_type)?.first()? {
        (OID, RSA_PSS) => Some(RSA),
        (OID, other) => Some(other),
        _ => None,
    }
}

/// Whether providers support this key. They give the same error for a bad signature as for an
/// unsupported key.
fn is_usual(family: &[u8], key: &[u8]) -> bool {
    match family {
        // 2048 to 8192 bits, after the sign byte.
        RSA => matches!(
            asn1::sequence(key).as_deref(),
            Some(&[(INTEGER, modulus), (INTEGER, exponent)])
                if (257..=1025).contains(&modulus.len()) && exponent.len() <= 4
        ),
        // An uncompressed point.
        EC => key.first() == Some(&4),
        _ => true,
    }
}
