//! How material was written, as far as a strict program might care.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub container: &'static str,
    /// The encoding of the first key.
    pub key: Option<&'static str>,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.container)?;
        self.key.map_or(Ok(()), |key| write!(f, " ({key})"))
    }
}
