//! Private keys, and their public halves.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rustls::crypto::KeyProvider;
use rustls::sign::SigningKey;
use rustls_pki_types::PrivateKeyDer;
use zeroize::Zeroizing;

use super::asn1::{self, BIT_STRING, EXPLICIT_0, EXPLICIT_1, INTEGER, OCTET_STRING, OID, SEQUENCE};
use super::ber::Value;
use super::public_key::{EC, PublicKey, RSA, RSA_PSS};

pub(crate) struct Key {
    pub(super) der: Zeroizing<PrivateKeyDer<'static>>,
    info: KeyInfo,
    /// The cached result of loading the key, which is the slowest step of a check.
    checked: OnceLock<Checked>,
}

struct Checked {
    public: Option<PublicKey>,
    signer: Option<Arc<dyn SigningKey>>,
}

impl Key {
    /// Reads PKCS#8, PKCS#1 or SEC1. The contents decide which, since labels are often wrong.
    pub(super) fn from_der(der: &[u8]) -> Option<Self> {
        let (info, der) = if let Some(info) = pkcs8(der) {
            (info, PrivateKeyDer::Pkcs8(der.to_vec().into()))
        } else if let Some(info) = pkcs1(der) {
            (info, PrivateKeyDer::Pkcs1(der.to_vec().into()))
        } else {
            (sec1(der, None)?, PrivateKeyDer::Sec1(der.to_vec().into()))
        };
        Some(Self { der: Zeroizing::new(der), info, checked: OnceLock::new() })
    }

    /// Like [`Self::from_der`], for a key out of a container that may be BER throughout.
    pub(super) fn from_ber(ber: &[u8]) -> Option<Self> {
        Self::from_der(&Value::whole(ber)?.to_der()?)
    }

    pub(super) fn encoding(&self) -> &'static str {
        match *self.der {
            PrivateKeyDer::Pkcs1(_) => "PKCS#1 key",
            PrivateKeyDer::Sec1(_) => "SEC1 key",
            _ => "PKCS#8 key",
        }
    }

    /// `None` if the key is damaged inside.
    ///
    /// The provider derives the public key, which also validates the private key. A key type that
    /// the provider does not support may still work for the target, so then the embedded public key
    /// is trusted.
    pub(super) fn public(&self, provider: Option<&dyn KeyProvider>) -> Option<PublicKey> {
        let KeyInfo { public, is_common } = self.info;
        let Some(provider) = provider else { return Some(public) };
        let check = || match provider.load_private_key(self.der.clone_key()) {
            Ok(signer) => {
                let derived = signer.public_key().and_then(|spki| PublicKey::from_spki(&spki));
                Checked { public: derived.or(Some(public)), signer: Some(signer) }
            }
            Err(_) => Checked { public: (!is_common).then_some(public), signer: None },
        };
        self.checked.get_or_init(check).public
    }

    pub(super) fn signer(&self) -> Option<Arc<dyn SigningKey>> {
        self.checked.get()?.signer.clone()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.encoding())
    }
}

/// What the structure of a key tells without any arithmetic.
#[derive(Clone, Copy)]
struct KeyInfo {
    public: PublicKey,
    /// Every provider supports this kind of key, so a failure to load it means damage.
    is_common: bool,
}

fn pkcs8(der: &[u8]) -> Option<KeyInfo> {
    let [(INTEGER, [0 | 1]), (SEQUENCE, algorithm), (OCTET_STRING, key), ref extras @ ..] =
        asn1::sequence(der)?[..]
    else {
        return None;
    };
    let info = match asn1::fields(algorithm)?[..] {
        [(OID, RSA), ..] => pkcs1(key)?,
        [(OID, RSA_PSS), ..] => KeyInfo { is_common: false, ..pkcs1(key)? },
        [(OID, EC), (OID, curve)] => sec1(key, Some(curve))?,
        [(OID, EC), ..] => KeyInfo { is_common: false, ..sec1(key, None)? },
        [(OID, other), ..] => KeyInfo { public: PublicKey::unknown(other), is_common: false },
        _ => return None,
    };
    // Windows adds attributes, which not every provider accepts.
    Some(KeyInfo { is_common: info.is_common && extras.is_empty(), ..info })
}

fn pkcs1(der: &[u8]) -> Option<KeyInfo> {
    let fields = asn1::sequence(der)?;
    let [(INTEGER, version), (INTEGER, modulus), (INTEGER, exponent), ..] = fields[..] else {
        return None;
    };
    let is_complete = fields.get(..9)?.iter().all(|&(tag, _)| tag == INTEGER);
    // 2048, 3072 or 4096 bits, after the sign byte.
    let is_common =
        version == [0] && exponent == [1, 0, 1] && matches!(modulus.len(), 257 | 385 | 513);
    is_complete.then(|| KeyInfo { public: PublicKey::rsa(modulus, exponent), is_common })
}

fn sec1(der: &[u8], curve: Option<&[u8]>) -> Option<KeyInfo> {
    const P256: &[u8] = b"\x2a\x86\x48\xce\x3d\x03\x01\x07";
    const P384: &[u8] = b"\x2b\x81\x04\x00\x22";
    let [(INTEGER, [1]), (OCTET_STRING, scalar), ref optional @ ..] = asn1::sequence(der)?[..]
    else {
        return None;
    };
    let inside = |wrapper, tag| {
        let &(_, contents) = optional.iter().find(|&&(own, _)| own == wrapper)?;
        asn1::fields(contents)?.first().filter(|&&(own, _)| own == tag).map(|&(_, value)| value)
    };
    let Some([_, point @ ..]) = inside(EXPLICIT_1, BIT_STRING) else {
        return Some(KeyInfo { public: PublicKey::unknown(EC), is_common: false });
    };
    let shape = (curve.or_else(|| inside(EXPLICIT_0, OID)), scalar.len(), point.first());
    let is_common = matches!(shape, (Some(P256), 32, Some(4)) | (Some(P384), 48, Some(4)));
    Some(KeyInfo { public: PublicKey::ec(point), is_common })
}
