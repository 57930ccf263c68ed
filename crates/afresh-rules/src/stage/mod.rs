//! A directory that the target reads, and that only afresh writes.
//!
//! With a stage, the rule's set describes the staged files, and this module tracks how they get
//! there. The source's newest revision becomes a candidate, is validated, is switched in, and is on
//! trial until it has worked.

mod layout;
mod trial;

use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::Burst;
pub use layout::{Blame, Confidence, Kept, Layout, Rejection};
pub use trial::{Involvement, MOST_ATTEMPTS, Phase, Recheck, Trial};

use crate::Revision;
use crate::set::{History, NORMAL_INVALIDITY, Validation};
use crate::time::Backoff;

pub struct Stage {
    pub source: History,
    pub layout: Layout,
    /// The directory matches `layout`, or is being written to match.
    pub is_saved: bool,
    /// When the last save began.
    pub saved: Instant,
    pub moving: Option<Move>,
    /// The directory could not be written.
    pub failure: Option<Backoff>,
    pub has_validator: bool,
    /// The validator's verdict on the candidate.
    pub validation: Validation,
    pub burst: Option<Burst>,
    /// When the splay of the pending revision ends.
    pub splay_ends: Option<Instant>,
    pub behind_since: Option<Instant>,
    /// When the revision in place got there.
    pub moved: Instant,
    pub trial: Trial,
    /// If a rollback restored the revision in place: its cause. Cleared once the source is mended.
    pub rolled_back_for: Option<String>,
}

/// A change of the revision in place.
pub struct Move {
    pub to: Layout,
    /// The cause, if it is a rollback.
    pub rollback: Option<String>,
}

impl Stage {
    pub fn new(mut layout: Layout, has_validator: bool, moved: Instant) -> Self {
        // What made the restored revision fail too may be over, so retry the rejected ones.
        layout.change_blame(Blame::Doubtful, Blame::Lifted);
        Self {
            source: History::default(),
            layout,
            is_saved: false,
            saved: moved,
            moving: None,
            failure: None,
            has_validator,
            validation: Validation::Unchecked,
            burst: None,
            splay_ends: None,
            behind_since: None,
            moved,
            trial: Trial::new(moved, Involvement::Unseen),
            rolled_back_for: None,
        }
    }

    pub fn confidence(&self) -> Option<Confidence> {
        Some(self.layout.in_place()?.confidence)
    }

    /// The source's newest valid revision, if that is not in place.
    pub fn newer(&self) -> Option<&Arc<Revision>> {
        let in_place = self.layout.in_place().map(|it| it.revision.digest);
        self.source.newest.as_ref().filter(|newest| Some(newest.digest) != in_place)
    }

    /// Like `newer`, but `None` if that revision was rolled back.
    pub fn pending(&self) -> Option<&Arc<Revision>> {
        self.newer().filter(|newer| self.layout.rejection(newer).is_none())
    }

    /// Why the source's files were rolled back, if they were.
    pub fn rollback_cause(&self) -> Option<&str> {
        let rejection = self.newer().and_then(|newer| self.layout.rejection(newer));
        rejection.map(|it| &*it.cause).or(self.rolled_back_for.as_deref())
    }

    pub fn refusal(&self) -> Option<&Backoff> {
        if let Validation::Refused(refusal) = &self.validation { Some(refusal) } else { None }
    }

    /// What keeps the pending revision out, and when it is tried again.
    pub fn obstacle(&self) -> Option<&Backoff> {
        self.pending().and(self.refusal().or(self.failure.as_ref()))
    }

    pub fn is_accepted(&self) -> bool {
        self.layout.candidate.is_some()
            && self.is_saved
            && (!self.has_validator || matches!(self.validation, Validation::Accepted))
    }

    /// When the pending revision has settled. If the source has become unusable since, wait longer:
    /// the revision may be half of a rotation.
    pub fn settled_at(&self, settle: Duration) -> Option<Instant> {
        let quiet = self.burst.map(|burst| burst.settled(settle));
        quiet.max(self.source.unusable_since.map(|since| since + NORMAL_INVALIDITY))
    }

    pub fn reloaded(&mut self, has_succeeded: bool, now: Instant) {
        self.trial.since = now;
        if !has_succeeded && self.rolled_back_for.is_some() {
            // What failed on the new revision fails on the good one too.
            self.layout.change_blame(Blame::Likely, Blame::Doubtful);
            self.is_saved = false;
        }
    }

    /// Also clears the candidate's verdict and failures, which do not apply to the next candidate.
    pub fn drop_candidate(&mut self) {
        if self.layout.candidate.take().is_some() {
            (self.validation, self.failure, self.is_saved) = (Validation::Unchecked, None, false);
        }
    }

    /// Brings the layout up to date with the source. Newer files replace the candidate only if it
    /// `is_waiting` or has failed. Otherwise files that keep changing would never be delivered.
    pub fn sync_with_source(&mut self, is_waiting: bool, is_settled: bool) {
        let Some(newest) = self.source.newest.clone() else { return };
        let may_give_way = is_waiting || self.refusal().or(self.failure.as_ref()).is_some();
        let is_wanted = self.pending().is_some();
        let is_obsolete =
            |it: &Arc<Revision>| !is_wanted || (may_give_way && it.identity() != newest.identity());
        if self.layout.candidate.as_ref().is_some_and(is_obsolete) {
            self.drop_candidate();
        }
        let Layout { kept, candidate, .. } = &mut self.layout;
        // Apply a `chmod` to kept revisions only once it has settled: it may be the first part of a
        // change.
        let kept = kept.iter_mut().map(|it| &mut it.revision).filter(|_| is_settled);
        for revision in kept.chain(candidate) {
            if revision.digest == newest.digest && revision.permissions != newest.permissions {
                (*revision, self.is_saved) = (newest.clone(), false);
            }
        }
        if self.newer().is_none() {
            self.rolled_back_for = None;
        }
    }
}
