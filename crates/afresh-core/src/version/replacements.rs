//! Whether one generation of TLS material may follow another: the checks, in their order.

use std::time::{Instant, SystemTime};

use super::files::Files;
use super::generation::Version;
use super::holds::Holds;
use super::notes::Notes;
use super::observation::Observation;
use super::removals::Removals;
use super::review::Review;
use super::{chains, dates, requirements, succession, suspicions};

/// The state that the checks keep from one look to the next.
#[derive(Default)]
pub(super) struct Replacements {
    removals: Removals,
    holds: Holds,
    has_looked: bool,
}

impl Replacements {
    /// Call this at the start of each check of `files`. The first check accepts whatever differs
    /// from `previous`.
    pub fn begin(&mut self, previous: Option<&Version>, files: &Files, now: Instant) {
        self.removals.begin(now);
        self.holds.held.clear();
        if let Some(previous) = previous.filter(|_| !self.has_looked) {
            let changed = files.changes_since(&previous.files).filter_map(|(_, file)| file);
            self.holds.accepted = changed.map(|file| file.digest()).collect();
        }
        self.has_looked = true;
    }

    /// Clears the holds once the files are delivered. If the same contents return later, they are a
    /// new replacement.
    pub fn forget_accepted(&mut self) {
        self.holds = Holds::default();
    }

    /// Accepts the files that the last check held.
    pub fn accept(&mut self) {
        self.holds.accepted.extend(self.holds.held.drain());
    }

    /// Runs the checks. Those that make the set invalid come before those that only delay it.
    pub fn check(
        &mut self,
        review: Review<'_>,
        notes: &mut Notes,
        now: Instant,
        wall: SystemTime,
    ) -> Result<(), Observation> {
        let mut suspicions = succession::check_shape(review, notes)?;
        chains::check(review, notes)?;
        requirements::check_names(review)?;
        requirements::check_issuers(review)?;
        dates::check_lists(review)?;
        dates::check_certificates(review, notes)?;
        suspicions.extend(suspicions::find(review, notes));
        self.holds.settle(review, suspicions, notes)?;
        self.removals.check(review, now, wall)?;
        self.removals.note_copies(review, now);
        Ok(())
    }
}
