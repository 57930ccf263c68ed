//! A rule's status, as it follows from what is on disk and what is loaded.

use std::time::Instant;

use super::Delivery::{Idle, Keeping, Reloading, RollingBack, Validating, Verifying};
use super::Machine;
use super::restart::Permit;
use super::target::Readiness;
use crate::set::{Evidence, GracePeriod, NO_PROBE, Set, Verdict};
use crate::status::RuleStatus;
use crate::status::State::{self, Current, Invalid, Pending, Stale, Unverified};
use crate::time::Alarm;
use crate::{Disk, LoadMode, Time, Wait, WaitEnd};

/// What the command that runs a rule may want to know besides its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    /// Nothing more will happen until the files or the target change, or a retry is due.
    pub is_at_rest: bool,
    /// A restart or a rollback is under way.
    pub is_restarting: bool,
    /// A restart, a rollback or a reload is under way.
    pub is_acting: bool,
    /// The permits have been asked for, and no restart has begun.
    pub has_unused_permits: bool,
    /// There is a process, and it has been ready.
    pub is_ready: bool,
    /// A restart has failed, and no process has been ready since.
    pub is_down: bool,
    /// A suspicious replacement is held back.
    pub holds_replacement: bool,
    /// The hold, or the slow step, that the rule is waiting for.
    pub wait: Option<Wait>,
}

/// Whether the process has loaded one set's files, regardless of any action under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InUse {
    Proven,
    Unproven,
    /// A file is newer than the process, and nothing says what it held before.
    MaybeOlder,
    Older,
    Refused(String),
}

/// A state, its reason, and when its wait ends.
pub type Judgement = (State, Option<String>, Option<Instant>);

impl Machine {
    /// The rule's status. The caller fills in the names, the last action and `since`, which only it
    /// knows, and calls [`Self::add_lists`] if the lists are wanted.
    pub fn status(&self, time: Time) -> RuleStatus {
        let now = time.instant;
        let absence = self.target.absence.as_ref().map_or("", |(reason, _)| reason);
        let missed_from = self.missed_from().filter(|&time| time <= now);
        let is_restarting = self.restart.is_some() && self.delivery != Verifying;
        let of_rule = [
            self.misconfigured().map(|reason| because(Unverified, reason)),
            self.order.map(|_| because(Pending, "doing what an operator has asked for")),
            is_restarting.then(|| because(Pending, "restarting")),
            missed_from.map(|_| because(Stale, absence)),
            self.failure.as_ref().map(|(reason, _)| because(Stale, reason)),
            self.judge_stage(now),
        ];
        let of_sets = (0..self.sets.len()).map(|set| self.judge(set, absence, now));
        // Of equal states, `max_by_key` takes the last.
        let worst = of_sets.chain(of_rule.into_iter().flatten()).max_by_key(|(state, ..)| *state);
        let (state, mut reason, mut until) = match worst {
            Some((Current, ..)) if self.findings.is_none() => {
                because(Pending, "checking the set-up")
            }
            Some(worst) => worst,
            None => because(Unverified, "it has no files"),
        };
        // A slow step's own reason for waiting is more precise than the machine's.
        match (self.wait(), state, &mut reason) {
            (Some(wait), Stale, Some(cause)) => *cause += &format!("; now {}", wait.reason),
            (Some(Wait { reason: text, end }), Pending, _) => {
                until = match end {
                    WaitEnd::ByItself(end) => end,
                    WaitEnd::ByClock(end) => Some(time.instant_of(end)),
                    WaitEnd::ByOperator | WaitEnd::ByRecovery => None,
                };
                reason = Some(text);
            }
            _ => {}
        }
        let behind = self.sets.iter().filter_map(|set| set.behind_since).chain(missed_from);
        let behind = behind.chain(self.stage.as_ref().and_then(|stage| stage.behind_since));
        let behind_since = behind.chain(self.failure.as_ref().map(|(_, since)| *since)).min();
        RuleStatus {
            state,
            reason,
            until: until.filter(|&until| until > now).map(|until| time.timestamp_of(until)),
            behind_since: behind_since.map(|it| time.timestamp_of(it)),
            halted: self.halt.is_some()
                || self.wait.as_ref().is_some_and(|wait| wait.end == WaitEnd::ByRecovery),
            pid: self.target.id().map(|id| id.pid),
            hold: self.hold_kind().map(str::to_owned),
            notes: self.notes(),
            problems: self.problems(&mut Alarm { now, next: None }, time),
            ..RuleStatus::default()
        }
    }

