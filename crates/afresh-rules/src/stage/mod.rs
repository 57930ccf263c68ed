//! A directory that the target reads, and that only afresh writes.
//!
//! The rule's set then stands for the stage, and this is what lies before it: the source's newest
//! revision becomes a candidate, is validated, is switched in, and is on trial until it has worked.

mod layout;
mod trial;

use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::Burst;
pub use layout::{Blame, Confidence, Kept, Layout, Rejection};
pub use trial::{MOST_ATTEMPTS, Phase, Recheck, Trial, Witness};

use crate::Revision;
use crate::set::{History, NORMAL_INVALIDITY, Validation};
use crate::time::Backoff;

pub struct Stage {
    pub source: History,
    pub layout: Layout,
    /// The directory is as `layout` says, or is being made so.
    pub is_saved: bool,
    /// When that was last seen to.
    pub saved: Instant,
    pub moving: Option<Move>,
    /// The directory could not be written.
    pub failure: Option<Backoff>,
    pub has_validator: bool,
    /// Of the candidate.
    pub validation: Validation,
    pub burst: Option<Burst>,
    /// Of the revision that waits in the source.
    pub splay_ends: Option<Instant>,
    pub behind_since: Option<Instant>,
    /// When the revision in place got there.
    pub moved: Instant,
    pub trial: Trial,
    /// The cause of the rollback that put it there, until the source is mended.
    pub returned: Option<String>,
}

/// A change of the revision in place.
pub struct Move {
    pub to: Layout,
    /// The cause, if it is a rollback.
    pub rollback: Option<String>,
}

impl Stage {
    pub fn new(mut layout: Layout, has_validator: bool, moved: Instant) -> Self {
        // Whatever stopped the good revision too may be over.
        layout.turn(Blame::Doubtful, Blame::Lifted);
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
            trial: Trial::new(moved, Witness::Unseen),
            returned: None,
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

    /// The same, if it is to be delivered.
    pub fn pending(&self) -> Option<&Arc<Revision>> {
        self.newer().filter(|newer| self.layout.rejection(newer).is_none())
    }

    /// Why the source's files are not those in place, if they were taken back.
    pub fn rollback_cause(&self) -> Option<&str> {
        let rejection = self.newer().and_then(|newer| self.layout.rejection(newer));
        rejection.map(|it| &*it.cause).or(self.returned.as_deref())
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

    /// When the pending revision has settled. One that a flaw follows may be half of a rotation.
    pub fn settled_at(&self, settle: Duration) -> Option<Instant> {
        let quiet = self.burst.map(|burst| burst.settled(settle));
        quiet.max(self.source.unusable_since.map(|since| since + NORMAL_INVALIDITY))
    }

    pub fn reloaded(&mut self, has_succeeded: bool, now: Instant) {
        self.trial.since = now;
        if !has_succeeded && self.returned.is_some() {
            // What failed on the new revision fails on the good one too.
            self.layout.turn(Blame::Likely, Blame::Doubtful);
            self.is_saved = false;
        }
    }

    /// Its verdict and its failures go with it, since they say nothing of the next.
    pub fn drop_candidate(&mut self) {
        if self.layout.candidate.take().is_some() {
            (self.validation, self.failure, self.is_saved) = (Validation::Unchecked, None, false);
        }
    }

    /// Brings the layout up to date with the source. A candidate gives way to newer files only if
    /// it `is_waiting`, so that files which keep changing are delivered all the same.
    pub fn tidy(&mut self, is_waiting: bool, is_settled: bool) {
        let Some(newest) = self.source.newest.clone() else { return };
        let may_give_way = is_waiting || self.refusal().or(self.failure.as_ref()).is_some();
        let is_wanted = self.pending().is_some();
        let is_obsolete =
            |it: &Arc<Revision>| !is_wanted || (may_give_way && it.identity() != newest.identity());
        if self.layout.candidate.as_ref().is_some_and(is_obsolete) {
            self.drop_candidate();
        }
        let Layout { kept, candidate, .. } = &mut self.layout;
        // A `chmod` may be the first part of a change, and then belongs to the next revision alone.
        let kept = kept.iter_mut().map(|it| &mut it.revision).filter(|_| is_settled);
        for revision in kept.chain(candidate) {
            if revision.digest == newest.digest && revision.permissions != newest.permissions {
                (*revision, self.is_saved) = (newest.clone(), false);
            }
        }
        if self.newer().is_none() {
            self.returned = None;
        }
    }
}
