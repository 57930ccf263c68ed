//! What a rule remembers across afresh's own restarts. Every later release has to read it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::{Digest, Held};
use serde::{Deserialize, Serialize};

use crate::set::{Evidence, Validity};
use crate::{InstanceId, SetConfig};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The process that `sets` describes.
    pub process: Option<InstanceId>,
    pub(crate) sets: BTreeMap<String, SetRecord>,
    /// A restart may have begun, and its outcome is not known.
    pub(crate) restart: Option<RestartRecord>,
    /// Why the last restart failed, until the target recovers.
    pub(crate) failure: Option<String>,
    /// The replacements that wait for an operator, by the name of their set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) held: BTreeMap<String, HeldRecord>,
}

/// A stored [`Held`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HeldRecord {
    path: String,
    cause: String,
    files: Vec<String>,
    until: Option<SystemTime>,
}

impl From<&Held> for HeldRecord {
    fn from(Held { path, cause, files, until }: &Held) -> Self {
        let files = files.iter().take(MOST_ENTRIES).map(|hash| hash.expose_hex()).collect();
        Self { path: name(path).into_owned(), cause: cause.clone(), files, until: *until }
    }
}

/// Hashes are in hexadecimal. A record may lack the fields that have a default, and may have a
/// field `forms`, which no decision needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SetRecord {
    pub inputs: String,
    /// The revision that the process has loaded, if that is known.
    pub delivered: Option<String>,
    /// Some file is newer than the process, and is only assumed to be in use.
    pub assumed: bool,
    /// Some file is not proven.
    pub uncovered: bool,
    /// The revision for which the target has already been restarted. Each gets one restart.
    pub restarted: Option<String>,
    /// A hash of the paths, for a set with a directory. `None` if a file was removed while
    /// `process` ran, and may still be loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listing: Option<String>,
    /// By fingerprint: a hash of the files that a leaf came with, or `None` if it may have had others.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub leaves: BTreeMap<String, Option<String>>,
    /// Keyed by [`name`]. If the list is cut short, unproven files are kept first. Includes removed
    /// files that may still be loaded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, FileRecord>,
    /// The inodes of the files' directories.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub directories: BTreeSet<u64>,
    /// The certificate in use that expires first, by [`name`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expiry: Option<(String, Validity)>,
    /// The latest modification time that afresh had seen on any file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<SystemTime>,
    /// The process was loading, so it may have read whatever was written after `modified`.
    #[serde(default)]
    pub loading: bool,
    /// The set has had no valid revision since `process` started, so this record describes an
    /// earlier process.
    #[serde(default, rename = "outdated")]
    pub is_of_another_process: bool,
}

impl Record {
    /// The replacement that the set of this name was holding.
    pub fn held(&self, set: &str) -> Option<Arc<Held>> {
        let HeldRecord { path, cause, files, until } = self.held.get(set)?.clone();
        let files = files.iter().filter_map(|hex| Digest::from_hex(hex)).collect();
        Some(Arc::new(Held { path: path.into(), cause, files, until }))
    }

    /// Whether the record was saved for exactly this set's list of paths.
    pub fn is_about(&self, set: &SetConfig) -> bool {
        self.sets.get(&set.name).is_some_and(|it| it.inputs == set.inputs.expose_hex())
    }
}

impl SetRecord {
    /// For files that have never been usable.
    pub fn blank(inputs: Digest) -> Self {
        Self { inputs: inputs.expose_hex(), ..Self::default() }
    }

    /// Whether some files are only assumed, with no list of which. Their times then have to show
    /// it.
    pub fn lacks_file_list(&self) -> bool {
        self.assumed && self.files.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileRecord {
    /// The [`hash_with_path`] of what the process has loaded, if that is known.
    pub hash: Option<String>,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RestartRecord {
    pub old: Option<InstanceId>,
}

/// A path as a record stores it. Bytes that are not UTF-8 are escaped, since JSON cannot hold them.
pub(crate) fn name(path: &Path) -> Cow<'_, str> {
    let escaped = || path.as_os_str().as_bytes().escape_ascii().to_string().into();
    path.to_str().map_or_else(escaped, Cow::from)
}

/// Hashes a file's digest together with its path, so that the bare hash of a secret is never
/// stored.
pub(crate) fn hash_with_path(path: &Path, digest: Digest) -> Digest {
    Digest::of(&[path.as_os_str().as_bytes(), digest.expose_hex().as_bytes()].join(&0))
}

/// Bounds each list of a record, which is compared at every step of its rule.
pub(crate) const MOST_ENTRIES: usize = 1000;
