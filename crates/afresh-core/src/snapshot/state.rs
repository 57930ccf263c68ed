//! What a scan found.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use secrecy::SecretString;

use super::file::File;
use super::order::Key;
use super::resolver::{PathResolver, ResolvedPath};
use crate::disk::Stamp;
use crate::glob::Glob;
use crate::problem::Problem;
use crate::spec::Role;

/// The files of a set at one moment, not yet checked against each other.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// The first reason why some file could not be read.
    pub problem: Option<Problem>,
    pub warnings: Vec<String>,
    /// The kubelet has moved `..data`, and has yet to link the names that are new in it.
    pub is_half_linked: bool,
    pub(super) entries: Entries,
    pub(super) resolver: PathResolver,
    /// By real path. Several inputs or symlinks can lead to one directory.
    pub(super) listings: HashMap<PathBuf, Vec<Listing>>,
    pub(super) passwords: Vec<SecretString>,
}

impl Snapshot {
    /// Sorted by path.
    pub fn files(&self) -> impl ExactSizeIterator<Item = &Arc<File>> {
        self.entries.values().map(|entry| &entry.file)
    }

    /// Each file with its real path and its size.
    pub fn locations(&self) -> impl Iterator<Item = (&File, &Path, u64)> {
        self.entries.values().map(|entry| (&*entry.file, &*entry.real, entry.stamp.size))
    }

    /// Whether looking at every file costs enough to be worth avoiding.
    pub fn is_large(&self) -> bool {
        self.entries.len() > 128
    }
}

/// Boxed, since a node of the map has room for eleven, and most sets have two.
pub(super) type Entries = BTreeMap<Key, Box<Entry>>;

pub(super) struct Entry {
    pub file: Arc<File>,
    pub real: Arc<Path>,
    pub stamp: Stamp,
    /// As [`File::modified`], but at the last read, even if that found the same contents.
    pub modified: SystemTime,
    /// The file was read so soon after a write that a second write could have the same timestamps.
    pub is_racy: bool,
}

impl Entry {
    /// Whether a poll may rely on `stat` and skip the read. Tokens are small and short-lived, so
    /// they are always read.
    pub fn trusts_stat(&self) -> bool {
        !self.is_racy && self.file.role() != Role::Token
    }
}

/// A file that was found with a later time and the same contents, and so taken as unchanged.
pub(super) struct Rewrite {
    pub key: Key,
    /// What [`Entry::modified`] was until then.
    pub before: SystemTime,
}

/// A directory whose members belong to the set.
#[derive(Clone)]
pub(super) struct Listing {
    pub input: usize,
    /// Only the members that match it count.
    pub glob: Option<Arc<Glob>>,
    /// As the user would name it.
    pub path: PathBuf,
    pub resolved: ResolvedPath,
    /// A hash of its members' names.
    pub names: u64,
}
