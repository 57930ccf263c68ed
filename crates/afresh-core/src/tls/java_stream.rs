//! Reads what Java's `DataOutputStream` writes, and the one serialized object that JCEKS holds.

/// Its methods give `None` if the input is cut off or malformed.
pub(super) struct Stream<'a>(pub &'a [u8]);

/// A `javax.crypto.SealedObject`.
pub(super) struct SealedObject<'a> {
    pub parameters: &'a [u8],
    pub data: &'a [u8],
    pub algorithm: &'a [u8],
}

impl<'a> Stream<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn int(&mut self) -> Option<usize> {
        u32::from_be_bytes(self.take(4)?.try_into().ok()?).try_into().ok()
    }

    /// Bytes after a length of 32 bits.
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        self.int().and_then(|length| self.take(length))
    }

    /// Bytes after a length of 16 bits.
    pub fn text(&mut self) -> Option<&'a [u8]> {
        self.short().and_then(|length| self.take(length))
    }

    /// No length precedes it, so the next entry can only be found by reading it.
    pub fn sealed_object(&mut self) -> Option<SealedObject<'a>> {
        self.0 = self.0.strip_prefix(OBJECT_START)?;
        self.class()?;
        let (parameters, data) = (self.array()?, self.array()?);
        // The algorithm of the parameters, then that of the cipher, which may refer to the first.
        let first = self.string()??;
        Some(SealedObject { parameters, data, algorithm: self.string()?.unwrap_or(first) })
    }

    fn short(&mut self) -> Option<usize> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?).into())
    }

    /// Skips the description of a class and of those that it extends.
    fn class(&mut self) -> Option<()> {
        loop {
            match self.take(1)? {
                [NULL] => return Some(()),
                [REFERENCE] => return self.int().map(drop),
                [CLASS] => {}
                _ => return None,
            }
            let (_name, _version, _flags) = (self.text()?, self.take(8)?, self.take(1)?);
            for _ in 0..self.short()? {
                let (kind, _name) = (self.take(1)?, self.text()?);
                if matches!(kind, b"L" | b"[") {
                    self.string()?;
                }
            }
            self.0 = self.0.strip_prefix(&[END_OF_BLOCK])?;
        }
    }

    fn array(&mut self) -> Option<&'a [u8]> {
        self.0 = self.0.strip_prefix(&[ARRAY])?;
        self.class()?;
        self.bytes()
    }

    /// The inner `None` stands for a reference to an earlier string.
    fn string(&mut self) -> Option<Option<&'a [u8]>> {
        match self.take(1)? {
            [STRING] => self.text().map(Some),
            [REFERENCE] => self.int().map(|_| None),
            _ => None,
        }
    }
}

pub(super) fn is_object(bytes: &[u8]) -> bool {
    bytes.starts_with(OBJECT_START)
}

/// The stream's magic number and version, and the tag of an object.
const OBJECT_START: &[u8] = &[0xac, 0xed, 0, 5, 0x73];
const NULL: u8 = 0x70;
const REFERENCE: u8 = 0x71;
const CLASS: u8 = 0x72;
const STRING: u8 = 0x74;
const ARRAY: u8 = 0x75;
const END_OF_BLOCK: u8 = 0x78;