    pub fn activity(&self) -> Activity {
        let is_restarting = self.restart.is_some() || matches!(self.delivery, RollingBack(_));
        let has_permits = matches!(self.permit, Permit::Asked(_) | Permit::Held(_));
        Activity {
            is_at_rest: self.is_at_rest(),
            is_restarting,
            is_acting: is_restarting || matches!(self.delivery, Reloading(_)),
            has_unused_permits: has_permits && !is_restarting,
            is_ready: self.target.is_ready(),
            is_down: self.failure.is_some() && !self.target.is_ready(),
            holds_replacement: self.holds_replacement(),
            wait: self.wait(),
        }
    }

    pub fn in_use(&self, set: usize) -> InUse {
        let set = &self.sets[set];
        match set.verdict() {
            Some(Verdict::Refused(reason)) => InUse::Refused(reason.clone()),
            Some(Verdict::Mismatch(_)) => InUse::Older,
            _ if set.loaded.is_surely_behind() => InUse::Older,
            _ if set.loaded.is_proven() => InUse::Proven,
            _ if set.config.load_mode == LoadMode::ByItself => InUse::Unproven,
            _ => InUse::MaybeOlder,
        }
    }

    fn wait(&self) -> Option<Wait> {
        self.wait.clone().or_else(|| self.present_hold())
    }

    fn judge(&self, index: usize, absence: &str, now: Instant) -> Judgement {
        let set = &self.sets[index];
        let flaw = set.flaw();
        match &set.history.disk {
            Disk::Unread if !self.is_up() => return because(Pending, absence),
            Disk::Unread => return (Pending, flaw, None),
            Disk::NotReady { until, .. } => return (Pending, flaw, *until),
            disk if disk.suspicion().is_some() => return (Pending, flaw, None),
            _ if flaw.is_some() => return (Invalid, flaw, set.refusal().map(|it| it.retry)),
            _ => {}
        }
        let is_behind = set.loaded.is_behind();
        if !self.is_up() && !self.restart_is_wanted() {
            because(if is_behind { Pending } else { Unverified }, absence)
        } else if let Some(failure) = &set.attempt.failure {
            (Stale, Some(failure.reason.clone()), Some(failure.retry))
        } else if let Some(remedy) = set.config.withheld.as_ref().filter(|_| set.lags()) {
            let name = &set.config.name;
            let (state, cause) = match (set.mismatch(), set.loaded.is_surely_behind()) {
                (Some(reason), _) => (Stale, reason.to_owned()),
                (None, true) => (Stale, format!("{name} changed after the process read it")),
                (None, false) => (Pending, format!("{name} may have changed")),
            };
            because(state, &format!("{cause}; {remedy}"))
        } else if is_behind {
            self.judge_waiting(index, now)
        } else if let Some(reason) = set.mismatch() {
            because(Stale, reason)
        } else {
            self.judge_evidence(index)
        }
    }

    /// The state of a set that is not known to be behind, by the strength of its evidence.
    fn judge_evidence(&self, index: usize) -> Judgement {
        let set = &self.sets[index];
        let unproven = set.loaded.unproven().next();
        let is_only_unread =
            || unproven.is_some() && set.loaded.unproven().nth(set.unused().count()).is_none();
        let owes_copy =
            set.config.keeps_copy && (set.new_good().is_some() || self.delivery == Keeping(index));
        match (set.verdict(), unproven) {
            (Some(Verdict::Mismatch(reason) | Verdict::Refused(reason)), _) => {
                let grace = set.probes.as_ref().map(|probes| probes.grace);
                let until =
                    if let Some(GracePeriod::Until(end)) = grace { Some(end) } else { None };
                (Pending, Some(format!("waiting for the new version to show: {reason}")), until)
            }
            (Some(Verdict::Match), None) => (Current, None, None),
            _ if set.loaded.is_starting() && !self.config.has_ready => {
                because(Pending, "the process is starting")
            }
            (None, _) if set.probes.is_none() && !set.config.is_known => {
                because(Unverified, NO_PROBE)
            }
            (None, _) if !self.target.is_ready() => {
                because(Unverified, "the process is not ready, so no probe was asked")
            }
            (None, _) if set.probes.is_some() => because(Pending, "asking the probes"),
            _ if set.loaded.load.is_some() && is_only_unread() => {
                because(Pending, "waiting to see whether the process reads the new files")
            }
            (_, None) if owes_copy => because(Pending, "waiting to keep a good copy"),
            (_, None) if set.config.is_known => (Current, None, None),
            (Some(Verdict::Unknown(reason)), _) => because(Unverified, reason),
            (_, Some(row)) => {
                let path = row.path.display();
                let reason = match row.evidence {
                    Evidence::Read => {
                        format!("{path} was read, and no probe covers it{RELOAD_PROBE_HINT}")
                    }
                    _ => format!("{path} may have changed, and no probe covers it"),
                };
                because(Unverified, &reason)
            }
            (_, None) => because(Unverified, NO_PROBE),
        }
    }

