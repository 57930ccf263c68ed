//! The time in which a failure of the target counts against the revision in place.

use std::time::{Duration, Instant};

use crate::ExitKind;

pub struct Trial {
    pub phase: Phase,
    /// When the revision was switched in, or last reloaded.
    pub since: Instant,
    pub involvement: Involvement,
    pub recheck: Recheck,
    /// The times at which the files were read while there was no process, as by starts that failed
    /// at once.
    pub attempts: Vec<Instant>,
    /// A TLS probe got a certificate before the revision came.
    pub expects_handshake: bool,
    /// The last process failed after the trial was over.
    pub has_failed_late: bool,
    /// How many processes in a row have ended. Someone may have stopped them on purpose.
    exits: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// Holds the cause. The failure has yet to be handled.
    Failed(String),
    Over,
}

/// How the present process came to read the revision, and so whether its failure counts against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Involvement {
    /// The process has not read the revision, or is being stopped.
    Unrelated,
    Started,
    /// The process was running, and has been asked to read the revision.
    Reloaded,
    /// There is no process. One that ends before afresh notices it counts as started on the
    /// revision.
    Unseen,
}

/// Readiness is asked for again at the end, since a process may live on and serve nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recheck {
    Unasked,
    Asked { unready_since: Option<Instant> },
    Unready { since: Instant, answered: Instant },
    Ready,
}

impl Trial {
    pub fn new(since: Instant, involvement: Involvement) -> Self {
        let (attempts, expects_handshake, has_failed_late, exits) = Default::default();
        let (phase, recheck) = (Phase::Running, Recheck::Unasked);
        Self {
            phase,
            since,
            involvement,
            recheck,
            attempts,
            expects_handshake,
            has_failed_late,
            exits,
        }
    }

    /// A process is loading the revision, so it is on trial again.
    pub fn reopen(&mut self, involvement: Involvement) {
        if self.phase == Phase::Over {
            (self.phase, self.exits) = (Phase::Running, 0);
        }
        (self.involvement, self.recheck) = (involvement, Recheck::Unasked);
    }

    pub fn fail(&mut self, cause: String) {
        if !matches!(self.phase, Phase::Failed(_)) {
            self.phase = Phase::Failed(cause);
        }
    }

    /// Notes that the process has ended. `is_child` says that only afresh would start it again.
    /// `has_served` says that a process has stayed up after a reload of this revision.
    pub fn died(&mut self, death: ExitKind, cause: String, is_child: bool, has_served: bool) {
        if self.involvement == Involvement::Unseen {
            self.reopen(Involvement::Started);
        }
        let involvement = std::mem::replace(&mut self.involvement, Involvement::Unseen);
        if involvement == Involvement::Unrelated {
            return;
        } else if self.phase != Phase::Running {
            self.has_failed_late = matches!(death, ExitKind::ByError | ExitKind::Unknown);
            return;
        }
        self.exits += 1;
        let is_failure = match death {
            ExitKind::ByError => is_child || !has_served || self.exits > 1,
            // Killed for lack of memory, for example.
            ExitKind::Killed => is_child,
            // A child that exits successfully after its start may simply have finished its job.
            ExitKind::Finished => is_child && involvement == Involvement::Reloaded,
            // The next process shows whether it was the files.
            ExitKind::ByReload | ExitKind::Unknown => false,
        };
        if is_failure || self.exits >= MOST_EXITS {
            self.fail(cause);
        }
    }

    pub fn answered(&mut self, is_ready: bool, now: Instant) {
        if let Recheck::Asked { unready_since } = self.recheck {
            self.recheck = match is_ready {
                true => Recheck::Ready,
                false => Recheck::Unready { since: unready_since.unwrap_or(now), answered: now },
            };
        }
    }

    /// When to stop waiting for a process. It takes several reads, since a single one may be an
    /// operator's. The last read gets extra time, since it may be a config test just before the
    /// start.
    pub fn start_deadline(&self, timeout: Duration) -> Option<Instant> {
        let (first, last) = (*self.attempts.first()?, *self.attempts.get(MOST_ATTEMPTS - 1)?);
        Some((first.max(self.since) + timeout).max(last + LAST_START))
    }

    pub fn is_unready(&self) -> bool {
        matches!(self.recheck, Recheck::Unready { .. } | Recheck::Asked { unready_since: Some(_) })
    }
}

const MOST_EXITS: u32 = 4;
pub const MOST_ATTEMPTS: usize = 3;
const LAST_START: Duration = Duration::from_secs(3);
