//! What a set's files held at one moment. It holds no secret, so it may be kept for long.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::{CertificateFacts, CertificateKind, Digest, Problem, Version, path_order};
use rustls_pki_types::CertificateDer;

use crate::record::hash_with_path;

#[derive(Debug)]
pub struct Revision {
    /// A hash of the paths and contents.
    pub digest: Digest,
    /// Like `digest`, but over the raw bytes, so it changes when a keystore only gets a new salt.
    pub bytes_digest: Digest,
    /// A hash of the files' permissions, if they are staged.
    pub permissions: Digest,
    /// A hash of the paths, if some were found by listing a directory.
    pub listing: Option<Digest>,
    /// The change is known to be complete, so it need not settle.
    pub is_whole: bool,
    /// Sorted by path. Unchanged files are shared with the previous revision.
    pub files: Vec<Arc<File>>,
    pub certificates: Vec<Arc<CertificateFacts>>,
    pub authorities: Vec<CertificateDer<'static>>,
    pub warnings: Vec<String>,
    /// Flaws that are only warnings, because the core had seen no valid earlier version of the
    /// file.
    pub tolerated_flaws: Vec<Problem>,
    /// What is odd about a replacement, each with its remedy.
    pub suspicions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub path: Arc<Path>,
    pub digest: Digest,
    /// The file was found by listing a directory.
    pub is_listed: bool,
    /// When the file last changed, by its own timestamps.
    pub written: SystemTime,
    /// Like `written`, but also counting the symlinks and directories on its path.
    pub modified: SystemTime,
    /// `modified` comes from such a symlink or directory.
    pub is_relinked: bool,
    /// The inode of its directory.
    pub directory: u64,
    /// `None` unless the file holds TLS material.
    pub facts: Option<Box<Facts>>,
}

/// What is known of a file of TLS material.
#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    /// The validity of its leaf. For a bundle, from the earliest start to the latest expiry.
    pub validity: Option<(SystemTime, SystemTime)>,
    /// The file holds CAs, and is not just a copy of a pair's chain.
    pub is_trust: bool,
    /// The certificates in the file, and the leaves that prove it in use when they are served.
    pub certificates: Vec<Arc<CertificateFacts>>,
    pub bytes_digest: Digest,
}

impl Revision {
    /// `before` is an earlier version with its revision, whose unchanged files this one shares.
    pub fn of(version: &Version, before: Option<(&Version, &Self)>) -> Self {
        let patched = before.and_then(|(older, revision)| {
            let mut files = revision.files.clone();
            for position in version.changed_positions(older)? {
                let file = File::of(version, position);
                let index = files.binary_search_by(|it| path_order(&it.path, &file.path)).ok()?;
                if *files[index] != file {
                    files[index] = Arc::new(file);
                }
            }
            Some((files, revision.listing))
        });
        let (files, listing) = patched.unwrap_or_else(|| {
            let files = all_files(version, before.map_or(&[], |(_, revision)| &revision.files));
            let listing = files.iter().any(|file| file.is_listed).then(|| version.paths_digest());
            (files, listing)
        });
        Self {
            digest: version.digest(),
            bytes_digest: version.bytes_digest(),
            permissions: version.permissions_digest(),
            listing,
            is_whole: version.is_whole(),
            files,
            certificates: version.certificate_facts().to_vec(),
            authorities: version.authorities().to_vec(),
            warnings: version.warnings().to_vec(),
            tolerated_flaws: version.tolerated_flaws().cloned().collect(),
            suspicions: version.suspicions().to_vec(),
        }
    }

    /// The hash by which a rolled-back revision is recognised. It includes the permissions, so that
    /// files which a `chmod` has mended get another try.
    pub fn identity(&self) -> Digest {
        self.identity_by(self.digest)
    }

    /// Also matches by `bytes_digest`, which an earlier release used for keystores.
    pub(crate) fn has_identity(&self, identity: Digest) -> bool {
        [self.digest, self.bytes_digest].into_iter().any(|it| self.identity_by(it) == identity)
    }

    fn identity_by(&self, contents: Digest) -> Digest {
        Digest::of((contents.expose_hex() + &self.permissions.expose_hex()).as_bytes())
    }

    /// A copy dated as if it was put in the stage at `time`. Files that are the same in `before`
    /// keep their times.
    pub(crate) fn staged_at(&self, time: SystemTime, before: Option<&Self>) -> Self {
        let files = self.files.iter().map(|file| {
            let old =
                before.and_then(|it| it.file(&file.path)).filter(|it| it.digest == file.digest);
            let (written, modified) = old.map_or((time, time), |old| (old.written, old.modified));
            Arc::new(File {
                written,
                modified,
                is_relinked: true,
                directory: 0,
                ..File::clone(file)
            })
        });
        Self {
            is_whole: true,
            files: files.collect(),
            certificates: self.certificates.clone(),
            authorities: self.authorities.clone(),
            warnings: Vec::new(),
            tolerated_flaws: Vec::new(),
            suspicions: Vec::new(),
            ..*self
        }
    }

    /// Changed, added and removed paths.
    pub(crate) fn changed_since(&self, older: Option<&Self>) -> Vec<PathBuf> {
        let digest = |file: Option<&Arc<File>>| file.map(|file| file.digest);
        let changed = self.differences(older).filter(|&(old, new)| digest(old) != digest(new));
        changed.filter_map(|(old, new)| Some(new.or(old)?.path.to_path_buf())).collect()
    }

