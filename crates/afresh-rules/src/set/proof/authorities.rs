//! Compares the CAs that a server accepts for client certificates with the bundles on disk.
//!
//! The server sends only the CAs' names. These prove a bundle only if no older version that the
//! server may still hold has the same names.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use afresh_core::{CertificateFacts, CertificateKind, Digest};

use crate::Revision;
use crate::record::MOST_ENTRIES;
use crate::set::loaded::Loaded;

/// For each bundle that was replaced: every version that it has had since it was last proven.
#[derive(Default)]
pub struct Authorities(HashMap<Arc<Path>, Vec<Arc<CertificateFacts>>>);

impl Authorities {
    /// Call this before `loaded` is updated with `new`. Returns the fingerprints of the new
    /// bundles.
    pub fn update(&mut self, old: &Revision, new: &Revision, loaded: &Loaded) -> Vec<String> {
        self.0.retain(|path, _| loaded.row(path).is_some_and(|row| !row.is_proven()));
        let mut fresh = Vec::new();
        for (was, is) in new.differences(Some(old)) {
            let Some(path) = is.or(was).map(|file| &file.path) else { continue };
            let mut earlier = self.0.remove(path);
            let (Some(was), Some(is)) = (was, is) else { continue };
            let (Some(before), Some(now)) = (was.bundle(), is.bundle()) else { continue };
            if was.digest != is.digest {
                let is_known = loaded.row(path).is_some_and(|row| row.is_proven());
                earlier = earlier.or(is_known.then(Vec::new));
                earlier.iter_mut().for_each(|earlier| earlier.push(before.clone()));
            }
            let fits = |earlier: &Vec<_>| earlier.len() <= MOST_VERSIONS;
            if let Some(earlier) = earlier.filter(fits).filter(|_| self.0.len() < MOST_ENTRIES) {
                fresh.extend((was.digest != is.digest).then(|| now.info.fingerprint.clone()));
                self.0.insert(path.clone(), earlier);
            }
        }
        fresh
    }

    /// For a new process, which may have read any version.
    pub fn forget(&mut self) {
        self.0.clear();
    }

    /// Each unproven bundle that the CA names in `asked` identify, and whether they match the
    /// version on disk.
    pub fn compare<'a>(
        &self,
        asked: &[Digest],
        revision: &'a Revision,
        loaded: &Loaded,
    ) -> Vec<(&'a Arc<CertificateFacts>, bool)> {
        let asked = BTreeSet::from_iter(asked);
        let unproven = |path: &Path| loaded.row(path).is_some_and(|row| !row.is_proven());
        let compare = |(path, earlier): (&Arc<Path>, &Vec<Arc<CertificateFacts>>)| {
            let bundle = revision.file(path).filter(|_| unproven(path))?.bundle()?;
            let others = revision.certificates.iter().filter(|it| !Arc::ptr_eq(it, bundle));
            let others = BTreeSet::from_iter(others.flat_map(|it| names(it)));
            // A server takes its CAs from one file, or from all.
            let fits = |version: &CertificateFacts| {
                let own = BTreeSet::from_iter(names(version));
                asked == own || asked.iter().eq(own.union(&others))
            };
            match (fits(bundle), earlier.iter().any(|old| fits(old))) {
                (true, false) => Some((bundle, true)),
                (false, true) if !asked.is_subset(&others) => Some((bundle, false)),
                _ => None,
            }
        };
        self.0.iter().filter(|_| !asked.is_empty()).filter_map(compare).collect()
    }
}

fn names(facts: &CertificateFacts) -> &[Digest] {
    if let CertificateKind::Bundle { names, .. } = &facts.kind { names } else { &[] }
}

const MOST_VERSIONS: usize = 16;
