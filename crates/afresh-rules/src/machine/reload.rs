//! Validations and reloads.

use std::time::Instant;

use super::restart::Permit;
use super::{Delivery, Machine, RECENT};
use crate::set::{Set, Validation};
use crate::stage::Involvement;
use crate::status::Action;
use crate::time::{Alarm, Backoff};
use crate::{Command, Order};

impl Machine {
    pub(super) fn advance_reload(&mut self, alarm: &mut Alarm) {
        if !self.is_up() || !self.permit.allows_reloads() || !self.is_free(alarm) {
            return;
        }
        let ordered = self.reloaded_set().filter(|_| self.is_due(Order::Reload));
        // The set that has waited longest goes first, so that a busy one starves no other.
        let wanted = self.sets.iter().enumerate().filter(|&(index, set)| {
            (ordered == Some(index) && set.history.is_valid()) || self.reload_is_wanted(set)
        });
        let due = wanted.filter(|&(index, _)| match ordered == Some(index) {
            true => alarm.reached(self.starting_until(index)),
            false => alarm.reached(self.reload_at(index)),
        });
        let since = |set: &Set| set.attempt.failure.as_ref().map(|it| it.retry).or(set.splay_ends);
        let Some((index, set)) = due.min_by_key(|(_, set)| since(set)) else { return };
        if set.needs_validation() {
            return self.validate(index);
        }
        // With no record to save and no validator, a recent look makes preparing unnecessary.
        let is_fresh = !self.config.has_store
            && !set.config.validate
            && set.history.confirmed.is_some_and(|looked| alarm.now <= looked + RECENT);
        if is_fresh || self.prepare(Some(index), alarm.now) {
            let set = &mut self.sets[index];
            (set.burst, set.splay_ends) = (None, None);
            set.begin_reload(alarm.now, None);
            let involvement = if self.predates_rollback() {
                Involvement::Unrelated
            } else {
                Involvement::Reloaded
            };
            self.stage.iter_mut().for_each(|stage| stage.trial.reopen(involvement));
            self.begin_order(Order::Reload);
            self.begin(Delivery::Reloading(index), Command::Reload(index));
        }
    }

    /// A pause does not stop the reload of a revision that is already staged. No reload is needed
    /// if a restart is coming anyway, since that delivers every file.
    pub(super) fn reload_is_wanted(&self, set: &Set) -> bool {
        set.wants_reload()
            && (!self.is_held_by_pause() || self.owes_delivery())
            && !(set.needs_start() && self.permit == Permit::None && self.restart_is_possible())
    }

    pub(super) fn reload_at(&self, set: usize) -> Option<Instant> {
        let paced = self.sets[set].reload_at(self.config.pacing.reload_settle);
        paced.max(self.next_reload).max(self.starting_until(set))
    }

    /// How long to delay a reload while the process is starting, when it would fail. The delay is
    /// limited, because the process may need the reload to become ready.
    pub(super) fn starting_until(&self, set: usize) -> Option<Instant> {
        let process = self.target.process.as_ref().filter(|_| !self.target.is_ready())?;
        Some(process.started + self.sets[set].config.verify_timeout)
    }

    /// `result` is `None` if the reload was not made after all.
    pub(super) fn reloaded(&mut self, set: usize, result: Option<Done>, now: Instant) {
        self.sets[set].end_reload(result.clone(), now);
        if let Some(result) = result.clone() {
            self.next_reload = Some(now + self.config.pacing.reload_interval);
            self.stage.iter_mut().for_each(|stage| stage.reloaded(result.is_ok(), now));
            self.note_progress();
            self.acted(Action::Reload, Some(set), result);
        }
        self.finish_order(Order::Reload, result);
    }

    /// Validates the sets that are checked whether or not an action follows.
    pub(super) fn validate_routinely(&mut self, alarm: &mut Alarm) {
        let settle = self.config.pacing.restart_settle;
        let due = self.sets.iter().position(|set| {
            set.history.is_valid()
                && set.needs_validation()
                && set.is_validated_routinely()
                && alarm.reached(set.quiet_at(settle).max(set.refusal().map(|it| it.retry)))
        });
        if let Some(set) = due.filter(|_| self.is_free(alarm)) {
            self.validate(set);
        }
    }

    /// Whether the validators have accepted all sets. If not, starts the next validation that is
    /// due.
    pub(super) fn validate_all(&mut self, alarm: &mut Alarm) -> bool {
        let due = self.sets.iter().position(|set| {
            set.needs_validation() && alarm.reached(set.refusal().map(|refusal| refusal.retry))
        });
        if let Some(set) = due {
            self.validate(set);
        }
        !self.sets.iter().any(|set| set.needs_validation())
    }

    fn validate(&mut self, set: usize) {
        let changed = self.sets[set].history.changed;
        self.begin(Delivery::Validating(set, changed), Command::Validate(set));
    }

    /// `at` is the time of the set's last change when the validator began.
    pub(super) fn validated(
        &mut self,
        index: usize,
        at: Option<Instant>,
        result: Done,
        now: Instant,
    ) {
        let set = &mut self.sets[index];
        // The files changed during the validation, so the verdict may be about other contents.
        if set.history.changed != at {
            return self.wasted_tries.extend(now);
        }
        let should_report = result.is_err() || set.lags();
        set.attempt.validation = match result.clone() {
            Ok(()) => Validation::Accepted,
            Err(reason) => Validation::Refused(Backoff::after(set.refusal(), reason, now)),
        };
        if result.is_err() {
            self.note_progress();
        }
        if should_report {
            self.acted(Action::Validate, Some(index), result);
        }
    }

    pub(super) fn acted(&mut self, action: Action, set: Option<usize>, result: Done) {
        self.commands.push(Command::Acted(action, set, result.map(|()| None)));
    }
}

/// The result of an action. The error is the reason.
type Done = Result<(), String>;
