//! PKCS#7 as a wrapper for certificates and revocation lists, as in a `.p7b` file.

use super::asn1::{EXPLICIT_0, EXPLICIT_1, INTEGER, SEQUENCE};
use super::ber::{self, SET, Value};

/// The contents of a `SignedData`.
#[derive(Default)]
pub(super) struct Bundle<'a> {
    pub certificates: Vec<Value<'a>>,
    pub crls: Vec<Value<'a>>,
}

impl<'a> Bundle<'a> {
    /// `None` if it is damaged. A message with a signer gives an empty bundle, since its
    /// certificates are there for the signature and not for TLS.
    pub fn read(info: Value<'a>) -> Option<Self> {
        let fields = info.typed()?.1.fields()?;
        let [version, hashes, content, ref optional @ .., signers] = fields[..] else {
            return None;
        };
        if [version.tag, hashes.tag, content.tag] != [INTEGER, SET, SEQUENCE] {
            return None;
        }
        let mut bundle = Self::default();
        if !signers.items(SET)?.is_empty() {
            return Some(bundle);
        }
        for field in optional {
            let list = match field.tag {
                EXPLICIT_0 => &mut bundle.certificates,
                EXPLICIT_1 => &mut bundle.crls,
                _ => return None,
            };
            // Other kinds, such as attribute certificates, have tags of their own.
            let items = field.items(field.tag)?.into_iter();
            list.extend(items.filter(|item| !matches!(item.tag, 0xa0..=0xa3)));
        }
        Some(bundle)
    }
}

/// Checks only the first bytes, so that a truncated file is still recognised.
pub(super) fn is_signed_data(bytes: &[u8]) -> bool {
    ber::inside_sequence(bytes).is_some_and(|inside| inside.starts_with(SIGNED_DATA))
}

pub(super) const LABELS: [&str; 3] = ["PKCS7", "CMS", "PKCS #7 SIGNED DATA"];

/// 1.2.840.113549.1.7.2, with its tag and length.
const SIGNED_DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
