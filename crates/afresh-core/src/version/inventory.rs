//! The TLS material of one generation, and the checks that need no history.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::chunks::Chunks;
use super::facts::CertificateFacts;
use super::files::{Files, Positions};
use super::generation::Version;
use super::notes::{Kind, Notes};
use super::scope::Scope;
use super::ties::Ties;
use super::trust::Trust;
use super::{listing, pairing};
use crate::digest::Digest;
use crate::problem::Problem;
use crate::snapshot::File;
use crate::spec::{Role, Spec};
use crate::tls::{Material, Pair, ParseError};

#[derive(Default)]
pub(super) struct Inventory {
    /// One for each file.
    pub slots: Chunks<Slot>,
    pub trust: Arc<Trust>,
    /// How many pairs have each certificate in their chain.
    pub issuers: Arc<HashMap<Digest, usize>>,
    pub pair_count: usize,
    /// Some file has `Ties::has_unknown_public_key`. Such a set is always checked in full.
    pub has_unknown_public_key: bool,
    /// Some key could not be compared with its certificate. This implies `has_unknown_public_key`.
    pub has_unproven_pair: bool,
    pairs: OnceLock<Vec<Pair>>,
    facts: OnceLock<Vec<Arc<CertificateFacts>>>,
}

#[derive(Clone, Default)]
pub(super) struct Slot {
    pub ties: Ties,
    /// `None` unless the file holds TLS material.
    pub analysis: Option<Arc<Analysis>>,
}

/// What the checks found out about one file.
#[derive(Clone, Default)]
pub(super) struct Analysis {
    /// The file with the key for its certificate.
    pub key_file: Option<Arc<File>>,
    /// A file with the certificate for its key.
    pub cert_file: Option<Arc<File>>,
    /// When its leaf is valid. For a bundle, from its first start to its last end.
    pub validity: Option<(SystemTime, SystemTime)>,
    pub is_bundle: bool,
    /// A bundle of intermediates, which was not named as one to trust.
    pub may_be_chain: bool,
    pub is_out_of_order: bool,
    /// Its index in `Spec::inputs`.
    pub input: usize,
    /// The file's pairs, except those whose leaf is also in an earlier file.
    pub pairs: Vec<Pair>,
    /// The facts of those pairs, or else of its lone leaf or its bundle.
    pub listed: Vec<Arc<CertificateFacts>>,
    /// Sorted by path.
    pub certificates_of: Vec<Arc<CertificateFacts>>,
}

/// A file of the scope that holds material.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub position: usize,
    pub file: &'a Arc<File>,
    pub material: &'a Material,
}

/// The analysis of each item, by position.
pub(super) type Analyses = BTreeMap<usize, Analysis>;

impl Inventory {
    /// Analyses the files in `scope`, and reuses the rest from `old`. `None` if every file has to
    /// be analysed.
    pub fn take(
        spec: &Spec,
        old: &Version,
        files: &Files,
        scope: &Scope,
        notes: &mut Notes,
    ) -> Result<Option<Self>, Problem> {
        let items = items(files, scope, notes)?;
        check_roles(spec, files, scope, &items)?;
        let mut analyses = pairing::pair_up(spec, &items)?;

        let before = &old.inventory;
        let new_pairs = || analyses.values().flat_map(|analysis| &analysis.pairs);
        let old_pairs = || before.analyses_at(scope.old_positions()).flat_map(|it| &it.pairs);
        let pair_count = before.pair_count + new_pairs().count() - old_pairs().count();
        // Whether a leaf counts as served depends on there being no pair, one, or more.
        if !scope.is_everything && pair_count.min(2) != before.pair_count.min(2) {
            return Ok(None);
        }
        let mut has_unproven_pair = false;
        for pair in new_pairs().filter(|pair| !pair.is_proven()) {
            has_unproven_pair = true;
            let remark = "is a type of key that cannot be compared with its certificate";
            if let Some(position) = files.positions_of(pair.key_path()).next() {
                notes.add(Kind::State, files, position, remark);
            }
        }
        let is_trust = |positions: &Positions| {
            let (before, file) = positions.files(&old.files, files);
            file.or(before).is_some_and(|file| matches!(file.role(), Role::Ca | Role::Crl))
        };
        let slots = slots(spec, old, files, scope);
        let mut inventory = Self {
            has_unknown_public_key: scope
                .new_positions()
                .any(|at| slots[at].ties.has_unknown_public_key),
            slots,
            trust: match scope.files.iter().any(is_trust) {
                true => Arc::new(Trust::of(&items)),
                false => before.trust.clone(),
            },
            issuers: recount(&before.issuers, old_pairs(), new_pairs()),
            pair_count,
            has_unproven_pair,
            ..Self::default()
        };
        let dropped = before.analyses_at(scope.old_positions()).flat_map(|it| &it.listed);
        listing::list(&inventory, files, &items, dropped.collect(), &mut analyses);
        for (position, analysis) in analyses {
            inventory.slots.get_mut(position).analysis = Some(Arc::new(analysis));
        }
        Ok(Some(inventory))
    }

    pub fn analysis(&self, position: usize) -> Option<&Analysis> {
        self.slots[position].analysis.as_deref()
    }

