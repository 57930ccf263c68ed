//! The files of one generation, and how they differ from another's.

use std::cmp::Ordering;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use crate::digest::Digest;
use crate::snapshot::{File, path_order};

/// Sorted by path, then by role.
#[derive(Debug)]
pub(super) struct Files(pub Vec<Arc<File>>);

impl Files {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &File> + Clone {
        self.0.iter().map(|file| &**file)
    }

    /// State files keep this, so it must stay the same from release to release.
    pub fn digest(&self) -> Digest {
        let mut hasher = Sha256::new();
        for file in self.iter() {
            hasher.update(file.path().as_os_str().as_bytes());
            hasher.update([0]);
            hasher.update(file.digest().0);
        }
        Digest(hasher.finalize().into())
    }

    /// State files keep this too.
    pub fn paths_digest(&self) -> Digest {
        let mut hasher = Sha256::new();
        for file in self.iter() {
            hasher.update(file.path().as_os_str().as_bytes());
            hasher.update([0]);
        }
        Digest(hasher.finalize().into())
    }

    /// A stage keeps this, with the digest of a version that it took back.
    pub fn permissions_digest(&self) -> Digest {
        let mut hasher = Sha256::new();
        for permissions in self.iter().filter_map(File::permissions) {
            for access in permissions.directories.iter().chain([&permissions.file]) {
                [access.mode, access.owner, access.group]
                    .iter()
                    .for_each(|number| hasher.update(number.to_le_bytes()));
            }
        }
        Digest(hasher.finalize().into())
    }

    /// The position of the file with the same path and role as `other`.
    #[cfg(feature = "tls")]
    pub fn position(&self, other: &File) -> Option<usize> {
        self.0.binary_search_by(|file| order(file, other)).ok()
    }

    /// Each file that was changed, added or removed: as it was, and as it is.
    pub fn changes_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = Change<'a>> {
        let (mut old, mut new) = (older.iter().peekable(), self.iter().peekable());
        let aligned = std::iter::from_fn(move || {
            let side = match (old.peek(), new.peek()) {
                (None, None) => return None,
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (Some(old), Some(new)) => order(old, new),
            };
            Some((old.next_if(|_| side.is_le()), new.next_if(|_| side.is_ge())))
        });
        aligned.filter(|(old, new)| old.map(File::digest) != new.map(File::digest))
    }
}

pub(super) type Change<'a> = (Option<&'a File>, Option<&'a File>);

pub(super) fn order(a: &File, b: &File) -> Ordering {
    // Generations share their unchanged files.
    if std::ptr::eq(a, b) {
        return Ordering::Equal;
    }
    path_order(a.path(), b.path()).then(a.role().cmp(&b.role()))
}
