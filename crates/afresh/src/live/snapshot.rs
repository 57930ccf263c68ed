//! What a caller's parser sees.

use std::fmt;
use std::path::Path;

use afresh_core::Version;

use crate::{Error, ErrorKind};

/// The contents of a set of files at one moment, as [`Live::from_files`] gives them to a parser.
///
/// [`Live::from_files`]: crate::Live::from_files
pub struct Snapshot<'a>(&'a Version);

impl<'a> Snapshot<'a> {
    pub(super) fn new(version: &'a Version) -> Self {
        Self(version)
    }

    /// The contents of one file: a path as you named it, or joined to a directory that you named.
    ///
    /// # Errors
    ///
    /// If the set has no such file, as when an optional one is absent.
    pub fn get(&self, path: impl AsRef<Path>) -> Result<&'a [u8], Error> {
        let path = path.as_ref();
        let found = self.iter().find(|(name, _)| *name == path).map(|(_, bytes)| bytes);
        found.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                Some(path),
                "is absent, or is not among the watched files",
            )
        })
    }

    /// Every file with its contents, sorted by path.
    pub fn iter(&self) -> impl Iterator<Item = (&'a Path, &'a [u8])> + use<'a> {
        self.0.files().filter_map(|file| Some((file.path(), file.bytes()?)))
    }
}

impl fmt::Debug for Snapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(path, _)| path)).finish()
    }
}