    /// The old and the new entry of each file that is not shared with `older`.
    pub(crate) fn differences<'a>(
        &'a self,
        older: Option<&'a Self>,
    ) -> impl Iterator<Item = (Option<&'a Arc<File>>, Option<&'a Arc<File>>)> {
        let (mut old, mut new) = (older.map_or(&[][..], |it| &it.files), &self.files[..]);
        std::iter::from_fn(move || {
            let shared = old.iter().zip(new).take_while(|(a, b)| Arc::ptr_eq(a, b)).count();
            (old, new) = (&old[shared..], &new[shared..]);
            let side = match (old.first(), new.first()) {
                (None, None) => return None,
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (Some(old), Some(new)) => path_order(&old.path, &new.path),
            };
            let was = side.is_le().then(|| old.split_off_first()).flatten();
            Some((was, side.is_ge().then(|| new.split_off_first()).flatten()))
        })
    }

    /// The leaves and bundles of the files that differ: those of `older`, and those of this one.
    pub(crate) fn replaced_certificates<'a>(
        &'a self,
        older: Option<&'a Self>,
    ) -> (Vec<&'a Arc<CertificateFacts>>, Vec<&'a Arc<CertificateFacts>>) {
        let (mut gone, mut come) = (Vec::new(), Vec::new());
        for (was, is) in self.differences(older) {
            gone.extend(was.into_iter().flat_map(|file| file.certificates()));
            come.extend(is.into_iter().flat_map(|file| file.certificates()));
        }
        for list in [&mut gone, &mut come] {
            let mut seen = HashSet::new();
            list.retain(|facts| seen.insert(Arc::as_ptr(facts)));
        }
        (gone, come)
    }

    /// The path of an expired certificate for which `newer` has a later expiry.
    pub(crate) fn expired_but_renewed_in(&self, newer: &Self, now: SystemTime) -> Option<&Path> {
        let end = |file: &File| Some(file.validity()?.1);
        let mut expired = self.files.iter().filter(|file| end(file).is_some_and(|end| end <= now));
        expired.find(|file| newer.file(&file.path).and_then(end) > end(file)).map(|it| &*it.path)
    }

    pub(crate) fn file(&self, path: &Path) -> Option<&File> {
        let index = self.files.binary_search_by(|file| path_order(&file.path, path)).ok()?;
        Some(&self.files[index])
    }

    /// The latest modification time of any file.
    pub(crate) fn modified(&self) -> Option<SystemTime> {
        self.files.iter().map(|file| file.modified).max()
    }

    /// The directory that holds all files. Its path represents files that have been removed.
    pub(crate) fn directory(&self) -> Arc<Path> {
        let mut listed = self.files.iter().filter(|file| file.is_listed || self.listing.is_none());
        let (first, last) = (listed.next(), listed.next_back());
        let shared = first.and_then(|first| {
            first.path.ancestors().skip(1).find(|it| last.unwrap_or(first).path.starts_with(it))
        });
        shared.filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new(".")).into()
    }
}

impl File {
    /// A version lists a path once for each of its roles. This merges those entries into one.
    fn of(version: &Version, position: usize) -> Self {
        let file = version.file(position);
        let is_same = |&at: &usize| version.file(at).path().as_os_str() == file.path().as_os_str();
        let first = (0..=position).rev().take_while(is_same).last().unwrap_or(position);
        let roles = (first..version.files().len()).take_while(is_same);
        let facts = roles.filter_map(|at| version.facts(at));
        let facts = facts.reduce(|first, other| if other.is_trust { other } else { first });
        let file = version.file(first);
        let facts = facts.map(|facts| Facts {
            validity: facts.validity,
            is_trust: facts.is_trust,
            certificates: version.certificates_of(position).to_vec(),
            bytes_digest: file.bytes_digest(),
        });
        Self {
            path: file.shared_path(),
            digest: file.digest(),
            is_listed: file.is_listed(),
            written: file.written(),
            modified: file.modified(),
            is_relinked: file.is_relinked(),
            directory: file.directory(),
            facts: facts.map(Box::new),
        }
    }

    pub(crate) fn certificates(&self) -> &[Arc<CertificateFacts>] {
        self.facts.as_ref().map_or(&[], |facts| &facts.certificates)
    }

    /// Whether this is the file whose path names a leaf, as opposed to its key, say.
    pub(crate) fn is_leaf_file(&self) -> bool {
        self.bundle().is_none() && self.certificates().iter().any(|it| it.path == self.path)
    }

    pub(crate) fn bundle(&self) -> Option<&Arc<CertificateFacts>> {
        self.certificates().iter().find(|it| matches!(it.kind, CertificateKind::Bundle { .. }))
    }

    /// Whether a record's hash matches these contents. Also matches by `bytes_digest`, which an
    /// earlier release used for keystores.
    pub(crate) fn has_recorded_hash(&self, recorded: Digest) -> bool {
        let mut digests = self.facts.iter().map(|facts| facts.bytes_digest).chain([self.digest]);
        digests.any(|digest| hash_with_path(&self.path, digest) == recorded)
    }

    pub(crate) fn is_trust(&self) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.is_trust)
    }

    pub(crate) fn validity(&self) -> Option<(SystemTime, SystemTime)> {
        self.facts.as_ref()?.validity
    }
}

/// All files of `version`. Those that are unchanged from `old` are shared with it.
fn all_files(version: &Version, old: &[Arc<File>]) -> Vec<Arc<File>> {
    let mut files = Vec::from_iter((0..version.files().len()).map(|at| File::of(version, at)));
    files.dedup_by(|a, b| a.path.as_os_str() == b.path.as_os_str());
    let mut old = old.iter().peekable();
    let share = |file: File| {
        while old.next_if(|old| path_order(&old.path, &file.path).is_lt()).is_some() {}
        old.next_if(|old| ***old == file).cloned().unwrap_or_else(|| Arc::new(file))
    };
    files.into_iter().map(share).collect()
}