    pub fn analyses_at(
        &self,
        positions: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = &Analysis> {
        positions.filter_map(|position| self.analysis(position))
    }

    /// In the order of the inputs.
    pub fn pairs(&self) -> &[Pair] {
        self.pairs.get_or_init(|| self.gather(|analysis| &analysis.pairs))
    }

    /// The facts of the pairs, then all other facts, each group in the order of the inputs.
    pub fn facts(&self) -> &[Arc<CertificateFacts>] {
        self.facts.get_or_init(|| self.gather(|analysis| &analysis.listed))
    }

    fn gather<T: Clone>(&self, part: impl Fn(&Analysis) -> &[T]) -> Vec<T> {
        let mut ranked = Vec::with_capacity(self.pair_count);
        for analysis in self.analyses_at(0..self.slots.len()) {
            let rank = (analysis.pairs.is_empty(), analysis.input);
            ranked.extend(part(analysis).iter().map(|item| (rank, item)));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, item)| item.clone()).collect()
    }
}

/// What a file holds, if that is sound and takes part in the checks.
pub(super) fn material(file: &File) -> Option<&Material> {
    file.material().filter(|_| !is_certbot_backup(file))?.as_ref().ok()
}

/// Whether this is one of certbot's `previous_*.pem` links, which point to the old pair during a
/// renewal. They must not be paired: an old `fullchain.pem` would find its key there, and a
/// half-renewed set would pass.
fn is_certbot_backup(file: &File) -> bool {
    let name = file.path().file_name().unwrap_or_default().as_bytes();
    let part = name.strip_prefix(b"previous_").and_then(|rest| rest.strip_suffix(b".pem"));
    file.is_listed() && matches!(part, Some(b"cert" | b"chain" | b"fullchain" | b"privkey"))
}

/// In the order of the inputs.
fn items<'a>(files: &'a Files, scope: &Scope, notes: &mut Notes) -> Result<Vec<Item<'a>>, Problem> {
    let mut items = Vec::new();
    for position in scope.new_positions() {
        let file = &files.list[position];
        match file.material().filter(|_| !is_certbot_backup(file)) {
            Some(Ok(material)) => items.push(Item { position, file, material }),
            Some(Err(ParseError::NotTls(_))) if file.origin.is_guessed() => {}
            Some(Err(error @ ParseError::Unopenable(_))) if file.origin.is_guessed() => {
                notes.add(Kind::State, files, position, format_args!("is not checked: it {error}"));
            }
            Some(Err(error)) => return Err(Problem::new(file.path(), error)),
            None => {}
        }
    }
    items.sort_by_key(|item| item.file.origin.input);
    Ok(items)
}

/// Each input has to hold what its role says.
fn check_roles(
    spec: &Spec,
    files: &Files,
    scope: &Scope,
    items: &[Item<'_>],
) -> Result<(), Problem> {
    let wanted = |role| match role {
        Role::Cert | Role::Ca => Some("certificate"),
        Role::Key => Some("private key"),
        Role::Crl => Some("revocation list"),
        _ => None,
    };
    let satisfies = |item: &&Item<'_>| match item.file.role() {
        Role::Key => !item.material.keys.is_empty(),
        Role::Crl => !item.material.crls.is_empty(),
        _ => !item.material.certificates.is_empty(),
    };
    let satisfied: HashSet<_> =
        items.iter().filter(satisfies).map(|item| item.file.origin.input).collect();
    for File { origin, .. } in scope.new_positions().map(|position| files.at(position)) {
        if let Some(wanted) = wanted(origin.role)
            && !satisfied.contains(&origin.input)
        {
            let cause = format_args!("holds no {wanted}; check that it is the right file");
            return Err(Problem::new(&spec.inputs[origin.input].path, cause));
        }
    }
    Ok(())
}

/// The slots of the new generation. Files in `scope` have no analysis yet.
fn slots(spec: &Spec, old: &Version, files: &Files, scope: &Scope) -> Chunks<Slot> {
    let before = &old.inventory.slots;
    let mut slots = match scope.has_same_paths {
        true => before.clone(),
        false => {
            let kept = files.aligned_with(&old.files).filter(|positions| positions.new.is_some());
            kept.map(|it| it.old.map_or_else(Slot::default, |at| before[at].clone())).collect()
        }
    };
    for position in scope.new_positions() {
        *slots.get_mut(position) =
            Slot { ties: Ties::of(spec, files.at(position)), analysis: None };
    }
    slots
}

/// Gives the same `Arc` if no count changes, as in an ordinary renewal.
fn recount<'a>(
    counts: &Arc<HashMap<Digest, usize>>,
    removed: impl Iterator<Item = &'a Pair>,
    added: impl Iterator<Item = &'a Pair>,
) -> Arc<HashMap<Digest, usize>> {
    let mut changes = HashMap::<Digest, isize>::new();
    for (pair, step) in removed.map(|pair| (pair, -1)).chain(added.map(|pair| (pair, 1))) {
        pair.issuers().iter().for_each(|link| *changes.entry(link.digest).or_default() += step);
    }
    let mut counts = counts.clone();
    for (digest, change) in changes.into_iter().filter(|(_, change)| *change != 0) {
        let counts = Arc::make_mut(&mut counts);
        match counts.get(&digest).unwrap_or(&0).saturating_add_signed(change) {
            0 => counts.remove(&digest),
            count => counts.insert(digest, count),
        };
    }
    counts
}
