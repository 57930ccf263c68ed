//! The leaves that a set has had. A served leaf proves the files that it came with, unless one of
//! them has changed while the leaf stayed the same, as with a new chain.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use afresh_core::{CertificateFacts, CertificateInfo, CertificateKind, ChainLink, Digest};

use crate::Revision;
use crate::record::MOST_ENTRIES;

/// By fingerprint.
#[derive(Default)]
pub struct Leaves {
    newest: BTreeMap<String, Leaf>,
    /// Leaves that are not on disk, but that the target may still serve, with their
    /// [`Leaf::files`].
    earlier: BTreeMap<String, Option<Digest>>,
    has_seen_target: bool,
}

#[derive(Default)]
struct Leaf {
    /// Several entries if the leaf is in several files without a key.
    facts: Vec<Arc<CertificateFacts>>,
    /// A hash of the files that it came with, or `None` if it may have had others.
    files: Option<Digest>,
    /// The other chains that it has had since a probe last showed its files in use.
    earlier_chains: Vec<Vec<ChainLink>>,
}

impl Leaves {
    pub fn from_record(recorded: &BTreeMap<String, Option<String>>) -> Self {
        let digest = |hex: &Option<String>| hex.as_deref().and_then(Digest::from_hex);
        let earlier = recorded.iter().map(|(leaf, files)| (leaf.clone(), digest(files)));
        Self { earlier: earlier.collect(), ..Self::default() }
    }

    /// Returns the leaves that the target cannot have served before with this chain. `is_unoffered`
    /// tells whether the target has had no chance to load a leaf yet.
    pub fn update(
        &mut self,
        (old, new): (Option<&Revision>, &Revision),
        is_unoffered: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let (gone, come) = new.replaced_certificates(old);
        let mut touched: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for facts in gone.iter().chain(&come).filter(|facts| chain(facts).is_some()) {
            touched.entry(&facts.info.fingerprint).or_default().push(*facts);
        }
        let [gone, come] = [&gone, &come].map(|it| BTreeSet::from_iter(it.iter().map(address)));
        let (mut left, mut fresh) = (BTreeMap::new(), Vec::new());
        let has_history = old.is_some() || !self.earlier.is_empty();
        for (fingerprint, moved) in touched {
            let was = self.newest.remove(fingerprint);
            let kept = was.iter().flat_map(|leaf| &leaf.facts);
            let kept = kept.filter(|facts| !gone.contains(&address(facts)));
            let added = moved.into_iter().filter(|facts| come.contains(&address(facts)));
            let mut facts = Vec::from_iter(kept.chain(added).cloned());
            facts.sort_by_key(Arc::as_ptr);
            facts.dedup_by_key(|facts| Arc::as_ptr(facts));
            if facts.is_empty() {
                left.insert(fingerprint.to_owned(), was.and_then(|leaf| leaf.files));
                continue;
            }
            let mut leaf = Leaf { files: Some(hash(&facts, new)), facts, ..Leaf::default() };
            let is_fresh = match (was, old) {
                (Some(was), _) if is_unoffered(fingerprint) && was.files.is_some() => false,
                (Some(was), Some(old)) => leaf.follow(was, old, new),
                _ => match self.earlier.remove(fingerprint) {
                    Some(known) => {
                        leaf.files.take_if(|files| known != Some(*files));
                        false
                    }
                    None => has_history,
                },
            };
            fresh.extend(is_fresh.then(|| fingerprint.to_owned()));
            self.newest.insert(fingerprint.to_owned(), leaf);
        }
        self.remember(left);
        fresh
    }

