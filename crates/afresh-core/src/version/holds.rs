//! Decides whether a suspicious replacement is held, or delivered with a warning.

use std::collections::HashSet;

use super::notes::{Kind, Notes};
use super::review::Review;
use crate::digest::Digest;
use crate::problem::Problem;

/// Something about a replacement that clients may not like.
pub(super) struct Suspicion {
    pub position: usize,
    pub cause: String,
    pub remedy: &'static str,
    /// Most clients would refuse it.
    pub is_severe: bool,
}

/// The digests of the files that are held, and of those that an operator has accepted.
#[derive(Default)]
pub(super) struct Holds {
    /// The files that the last check held.
    pub held: HashSet<Digest>,
    pub accepted: HashSet<Digest>,
}

impl Holds {
    pub fn settle(
        &mut self,
        review: Review<'_>,
        suspicions: Vec<Suspicion>,
        notes: &mut Notes,
    ) -> Result<(), Problem> {
        let may_hold = review.spec.holds && suspicions.iter().any(|suspicion| suspicion.is_severe);
        let overdue = if may_hold { overdue(review) } else { Vec::new() };
        let (mut first, mut count) = (None, 0);
        for Suspicion { position, cause, remedy, is_severe } in suspicions {
            let file = review.new.file(position);
            // An expiry ends a hold. With a stage the other pairs are delivered anyway, so only
            // this file's expiry counts.
            let has_ended = if review.spec.is_staged {
                overdue.contains(&position)
            } else {
                !overdue.is_empty()
            };
            if may_hold && is_severe && !has_ended && !self.accepted.contains(&file.digest()) {
                self.held.insert(file.digest());
                first.get_or_insert((file.path(), cause, remedy));
                count += 1;
            } else {
                notes.add(
                    Kind::Suspicion,
                    &review.new.files,
                    position,
                    format_args!("{cause}; {remedy}"),
                );
            }
        }
        let Some((path, cause, remedy)) = first else { return Ok(()) };
        let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        let cause =
            format_args!("{cause}; {remedy}, or let it{others} through with `afresh ctl accept`");
        Err(Problem::suspicion(path, cause))
    }
}

/// The positions of the changed files whose last good certificate has expired.
fn overdue(review: Review<'_>) -> Vec<usize> {
    let has_expired = |&(before, position): &(usize, usize)| {
        let validity = review.old.inventory.analysis(before).and_then(|analysis| analysis.validity);
        review.old.file(before).digest() != review.new.file(position).digest()
            && validity.is_some_and(|(_, end)| review.clock.has_passed(end))
    };
    let kept = review.scope.files.iter().filter_map(|positions| positions.old.zip(positions.new));
    kept.filter(has_expired).map(|(_, position)| position).collect()
}
