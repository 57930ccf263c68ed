//! A stage's metadata files, in format 1. Every later release has to read them.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use afresh_core::Digest;
use afresh_rules::{Blame, Confidence, Rejection};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::private_file::write_private;

/// `stage.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// Oldest first. Entries after the one in place belong to a switch that was not completed.
    pub revisions: Vec<Entry>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The name of its directory.
    pub number: u64,
    pub confidence: Confidence,
}

/// `NUMBER.json`, beside that revision's directory.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The [`checksum`] of its files, in their order here.
    pub checksum: String,
    /// Each file's name in the stage, and its source's path. Both are percent-encoded.
    files: Vec<(String, String)>,
}

/// `rejected.json`. It is a file of its own, so that an operator can remove it.
#[derive(Serialize, Deserialize)]
pub struct Rejected {
    rejected: Vec<RejectedEntry>,
}

#[derive(Serialize, Deserialize)]
struct RejectedEntry {
    identity: String,
    cause: String,
    blame: Blame,
}

impl Manifest {
    pub fn new<'a>(checksum: String, files: impl Iterator<Item = (&'a Path, &'a Path)>) -> Self {
        let text = |path: &Path| percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string();
        Self { checksum, files: files.map(|(name, source)| (text(name), text(source))).collect() }
    }

    pub fn files(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let path = |text| OsStr::from_bytes(&Vec::from_iter(percent_decode_str(text))).into();
        self.files.iter().map(move |(name, source)| (path(name), path(source)))
    }
}

impl Rejected {
    pub fn new(rejections: &[Rejection]) -> Self {
        let entry = |Rejection { identity, cause, blame }| RejectedEntry {
            identity: identity.expose_hex(),
            cause,
            blame,
        };
        Self { rejected: rejections.iter().cloned().map(entry).collect() }
    }

    pub fn rejections(self) -> Vec<Rejection> {
        let rejection = |RejectedEntry { identity, cause, blame }| {
            Some(Rejection { identity: Digest::from_hex(&identity)?, cause, blame })
        };
        self.rejected.into_iter().filter_map(rejection).collect()
    }
}

/// Covers names and bytes.
pub fn checksum<'a>(files: impl Iterator<Item = (&'a Path, Digest)>) -> String {
    let mut row = Vec::new();
    for (name, digest) in files {
        row.extend(name.as_os_str().as_bytes());
        row.push(0);
        row.extend(digest.expose_hex().bytes());
    }
    Digest::of(&row).expose_hex()
}

/// `None` if the file is absent or damaged. A newer format is an error, so that it is not
/// overwritten.
pub fn read<R: DeserializeOwned>(path: &Path) -> io::Result<Option<R>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    if let Ok(Stored::<Nothing> { format, .. }) = serde_json::from_slice(&bytes)
        && format > FORMAT
    {
        return Err(io::Error::other(format!("a newer afresh wrote it, in format {format}")));
    }
    let record = serde_json::from_slice(&bytes).ok().map(|Stored { record, .. }| record);
    if record.is_none() {
        tracing::warn!("{}: it is damaged, so afresh goes on without it", path.display());
    }
    Ok(record)
}

pub fn write(path: &Path, record: impl Serialize) -> io::Result<()> {
    write_private(path, &serde_json::to_vec(&Stored { format: FORMAT, record })?)
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    format: u32,
    #[serde(flatten)]
    record: R,
}

#[derive(Deserialize)]
struct Nothing {}

const FORMAT: u32 = 1;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
