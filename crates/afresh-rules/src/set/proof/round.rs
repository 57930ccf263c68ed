//! Which leaves to ask for next: those in doubt first, and then the rest in turn.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use afresh_core::{CertificateFacts, CertificateKind};

use crate::Revision;

type Leaf = Arc<CertificateFacts>;

#[derive(Default)]
pub struct Round {
    /// With the reason, if the server was last seen with an older version.
    due: VecDeque<(Leaf, Option<String>)>,
    /// Leaves in doubt of which the server showed no version. It may be slow with a new site.
    unanswered: Vec<Leaf>,
    /// The question that is under way. The first of them are the first of `due`.
    asked: Vec<Leaf>,
    /// Among the revision's certificates: the next in turn, and the one after those that are asked.
    cursor: usize,
    next_cursor: usize,
    /// The present process has been asked for every leaf once.
    has_come_round: bool,
}

/// What became of one leaf of a question.
pub enum Outcome {
    Shown,
    Mismatch(String),
    Unanswered,
    /// A probe got no certificate at all, so the question has to be asked again.
    Unreached,
}

impl Round {
    /// `doubted` are the leaves of the files that are not proven.
    pub fn begin<'a>(&mut self, doubted: impl Iterator<Item = &'a Leaf>, revision: &'a Revision) {
        let contradicted = self.due.iter().filter(|(_, mismatch)| mismatch.is_some());
        let files = contradicted.filter_map(|(leaf, _)| revision.file(&leaf.path));
        let leaves = Vec::from_iter(files.flat_map(|file| file.certificates()).chain(doubted));
        let (mut seen, is_served) = (HashSet::new(), served_in(revision));
        let leaves = leaves.into_iter().filter(|it| is_served(it) && seen.insert(Arc::as_ptr(it)));
        self.due = leaves.map(|leaf| (leaf.clone(), None)).collect();
        self.unanswered.clear();
    }

    pub fn start_over(&mut self) {
        *self = Self::default();
    }

    /// With `is_urgent`, the leaves that are due do not wait for others of a large set.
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
        self.has_come_round |= is_reached && self.next_cursor < self.cursor;
        self.cursor = self.next_cursor;
    }

    /// Makes the unanswered leaves due again if they are still in doubt. Says whether any is.
    pub fn retry(&mut self, is_doubted: impl Fn(&Leaf) -> bool) -> bool {
        self.due.extend(self.unanswered.drain(..).filter(is_doubted).map(|leaf| (leaf, None)));
        !self.due.is_empty()
    }

    /// A file of which an older version is served, and the reason.
    pub fn mismatch(&self) -> Option<(&Arc<Path>, &String)> {
        self.due.iter().find_map(|(leaf, reason)| Some((&leaf.path, reason.as_ref()?)))
    }

    /// Whether the next leaf in doubt has yet to be asked for.
    pub fn has_unasked(&self) -> bool {
        self.due.front().is_some_and(|(_, mismatch)| mismatch.is_none())
    }

    /// Whether some leaf has never been asked for.
    pub fn is_first(&self, revision: &Revision) -> bool {
        !self.has_come_round && is_partial(revision)
    }

    /// Until the next question, when nothing is in doubt. A larger set takes longer to go round,
    /// and costs no more.
    pub fn pause(&self, revision: &Revision, period: Duration) -> Duration {
        let batches =
            u32::try_from(revision.certificates.len().div_ceil(BATCH)).unwrap_or(u32::MAX);
        match (is_partial(revision), self.has_come_round) {
            (false, _) => period,
            (true, false) => FIRST_ROUND_PAUSE,
            (true, true) => (period / batches).max(LEAST_PAUSE),
        }
    }
}

/// Whether one question cannot ask for all leaves.
pub fn is_partial(revision: &Revision) -> bool {
    let is_served = served_in(revision);
    revision.certificates.iter().filter(|facts| is_served(facts)).nth(BATCH).is_some()
}

/// Whether a server would present it. A self-signed certificate often calls itself a CA, so in a
/// set with no other leaf it is asked for.
fn served_in(revision: &Revision) -> impl Fn(&CertificateFacts) -> bool {
    let is_leaf = |facts: &Leaf| matches!(facts.kind, CertificateKind::Leaf { .. });
    let has_leaf = revision.certificates.iter().any(is_leaf);
    move |facts| match facts.kind {
        CertificateKind::Leaf { is_served, .. } => is_served,
        CertificateKind::Bundle { count, .. } => count == 1 && !has_leaf,
    }
}

/// The leaves of one question. A change waits for the question that is under way.
const BATCH: usize = 16;
const FIRST_ROUND_PAUSE: Duration = Duration::from_millis(100);
const LEAST_PAUSE: Duration = Duration::from_secs(10);