    fn judge_waiting(&self, index: usize, now: Instant) -> Judgement {
        let set = &self.sets[index];
        let pending = |reason: &str, until| (Pending, Some(reason.to_owned()), until);
        let (time, interval) = match (&self.delivery, self.permit, &self.shortage) {
            (Validating(..), ..) => return pending("validating", None),
            (Reloading(_), ..) => return pending("reloading", None),
            (_, _, Some(shortage)) => return pending(&shortage.reason, Some(shortage.retry)),
            (_, Permit::Asked(_), _) => return pending("waiting for its turn to restart", None),
            (_, Permit::Held(_) | Permit::Returning, _) => return pending("restarting", None),
            _ if self.restart.is_some() => return pending("restarting", None),
            _ if set.wants_reload() => (self.reload_at(index), self.next_reload),
            _ if set.wants_restart() => (self.restart_at(), self.next_restart),
            _ => {
                return because(
                    Stale,
                    "this version is still not in use after a restart, and gets no second one",
                );
            }
        };
        let awaited = match time.filter(|&time| time > now) {
            None => return pending("about to act", None),
            Some(_) if time == self.starting_until(index) => "the process to get ready",
            Some(_) if time == interval => "--min-interval",
            Some(_) if time == set.splay_ends => "--splay",
            Some(_) => "the files to settle",
        };
        pending(&format!("waiting for {awaited}"), time)
    }

    fn is_at_rest(&self) -> bool {
        let is_answering =
            self.is_up() && !matches!(self.target.readiness, Readiness::NotReady { .. });
        let is_busy = |set: &Set| match set.history.disk {
            Disk::Unread => true,
            Disk::Invalid(_) | Disk::Unreadable(_) => set.history.warned.is_none(),
            Disk::NotReady { .. } => false,
            Disk::Valid(_) => {
                let is_open = set.loaded.load.is_some()
                    || (set.is_worth_probing() && !set.is_decided())
                    || (set.config.keeps_copy && set.new_good().is_some());
                let is_due = (set.needs_validation() && set.is_validated_routinely())
                    || (self.reload_is_wanted(set)
                        && self.is_up()
                        && set.attempt.failure.is_none());
                (is_due && set.refusal().is_none()) || (is_answering && is_open)
            }
        };
        (&self.delivery, self.permit, &self.restart) == (&Idle, Permit::None, &None)
            && self.order.is_none()
            && !self.restart_is_possible()
            && !self.sets.iter().any(is_busy)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.findings.iter().flatten().map(|it| it.text().into()));
        let started = self.target.process.as_ref().map(|process| process.started);
        notes.extend(
            self.pause_hold().filter(|_| self.present_hold().is_none()).map(|it| it.reason),
        );
        notes.extend(self.stage.iter().flat_map(|it| &it.failure).map(|it| it.reason.clone()));
        for (index, set) in self.sets.iter().enumerate() {
            let warnings = self.source(index).newest.iter().flat_map(|it| &it.warnings);
            notes.extend(warnings.take(MOST_NOTES).cloned());
            let unused = set.loaded.ranked(Some(Evidence::Unused)..=Some(Evidence::Unused));
            let leaves = unused.filter(|row| row.disk.as_ref().is_some_and(|it| it.is_leaf_file()));
            notes.extend(leaves.take(MOST_NOTES).map(|row| {
                let path = row.path.display();
                format!(
                    "the process has never read {path}; if it should, check the path in its config"
                )
            }));
            let newer = set.loaded.ranked(Some(Evidence::Assumed)..=Some(Evidence::Assumed));
            let newer = newer.filter(|row| {
                set.config.load_mode != LoadMode::ByItself
                    && row.since.changed.is_none()
                    && started.is_some_and(|started| row.since.touched > started)
            });
            notes.extend(newer.take(MOST_NOTES).map(|row| format!(
                "{} is newer than the process, and may not be in use; reload it yourself, or use --catch-up",
                row.path.display()
            )));
        }
        notes
    }
}

pub fn because(state: State, reason: &str) -> Judgement {
    (state, Some(reason.to_owned()), None)
}

const RELOAD_PROBE_HINT: &str = "; --verify workers or metric: would show that the reload worked";
const MOST_NOTES: usize = 20;
