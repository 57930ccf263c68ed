//! Builds a valid version from a set with broken pairs, by substituting their last good files.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::files::{Files, Positions};
use super::generation::Version;
use super::observation::Observation;
use super::stems;
use crate::snapshot::File;
use crate::spec::Role;
use crate::tls::ParseError;

/// `None` if there is no such version, or if it has nothing new.
///
/// `is_complete` means that every file could be read. Otherwise a missing file may only be
/// unreadable, and keeps its last good contents.
pub(super) fn with_last_good_files(
    old: &Version,
    new: &Files,
    is_complete: bool,
    flaw: &Observation,
    mut examine: impl FnMut(Files) -> Result<Version, Observation>,
) -> Option<Version> {
    let changes = || new.changes_since(&old.files);
    // If the password changed, old and new keys cannot be mixed.
    if changes().any(|(old, new)| old.or(new).is_some_and(|file| file.role() == Role::Password)) {
        return None;
    }
    let absent = changes().filter_map(|(old, new)| old.filter(|_| new.is_none() && !is_complete));
    let mut held: HashSet<&Path> = absent.map(File::path).collect();
    let mut next = flaw.clone();
    for _ in 0..MAX_BROKEN {
        held.extend(related(old, new, next.faulty_path()?)?);
        let choose = |positions: Positions| {
            let before = positions.old.map(|position| &old.files.list[position]);
            let file = positions.new.map(|position| &new.list[position]);
            let is_shared = before.zip(file).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
            if is_shared || held.contains(file.or(before)?.path()) { before } else { file }
        };
        let chosen = Vec::from_iter(new.aligned_with(&old.files).filter_map(choose));
        let files = old.files.followed_by(chosen.into_iter());
        if files.changes_since(&old.files).next().is_none()
            && files.permissions_digest() == old.permissions_digest()
        {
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

/// The files that must keep their last good contents if `path` does. `None` if `path` is not TLS
/// material.
fn related<'a>(old: &'a Version, new: &'a Files, path: &Path) -> Option<Vec<&'a Path>> {
    let mut positions = old.files.positions_of(path).peekable();
    let before = positions.peek().map(|&position| old.file(position));
    let Some((position, analysis)) =
        positions.find_map(|at| Some((at, old.inventory.analysis(at)?)))
    else {
        return match before.filter(|file| is_unopenable(file)) {
            Some(file) => Some(vec![file.path()]),
            None => related_to_new_file(old, new, path),
        };
    };
    let mut paths = vec![old.file(position).path()];
    paths.extend(
        [&analysis.key_file, &analysis.cert_file].into_iter().flatten().map(|it| it.path()),
    );
    if paths.len() == 1 {
        return Some(paths);
    }
    paths.extend(
        analysis.certificates_of.iter().flat_map(|facts| facts.files()).map(|path| &**path),
    );
    // The chain or the CA beside a pair is often replaced with it. A key alone has no dates.
    let is_beside = |&at: &usize| {
        old.inventory.analysis(at).is_some_and(|it| it.is_bundle && it.validity.is_some())
            && old.file(at).path().parent() == path.parent()
    };
    let replaced = new.unshared_with(&old.files).into_iter().filter_map(|positions| positions.old);
    paths.extend(replaced.filter(is_beside).map(|at| old.file(at).path()));
    Some(paths)
}

/// A new pair that is broken is left out. Changed non-TLS files are held back too, since a config
/// may refer to the pair.
fn related_to_new_file<'a>(old: &'a Version, new: &'a Files, path: &Path) -> Option<Vec<&'a Path>> {
    let mut roles = new.positions_of(path).map(|position| new.at(position));
    roles.find(|file| file.is_listed() && file.material().is_some())?;
    let has_same_stem =
        |other: &Path| other.parent() == path.parent() && stems::stem(other) == stems::stem(path);
    let changed = new.changes_since(&old.files).filter_map(|(old, new)| new.or(old));
    let waits = |file: &&File| file.material().is_none() || has_same_stem(file.path());
    Some(changed.filter(waits).map(File::path).collect())
}

fn is_unopenable(file: &File) -> bool {
    matches!(file.material(), Some(Err(ParseError::Unopenable(_))))
}

/// Bounds the work: each broken pair costs another check of everything that has changed.
const MAX_BROKEN: usize = 32;
