//! Builds the facts of each leaf and bundle, and links each file to the facts that cover it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::facts::{CertificateFacts, CertificateKind};
use super::files::Files;
use super::inventory::{Analyses, Analysis, Inventory, Item, material};
use super::stems;
use super::ties::{HashFilter, MAX_SHARED_CHAINS};
use crate::snapshot::{File, path_order};
use crate::spec::Role;
use crate::tls::Pair;

/// Completes the analyses of `items`, and adds those of other files whose `certificates_of` changes.
///
/// `inventory` has the analyses of all other files. `dropped` is the items' previous facts.
pub(super) fn list(
    inventory: &Inventory,
    files: &Files,
    items: &[Item<'_>],
    dropped: Vec<&Arc<CertificateFacts>>,
    analyses: &mut Analyses,
) {
    classify_unpaired(inventory, items, analyses);
    let mut known = HashMap::<&Path, Vec<_>>::new();
    dropped.iter().for_each(|&facts| known.entry(&facts.path).or_default().push(facts));
    let share = |facts: CertificateFacts| {
        let same = known.get(&*facts.path).into_iter().flatten().find(|it| ****it == facts);
        same.map_or_else(|| Arc::new(facts), |&same| same.clone())
    };

    let chains = Chains::find(inventory, files, items, analyses);
    let mut added = Vec::new();
    for item in items {
        for pair in &analyses[&item.position].pairs {
            let facts = of_pair(pair, files, chains.of(pair), inventory.pair_count);
            added.push((item.position, share(facts)));
        }
    }
    let mut listed: HashSet<_> = added.iter().map(|(_, facts)| facts.path.clone()).collect();
    for item in items.iter().filter(|item| is_unpaired(item, &analyses[&item.position])) {
        let all = &item.material.certificates;
        if all.is_empty() || !listed.insert(item.file.shared_path()) {
            continue;
        }
        let facts = match item.material.lone_leaf().filter(|_| item.file.role() == Role::File) {
            Some(leaf) => {
                Some(CertificateFacts::lone(item.file, leaf, all, inventory.pair_count == 0))
            }
            None => CertificateFacts::bundle(item.file, all),
        };
        added.extend(facts.map(|facts| (item.position, share(facts))));
    }
    withdraw(inventory, files, &dropped, analyses);
    for (position, facts) in added {
        for position in facts.files().flat_map(|path| files.positions_of(path)) {
            let Some(Analysis { certificates_of, .. }) = edit(inventory, analyses, position) else {
                continue;
            };
            let place =
                certificates_of.partition_point(|it| path_order(&it.path, &facts.path).is_le());
            certificates_of.insert(place, facts.clone());
        }
        analyses.entry(position).or_default().listed.push(facts);
    }
}

fn is_unpaired(item: &Item<'_>, analysis: &Analysis) -> bool {
    matches!(item.file.role(), Role::Ca | Role::File) && analysis.key_file.is_none()
}

/// Classifies each unpaired file as a bundle or a leaf, and records its validity.
fn classify_unpaired(inventory: &Inventory, items: &[Item<'_>], analyses: &mut Analyses) {
    let trusted = items.iter().filter(|item| item.file.role() == Role::Ca);
    let trusted: HashSet<_> = trusted.map(|item| item.file.path()).collect();
    for item in items {
        let analysis = analyses.entry(item.position).or_default();
        if !is_unpaired(item, analysis) {
            continue;
        }
        let leaf = item.material.lone_leaf().filter(|_| item.file.role() == Role::File);
        let dated = leaf.map_or(&item.material.certificates[..], std::slice::from_ref).iter();
        let start = dated.clone().map(|cert| cert.info.not_before).min();
        analysis.validity = start.zip(dated.map(|cert| cert.info.not_after).max());
        analysis.is_bundle = leaf.is_none();
        analysis.may_be_chain = inventory.slots[item.position].ties.has_only_intermediates
            && !trusted.contains(item.file.path());
    }
}

fn of_pair(pair: &Pair, files: &Files, chains: Vec<&File>, pair_count: usize) -> CertificateFacts {
    let shared = |path: &Path| match files.positions_of(path).next() {
        Some(position) => files.at(position).shared_path(),
        None => path.into(),
    };
    let mut covers = Vec::from_iter(pair.files().iter().map(|path| shared(path)));
    covers.extend(chains.into_iter().map(File::shared_path));
    covers.sort_by(|a, b| path_order(a, b));
    covers.dedup();
    covers.shrink_to_fit();
    let kind = CertificateKind::Leaf {
        covers,
        chain: pair.issuers().to_vec(),
        is_served: pair_count == 1 || pair.can_serve(),
        algorithm: pair.signer().map(|signer| signer.algorithm()),
    };
    CertificateFacts { path: shared(pair.cert_path()), info: pair.leaf().clone(), kind }
}

/// Removes `dropped` from the `certificates_of` of the files that are not among the items.
fn withdraw(
    inventory: &Inventory,
    files: &Files,
    dropped: &[&Arc<CertificateFacts>],
    analyses: &mut Analyses,
) {
    let address = |facts: &Arc<CertificateFacts>| Arc::as_ptr(facts).addr() as u64 >> 2;
    let is_dropped = HashFilter::new(dropped.iter().copied().map(address));
    let paths: HashSet<_> = dropped.iter().flat_map(|facts| facts.files()).collect();
    for position in paths.into_iter().flat_map(|path| files.positions_of(path)) {
        if let Some(analysis) = edit(inventory, analyses, position) {
            analysis.certificates_of.retain(|facts| !is_dropped.has(address(facts)));
        }
    }
}

/// `None` if the file holds no material.
fn edit<'a>(
    inventory: &Inventory,
    analyses: &'a mut Analyses,
    position: usize,
) -> Option<&'a mut Analysis> {
    match inventory.analysis(position) {
        Some(unchanged) => Some(analyses.entry(position).or_insert_with(|| unchanged.clone())),
        None => analyses.get_mut(&position),
    }
}

