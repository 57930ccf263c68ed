//! The leaves that a set has had. A served leaf proves the files that it came with, unless one of
//! them has changed around it, as with a new chain.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use afresh_core::{CertificateInfo, Digest};

use crate::Revision;
use crate::record::MOST_ENTRIES;

/// By fingerprint: a hash of the files that a leaf came with, or `None` if it may have had others.
type Companions = BTreeMap<String, Option<Digest>>;

#[derive(Default)]
pub struct Leaves {
    newest: Companions,
    /// Leaves that are not on disk, and that the target may still serve.
    earlier: Companions,
    has_seen_target: bool,
}

impl Leaves {
    pub fn from_record(recorded: &BTreeMap<String, Option<String>>) -> Self {
        let digest = |hex: &Option<String>| hex.as_deref().and_then(Digest::from_hex);
        let earlier = recorded.iter().map(|(leaf, files)| (leaf.clone(), digest(files)));
        Self { earlier: earlier.collect(), ..Self::default() }
    }

    pub fn update(&mut self, revision: &Revision) {
        let mut paths: BTreeMap<&str, BTreeSet<&Path>> = BTreeMap::new();
        for leaf in &revision.certificates {
            let files = leaf.covers.iter().chain([&leaf.path]).map(|path| &**path);
            paths.entry(&leaf.info.fingerprint).or_default().extend(files);
        }
        let mut last = std::mem::take(&mut self.newest);
        for (fingerprint, paths) in paths {
            // Records hold the hash of this row, so it has to stay as it is.
            let mut row = Vec::new();
            for file in paths.into_iter().filter_map(|path| revision.file(path)) {
                row.extend(file.path.as_os_str().as_bytes());
                row.push(0);
                row.extend(file.digest.expose_hex().bytes());
            }
            let files = Some(Digest::of(&row));
            let known = last.remove(fingerprint).or_else(|| self.earlier.remove(fingerprint));
            let files = files.filter(|_| known.is_none_or(|known| known == files));
            self.newest.insert(fingerprint.to_owned(), files);
        }
        self.remember(last);
    }

    /// Takes in the leaves that a probe was shown. The first may be older than all that we have
    /// read. A later one that we do not know is new: the target read it before we did.
    pub fn saw<'a>(&mut self, served: impl ExactSizeIterator<Item = &'a CertificateInfo>) {
        if served.len() == 0 || std::mem::replace(&mut self.has_seen_target, true) {
            return;
        }
        let unknown =
            served.filter(|it| !self.is_on_disk(it) && !self.earlier.contains_key(&it.fingerprint));
        self.remember(unknown.map(|leaf| (leaf.fingerprint.clone(), None)).collect());
    }

    pub fn is_on_disk(&self, leaf: &CertificateInfo) -> bool {
        self.newest.contains_key(&leaf.fingerprint)
    }

    pub fn was_on_disk(&self, leaf: &CertificateInfo) -> bool {
        matches!(self.earlier.get(&leaf.fingerprint), Some(Some(_)))
    }

    pub fn proves_its_files(&self, leaf: &CertificateInfo) -> bool {
        matches!(self.newest.get(&leaf.fingerprint), Some(Some(_)))
    }

    /// For when the probes have shown the newest revision in use. A reload alone does not show it.
    pub fn forget_earlier(&mut self) {
        self.earlier.clear();
    }

    pub fn record(&self) -> BTreeMap<String, Option<String>> {
        let leaves = self.newest.iter().take(MOST_ENTRIES).chain(&self.earlier);
        leaves.map(|(leaf, files)| (leaf.clone(), files.map(|it| it.expose_hex()))).collect()
    }

    fn remember(&mut self, leaves: Companions) {
        let room = MOST_ENTRIES.saturating_sub(leaves.len());
        (room..self.earlier.len()).for_each(|_| _ = self.earlier.pop_first());
        self.earlier.extend(leaves.into_iter().take(MOST_ENTRIES));
    }
}
