//! A restart, from asking for the permits to giving them back.

use std::time::{Duration, Instant};

use super::target::{Readiness, STEADY};
use super::{Delivery, Machine};
use crate::record::RestartRecord;
use crate::set::Set;
use crate::status::Action;
use crate::time::{Alarm, Streak};
use crate::{Command, InstanceId, Need, Order, Outcome, TargetKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    None,
    /// An earlier run of afresh may have taken the permits.
    Inherited,
    Asked(Need),
    Held(Need),
    Returning,
}

impl Permit {
    pub fn granted(&mut self) {
        if let Self::Asked(need) = *self {
            *self = Self::Held(need);
        }
    }

    /// A failed reload is retried while its fallback waits for a permit.
    pub fn allows_reloads(self) -> bool {
        matches!(self, Self::None | Self::Inherited | Self::Asked(_))
    }
}

impl Machine {
    pub(super) fn advance_restart(&mut self, alarm: &mut Alarm) {
        if self.delivery == Delivery::Verifying {
            return self.judge_restart(alarm);
        }
        let is_idle = matches!(self.delivery, Delivery::Idle | Delivery::Prepared(..));
        if self.rollback_is_due().is_some() {
            return;
        } else if let Some(RestartRecord { old }) = &self.restart {
            if !is_idle || self.permit == Permit::Returning {
                return;
            } else if old.is_none() || old.as_ref() != self.target.id() {
                return self.finish_restart(alarm);
            } else if !self.sets.iter().all(|set| set.history.is_read()) {
                return;
            }
            // The old process lives, so the restart starts over.
            self.sets.iter_mut().for_each(|set| set.attempt.restarted = false);
            self.restart = None;
            self.finish_order(Order::Restart, None);
        }
        let has_resources = alarm.reached(self.shortage.as_ref().map(|shortage| shortage.retry));
        let is_possible = has_resources && self.restart_is_possible();
        match self.permit {
            Permit::None | Permit::Inherited if is_possible => {
                if self.restart_is_due(alarm) {
                    self.acquire(alarm.now);
                }
            }
            Permit::Inherited => self.release(Outcome::Unused),
            Permit::None if self.restart_is_wanted() => {
                // If only a refusal is in the way, ask the validator again.
                if self.sets.iter().all(|set| set.history.is_valid()) {
                    self.restart_is_due(alarm);
                }
            }
            Permit::None if (self.owes_recovery || self.failure.is_some()) && self.is_healthy() => {
                (self.owes_recovery, self.failure) = (false, None);
                self.commands.push(Command::Recovered);
            }
            Permit::Asked(need) | Permit::Held(need) if !is_possible || !self.need_holds(need) => {
                // Keep the permits until the preparation or the staging has ended.
                if !matches!(self.delivery, Delivery::Preparing(None) | Delivery::Staging) {
                    self.release(Outcome::Unused);
                }
            }
            Permit::Asked(_) => _ = self.restart_is_due(alarm),
            Permit::Held(_) => {
                let is_due = self.restart_is_due(alarm);
                if is_due && self.restart_takes_candidate() {
                    self.switch();
                } else if is_due && self.prepare(None, alarm.now) {
                    self.begin_restart(alarm.now);
                }
            }
            Permit::None | Permit::Returning => {}
        }
    }

    /// Whether a restart is called for, even if something holds it up.
    pub fn restart_is_wanted(&self) -> bool {
        self.sets_want_restart() || self.needs_restart_to_stage()
    }

    pub fn restart_has_begun(&self) -> bool {
        self.restart.is_some()
    }

    /// True from the start of a restart until a process is ready again. An overlapping restart
    /// leaves no such gap.
    pub fn is_out_of_service(&self) -> bool {
        let has_gap = self.restart.is_some() && self.config.target != TargetKind::OverlappingChild;
        match self.target.is_ready() {
            true => has_gap && self.delivery != Delivery::Verifying,
            false => has_gap || self.failure.is_some(),
        }
    }

    fn sets_want_restart(&self) -> bool {
        (self.target.process.is_some() || self.config.target == TargetKind::Repairable)
            && (self.sets.iter().any(Set::wants_restart) || self.is_due(Order::Restart))
    }

    /// Whether the restart should switch the candidate in. A blocked candidate must not delay a
    /// restart for the revision in place.
    fn restart_takes_candidate(&self) -> bool {
        self.needs_restart_to_stage() && self.stage.iter().all(|stage| stage.obstacle().is_none())
    }

    /// Whether a restart is waiting to begin. Includes the fallback of a failed reload that is
    /// being retried.
    pub(super) fn awaits_restart(&self) -> bool {
        let has_fallback = |set: &Set| set.has_fallback() && set.attempt.failure.is_some();
        self.restart.is_none() && (self.restart_is_wanted() || self.sets.iter().any(has_fallback))
    }

