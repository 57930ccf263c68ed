//! Reads BER, which unlike DER lets a length be indefinite and a string come in pieces.

use zeroize::Zeroizing;

use super::asn1::{BIT_STRING, EXPLICIT_0, INTEGER, OCTET_STRING, OID, SEQUENCE};

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub tag: u8,
    pub contents: &'a [u8],
    /// With its tag, its length and any end marker.
    pub raw: &'a [u8],
}

impl<'a> Value<'a> {
    /// The first value, and what follows it.
    pub fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (tag, length, after) = header(bytes)?;
        let (contents, rest) = match length {
            Some(length) => after.split_at_checked(length)?,
            None => until_end_marker(after)?,
        };
        Some((Self { tag, contents, raw: &bytes[..bytes.len() - rest.len()] }, rest))
    }

    /// Parses `bytes` as exactly one value.
    pub fn whole(bytes: &'a [u8]) -> Option<Self> {
        Self::split(bytes).and_then(|(value, rest)| rest.is_empty().then_some(value))
    }

    /// The values inside, if it has this tag.
    pub fn items(self, tag: u8) -> Option<Vec<Self>> {
        let (mut items, mut rest) = (Vec::new(), self.contents_of(tag)?);
        while !rest.is_empty() {
            let (item, after) = Self::split(rest).filter(|_| items.len() < MAX_ITEMS)?;
            items.push(item);
            rest = after;
        }
        Some(items)
    }

    /// The fields of a SEQUENCE.
    pub fn fields(self) -> Option<Vec<Self>> {
        self.items(SEQUENCE)
    }

    /// A SEQUENCE of an identifier and a `[0]` that holds a value of that type.
    pub fn typed(self) -> Option<(&'a [u8], Self)> {
        let [id, wrapper] = self.fields()?[..] else { return None };
        id.oid().zip(wrapper.unwrapped())
    }

    /// The value in an explicit `[0]`.
    pub fn unwrapped(self) -> Option<Self> {
        Self::whole(self.contents_of(EXPLICIT_0)?)
    }

    pub fn oid(self) -> Option<&'a [u8]> {
        self.contents_of(OID)
    }

    /// An INTEGER above zero. One that is too large gives the maximum.
    pub fn count(self) -> Option<u32> {
        let digits = self.contents_of(INTEGER).filter(|it| matches!(it, [0..0x80, ..]))?;
        let append = |sum: u32, digit: &u8| sum.saturating_mul(256).saturating_add((*digit).into());
        Some(digits.iter().fold(0, append)).filter(|count| *count > 0)
    }

    /// The bytes of an OCTET STRING.
    pub fn octets(self) -> Option<Zeroizing<Vec<u8>>> {
        self.string(OCTET_STRING)
    }

    /// The bytes of a string with this tag, joined if it comes in pieces.
    pub fn string(self, tag: u8) -> Option<Zeroizing<Vec<u8>>> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(self.contents.len()));
        (self.tag & !CONSTRUCTED == tag).then(|| self.join(&mut bytes, 0))??;
        Some(bytes)
    }

    /// With the shortest definite lengths and whole strings. Sets keep their order.
    pub fn to_der(self) -> Option<Zeroizing<Vec<u8>>> {
        // Allocate enough for any result, since a reallocation would leave an unwiped copy behind.
        let mut der = Zeroizing::new(Vec::with_capacity(2 * self.raw.len()));
        self.write(&mut der, 0)?;
        Some(der)
    }

    /// Whether this is valid BER with the top-level shape of a certificate or a revocation list.
    pub fn is_signed(self) -> bool {
        let tags = self.fields().map(|fields| Vec::from_iter(fields.iter().map(|it| it.tag)));
        tags.is_some_and(|tags| tags == [SEQUENCE, SEQUENCE, BIT_STRING]) && self.to_der().is_some()
    }

    fn contents_of(self, tag: u8) -> Option<&'a [u8]> {
        (self.tag == tag).then_some(self.contents)
    }

    fn join(self, bytes: &mut Vec<u8>, depth: usize) -> Option<()> {
        if self.tag & CONSTRUCTED == 0 {
            bytes.extend_from_slice(self.contents);
            return Some(());
        }
        self.descend(depth, |piece| {
            (piece.tag & !CONSTRUCTED == OCTET_STRING).then(|| piece.join(bytes, depth + 1))?
        })
    }

    fn write(self, der: &mut Vec<u8>, depth: usize) -> Option<()> {
        let (start, plain_tag) = (der.len(), self.tag & !CONSTRUCTED);
        let is_string = matches!(plain_tag, OCTET_STRING | UTF8_STRING | BMP_STRING);
        let tag = if is_string { plain_tag } else { self.tag };
        match tag & CONSTRUCTED {
            0 => self.join(der, depth)?,
            _ => self.descend(depth, |item| item.write(der, depth + 1))?,
        }
        let length = der.len() - start;
        der.push(tag);
        if length < 0x80 {
            der.push(length as u8);
        } else {
            let digits = &length.to_be_bytes()[length.leading_zeros() as usize / 8..];
            der.push(0x80 | digits.len() as u8);
            der.extend_from_slice(digits);
        }
        der[start..].rotate_left(length);
        Some(())
    }

    fn descend(self, depth: usize, mut visit: impl FnMut(Self) -> Option<()>) -> Option<()> {
        let mut rest = self.contents;
        while !rest.is_empty() {
            let (item, after) = Self::split(rest).filter(|_| depth < MAX_DEPTH)?;
            visit(item)?;
            rest = after;
        }
        Some(())
    }
}

/// What follows the header of a SEQUENCE, which may be cut off.
pub(super) fn inside_sequence(bytes: &[u8]) -> Option<&[u8]> {
    header(bytes).and_then(|(tag, _, rest)| (tag == SEQUENCE).then_some(rest))
}

/// The tag, the length unless it is indefinite, and what follows them.
fn header(bytes: &[u8]) -> Option<(u8, Option<usize>, &[u8])> {
    let (&[tag, first], rest) = bytes.split_first_chunk()?;
    // Zero is the end marker, and none of our formats has tags of several bytes.
    if tag == 0 || tag & 0x1f == 0x1f {
        return None;
    }
    match first {
        0..0x80 => Some((tag, Some(first.into()), rest)),
        0x80 => (tag & CONSTRUCTED != 0).then_some((tag, None, rest)),
        _ => {
            let (digits, rest) = rest.split_at_checked(usize::from(first - 0x80))?;
            let append = |sum: usize, digit: &u8| Some(sum.checked_mul(256)? | usize::from(*digit));
            Some((tag, Some(digits.iter().try_fold(0, append)?), rest))
        }
    }
}

/// The contents of a value of indefinite length, and what follows its end marker.
fn until_end_marker(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut open, mut rest) = (1, bytes);
    while open > 0 {
        if let [0, 0, after @ ..] = rest {
            (open, rest) = (open - 1, after);
            continue;
        }
        let (_, length, after) = header(rest)?;
        open += usize::from(length.is_none());
        rest = after.get(length.unwrap_or(0)..)?;
    }
    Some((&bytes[..bytes.len() - rest.len() - 2], rest))
}

pub(super) const SET: u8 = 0x31;
const UTF8_STRING: u8 = 0x0c;
const BMP_STRING: u8 = 0x1e;
const CONSTRUCTED: u8 = 0x20;

/// Each level may read the whole input again, so this keeps the cost linear.
const MAX_DEPTH: usize = 32;
const MAX_ITEMS: usize = 100_000;
