//! What the probes of one set have said, and when to ask them next.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::CertificateInfo;

use super::expiry::ByEnd;
use super::proof::{Authorities, Leaves, Round, Usage};
use crate::time::ask_again;

pub struct Probes {
    pub verdict: Option<Verdict>,
    /// The one file that a mismatch is about.
    pub contradicted: Option<Arc<Path>>,
    pub grace: GracePeriod,
    /// `None` if there is no need to ask again.
    pub next: Option<Instant>,
    /// Incremented by anything that makes the answer of a running probe outdated.
    pub epoch: u64,
    /// The leaves in use, each by the path of the file that it should match.
    pub served: ByEnd<CertificateInfo>,
    /// The latest answer since the last action showed some version of a leaf.
    pub has_handshake: bool,
    /// The verdict on the present process has been a match at some time.
    pub has_matched: bool,
    /// The indexes of the probes that have shown a leaf of the present process.
    pub matching_probes: BTreeSet<usize>,
    /// By fingerprint: leaves and bundles that the process can only have from a reload, so seeing
    /// one proves that a reload worked. The value is the start of the first reload that could
    /// deliver it.
    pub reload_proofs: HashMap<String, Option<Instant>>,
    /// The start of the earliest reload that may still be in progress.
    pub unjudged: Option<Instant>,
    pub round: Round,
    pub leaves: Leaves,
    pub authorities: Authorities,
    pub usage: Usage,
    pub trust: Trust,
    /// When probing for the present verdict began.
    pub asked: Instant,
    /// Since when the answer has been unchanged.
    since: Instant,
}

/// What all probes say together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every file that the probes can see is in use.
    Match,
    Mismatch(String),
    Refused(String),
    Unknown(String),
}

/// The time in which a target may still show its old revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GracePeriod {
    Closed,
    /// The period starts with the first answer, since probing waits for readiness.
    Granted(Duration),
    Until(Instant),
}

/// Whether a mismatch is reason enough for a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Untested,
    Earned,
    /// The probes never matched, not even a new process: they may be asking the wrong server.
    Lost,
}

impl Probes {
    pub fn new(leaves: Leaves, now: Instant) -> Self {
        Self {
            verdict: None,
            contradicted: None,
            grace: GracePeriod::Closed,
            next: None,
            epoch: 0,
            served: ByEnd::default(),
            has_handshake: false,
            has_matched: false,
            matching_probes: BTreeSet::new(),
            reload_proofs: HashMap::new(),
            unjudged: None,
            round: Round::default(),
            leaves,
            authorities: Authorities::default(),
            usage: Usage::default(),
            trust: Trust::Untested,
            asked: now,
            since: now,
        }
    }

    /// Forgets the verdict, and asks at once.
    pub fn ask(&mut self, grace: GracePeriod, now: Instant) {
        (self.verdict, self.grace, self.next) = (None, grace, Some(now));
        (self.asked, self.since) = (now, now);
        self.epoch += 1;
    }

    /// Forgets all that was seen of the last process.
    pub fn started(&mut self, at: Instant) {
        (self.served, self.has_handshake, self.unjudged) = (ByEnd::default(), false, None);
        self.has_matched = false;
        self.matching_probes.clear();
        self.reload_proofs.clear();
        self.authorities.forget();
        self.round.start_over();
        self.usage.started(at);
    }

    pub fn begin_reload(&mut self, at: Instant) {
        self.epoch += 1;
        self.reload_proofs.values_mut().for_each(|offered| _ = offered.get_or_insert(at));
        self.usage.end_start();
        // A file that was written again with the same contents may have a new inode.
        self.usage.epoch += 1;
    }

    /// Why an old revision is known to be in use, once the grace period is over.
    pub fn mismatch(&self) -> Option<&str> {
        self.verdict.as_ref().filter(|_| self.grace == GracePeriod::Closed)?.mismatch()
    }

    pub fn is_decided(&self) -> bool {
        self.verdict.is_some() && self.grace == GracePeriod::Closed
    }

    /// Records a verdict, and schedules the next probe. `mismatch_grace` is the grace period for an
    /// unexpected mismatch. `pause` is the wait after a match.
    pub fn conclude(
        &mut self,
        verdict: Verdict,
        mismatch_grace: Duration,
        pause: Duration,
        now: Instant,
    ) {
        let is_new_mismatch = verdict.mismatch().is_some() && self.mismatch().is_none();
        if self.grace == GracePeriod::Closed && is_new_mismatch {
            self.grace = GracePeriod::Granted(mismatch_grace);
        }
        if let GracePeriod::Granted(length) = self.grace {
            (self.grace, self.since) = (GracePeriod::Until(now + length), now);
        }
        self.next = Some(match (self.grace, &verdict) {
            (_, Verdict::Match) => {
                (self.grace, self.since) = (GracePeriod::Closed, now);
                now + pause
            }
            (GracePeriod::Until(end), _) if now < end => {
                ask_again(self.since, now, LONGEST_WAIT).min(end)
            }
            _ => {
                self.grace = GracePeriod::Closed;
                ask_again(self.since, now, pause.max(LONGEST_WAIT))
            }
        });
        self.has_matched |= verdict == Verdict::Match;
        self.verdict = Some(verdict);
    }
}

impl Verdict {
    pub fn mismatch(&self) -> Option<&str> {
        match self {
            Self::Mismatch(reason) | Self::Refused(reason) => Some(reason),
            Self::Match | Self::Unknown(_) => None,
        }
    }
}

pub const NO_PROBE: &str = "no probe can tell what is in use";
/// How often the probes run again after a verdict, to find drift.
pub const PERIOD: Duration = Duration::from_secs(60);
/// The longest wait between probes in a grace period, so that a new version is seen within a
/// second.
pub const LONGEST_WAIT: Duration = Duration::from_millis(750);
