//! Finds the files that must be checked together, because they share a key, a name, a role or a
//! chain.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::files::{Files, Positions};
use super::generation::Version;
use super::inventory::material;
use super::stems;
use crate::snapshot::File;
use crate::spec::{Role, Spec};

/// The ties of one file, as hashes. Two that collide only cause a needless check.
#[derive(Clone, Default)]
pub(super) struct Ties {
    marks: Marks,
    /// A hash of its directory's path.
    pub directory: u64,
    /// It may be a copy of the chain of any pair in its directory.
    pub has_only_intermediates: bool,
    /// It has a key whose public half is unknown, which may fit any certificate of its algorithm.
    pub has_unknown_public_key: bool,
}

impl Ties {
    pub fn of(spec: &Spec, file: &File) -> Self {
        let (mut ties, mut marks) = (Self::default(), Vec::new());
        match file.role() {
            Role::Cert | Role::Key => marks.push(mark(Role::Cert, MUTUAL)),
            Role::Ca | Role::Crl => marks.push(mark(Role::Ca, MUTUAL)),
            _ => {}
        }
        if let Some(material) = material(file) {
            let path = file.path();
            ties.directory = hash(path.parent().map(|parent| parent.as_os_str().as_bytes()));
            marks.push(mark((ties.directory, stems::stem(path)), MUTUAL));
            ties.has_only_intermediates = file.role() == Role::File
                && material.keys.is_empty()
                && !material.certificates.is_empty()
                && material.certificates.iter().all(|it| it.is_authority && !it.link().is_root);
            if matches!(file.role(), Role::Cert | Role::Key | Role::File) {
                marks.extend(material.leaf_keys().map(|public| mark(public, CERTIFICATE)));
                for public in material.public_halves(spec.keys) {
                    ties.has_unknown_public_key |= public == public.algorithm_only();
                    marks.push(mark(public, KEY));
                }
            }
        }
        Self { marks: Marks::new(&marks), ..ties }
    }
}

/// The old positions of the unchanged files that are tied to the `changed` ones, by any number of
/// steps. `None` if that may be any file.
pub(super) fn reach(
    spec: &Spec,
    old: &Version,
    new: &Files,
    changed: &[Positions],
) -> Option<Vec<usize>> {
    if old.inventory.has_unknown_public_key {
        return None;
    }
    let slots = &old.inventory.slots;
    let mut reached: HashSet<usize> = changed.iter().filter_map(|it| it.old).collect();
    let mut fresh: Vec<Ties> = reached.iter().map(|&at| slots[at].ties.clone()).collect();
    fresh.extend(changed.iter().filter_map(|it| Some(Ties::of(spec, new.at(it.new?)))));
    if fresh.iter().any(|ties| ties.has_unknown_public_key) {
        return None;
    }
    let (mut tied, mut asked, mut counted) = (Vec::new(), HashSet::new(), HashSet::new());
    for _ in 0..MAX_STEPS {
        let marks = fresh.iter().flat_map(|ties| ties.marks.iter()).flat_map(counterparts);
        let marks = HashFilter::new(marks.filter(|mark| asked.insert(*mark)).map(u64::from));
        // In a directory with many chain files, both before and after the change, each is tied only
        // to files with the same stem.
        let is_crowded = |directory: u64| {
            let ties = slots.chunks().flatten().map(|slot| &slot.ties);
            let mut chains =
                ties.filter(|it| it.has_only_intermediates && it.directory == directory);
            chains.nth(MAX_SHARED_CHAINS + changed.len()).is_some()
        };
        let chains = fresh.iter().filter(|ties| ties.has_only_intermediates);
        let directories = chains.map(|ties| ties.directory).filter(|it| counted.insert(*it));
        let directories = HashFilter::new(directories.filter(|directory| !is_crowded(*directory)));
        if marks.is_empty() && directories.is_empty() {
            return Some(tied);
        }
        fresh.clear();
        for (position, slot) in slots.chunks().flatten().enumerate() {
            let is_tied = slot.ties.marks.iter().any(|mark| marks.has(mark.into()))
                || directories.has(slot.ties.directory);
            if is_tied && reached.insert(position) {
                tied.push(position);
                fresh.push(slot.ties.clone());
            }
        }
    }
    None
}

/// A set of hashes, with a 64-bit Bloom filter that rejects most non-members quickly.
pub(super) struct HashFilter {
    sorted: Vec<u64>,
    bloom: u64,
}

impl HashFilter {
    pub fn new(hashes: impl Iterator<Item = u64>) -> Self {
        let mut sorted = Vec::from_iter(hashes);
        sorted.sort_unstable();
        Self { bloom: sorted.iter().fold(0, |bloom, &hash| bloom | Self::bit(hash)), sorted }
    }

    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    #[inline(always)]
    pub fn has(&self, hash: u64) -> bool {
        self.bloom & Self::bit(hash) != 0 && self.sorted.binary_search(&hash).is_ok()
    }

    fn bit(hash: u64) -> u64 {
        1 << ((hash >> 2) % 64)
    }
}

/// A file's tie hashes. Up to four are stored inline, so that scanning the set rarely follows a
/// pointer.
#[derive(Clone)]
enum Marks {
    Few(u8, [u32; 4]),
    Many(Arc<[u32]>),
}

impl Marks {
    fn new(marks: &[u32]) -> Self {
        let mut few = [0; 4];
        let Some(used) = few.get_mut(..marks.len()) else { return Self::Many(marks.into()) };
        used.copy_from_slice(marks);
        Self::Few(marks.len() as u8, few)
    }

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = u32> {
        let marks = match self {
            Self::Few(len, marks) => &marks[..usize::from(*len)],
            Self::Many(marks) => marks,
        };
        marks.iter().copied()
    }
}

impl Default for Marks {
    fn default() -> Self {
        Self::new(&[])
    }
}

/// The marks that `mark` is tied to. Two certificates for the same key are tied only through a file
/// with that key.
fn counterparts(mark: u32) -> [u32; 2] {
    let value = mark & !KIND;
    match mark & KIND {
        CERTIFICATE => [value | KEY; 2],
        KEY => [value | CERTIFICATE, mark],
        _ => [mark; 2],
    }
}

fn mark(value: impl Hash, kind: u32) -> u32 {
    hash(value) as u32 & !KIND | kind
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The low bits of a mark.
const KIND: u32 = 3;
const MUTUAL: u32 = 0;
const CERTIFICATE: u32 = 1;
const KEY: u32 = 2;

/// If a directory has more chain files than this, each belongs only to the pair with the same stem.
/// Linking each to every pair would take quadratic space.
pub(super) const MAX_SHARED_CHAINS: usize = if cfg!(test) { 1 } else { 8 };

/// Each step scans the whole set. Beyond this many, check every file instead.
const MAX_STEPS: usize = 16;