    /// Notes the leaves that a probe saw. An unknown leaf in the first answer may be older than any
    /// that afresh has read. In a later answer it is new: the target read it before afresh did.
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
        self.newest.get(&leaf.fingerprint).is_some_and(|leaf| leaf.files.is_some())
    }

    pub fn earlier_chains(&self, leaf: &CertificateInfo) -> &[Vec<ChainLink>] {
        self.newest.get(&leaf.fingerprint).map_or(&[], |leaf| &leaf.earlier_chains)
    }

    /// Call this when a probe has shown the leaf with a chain that only its present files have.
    pub fn confirm(&mut self, leaf: &CertificateInfo, revision: &Revision) {
        if let Some(leaf) = self.newest.get_mut(&leaf.fingerprint) {
            (leaf.files, leaf.earlier_chains) = (Some(hash(&leaf.facts, revision)), Vec::new());
        }
    }

    /// Call this when the probes have shown the newest revision in use. A reload alone is not
    /// enough.
    pub fn forget_earlier(&mut self) {
        self.earlier.clear();
    }

    pub fn record(&self) -> BTreeMap<String, Option<String>> {
        let newest = self.newest.iter().take(MOST_ENTRIES).map(|(leaf, it)| (leaf, &it.files));
        let leaves = newest.chain(&self.earlier);
        leaves.map(|(leaf, files)| (leaf.clone(), files.map(|it| it.expose_hex()))).collect()
    }

    fn remember(&mut self, leaves: BTreeMap<String, Option<Digest>>) {
        let room = MOST_ENTRIES.saturating_sub(leaves.len());
        (room..self.earlier.len()).for_each(|_| _ = self.earlier.pop_first());
        self.earlier.extend(leaves.into_iter().take(MOST_ENTRIES));
    }
}

impl Leaf {
    /// Carries over the history of the same leaf from the previous revision. Returns whether its
    /// chain has changed.
    fn follow(&mut self, was: Self, old: &Revision, new: &Revision) -> bool {
        let (before, now) = (paths(&was.facts), paths(&self.facts));
        let digest = |revision: &Revision, path| revision.file(path).map(|file| file.digest);
        // Removing a copy of the leaf does not affect the remaining files.
        let is_unchanged =
            now.is_subset(&before) && now.iter().all(|path| digest(old, path) == digest(new, path));
        let (old_chain, new_chain) = (chain(&was.facts[0]), chain(&self.facts[0]));
        let has_new_chain = old_chain != new_chain;
        // The old chains can be ruled out only if all that the target may hold are known.
        let is_traced = was.files.is_some() || !was.earlier_chains.is_empty();
        let mut chains = was.earlier_chains;
        if !is_unchanged {
            chains.extend(old_chain.map(<[_]>::to_vec));
        }
        if is_traced && now.is_subset(&before) && chains.len() <= MOST_CHAINS {
            self.earlier_chains = chains;
        }
        self.files.take_if(|_| !is_unchanged || was.files.is_none());
        has_new_chain
    }
}

/// `None` for a bundle.
pub fn chain(facts: &CertificateFacts) -> Option<&[ChainLink]> {
    if let CertificateKind::Leaf { chain, .. } = &facts.kind { Some(chain) } else { None }
}

/// The files that are proven in use if a server presents this leaf.
pub fn covers(facts: &CertificateFacts) -> &[Arc<Path>] {
    if let CertificateKind::Leaf { covers, .. } = &facts.kind { covers } else { &[] }
}

fn address(facts: &&Arc<CertificateFacts>) -> *const CertificateFacts {
    Arc::as_ptr(facts)
}

fn paths(facts: &[Arc<CertificateFacts>]) -> BTreeSet<&Path> {
    facts.iter().flat_map(|it| covers(it).iter().chain([&it.path])).map(|path| &**path).collect()
}

/// Records hold this hash, so it has to stay as it is.
fn hash(facts: &[Arc<CertificateFacts>], revision: &Revision) -> Digest {
    let mut row = Vec::new();
    for file in paths(facts).into_iter().filter_map(|path| revision.file(path)) {
        row.extend(file.path.as_os_str().as_bytes());
        row.push(0);
        row.extend(file.digest.expose_hex().bytes());
    }
    Digest::of(&row)
}

const MOST_CHAINS: usize = 16;
