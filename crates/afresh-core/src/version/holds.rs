//! Decides whether a suspicious replacement is held, or delivered with a warning.

use std::collections::HashSet;
use std::time::SystemTime;

use super::notes::{Kind, Notes};
use super::review::Review;
use crate::digest::Digest;
use crate::problem::{Held, Problem};
use crate::snapshot::File;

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
        if review.is_first {
            self.resume(review)?;
        }
        let may_hold = review.spec.holds && suspicions.iter().any(|suspicion| suspicion.is_severe);
        let ends = if may_hold { ends_of_replaced(review) } else { Vec::new() };
        let overdue = ends.iter().filter(|(_, end)| review.clock.has_passed(*end));
        let overdue = Vec::from_iter(overdue.map(|&(position, _)| position));
        let (mut first, mut files) = (None, Vec::new());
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
                files.push(identity(file));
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
        let others =
            if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
        let cause =
            format!("{cause}; {remedy}, or let it{others} through with `afresh ctl accept`");
        let until = ends.iter().map(|&(_, end)| end).min();
        Err(Held { path: path.to_owned(), cause, files, until }.into())
    }

    /// Holds the files that an earlier run held, while any of them is still there.
    fn resume(&mut self, review: Review<'_>) -> Result<(), Problem> {
        let Some(earlier) = review.spec.held.as_deref() else { return Ok(()) };
        let hashes = HashSet::<_>::from_iter(&earlier.files);
        let files = review.new.files().filter(|file| hashes.contains(&identity(file)));
        self.held.extend(files.map(|file| file.digest()).filter(|it| !self.accepted.contains(it)));
        let has_ended = earlier.until.is_some_and(|until| review.clock.has_passed(until));
        if self.held.is_empty() || has_ended { Ok(()) } else { Err(earlier.clone().into()) }
    }
}

/// Includes the path, so that the bare hash of a key is never stored.
fn identity(file: &File) -> Digest {
    let path = file.path().as_os_str().as_encoded_bytes();
    Digest::of(&[path, file.digest().expose_hex().as_bytes()].join(&0))
}

/// The position of each changed file, and when its last good certificate expires.
fn ends_of_replaced(review: Review<'_>) -> Vec<(usize, SystemTime)> {
    let end = |(before, position): (usize, usize)| {
        let (_, end) = review.old.inventory.analysis(before)?.validity?;
        let is_changed = review.old.file(before).digest() != review.new.file(position).digest();
        is_changed.then_some((position, end))
    };
    let kept = review.scope.files.iter().filter_map(|positions| positions.old.zip(positions.new));
    kept.filter_map(end).collect()
}
