//! Makes a valid version of a set with a broken pair, by putting its last good files in its place.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{Files, order};
use super::generation::Version;
use super::observation::Observation;
use crate::snapshot::File;
use crate::spec::Role;

/// `None` if there is no such version, or if it has nothing new.
///
/// `is_complete` says that every file could be read. If not, one that is absent may not be gone.
pub(super) fn salvage(
    old: &Version,
    new: &Files,
    is_complete: bool,
    flaw: &Observation,
    mut examine: impl FnMut(Files) -> Result<Version, Observation>,
) -> Option<Version> {
    let changes = || new.changes_since(&old.files);
    // No key would go with both passwords.
    if changes().any(|(old, new)| old.or(new).is_some_and(|file| file.role() == Role::Password)) {
        return None;
    }
    let absent = changes().filter_map(|(old, new)| old.filter(|_| new.is_none() && !is_complete));
    let mut held: HashSet<PathBuf> = absent.map(|file| file.path().to_owned()).collect();
    let mut next = flaw.clone();
    for _ in 0..MOST_BROKEN {
        held.extend(related(old, new, next.culprit()?)?.into_iter().map(Path::to_owned));
        let is_held = |file: &&Arc<File>| held.contains(file.path());
        let kept = old.files.0.iter().filter(is_held);
        let mut files = Vec::from_iter(new.0.iter().filter(|it| !is_held(it)).chain(kept).cloned());
        files.sort_by(|a, b| order(a, b));
        let files = Files(files);
        if (files.digest(), files.permissions_digest()) == (old.digest, old.permissions) {
            return None;
        }
        match examine(files) {
            Ok(version) => {
                return Some(Version { flaw: Some(flaw.clone()), is_whole: false, ..version });
            }
            Err(flaw) => next = flaw,
        }
    }
    None
}

/// The files that stay as they were if `path` does. `None` if it is no TLS material.
fn related<'a>(old: &'a Version, new: &'a Files, path: &Path) -> Option<Vec<&'a Path>> {
    let holdings = old.inventory.holdings.iter();
    let material = holdings.map(|(&position, holding)| (old.files.0[position].path(), holding));
    let Some((path, holding)) = material.clone().find(|(other, _)| *other == path) else {
        return related_to_newcomer(old, new, path);
    };
    let mut paths = vec![path];
    let mates = [holding.key_file, holding.cert_file].into_iter().flatten();
    paths.extend(mates.map(|position| old.files.0[position].path()));
    let is_paired = paths.len() > 1;
    let pairs = old.pairs().iter().filter(|pair| pair.holds(path));
    paths.extend(pairs.flat_map(|pair| pair.files()).map(PathBuf::as_path));
    // The chain or the CA beside a pair is often replaced with it.
    let beside = material.filter(|(other, it)| it.is_bundle && other.parent() == path.parent());
    paths.extend(beside.filter(|_| is_paired).map(|(other, _)| other));
    Some(paths)
}

/// A pair that has never been valid is left out. So a config that may name it has to wait too.
fn related_to_newcomer<'a>(old: &'a Version, new: &'a Files, path: &Path) -> Option<Vec<&'a Path>> {
    new.iter().find(|file| file.path() == path && file.is_listed() && file.material().is_some())?;
    let stem = path.with_extension("");
    let changed = new.changes_since(&old.files).filter_map(|(old, new)| new.or(old));
    let waits = |file: &&File| file.material().is_none() || file.path().with_extension("") == stem;
    Some(changed.filter(waits).map(File::path).collect())
}

/// Bounds the work, since each takes a check of the whole set.
const MOST_BROKEN: usize = 32;
