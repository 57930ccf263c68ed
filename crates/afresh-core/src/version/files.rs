//! The files of one generation, and how they differ from another's.

use std::cmp::Ordering;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use sha2::{Digest as _, Sha256};

use super::chunks::Chunks;
use super::running_hash::RunningHash;
use crate::digest::Digest;
use crate::snapshot::{File, path_order};

/// Sorted by path, then by role. Each digest is made when it is first asked for.
#[derive(Clone, Default)]
pub(super) struct Files {
    pub list: Chunks<Arc<File>>,
    digest: OnceLock<Digest>,
    running: RunningHash,
    bytes_digest: OnceLock<Digest>,
    /// This digest and the next are shared between generations with the same paths or permissions.
    paths_digest: Arc<OnceLock<Digest>>,
    permissions_digest: Arc<OnceLock<Digest>>,
    modified: OnceLock<SystemTime>,
    /// The number of files whose `digest` differs from their `bytes_digest` (opened keystores).
    salted: usize,
}

/// A file's position in the old and the new generation. At least one is `Some`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Positions {
    pub old: Option<usize>,
    pub new: Option<usize>,
}

impl Files {
    /// The next generation, which shares what it can with this one.
    pub fn followed_by<'a>(&self, files: impl ExactSizeIterator<Item = &'a Arc<File>>) -> Self {
        let list = if files.len() == self.list.len() {
            let mut list = self.list.clone();
            for (position, (file, old)) in files.zip(self.list.chunks().flatten()).enumerate() {
                if !Arc::ptr_eq(file, old) {
                    *list.get_mut(position) = file.clone();
                }
            }
            list
        } else {
            files.cloned().collect()
        };
        let running = self.running.followed_by(&self.list, &list);
        let mut next = Self { list, running, ..Self::default() };
        next.inherit(self);
        next
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &File> + Clone {
        self.list.iter().map(|file| &**file)
    }

    pub fn at(&self, position: usize) -> &File {
        &self.list[position]
    }

    /// State files keep this, so it must stay the same from release to release.
    pub fn digest(&self) -> Digest {
        let write = |file: &Arc<File>, bytes: &mut Vec<u8>| {
            bytes.extend_from_slice(file.path().as_os_str().as_bytes());
            bytes.push(0);
            bytes.extend_from_slice(&file.digest().0);
        };
        *self.digest.get_or_init(|| self.running.finish(&self.list, write))
    }

    pub fn bytes_digest(&self) -> Digest {
        match self.salted {
            0 => self.digest(),
            _ => *self.bytes_digest.get_or_init(|| self.hash(|file| Some(file.bytes_digest()))),
        }
    }

    /// State files keep this too.
    pub fn paths_digest(&self) -> Digest {
        *self.paths_digest.get_or_init(|| self.hash(|_| None))
    }

    /// A stage stores this beside the digest of a version that it rolled back.
    pub fn permissions_digest(&self) -> Digest {
        *self.permissions_digest.get_or_init(|| {
            let mut hasher = Sha256::new();
            for permissions in self.iter().filter_map(File::permissions) {
                for access in permissions.directories.iter().chain([&permissions.file]) {
                    [access.mode, access.owner, access.group]
                        .iter()
                        .for_each(|number| hasher.update(number.to_le_bytes()));
                }
            }
            Digest(hasher.finalize().into())
        })
    }

    pub fn modified(&self) -> SystemTime {
        let latest = || self.iter().map(File::modified).max().unwrap_or(SystemTime::UNIX_EPOCH);
        *self.modified.get_or_init(latest)
    }

    /// The position of the file with the same path and role as `other`.
    pub fn position(&self, other: &File) -> Option<usize> {
        self.positions_of(other.path()).find(|&position| self.at(position).role() == other.role())
    }

    /// One for each role that the path has.
    pub fn positions_of(&self, path: &Path) -> impl Iterator<Item = usize> {
        let first = self.list.partition_point(|file| path_order(file.path(), path).is_lt());
        (first..self.list.len())
            .take_while(move |&position| self.at(position).path().as_os_str() == path.as_os_str())
    }

    /// Every file of either generation, in order.
    pub fn aligned_with<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = Positions> + 'a {
        let (mut old, mut new) =
            ((0..older.list.len()).peekable(), (0..self.list.len()).peekable());
        std::iter::from_fn(move || {
            let ordering = match (old.peek(), new.peek()) {
                (None, None) => return None,
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (Some(&old), Some(&new)) => order(older.at(old), self.at(new)),
            };
            let (old, new) = (old.next_if(|_| ordering.is_le()), new.next_if(|_| ordering.is_ge()));
            Some(Positions { old, new })
        })
    }

    /// The positions of the replaced files. `None` unless both generations have the same paths and
    /// roles.
    pub fn replaced_since(&self, older: &Self) -> Option<Vec<usize>> {
        if self.list.len() != older.list.len() {
            return None;
        }
        let positions = self.list.unshared(&older.list);
        positions
            .filter(|&position| !std::ptr::eq(self.at(position), older.at(position)))
            .map(|at| order(self.at(at), older.at(at)).is_eq().then_some(at))
            .collect()
    }

    /// The files that the two generations do not share, in order. Their contents may still be
    /// equal.
    pub fn unshared_with(&self, older: &Self) -> Vec<Positions> {
        if let Some(replaced) = self.replaced_since(older) {
            let both = |position| Positions { old: Some(position), new: Some(position) };
            return replaced.into_iter().map(both).collect();
        }
        let is_shared = |(old, new)| std::ptr::eq(older.at(old), self.at(new));
        self.aligned_with(older).filter(|it| !it.old.zip(it.new).is_some_and(is_shared)).collect()
    }

    /// Each file that was changed, added or removed: as it was, and as it is.
    pub fn changes_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = Change<'a>> {
        let unshared = self.unshared_with(older).into_iter().map(|it| it.files(older, self));
        unshared.filter(|(old, new)| old.map(File::digest) != new.map(File::digest))
    }

    /// Reuses the digests and totals of `older` that can be updated without visiting every file.
    fn inherit(&mut self, older: &Self) {
        let (mut has_same_paths, mut has_same_permissions) = (true, true);
        let (mut salted, mut latest) = (older.salted, None);
        let is_salted = |file: &File| file.digest() != file.bytes_digest();
        for positions in self.unshared_with(older) {
            let (old, new) = positions.files(older, self);
            has_same_paths &= old.is_some() && new.is_some();
            has_same_permissions &=
                old.and_then(File::permissions) == new.and_then(File::permissions);
            salted += usize::from(new.is_some_and(is_salted));
            salted -= usize::from(old.is_some_and(is_salted));
            latest = latest.max(new.map(File::modified));
        }
        self.salted = salted;
        if has_same_paths {
            self.paths_digest = older.paths_digest.clone();
        }
        if has_same_permissions {
            self.permissions_digest = older.permissions_digest.clone();
        }
        if let Some(latest) = latest.filter(|latest| *latest >= older.modified()) {
            self.modified = latest.into();
        }
    }

    fn hash(&self, contents: impl Fn(&File) -> Option<Digest>) -> Digest {
        let mut hasher = Sha256::new();
        for file in self.iter() {
            hasher.update(file.path().as_os_str().as_bytes());
            hasher.update([0]);
            contents(file).iter().for_each(|digest| hasher.update(digest.0));
        }
        Digest(hasher.finalize().into())
    }
}

impl Positions {
    pub fn files<'a>(self, old: &'a Files, new: &'a Files) -> Change<'a> {
        (self.old.map(|position| old.at(position)), self.new.map(|position| new.at(position)))
    }
}

/// A file as it was, and as it is.
pub(super) type Change<'a> = (Option<&'a File>, Option<&'a File>);

pub(super) fn order(a: &File, b: &File) -> Ordering {
    // Generations share their unchanged files.
    if std::ptr::eq(a, b) {
        return Ordering::Equal;
    }
    path_order(a.path(), b.path()).then(a.role().cmp(&b.role()))
}