    /// A new process reads every set, so each has to be sound.
    pub(super) fn restart_is_possible(&self) -> bool {
        (self.sets_want_restart() || self.restart_takes_candidate())
            && self.sets.iter().all(|set| set.flaw().is_none())
            && self.hold().is_none()
    }

    pub(super) fn restart_at(&self) -> Option<Instant> {
        let quiet = self.burst.map(|burst| burst.settled(self.config.pacing.restart_settle));
        let splayed = self.sets.iter().filter(|set| set.wants_restart() && self.order.is_none());
        let splays = splayed.map(|set| set.splay_ends);
        quiet.max(splays.min().flatten()).max(self.next_restart)
    }

    /// Whether the restart waits for nothing but the permits. Also starts any missing validation.
    fn restart_is_due(&mut self, alarm: &mut Alarm) -> bool {
        // A probe may yet show that the restart is needless, or harmful.
        let is_asked = self.target.process.is_some()
            && !matches!(self.target.readiness, Readiness::NotReady { .. })
            && self.sets.iter().any(|set| set.is_worth_probing() && set.verdict().is_none());
        let lagging_since =
            self.sets.iter().filter_map(|set| set.behind_since).filter(|_| is_asked).min();
        let is_for_candidate = self.restart_takes_candidate()
            || (self.needs_restart_to_stage() && !self.sets_want_restart());
        self.is_free(alarm)
            && (!is_for_candidate || self.prepare_candidate(alarm))
            && alarm.reached(self.restart_at().max(lagging_since.map(|it| it + PROBE_WAIT)))
            && self.validate_all(alarm)
    }

    fn acquire(&mut self, now: Instant) {
        let Some(need) = self.need() else { return };
        // A repair skips the queue for permits, so check readiness again if the last answer is old.
        let is_old = matches!(self.target.readiness, Readiness::NotReady { answered, .. } if answered + JUST_NOW < now);
        if need == Need::Repair && self.target.process.is_some() && is_old {
            return self.check_ready();
        }
        self.permit = Permit::Asked(need);
        self.commands.push(Command::Acquire(need));
    }

    /// `None` while a process that an earlier restart may have broken awaits its readiness check.
    pub(super) fn need(&self) -> Option<Need> {
        let repairs = [Permit::Inherited, Permit::Asked(Need::Repair), Permit::Held(Need::Repair)];
        let is_harmed = self.failure.is_some() || repairs.contains(&self.permit);
        match (&self.target.process, self.target.readiness) {
            (None, _) => Some(Need::Repair),
            (_, Readiness::NotReady { .. }) if is_harmed => Some(Need::Repair),
            (_, Readiness::Unasked) if is_harmed => None,
            _ => Some(Need::Disrupt),
        }
    }

    fn need_holds(&self, need: Need) -> bool {
        match (need, self.permit) {
            // A target that went down meanwhile need not wait for its turn.
            (Need::Disrupt, Permit::Asked(_)) => self.need() != Some(Need::Repair),
            (Need::Disrupt, _) => true,
            (Need::Repair, _) => self.need() == Some(Need::Repair),
        }
    }

    pub(super) fn begin_restart(&mut self, now: Instant) {
        let soon = self.next_restart.map(|_| self.target.launched + STEADY);
        match self.sets.iter().any(|set| set.behind_since.is_some_and(|since| Some(since) < soon)) {
            true => self.repeated_restarts.extend(now),
            false => self.repeated_restarts = Streak::default(),
        }
        for set in &mut self.sets {
            set.attempt.restarted |= set.wants_restart();
            set.probes.iter_mut().for_each(|probes| probes.epoch += 1);
        }
        let old = self.target.id().cloned();
        (self.burst, self.accepted, self.target.launched) = (None, None, now);
        self.begin_order(Order::Restart);
        if self.config.target == TargetKind::OnlyChild {
            self.finish_order(Order::Restart, Some(Ok(())));
        }
        self.expect_exit(old.clone());
        self.restart = Some(RestartRecord { old: old.clone() });
        let stops_first = matches!(self.config.target, TargetKind::Child | TargetKind::OnlyChild);
        let child = old.clone().filter(|_| stops_first);
        self.begin(Delivery::Restarting, child.map_or(Command::Restart(old), Command::Stop));
    }

    /// The old process is gone. Waiting for the next stops nothing, and so needs no permit.
    fn finish_restart(&mut self, alarm: &mut Alarm) {
        if self.config.target.is_child() && self.target.process.is_none() {
            if !self.child_may_start(alarm) {
                return;
            }
            self.target.launched = alarm.now;
        } else if !self.is_free(alarm) {
            return;
        }
        let old = self.restart.as_ref().and_then(|restart| restart.old.clone());
        self.begin(Delivery::Restarting, Command::Restart(old));
    }

