//! What the files of an unusable set hold, for the status to show.

use std::path::Path;
use std::sync::Arc;

use super::facts::CertificateFacts;
use super::files::Files;
use super::generation::Version;
use crate::snapshot::File;
use crate::spec::Role;
use crate::tls::Material;

/// A file, and its certificates if it has any.
pub type Found = (Arc<Path>, Option<Arc<CertificateFacts>>);

/// Each file that differs from `old`, and holds or held certificates.
pub(super) fn list(old: Option<&Version>, new: &Files) -> Vec<Found> {
    let none = Files(Vec::new());
    let mut found: Vec<Found> = Vec::new();
    for (before, file) in new.changes_since(old.map_or(&none, |old| &old.files)) {
        let Some(any) = [file, before].into_iter().flatten().find(|it| certified(it).is_some())
        else {
            continue;
        };
        let was_pair = old.zip(before).is_some_and(|(old, before)| {
            let holding = old.files.position(before).and_then(|at| old.inventory.holdings.get(&at));
            holding.is_some_and(|holding| holding.key_file.is_some())
        });
        let facts = file.and_then(|file| describe(file, was_pair)).map(Arc::new);
        // A path with several roles comes once for each.
        match found.last_mut().filter(|(path, _)| **path == *any.path()) {
            Some((_, known)) => *known = known.take().or(facts),
            None => found.push((any.shared_path(), facts)),
        }
    }
    found
}

/// Goes by the file alone, since pairing may be what has failed.
fn describe(file: &File, was_pair: bool) -> Option<CertificateFacts> {
    let material = certified(file)?;
    let all = &material.certificates;
    let is_pair = was_pair || file.role() == Role::Cert || !material.keys.is_empty();
    let leaf = material.lone_leaf().or(all.first().filter(|_| is_pair));
    match leaf.filter(|_| file.role() != Role::Ca) {
        Some(leaf) => Some(CertificateFacts::lone(file, leaf, all, false)),
        None => CertificateFacts::bundle(file, all),
    }
}

fn certified(file: &File) -> Option<&Material> {
    file.material()?.as_ref().ok().filter(|material| !material.certificates.is_empty())
}
