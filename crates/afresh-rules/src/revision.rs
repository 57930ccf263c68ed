//! What a set's files held at one moment. It holds no secret, so it may be kept for long.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::{CertificateInfo, Digest, Facts, Version, path_order};
use rustls_pki_types::CertificateDer;

#[derive(Debug)]
pub struct Revision {
    /// Covers paths and contents.
    pub digest: Digest,
    /// Covers who may read the files, if they are staged.
    pub permissions: Digest,
    /// Covers the paths, if some were found in a directory.
    pub listing: Option<Digest>,
    /// No part of this change can still be on its way.
    pub is_whole: bool,
    /// Sorted by path. Those that are unchanged are shared with the revision before.
    pub files: Vec<Arc<File>>,
    pub certificates: Vec<Certificate>,
    pub authorities: Vec<CertificateDer<'static>>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub path: Arc<Path>,
    pub digest: Digest,
    /// It was found in a directory.
    pub is_listed: bool,
    /// By the file's own times.
    pub written: SystemTime,
    /// By the symlinks and directories on the way too.
    pub modified: SystemTime,
    /// One of those gave that time.
    pub is_relinked: bool,
    /// The inode of its directory.
    pub directory: u64,
    /// For TLS material.
    pub facts: Option<Box<Facts>>,
}

/// A leaf, or the certificate of a bundle that expires first.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub path: PathBuf,
    pub info: CertificateInfo,
    /// The files that are in use if a server presents it.
    pub covers: Vec<PathBuf>,
}

impl Revision {
    pub fn of(version: &Version, before: Option<&Self>) -> Self {
        let mut files: Vec<File> = Vec::with_capacity(version.files().len());
        for (position, file) in version.files().enumerate() {
            let facts = version.facts(position).map(Box::new);
            // A path with several roles comes once for each.
            match files.last_mut().filter(|last| last.path.as_os_str() == file.path().as_os_str()) {
                Some(last) if facts.as_ref().is_some_and(|it| it.is_trust) => last.facts = facts,
                Some(last) => last.facts = last.facts.take().or(facts),
                None => files.push(File {
                    path: file.shared_path(),
                    digest: file.digest(),
                    is_listed: file.is_listed(),
                    written: file.written(),
                    modified: file.modified(),
                    is_relinked: file.is_relinked(),
                    directory: file.directory(),
                    facts,
                }),
            }
        }
        let mut old = before.iter().flat_map(|before| &before.files).peekable();
        let share = |file: File| {
            while old.next_if(|old| path_order(&old.path, &file.path).is_lt()).is_some() {}
            old.next_if(|old| ***old == file).cloned().unwrap_or_else(|| Arc::new(file))
        };
        // The pairs come first among the certificates, in the same order.
        let mut pairs = version.pairs().iter();
        let certificates = version.certificates().iter().map(|(path, info)| Certificate {
            path: path.clone(),
            info: info.clone(),
            covers: pairs.next().map_or_else(|| vec![path.clone()], |pair| pair.files().to_vec()),
        });
        Self {
            digest: version.digest(),
            permissions: version.permissions_digest(),
            listing: files.iter().any(|file| file.is_listed).then(|| version.paths_digest()),
            is_whole: version.is_whole(),
            files: files.into_iter().map(share).collect(),
            certificates: certificates.collect(),
            authorities: version.authorities().to_vec(),
            warnings: version.warnings().to_vec(),
        }
    }

    /// What a rollback remembers it by. Files that a `chmod` has mended are worth another try.
    pub fn identity(&self) -> Digest {
        Digest::of((self.digest.expose_hex() + &self.permissions.expose_hex()).as_bytes())
    }

    /// As a stage has had it since `time`. Files that `before` had too keep their times.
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
            ..*self
        }
    }

    /// Changed, added and removed paths.
    pub(crate) fn changed_since(&self, older: Option<&Self>) -> Vec<PathBuf> {
        let digest = |file: Option<&Arc<File>>| file.map(|file| file.digest);
        let changed = self.differences(older).filter(|&(old, new)| digest(old) != digest(new));
        changed.filter_map(|(old, new)| Some(new.or(old)?.path.to_path_buf())).collect()
    }

    /// Each file that is not shared with `older`: as it was, and as it is.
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

    /// A certificate that has expired, and that `newer` has replaced with one that lasts longer.
    pub(crate) fn expired_beside(&self, newer: &Self, now: SystemTime) -> Option<&Path> {
        let end = |file: &File| Some(file.validity()?.1);
        let mut expired = self.files.iter().filter(|file| end(file).is_some_and(|end| end <= now));
        expired.find(|file| newer.file(&file.path).and_then(end) > end(file)).map(|it| &*it.path)
    }

    pub(crate) fn file(&self, path: &Path) -> Option<&File> {
        let index = self.files.binary_search_by(|file| path_order(&file.path, path)).ok()?;
        Some(&self.files[index])
    }

    /// The latest time of any file.
    pub(crate) fn modified(&self) -> Option<SystemTime> {
        self.files.iter().map(|file| file.modified).max()
    }

    /// The directory that holds all files. It stands for those that have left.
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
    pub(crate) fn is_trust(&self) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.is_trust)
    }

    pub(crate) fn validity(&self) -> Option<(SystemTime, SystemTime)> {
        self.facts.as_ref()?.validity
    }
}
