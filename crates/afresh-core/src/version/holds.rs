//! Decides whether a doubt about a replacement holds it back, or goes with it as a suspicion.

use std::collections::HashSet;

use super::notes::{Kind, Notes};
use super::review::Review;
use crate::digest::Digest;
use crate::problem::Problem;

/// Something about a replacement that clients may not like.
pub(super) struct Doubt {
    pub position: usize,
    pub cause: String,
    pub remedy: &'static str,
    /// Most clients would refuse it.
    pub is_grave: bool,
}

/// `accepted` has the digests of the files that a restart has accepted.
pub(super) fn settle(
    review: Review<'_>,
    doubts: Vec<Doubt>,
    accepted: &HashSet<Digest>,
    notes: &mut Notes,
) -> Result<(), Problem> {
    let may_hold = review.spec.holds && doubts.iter().any(|doubt| doubt.is_grave);
    let overdue = if may_hold { overdue(review) } else { Vec::new() };
    for Doubt { position, cause, remedy, is_grave } in doubts {
        let file = review.new.file(position);
        // With a stage the other pairs move on, so they wait for nothing.
        let has_ended =
            if review.spec.is_staged { overdue.contains(&position) } else { !overdue.is_empty() };
        if may_hold && is_grave && !has_ended && !accepted.contains(&file.digest()) {
            let cause = format_args!("{cause}; {remedy}, or restart afresh to accept it");
            return Err(Problem::suspicion(file.path(), cause));
        }
        notes.add(Kind::Suspicion, &review.new.files, position, format_args!("{cause}; {remedy}"));
    }
    Ok(())
}

/// The positions of the changed files whose last good certificate has expired.
fn overdue(review: Review<'_>) -> Vec<usize> {
    let has_expired = |&(before, position): &(usize, usize)| {
        let validity = review.old.inventory.holding(before).and_then(|holding| holding.validity);
        review.old.file(before).digest() != review.new.file(position).digest()
            && validity.is_some_and(|(_, end)| review.clock.has_passed(end))
    };
    let kept = review.scope.files.iter().filter_map(|positions| positions.old.zip(positions.new));
    kept.filter(has_expired).map(|(_, position)| position).collect()
}
