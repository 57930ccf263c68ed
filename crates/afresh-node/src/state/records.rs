//! The records of one pod. Every later release has to read them. Hashes are in hexadecimal.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::StateFile;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GoodCopies {
    /// The hash of the image and command line. The copies are known to work only with these.
    pub command: String,
    /// Contents, in base64.
    pub files: BTreeMap<PathBuf, String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Rollbacks {
    /// The oldest first.
    pub rollbacks: Vec<Rollback>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rollback {
    /// A timestamp, which is also the name of the directory of rejected files.
    pub id: String,
    /// The hash of each file. It is this combination that failed.
    pub rejected: BTreeMap<PathBuf, String>,
    /// The hash of each file's replacement.
    pub restored: BTreeMap<PathBuf, String>,
    /// The modification times of the restored files. Earlier releases did not record these.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub restored_at: BTreeMap<PathBuf, Timestamp>,
    /// The rollback has not been completed and reported yet.
    pub open: bool,
    /// The rejected files may not be at fault: the pod did not come back, or an operator says so.
    pub inconclusive: bool,
}

impl StateFile for GoodCopies {
    const FILE: &str = "good.json";
}

impl StateFile for Rollbacks {
    const FILE: &str = "rollbacks.json";
}
