//! The target's process: whether there is one, whether it is ready, and how earlier ones ended.

use std::time::{Duration, Instant};

use self::Readiness::{NotReady, Ready, Unasked};
use crate::{ExitKind, InstanceId, Process, RuleConfig, TargetKind};

pub struct Target {
    pub process: Option<Process>,
    /// Why there is no process, and since when.
    pub absence: Option<(String, Instant)>,
    /// While there is no process, this describes the last one.
    pub readiness: Readiness,
    /// When afresh last had a process started, or the last one started by itself.
    pub launched: Instant,
    /// How many processes in a row exited early or unready, without afresh stopping them.
    pub exits: u32,
    /// A child has died, and it is not decided yet whether another is started.
    pub death: Option<(ExitKind, Instant)>,
    /// How the last process ended, for messages.
    pub exit_cause: Option<String>,
    /// The last process that afresh meant to stop.
    pub expected_exit: Option<InstanceId>,
    has_probe: bool,
}

/// `since` is the time of the first such answer, and `answered` that of the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Unasked,
    NotReady { since: Instant, answered: Instant },
    Ready { since: Instant },
}

impl Target {
    pub fn new(config: &RuleConfig, now: Instant) -> Self {
        let absence = (config.target != TargetKind::None).then(|| (String::new(), now));
        let has_probe = config.has_ready;
        let readiness = if has_probe { Unasked } else { Ready { since: now } };
        let (process, death, exit_cause, expected_exit) = Default::default();
        Self {
            process,
            absence,
            readiness,
            launched: now,
            exits: 0,
            death,
            exit_cause,
            expected_exit,
            has_probe,
        }
    }

    pub fn id(&self) -> Option<&InstanceId> {
        self.process.as_ref().map(|process| &process.id)
    }

    pub fn is_ready(&self) -> bool {
        self.absence.is_none() && matches!(self.readiness, Ready { .. })
    }

    /// When the process will have been ready for `time`.
    pub fn ready_for(&self, time: Duration) -> Option<Instant> {
        match self.readiness {
            Ready { since } if self.is_ready() => Some(since + time),
            _ => None,
        }
    }

    pub fn started(&mut self, process: Process, is_restarting: bool, now: Instant) {
        if self.id() == Some(&process.id) {
            return;
        }
        self.lost(String::new(), now);
        if !is_restarting {
            self.launched = process.started;
        }
        (self.process, self.absence, self.death) = (Some(process), None, None);
        self.reset_readiness(now);
    }

    pub fn lost(&mut self, reason: String, now: Instant) {
        let was_healthy = self.ready_for(STEADY).is_some_and(|time| time <= now);
        let is_ours = self.expected_exit.as_ref() == self.id();
        if self.process.take().is_some() && !is_ours && !was_healthy {
            self.exits = self.exits.saturating_add(1);
        }
        self.absence = Some((reason, self.absence.take().map_or(now, |(_, since)| since)));
    }

    pub fn reset_readiness(&mut self, now: Instant) {
        let since = self.process.as_ref().map_or(now, |process| process.started);
        self.readiness = if self.has_probe { Unasked } else { Ready { since } };
    }

    pub fn answered(&mut self, is_ready: bool, now: Instant) {
        let started = self.process.as_ref().map_or(now, |process| process.started);
        self.readiness = match (self.readiness, is_ready) {
            (Ready { .. }, _) => return,
            // The process may have been ready long before the first check, so count from its start.
            (Unasked, true) => Ready { since: started },
            (_, true) => Ready { since: now },
            (Unasked, false) => NotReady { since: now, answered: now },
            (NotReady { since, .. }, false) => NotReady { since, answered: now },
        };
    }
}

/// A process that has been ready for this long is no longer just starting.
pub const STEADY: Duration = Duration::from_secs(10);
