//! Whether one generation of TLS material may follow another: the checks, in their order.

use std::collections::HashSet;
use std::time::{Instant, SystemTime};

use super::files::Files;
use super::generation::Version;
use super::notes::Notes;
use super::observation::Observation;
use super::removals::Removals;
use super::review::Review;
use super::{chains, dates, doubts, holds, requirements, succession};
use crate::digest::Digest;

/// What the checks remember from one judgement to the next.
#[derive(Default)]
pub(super) struct Replacements {
    removals: Removals,
    /// The digests of the files that had replaced those of `Spec::previous` by the first look.
    /// A restart is how an operator accepts them.
    accepted: HashSet<Digest>,
    has_looked: bool,
}

impl Replacements {
    /// A judgement of `files` begins.
    pub fn begin(&mut self, previous: Option<&Version>, files: &Files, now: Instant) {
        self.removals.begin(now);
        if let Some(previous) = previous.filter(|_| !self.has_looked) {
            let changed = files.changes_since(&previous.files).filter_map(|(_, file)| file);
            self.accepted = changed.map(|file| file.digest()).collect();
        }
        self.has_looked = true;
    }

    /// What was on disk has been delivered, so the same contents would now be a new replacement.
    pub fn forget_restart(&mut self) {
        self.accepted = HashSet::new();
    }

    /// What is sure to fail comes first, then what only has to wait.
    pub fn check(
        &mut self,
        review: Review<'_>,
        notes: &mut Notes,
        now: Instant,
        wall: SystemTime,
    ) -> Result<(), Observation> {
        let mut doubts = succession::check_shape(review, notes)?;
        chains::check(review, notes)?;
        requirements::check_names(review)?;
        requirements::check_issuers(review)?;
        dates::check_lists(review)?;
        dates::check_certificates(review, notes)?;
        doubts.extend(doubts::find(review, notes));
        holds::settle(review, doubts, &self.accepted, notes)?;
        self.removals.check(review, now, wall)?;
        self.removals.note_copies(review, now);
        Ok(())
    }
}
