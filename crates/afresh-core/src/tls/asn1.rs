//! Minimal DER parsing, for cases that need only the top-level fields.

use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, Reader, SliceReader};

pub(super) const INTEGER: u8 = 0x02;
pub(super) const BIT_STRING: u8 = 0x03;
pub(super) const OCTET_STRING: u8 = 0x04;
pub(super) const OID: u8 = 0x06;
pub(super) const SEQUENCE: u8 = 0x30;
pub(super) const EXPLICIT_0: u8 = 0xa0;
pub(super) const EXPLICIT_1: u8 = 0xa1;

/// A tag and its contents.
pub(super) type Field<'a> = (u8, &'a [u8]);

/// The fields of `der`, which must be exactly one SEQUENCE.
pub(super) fn sequence(der: &[u8]) -> Option<Vec<Field<'_>>> {
    match fields(der)?[..] {
        [(SEQUENCE, contents)] => fields(contents),
        _ => None,
    }
}

/// Splits `contents` into at most 16 fields. No structure that we parse has more.
pub(super) fn fields(mut contents: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while let Some(&tag) = contents.first() {
        let (value, rest) = split(contents).filter(|_| fields.len() < 16)?;
        fields.push((tag, value));
        contents = rest;
    }
    Some(fields)
}

/// The contents of the first field, and what follows that field.
pub(super) fn split(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut reader = SliceReader::new(der).ok()?;
    let value = AnyRef::decode(&mut reader).ok()?.value();
    Some((value, der.get(usize::try_from(reader.position()).ok()?..)?))
}
