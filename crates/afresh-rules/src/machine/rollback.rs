//! The last good revision, and going back to it.

use std::time::{Duration, Instant};

use super::restart::Permit;
use super::{Delivery, Machine};
use crate::status::Action;
use crate::time::Alarm;
use crate::{Command, Finding, RollbackResult};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RollbackDue {
    /// A rollback may begin from this time, if the target keeps exiting.
    From(Instant),
    Unfinished,
}

impl Machine {
    pub(super) fn keep_last_good(&mut self, alarm: &mut Alarm) {
        let Some(healthy) = self.target.ready_for(self.config.min_healthy) else { return };
        for index in 0..self.sets.len() {
            let set = &self.sets[index];
            let Some(good) = set.new_good().filter(|_| set.loaded.load.is_none()) else { continue };
            let keeps_copy = set.config.keeps_copy;
            if alarm.reached(healthy) && (!keeps_copy || self.delivery == Delivery::Idle) {
                self.sets[index].last_good = Some(good);
                if keeps_copy {
                    self.begin(Delivery::Keeping(index), Command::Keep(index));
                }
            }
        }
    }

    /// Rolls back a target that keeps failing although afresh did not restart it, as after a
    /// reboot.
    pub(super) fn advance_rollback(&mut self, alarm: &mut Alarm) {
        let is_due = match self.rollback {
            RollbackDue::Unfinished => true,
            RollbackDue::From(time) => {
                self.config.rolls_back
                    && self.pause.is_none()
                    && self.target.exits >= 2
                    && !self.target.is_ready()
                    && (self.permit, &self.restart) == (Permit::None, &None)
                    && alarm.reached(time)
            }
        };
        if is_due && self.delivery == Delivery::Idle {
            self.begin(Delivery::RollingBack(None), Command::RollBack);
        }
    }

    pub(super) fn rolled_back(&mut self, result: RollbackResult, now: Instant) {
        let Delivery::RollingBack(cause) = std::mem::take(&mut self.delivery) else { return };
        let pause = if matches!(result, RollbackResult::Failed(_)) { AFTER_FAILURE } else { RETRY };
        self.rollback = RollbackDue::From(now + pause);
        let result = match (result, cause) {
            (RollbackResult::Skipped(_), None) => return,
            (RollbackResult::Skipped(None), Some(cause)) => return self.fail(cause, now),
            (RollbackResult::Skipped(Some(reason)), Some(cause)) => {
                return self.fail(format!("{cause}; nothing was rolled back: {reason}"), now);
            }
            (RollbackResult::Failed(detail), _) => Err(detail),
            (RollbackResult::Restored(detail), _) => {
                self.findings.get_or_insert_default().push(Finding::RolledBack(detail.clone()));
                self.target.exits = 0;
                Ok(detail)
            }
        };
        let (Ok(detail) | Err(detail)) = result.clone();
        self.commands.push(Command::Acted(Action::Rollback, None, result.map(Some)));
        // Whether or not the rollback worked, the change has failed. Other replicas must not make
        // it.
        self.fail(detail, now);
    }
}

const RETRY: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(60);