    pub(super) fn restarted(&mut self, result: Result<InstanceId, String>, now: Instant) {
        self.next_restart = Some(now + self.config.pacing.restart_interval);
        self.sets.iter_mut().for_each(Set::use_validation);
        self.note_progress();
        self.acted(Action::Restart, None, result.clone().map(drop));
        self.finish_order(Order::Restart, Some(result.clone().map(drop)));
        match result {
            Ok(process) if Some(&process) == self.target.id() => {
                // In an overlap, the new child has already stayed ready for `min_healthy`.
                let has_overlapped = self.config.target == TargetKind::OverlappingChild
                    && self.restart.as_ref().is_some_and(|restart| restart.old.is_some());
                let since = now.checked_sub(self.config.min_healthy).filter(|_| has_overlapped);
                self.target.readiness = Readiness::Ready { since: since.unwrap_or(now) };
                self.take_readiness(true, now);
                self.delivery = Delivery::Verifying;
            }
            Ok(_) if self.awaits_death() => self.delivery = Delivery::Verifying,
            Ok(_) => self.fail(self.early_exit(), now),
            Err(reason) if self.config.rolls_back => {
                self.begin(Delivery::RollingBack(Some(reason)), Command::RollBack);
            }
            Err(reason) => {
                let old = self.restart.as_ref().and_then(|restart| restart.old.as_ref());
                let could_not_stop = old.is_some()
                    && old == self.target.id()
                    && self.config.target != TargetKind::OverlappingChild;
                if !could_not_stop {
                    self.fail_trial(reason.clone());
                }
                // The permits are kept until the good revision serves again.
                if self.rollback_is_due().is_none() {
                    self.fail(reason, now);
                }
            }
        }
    }

    fn early_exit(&self) -> String {
        let absence = self.target.absence.as_ref().map(|(reason, _)| reason);
        // A child's exit cause arrives only once its process group is gone, so use the absence's
        // reason.
        let exit_cause =
            if self.config.target.is_child() { absence } else { self.target.exit_cause.as_ref() };
        let exit_cause = exit_cause.map_or("see its log", String::as_str);
        format!("the new process exited soon after it was ready: {exit_cause}")
    }

    fn judge_restart(&mut self, alarm: &mut Alarm) {
        if self.awaits_death() {
            return;
        }
        let now = alarm.now;
        // Keep the permits until the new process has stayed ready for long enough.
        let healthy = self.target.ready_for(self.config.min_healthy);
        let has_lasted = alarm.reached(healthy.filter(|_| self.config.has_permits))
            && !(self.has_way_back() && self.trial_will_end());
        let rolled_back = self.stage.as_ref().and_then(|stage| stage.rolled_back_for.clone());
        let restarted =
            || self.sets.iter().filter(|set| set.has_action() && !set.loaded.is_behind());
        if !self.target.is_ready() {
            self.fail(self.early_exit(), now);
        } else if let Some(cause) = rolled_back {
            self.halt(cause, now);
        } else if let Some(reason) = restarted().find_map(Set::mismatch) {
            self.fail(format!("the restart did not help: {reason}"), now);
        } else if has_lasted && restarted().all(Set::is_decided) {
            self.owes_recovery |= self.failure.take().is_some();
            self.delivery = Delivery::Idle;
            self.release(Outcome::Succeeded);
        }
    }

    /// Whether newer files wait behind a new process that is not ready yet.
    ///
    /// Always false after a failure, or frequent changes would keep a slow process from ever coming
    /// up. Always false with permits, since a slow start that counts as a failure would halt the
    /// other replicas.
    pub fn restart_is_outdated(&self) -> bool {
        self.delivery == Delivery::Restarting
            && self.failure.is_none()
            && !self.config.has_permits
            && self.restart.as_ref().is_some_and(|restart| restart.old.as_ref() != self.target.id())
            && self.sets.iter().all(|set| set.history.is_valid())
            && match &self.stage {
                Some(stage) => stage.pending().is_some() && stage.rolled_back_for.is_none(),
                None => self.sets.iter().any(|set| set.has_action() && set.loaded.is_behind()),
            }
    }

    pub(super) fn fail(&mut self, reason: String, now: Instant) {
        self.target.reset_readiness(now);
        self.failure = Some((reason.clone(), self.failure.take().map_or(now, |(_, since)| since)));
        self.delivery = Delivery::Idle;
        self.release(Outcome::Failed(reason));
    }

    fn release(&mut self, outcome: Outcome) {
        (self.restart, self.permit) = (None, Permit::Returning);
        self.commands.push(Command::Release(outcome));
    }

    fn is_healthy(&self) -> bool {
        let is_in_use = |set: &Set| {
            set.history.newest.is_some() && set.history.is_read() && !set.lags() && set.is_decided()
        };
        self.target.is_ready()
            && self.sets.iter().filter(|set| set.has_action()).all(is_in_use)
            && self.stage.iter().all(|stage| stage.source.is_read() && stage.newer().is_none())
            && !self.is_on_trial()
    }
}

const JUST_NOW: Duration = Duration::from_millis(50);
const PROBE_WAIT: Duration = Duration::from_secs(10);
