//! What a stage holds: the revision in place, those to go back to, and a candidate.

use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::Digest;
use serde::{Deserialize, Serialize};

use crate::Revision;

/// The revisions in a stage, never more than three, and those that were rolled back.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Oldest first. The last is in place.
    pub kept: Vec<Kept>,
    pub candidate: Option<Arc<Revision>>,
    pub rejected: Vec<Rejection>,
}

#[derive(Clone, Debug)]
pub struct Kept {
    pub revision: Arc<Revision>,
    pub confidence: Confidence,
}

/// What is known of whether a revision works. A stage's record holds these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The revision failed with nothing to roll back to, or failed soon after it had passed its
    /// trial.
    Failed,
    Untried,
    /// The process stayed up after the reload, but may have silently refused the revision.
    Presumed,
    /// A probe showed it in use, or a process started on it and stayed ready.
    Good,
}

/// A revision that was rolled back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// Its [`Revision::identity`].
    pub identity: Digest,
    pub cause: String,
    pub blame: Blame,
}

/// Whether a failure was the revision's fault. A stage's record holds these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blame {
    /// The restored revision has not yet been shown to work.
    Likely,
    /// The restored revision failed too, so the cause may lie elsewhere.
    Doubtful,
    /// The rejected revision gets one more try, since what made it fail may be over.
    Lifted,
    /// The restored revision worked, or the rejected one failed twice.
    Final,
}

impl Layout {
    pub fn in_place(&self) -> Option<&Kept> {
        self.kept.last()
    }

    pub(crate) fn rejection(&self, revision: &Revision) -> Option<&Rejection> {
        self.rejected
            .iter()
            .find(|it| revision.has_identity(it.identity) && it.blame != Blame::Lifted)
    }

    /// The index of the revision to roll back to. The error holds a reason if there is such a
    /// revision, but it has expired.
    pub(crate) fn way_back(&self, now: SystemTime) -> Result<usize, Option<String>> {
        let Some((present, earlier)) = self.kept.split_last() else { return Err(None) };
        let mut result = Err(None);
        let is_needed = present.confidence != Confidence::Good;
        let usable = |(_, it): &(_, &Kept)| is_needed && it.confidence != Confidence::Failed;
        for (index, Kept { revision, .. }) in earlier.iter().enumerate().rev().filter(usable) {
            let Some(path) = revision.expired_but_renewed_in(&present.revision, now) else {
                return Ok(index);
            };
            result = Err(Some(format!("the last good {} has expired", path.display())));
        }
        result
    }

    /// Sets the candidate. To make room, keeps only the best of the revisions to roll back to.
    pub(crate) fn propose(&mut self, candidate: Arc<Revision>, now: SystemTime) {
        if let Some(present) = self.kept.pop() {
            let earlier = self.kept.drain(..);
            let usable = earlier
                .filter(|it| it.revision.expired_but_renewed_in(&present.revision, now).is_none());
            self.kept = Vec::from_iter(usable.max_by_key(|it| it.confidence));
            self.kept.retain(|_| present.confidence != Confidence::Good);
            self.kept.push(present);
        }
        self.candidate = Some(candidate);
    }

    /// The layout after the candidate is switched in.
    pub(crate) fn switched(&self) -> Self {
        let mut next = self.clone();
        if let Some(revision) = next.candidate.take() {
            let known = next.kept.iter().position(|it| it.revision.digest == revision.digest);
            let confidence = known.map(|index| next.kept.remove(index).confidence);
            next.kept.push(Kept { revision, confidence: Confidence::Untried });
            next.raise_confidence(confidence.unwrap_or(Confidence::Untried));
        }
        next
    }

    /// The layout after a rollback to `index`. The revision that was in place is rejected for
    /// `cause`.
    pub(crate) fn rolled_back_to(&self, index: usize, cause: &str) -> Self {
        let mut next = Self { candidate: None, ..self.clone() };
        if let Some(identity) = next.in_place().map(|failed| failed.revision.identity()) {
            let earlier = next.rejected.extract_if(.., |it| it.identity == identity).count();
            let blame = if earlier > 0 { Blame::Final } else { Blame::Likely };
            next.rejected.push(Rejection { identity, cause: cause.to_owned(), blame });
            next.rejected.drain(..next.rejected.len().saturating_sub(MOST_REJECTED));
        }
        next.kept.truncate(index + 1);
        next
    }

    /// The revision in place has worked.
    pub(crate) fn passed(&mut self, confidence: Confidence) {
        self.raise_confidence(confidence);
        let identity = self.in_place().map(|it| it.revision.identity());
        self.rejected.retain(|it| Some(it.identity) != identity);
        self.change_blame(Blame::Likely, Blame::Final);
        self.change_blame(Blame::Doubtful, Blame::Lifted);
    }

    /// The revision in place has failed, and cannot be rolled back. If it was never good, the
    /// rejected revisions get another try, since they can be no worse.
    pub(crate) fn failed(&mut self) {
        match self.kept.last_mut() {
            Some(present) if present.confidence != Confidence::Good => {
                present.confidence = Confidence::Failed;
                self.change_blame(Blame::Likely, Blame::Lifted);
            }
            _ => self.change_blame(Blame::Likely, Blame::Doubtful),
        }
    }

    /// Whether the revision in place is good, and the previous one is still kept in reserve.
    pub(crate) fn has_reserve(&self) -> bool {
        self.kept.len() > 1 && self.in_place().is_some_and(|it| it.confidence == Confidence::Good)
    }

    pub(crate) fn drop_reserve(&mut self) {
        self.kept.drain(..self.kept.len().saturating_sub(1));
    }

    pub(crate) fn change_blame(&mut self, from: Blame, to: Blame) {
        self.rejected.iter_mut().filter(|it| it.blame == from).for_each(|it| it.blame = to);
    }

    fn raise_confidence(&mut self, confidence: Confidence) {
        let Some(present) = self.kept.last_mut() else { return };
        present.confidence = present.confidence.max(confidence);
        if present.confidence == Confidence::Good {
            self.kept.drain(..self.kept.len().saturating_sub(2));
        }
    }
}

const MOST_REJECTED: usize = 16;
