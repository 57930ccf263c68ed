//! Refuses a chain whose issuers did not sign its leaf.

use super::notes::{Kind, Notes};
use super::review::{FileView, Leaf, Review};
use crate::problem::Problem;
use crate::tls::Signature;

/// Only warns if the file was like this at the start, or if its predecessor had the same flaw.
/// Otherwise no renewal of such a file could ever be delivered.
pub(super) fn check(review: Review<'_>, notes: &mut Notes) -> Result<(), Problem> {
    for (was, is) in review.changed() {
        let is_as_found = review.is_first || was.is_some_and(|was| was.is_same(is));
        let Some(leaf) = unsigned_leaf(review, is, is_as_found) else { continue };
        let cause = format_args!(
            "has a chain in which no certificate signed the leaf {}; put its own issuer there",
            leaf.facts.info.subject
        );
        if !is_as_found && was.is_none_or(|was| unsigned_leaf(review, was, false).is_none()) {
            return Err(Problem::new(is.file.path(), cause));
        }
        notes.add(Kind::Flaw, &review.new.files, is.position, cause);
    }
    Ok(())
}

fn unsigned_leaf<'a>(
    review: Review<'_>,
    view: FileView<'a>,
    is_as_found: bool,
) -> Option<Leaf<'a>> {
    let algorithms = review.spec.signatures.as_ref();
    view.leaves().into_iter().find(|leaf| {
        let (own, issuers) = (leaf.certificate(), &leaf.chain[1..]);
        // A bundle of CAs may have one pinned certificate among them.
        let is_pinned = view.analysis.key_file.is_none()
            && view.material.certificates.first().is_some_and(|first| first.digest != own.digest);
        // A signing CA's file may be a bundle of the CA and its successor, rather than a chain.
        let is_signer = own.is_authority && !own.can_serve;
        // Skip the check for the unchanged files of a large set. Thousands of signatures would slow
        // the start, and could only produce warnings.
        let is_believed =
            is_as_found && review.new.files().len() > MANY_FILES && leaf.path().len() > 1;
        !issuers.is_empty()
            && !is_pinned
            && !is_signer
            && !is_believed
            && !own.is_self_signed(algorithms)
            && issuers
                .iter()
                .all(|issuer| own.signature_by(issuer, algorithms) == Signature::Invalid)
    })
}

const MANY_FILES: usize = 128;
