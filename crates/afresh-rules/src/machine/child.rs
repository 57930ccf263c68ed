//! Decides when the next child starts, and whether a child that has died is replaced.

use std::time::Duration;

use super::restart::Permit;
use super::target::Readiness;
use super::{Delivery, Machine};
use crate::record::RestartRecord;
use crate::set::{Content, Set};
use crate::stage::Stage;
use crate::time::Alarm;
use crate::{Command, ExitKind};

impl Machine {
    /// Whether the next child may start now. The files are checked again, since a stop can take
    /// long, and another rotation may be half done by now.
    pub(super) fn child_may_start(&mut self, alarm: &mut Alarm) -> bool {
        let (settle, now) = (self.config.pacing.reload_settle, alarm.now);
        // The old child is gone, so no file counts as loaded.
        for set in &mut self.sets {
            set.loaded.edit_ranks(.., |row| row.holds = Content::Unknown);
        }
        // Starting with suspicious files, or with the last valid environment, is better than having
        // no process.
        let is_sound = |set: &Set| {
            set.history.is_valid()
                || set.history.disk.suspicion().is_some()
                || set.has_flaw_in_start_only()
        };
        let is_usable = self.sets.iter().all(is_sound)
            && alarm.reached(self.burst.map(|burst| burst.settled(settle)))
            && self.is_free(alarm)
            && self.validate_all(alarm);
        if is_usable {
            return self.prepare(None, now);
        }
        let limit = self.config.start_timeout.max(LEAST_WAIT);
        if self.delivery == Delivery::Idle
            && alarm.reached(self.target.absence.as_ref().map(|(_, since)| *since + limit))
        {
            let flaw = self.flaw().unwrap_or_else(|| "the files keep changing".to_owned());
            let reason =
                format!("{flaw} (the program was not started again: --start-timeout has passed)");
            self.restarted(Err(reason), now);
            self.commands.push(Command::GiveUp);
        }
        false
    }

    /// A child is started again if it died of our signal, may have read files that were changing, or
    /// has had its files rolled back.
    pub(super) fn judge_death(&mut self, alarm: &mut Alarm) {
        let Some((death, at)) = self.target.death else { return };
        let is_unsaved = |stage: &Stage| !stage.is_saved && stage.failure.is_none();
        let is_staging =
            self.delivery == Delivery::Staging || self.stage.as_deref().is_some_and(is_unsaved);
        let is_orderly = matches!(death, ExitKind::Killed | ExitKind::Finished);
        if self.rollback_is_due().is_some() || is_staging {
            return;
        } else if self.looked < at && !is_orderly {
            return self.look(alarm.now);
        }
        let launched = self.target.launched;
        let was_ready = matches!(self.target.readiness, Readiness::Ready { .. });
        let starting = Some(launched).filter(|_| at < launched + STARTUP_PERIOD || !was_ready);
        let was_disturbed = |set: &Set| {
            let loading = starting.or(set.loaded.reloading_since());
            loading.is_some() && (!set.history.is_valid() || set.history.changed > loading)
        };
        let was_rolled_back = |stage: &Stage| {
            stage.moved >= at
                || (self.predates_rollback() && !is_orderly && at < stage.moved + STARTUP_PERIOD)
        };
        let may_start_again = death == ExitKind::ByReload
            || self.stage.as_deref().is_some_and(was_rolled_back)
            || (!is_orderly && self.sets.iter().any(was_disturbed));
        if !may_start_again || self.target.exits > MOST_EXITS {
            self.target.death = None;
            self.commands.push(Command::GiveUp);
        } else if self.delivery == Delivery::Idle && self.permit != Permit::Returning {
            (self.target.death, self.restart) = (None, Some(RestartRecord { old: None }));
        }
    }

    /// Whether a child has exited, a rollback is possible, and `Event::Died` has yet to arrive.
    pub(super) fn awaits_death(&self) -> bool {
        self.config.target.is_child() && self.target.process.is_none() && self.has_way_back()
    }
}

/// The wait for usable files between two children, even with `--start-timeout 0`.
const LEAST_WAIT: Duration = Duration::from_secs(5);
/// A program may say that it is ready before it has read all its files.
const STARTUP_PERIOD: Duration = Duration::from_secs(30);
/// A program that changes its own files and then fails must not be started for ever.
const MOST_EXITS: u32 = 10;
