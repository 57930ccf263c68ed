//! What the files of an unusable set hold, for the status to show.

use std::path::Path;
use std::sync::Arc;

use super::facts::CertificateFacts;
use super::files::Files;
use super::generation::Version;
use super::inventory::material;
use crate::snapshot::File;
use crate::spec::Role;
use crate::tls::Material;

/// A file, and its certificates if it has any.
pub type Found = (Arc<Path>, Option<Arc<CertificateFacts>>);

/// Each file that differs from `old`, and holds or held certificates.
pub(super) fn list(old: &Version, new: &Files) -> Vec<Found> {
    let mut found: Vec<Found> = Vec::new();
    for (before, file) in new.changes_since(&old.files) {
        let Some(any) =
            [file, before].into_iter().flatten().find(|it| with_certificates(it).is_some())
        else {
            continue;
        };
        let was_pair = before.is_some_and(|before| {
            let analysis = old.files.position(before).and_then(|at| old.inventory.analysis(at));
            analysis.is_some_and(|analysis| analysis.key_file.is_some())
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

/// Describes the file on its own, since pairing may be the check that failed.
fn describe(file: &File, was_pair: bool) -> Option<CertificateFacts> {
    let material = with_certificates(file)?;
    let all = &material.certificates;
    let is_pair = was_pair || file.role() == Role::Cert || !material.keys.is_empty();
    let leaf = material.lone_leaf().or(all.first().filter(|_| is_pair));
    match leaf.filter(|_| file.role() != Role::Ca) {
        Some(leaf) => Some(CertificateFacts::lone(file, leaf, all, false)),
        None => CertificateFacts::bundle(file, all),
    }
}

fn with_certificates(file: &File) -> Option<&Material> {
    material(file).filter(|material| !material.certificates.is_empty())
}
