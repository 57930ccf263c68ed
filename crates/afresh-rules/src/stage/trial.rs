//! The time in which a failure of the target counts against the revision in place.

use std::time::Instant;

use crate::Death;

pub struct Trial {
    pub phase: Phase,
    /// When the revision was switched in, or last reloaded.
    pub since: Instant,
    pub witness: Witness,
    pub recheck: Recheck,
    /// When the files were read with no process in sight, as by a start that failed at once.
    pub attempted: Option<Instant>,
    /// A TLS probe got a certificate before the revision came.
    pub expects_handshake: bool,
    /// The last process outlived its trial, and then failed.
    pub has_relapsed: bool,
    /// Processes in a row that ended, for all we know by someone's wish.
    exits: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// With the cause. What follows from it has yet to be done.
    Failed(String),
    Over,
}

/// What the present process has to do with the revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    /// It has not read it, or is being stopped.
    Unrelated,
    Started,
    /// It was running, and has been asked to read it.
    Reloaded,
    /// There is none. One that ends before it is noticed has started on it.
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
    pub fn new(since: Instant, witness: Witness) -> Self {
        let (attempted, expects_handshake, has_relapsed, exits) = Default::default();
        let (phase, recheck) = (Phase::Running, Recheck::Unasked);
        Self { phase, since, witness, recheck, attempted, expects_handshake, has_relapsed, exits }
    }

    /// A process is loading the revision, so it is on trial again.
    pub fn reopen(&mut self, witness: Witness) {
        if self.phase == Phase::Over {
            (self.phase, self.exits) = (Phase::Running, 0);
        }
        (self.witness, self.recheck) = (witness, Recheck::Unasked);
    }

    pub fn fail(&mut self, cause: String) {
        if !matches!(self.phase, Phase::Failed(_)) {
            self.phase = Phase::Failed(cause);
        }
    }

    /// `is_child` says that nobody else would start it again.
    pub fn died(&mut self, death: Death, cause: String, is_child: bool) {
        if self.witness == Witness::Unseen {
            self.reopen(Witness::Started);
        }
        let witness = std::mem::replace(&mut self.witness, Witness::Unseen);
        if witness == Witness::Unrelated {
            return;
        } else if self.phase != Phase::Running {
            self.has_relapsed = matches!(death, Death::ByError | Death::Unknown);
            return;
        }
        self.exits += 1;
        let is_failure = match death {
            Death::ByError => true,
            // The next child shows whether it was the signal or the files.
            Death::ByReload => false,
            // For want of memory, say.
            Death::Killed => is_child,
            // At a start it may have tested the files, forked a daemon, or done its job.
            Death::Finished | Death::Unknown => witness == Witness::Reloaded,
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

    pub fn is_unready(&self) -> bool {
        matches!(self.recheck, Recheck::Unready { .. } | Recheck::Asked { unready_since: Some(_) })
    }
}

const MOST_EXITS: u32 = 4;