/// The files of intermediates beside the pairs of some items.
struct Chains<'a> {
    /// By directory, for directories with at most `MAX_SHARED_CHAINS` such files.
    shared: HashMap<Option<&'a Path>, Vec<&'a File>>,
    /// By directory and file stem, for all other directories.
    named: HashMap<(Option<&'a Path>, &'a [u8]), Vec<&'a File>>,
}

impl<'a> Chains<'a> {
    fn find(
        inventory: &Inventory,
        files: &'a Files,
        items: &[Item<'a>],
        analyses: &Analyses,
    ) -> Self {
        let slots = &inventory.slots;
        let paired = items.iter().filter(|item| analyses[&item.position].key_file.is_some());
        let wanted = HashFilter::new(paired.map(|item| slots[item.position].ties.directory));
        let mut beside = Vec::new();
        for (position, slot) in slots.chunks().flatten().enumerate() {
            if slot.ties.has_only_intermediates && wanted.has(slot.ties.directory) {
                beside.push((slot.ties.directory, position));
            }
        }
        beside.sort_unstable();

        let mut chains = Self { shared: HashMap::new(), named: HashMap::new() };
        let directories = beside.chunk_by(|a, b| a.0 == b.0);
        for &(_, position) in directories.filter(|it| it.len() <= MAX_SHARED_CHAINS).flatten() {
            let analysis = analyses.get(&position).or(inventory.analysis(position));
            if analysis.is_some_and(|analysis| analysis.may_be_chain) {
                let file = files.at(position);
                chains.shared.entry(file.path().parent()).or_default().push(file);
            }
        }
        for item in items.iter().filter(|item| analyses[&item.position].may_be_chain) {
            let path = item.file.path();
            chains.named.entry((path.parent(), stems::stem(path))).or_default().push(item.file);
        }
        chains
    }

    /// The files whose certificates are all in the chain of `pair`.
    fn of(&self, pair: &Pair) -> Vec<&'a File> {
        let path = pair.cert_path();
        let same_stem = || self.named.get(&(path.parent(), stems::stem(path)));
        let is_part = |file: &&File| {
            let mut certificates = material(file).into_iter().flat_map(|it| &it.certificates);
            certificates.all(|cert| pair.issuers().contains(&cert.link()))
        };
        let candidates = self.shared.get(&path.parent()).or_else(same_stem);
        candidates.into_iter().flatten().copied().filter(is_part).collect()
    }
}
