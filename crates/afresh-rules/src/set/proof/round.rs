//! Which leaves to probe next: the unproven ones first, and then the rest in turn.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use afresh_core::{CertificateFacts, CertificateKind};

use crate::Revision;

type Leaf = Arc<CertificateFacts>;

#[derive(Default)]
pub struct Round {
    /// The leaves to probe first. Each has a reason if the server last showed an older version.
    due: VecDeque<(Leaf, Option<String>)>,
    /// Unproven leaves of which the server showed no version. It may be slow to set up a new site.
    unanswered: Vec<Leaf>,
    /// The leaves of the probe under way. The list starts with the leaves at the front of `due`.
    asked: Vec<Leaf>,
    /// The index of the next of the revision's certificates to probe.
    cursor: usize,
    /// The value of `cursor` once the probe under way has answered.
    next_cursor: usize,
    /// The present process has been asked for every leaf once.
    has_asked_all: bool,
}

/// The result of a probe for one leaf.
pub enum Outcome {
    Shown,
    Mismatch(String),
    Unanswered,
    /// A probe got no certificate at all, so it has to be repeated.
    Unreached,
}

impl Round {
    /// `unproven` are the leaves of the files that are not proven.
    pub fn begin<'a>(&mut self, unproven: impl Iterator<Item = &'a Leaf>, revision: &'a Revision) {
        let contradicted = self.due.iter().filter(|(_, mismatch)| mismatch.is_some());
        let files = contradicted.filter_map(|(leaf, _)| revision.file(&leaf.path));
        let leaves = Vec::from_iter(files.flat_map(|file| file.certificates()).chain(unproven));
        let (mut seen, is_served) = (HashSet::new(), served_in(revision));
        let leaves = leaves.into_iter().filter(|it| is_served(it) && seen.insert(Arc::as_ptr(it)));
        self.due = leaves.map(|leaf| (leaf.clone(), None)).collect();
        self.unanswered.clear();
    }

    pub fn start_over(&mut self) {
        *self = Self::default();
    }

    /// Picks the leaves for the next probe. With `is_urgent`, a large set's batch holds only the
    /// due leaves, so that others do not slow it down.
    pub fn ask(&mut self, revision: &Revision, is_urgent: bool) -> Vec<Leaf> {
        self.asked = self.due.iter().take(BATCH).map(|(leaf, _)| leaf.clone()).collect();
        self.next_cursor = self.cursor;
        let (all, is_served) = (&revision.certificates, served_in(revision));
        let (start, from) = match is_partial(revision) {
            true if is_urgent && !self.asked.is_empty() => return self.asked.clone(),
            true => (self.cursor.min(all.len()), self.asked.len()),
            false => (0, self.asked.len()),
        };
        for index in (start..all.len()).chain(0..start) {
            let is_asked = self.asked[..from].iter().any(|leaf| Arc::ptr_eq(leaf, &all[index]));
            if self.asked.len() == BATCH {
                break;
            } else if is_served(&all[index]) && !is_asked {
                self.asked.push(all[index].clone());
                self.next_cursor = index + 1;
            }
        }
        self.asked.clone()
    }

    pub fn asked(&self) -> &[Leaf] {
        &self.asked
    }

    pub fn answered(&mut self, outcome: impl Fn(&Leaf) -> Outcome) {
        let mut is_reached = true;
        let due = self.due.drain(..self.due.len().min(self.asked.len())).count();
        for (index, leaf) in std::mem::take(&mut self.asked).into_iter().enumerate() {
            match (outcome(&leaf), index < due) {
                (Outcome::Mismatch(reason), _) => self.due.push_back((leaf, Some(reason))),
                (Outcome::Unanswered, true) => self.unanswered.push(leaf),
                (Outcome::Unreached, true) => self.due.push_back((leaf, None)),
                (Outcome::Unreached, false) => is_reached = false,
                _ => {}
            }
        }
        self.has_asked_all |= is_reached && self.next_cursor < self.cursor;
        self.cursor = self.next_cursor;
    }

    /// Makes the unanswered leaves due again if they are still unproven. Returns whether any leaf
    /// is due.
    pub fn retry(&mut self, is_unproven: impl Fn(&Leaf) -> bool) -> bool {
        self.due.extend(self.unanswered.drain(..).filter(is_unproven).map(|leaf| (leaf, None)));
        !self.due.is_empty()
    }

    /// A file of which an older version is served, and the reason.
    pub fn mismatch(&self) -> Option<(&Arc<Path>, &String)> {
        self.due.iter().find_map(|(leaf, reason)| Some((&leaf.path, reason.as_ref()?)))
    }

    /// Whether the next due leaf has yet to be probed.
    pub fn has_unasked(&self) -> bool {
        self.due.front().is_some_and(|(_, mismatch)| mismatch.is_none())
    }

    /// Whether some leaf has never been asked for.
    pub fn is_first(&self, revision: &Revision) -> bool {
        !self.has_asked_all && is_partial(revision)
    }

    /// The wait until the next probe when every file is proven. A very large set takes longer to
    /// cover, so that the cost stays the same.
    pub fn pause(&self, revision: &Revision, period: Duration) -> Duration {
        let batches =
            u32::try_from(revision.certificates.len().div_ceil(BATCH)).unwrap_or(u32::MAX);
        match (is_partial(revision), self.has_asked_all) {
            (false, _) => period,
            (true, false) => FIRST_ROUND_PAUSE,
            (true, true) => (period / batches).max(LEAST_PAUSE),
        }
    }
}

/// Whether the revision has more leaves than one batch holds.
pub fn is_partial(revision: &Revision) -> bool {
    let is_served = served_in(revision);
    revision.certificates.iter().filter(|facts| is_served(facts)).nth(BATCH).is_some()
}

/// A test for whether a server would present a certificate. A self-signed one often claims to be a
/// CA, so it counts if the set has no other leaf.
fn served_in(revision: &Revision) -> impl Fn(&CertificateFacts) -> bool {
    let is_leaf = |facts: &Leaf| matches!(facts.kind, CertificateKind::Leaf { .. });
    let has_leaf = revision.certificates.iter().any(is_leaf);
    move |facts| match facts.kind {
        CertificateKind::Leaf { is_served, .. } => is_served,
        CertificateKind::Bundle { count, .. } => count == 1 && !has_leaf,
    }
}

/// The most leaves in one probe. Kept small, because a change has to wait for the probe under way.
const BATCH: usize = 16;
const FIRST_ROUND_PAUSE: Duration = Duration::from_millis(100);
const LEAST_PAUSE: Duration = Duration::from_secs(10);
