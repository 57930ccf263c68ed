//! Moves revisions from the source into the stage. A rule with a stage has exactly one set. A rule
//! without one may have no set at all.

mod state;
mod trial;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use afresh_core::Burst;

use super::restart::Permit;
use super::{Delivery, Machine};
use crate::set::{START_TICK, Validation};
use crate::stage::{Confidence, Involvement, Layout, Move, Phase, Stage, Trial};
use crate::status::{Action, Notice};
use crate::time::{Alarm, Backoff};
use crate::{Command, Disk, LoadMode, Revision, Time};

impl Machine {
    /// Adds a stage to the rule's one set. `moved` is when the revision in place was put there.
    /// Call this before any other method.
    pub fn open_stage(&mut self, layout: Layout, moved: SystemTime, time: Time) {
        let has_validator = std::mem::take(&mut self.sets[0].config.validate);
        let since = time.instant_of(moved).min(time.instant);
        self.stage = Some(Stage::new(layout, has_validator, since).into());
        self.place(moved, false, time);
    }

    /// Takes in an observation of the source. With no `disk`, `revision` is the valid part of a
    /// broken source, whose flaw is observed next.
    pub(crate) fn observed_source(
        &mut self,
        revision: Option<Arc<Revision>>,
        disk: Option<Disk>,
        time: Time,
    ) {
        let settle = self.settle();
        let Some(stage) = &mut self.stage else { return };
        let old = stage.source.newest.as_ref();
        let is_same = |new: &Arc<Revision>| old.is_some_and(|old| old.identity() == new.identity());
        let has_changed = !(stage.source.is_valid() && revision.as_ref().is_some_and(is_same));
        let is_whole =
            |new: &Arc<Revision>| new.is_whole && old.is_none_or(|old| old.digest != new.digest);
        if stage.source.is_read() && has_changed {
            // Skip settling only if no earlier, incomplete change is still settling.
            let is_whole = revision.as_ref().is_some_and(is_whole)
                && self.sets[0].config.load_mode != LoadMode::AtStart
                && stage
                    .pending()
                    .is_none_or(|_| stage.burst.is_none() || !stage.source.is_valid());
            Burst::extend(&mut stage.burst, settle, time.instant);
            stage.burst.take_if(|_| is_whole);
        }
        if let Some(new) = revision {
            let old = stage.source.newest.replace(new.clone());
            let old = old.or_else(|| Some(stage.layout.in_place()?.revision.clone()));
            let paths = old.map(|old| new.changed_since(Some(&old))).unwrap_or_default();
            if !paths.is_empty() && (stage.source.is_read() || stage.pending().is_some()) {
                self.commands.push(Command::Notify(Notice::Changed(paths)));
            }
        }
        let Some(disk) = disk else { return };
        stage.source.push(disk.clone(), time.instant);
        if stage.layout.kept.is_empty() {
            let disk = if stage.source.is_valid() { Disk::Unread } else { disk };
            self.sets[0].observe(disk, &self.config, time);
        }
    }

    pub(crate) fn advance_stage(&mut self, alarm: &mut Alarm) {
        if self.stage.is_none() || self.delivery == Delivery::Staging {
            return;
        }
        let (splay, settle) = (self.config.pacing.splay, self.settle());
        let is_waiting = matches!(self.permit, Permit::Asked(_)) || self.present_hold().is_some();
        let Some(stage) = &mut self.stage else { return };
        if !matches!(self.delivery, Delivery::Validating(..)) {
            let is_settled = alarm.reached(stage.burst.map(|burst| burst.settled(settle)));
            stage.sync_with_source(is_waiting, is_settled);
        }
        let draw = || alarm.now + splay.mul_f64(self.random.f64());
        stage.splay_ends = stage.pending().map(|_| stage.splay_ends.unwrap_or_else(draw));
        stage.behind_since = stage.newer().map(|_| stage.behind_since.unwrap_or(alarm.now));
        self.judge_trial(alarm);
        // For a restart, the stage moves only once it is this replica's turn.
        if !self.needs_restart_to_stage()
            && self.is_free(alarm)
            && self.prepare_candidate(alarm)
            && !self.is_held_by_pause()
        {
            self.switch();
        }
    }

    /// Records what has become of the revisions, removes those that are no longer kept, and puts back
    /// what someone else has removed.
    pub(crate) fn save_stage(&mut self, alarm: &mut Alarm) {
        let is_free = self.is_free(alarm);
        let Some(stage) = self.stage.as_mut().filter(|_| is_free) else { return };
        if stage.is_saved && !alarm.reached(stage.saved + AUDIT_PERIOD) {
            return;
        }
        if alarm.reached(stage.failure.as_ref().map(|failure| failure.retry)) {
            (stage.is_saved, stage.saved) = (true, alarm.now);
            let layout = stage.layout.clone();
            self.begin(Delivery::Staging, Command::Stage(layout));
        }
    }

    /// Whether a revision waits that only a restart can deliver.
    pub(crate) fn needs_restart_to_stage(&self) -> bool {
        let is_waiting = |stage: &Stage| stage.pending().and(stage.confidence()).is_some();
        self.stage.as_deref().is_some_and(is_waiting)
            && self.sets[0].config.load_mode == LoadMode::AtStart
            && self.target.process.is_some()
            && !self.owes_delivery()
    }

    /// Whether the pending revision is ready to be switched in. If not, starts the next step
    /// towards that.
    pub(crate) fn prepare_candidate(&mut self, alarm: &mut Alarm) -> bool {
        let is_pending = self.stage.as_ref().is_some_and(|stage| stage.pending().is_some());
        if !is_pending || !self.stage_may_move(alarm) {
            return false;
        }
        let due = self.staging_at();
        let Some(stage) = &mut self.stage else { return false };
        if stage.layout.candidate.is_none() {
            let Some(pending) = stage.pending().filter(|_| alarm.reached(due)).cloned() else {
                return false;
            };
            stage.layout.propose(pending, self.wall);
            (stage.is_saved, stage.failure) = (false, None);
        }
        if !alarm.reached(stage.obstacle().map(|obstacle| obstacle.retry)) {
            return false;
        }
        let is_accepted = stage.is_accepted();
        if !stage.is_saved {
            self.save_stage(alarm);
        } else if let Some(candidate) = stage.layout.candidate.as_ref().filter(|_| !is_accepted) {
            let paths = candidate.changed_since(stage.layout.in_place().map(|it| &*it.revision));
            let command = Command::ValidateCandidate(candidate.digest, paths);
            self.begin(Delivery::Validating(0, None), command);
        }
        is_accepted
    }

    /// When the pending revision may become the candidate.
    pub(crate) fn staging_at(&self) -> Option<Instant> {
        let stage = self.stage.as_ref()?;
        let paced = match self.sets[0].config.load_mode {
            _ if !self.is_up() || stage.layout.kept.is_empty() => None,
            _ if self.order.is_some() => None,
            LoadMode::AtStart => stage.splay_ends.max(self.next_restart),
            _ => stage.splay_ends.max(self.next_reload),
        };
        stage.settled_at(self.settle()).max(paced)
    }

    pub(crate) fn switch(&mut self) {
        if let Some(to) = self.stage.as_ref().map(|stage| stage.layout.switched()) {
            self.move_stage(Move { to, rollback: None });
        }
    }

    pub(crate) fn move_stage(&mut self, next: Move) {
        let Some(stage) = &mut self.stage else { return };
        let layout = stage.moving.insert(next).to.clone();
        self.begin(Delivery::Staging, Command::Stage(layout));
    }

    /// Ends a `Command::Stage`. `result` is `None` if afresh lacked the resources to run it.
    pub(crate) fn staged(&mut self, result: Option<Result<(), String>>, time: Time) {
        let (now, is_up) = (time.instant, self.is_up());
        let Some(stage) = &mut self.stage else { return };
        let next = stage.moving.take();
        // A move counts as successful even if its record could not be written, so save again after
        // one.
        stage.is_saved &= result == Some(Ok(())) && next.is_none();
        match result {
            Some(Ok(())) => stage.failure = None,
            Some(Err(reason)) => {
                if stage.failure.as_ref().is_none_or(|known| known.reason != reason) {
                    self.commands.push(Command::Notify(Notice::Warning(reason.clone())));
                }
                stage.failure = Some(Backoff::after(stage.failure.as_ref(), reason, now));
                return;
            }
            None => return,
        }
        let Some(Move { to, rollback }) = next else { return };
        let is_rollback = rollback.is_some();
        let involvement = match self.sets[0].config.load_mode {
            _ if !is_up => Involvement::Unseen,
            LoadMode::ByItself => Involvement::Reloaded,
            _ => Involvement::Unrelated,
        };
        let last = std::mem::replace(&mut stage.trial, Trial::new(now, involvement));
        (stage.layout, stage.moved, stage.validation) = (to, now, Validation::Unchecked);
        stage.rolled_back_for = rollback;
        // Keep the failed starts across a rollback. If no process starts with the good revision
        // either, someone has stopped the service.
        stage.trial.attempts = if is_rollback { last.attempts.clone() } else { Vec::new() };
        let has_served = self.sets[0].probes.as_ref().is_some_and(|it| it.has_handshake);
        stage.trial.expects_handshake = has_served || (is_rollback && last.expects_handshake);
        stage.splay_ends = None;
        let (cause, behind_since) = (stage.rolled_back_for.clone(), stage.behind_since);
        if !self.sets[0].is_loading() {
            self.sets[0].loaded.load = None;
        }
        self.place(time.wall, true, time);
        self.sets[0].behind_since = self.sets[0].behind_since.or(behind_since);
        // The next process must not seem to have started before the move.
        if !self.config.target.is_child() {
            self.next_restart = self.next_restart.max(Some(now + 2 * START_TICK));
        }
        if let Some(cause) = cause {
            self.rolled_stage_back(cause, last.is_unready(), now);
        }
    }

    pub(crate) fn validated_candidate(&mut self, result: Result<(), String>, now: Instant) {
        let Some(stage) = &mut self.stage else { return };
        stage.validation = match result.clone() {
            Ok(()) => Validation::Accepted,
            Err(reason) => Validation::Refused(Backoff::after(stage.refusal(), reason, now)),
        };
        self.note_progress();
        self.acted(Action::Validate, Some(0), result);
    }

    /// Shows the set the revision in place, dated `since`. With `is_move`, unchanged files keep
    /// their times.
    pub(crate) fn place(&mut self, since: SystemTime, is_move: bool, time: Time) {
        let Some(kept) = self.stage.as_ref().and_then(|stage| stage.layout.in_place()) else {
            return;
        };
        let set = &mut self.sets[0];
        let before = set.history.newest.as_deref().filter(|_| is_move);
        let revision = kept.revision.staged_at(since, before);
        set.observe(Disk::Valid(revision.into()), &self.config, time);
        set.burst = None;
    }

    /// What a process that started now would find. `Disk::Unread` while newer files are about to be
    /// staged.
    pub fn disk(&self) -> Disk {
        let Some(stage) = &self.stage else {
            let first = self.disks().min_by_key(|disk| !matches!(disk, Disk::Unread));
            return first.cloned().unwrap_or(Disk::Unreadable(String::new()));
        };
        let is_empty = stage.layout.kept.is_empty();
        let is_first_move = !self.is_up() && stage.moved <= self.started && self.restart.is_none();
        let is_coming = stage.pending().is_some()
            && stage.obstacle().is_none()
            && !self.is_held_by_pause()
            && (is_empty || (is_first_move && stage.source.is_valid()));
        match stage.obstacle() {
            _ if is_coming || !stage.source.is_read() => Disk::Unread,
            _ if !is_empty => self.sets[0].history.disk.clone(),
            Some(obstacle) => Disk::NotReady { reason: obstacle.reason.clone(), until: None },
            None => stage.source.disk.clone(),
        }
    }

    /// Whether the revision in place may be replaced: its trial is over, and no process is loading
    /// it.
    pub(crate) fn stage_may_move(&self, alarm: &mut Alarm) -> bool {
        let (Some(stage), set) = (&self.stage, &self.sets[0]) else { return false };
        if stage.layout.kept.is_empty() {
            return true;
        } else if self.restart.is_some() || matches!(stage.trial.phase, Phase::Failed(_)) {
            return false;
        } else if !self.is_up() {
            // Move only before a child's first start. The rule itself starts later children, at
            // once.
            let is_first = stage.moved <= self.started && self.target.death.is_none();
            // A supervisor usually restarts quickly, and its new process reads the files before
            // afresh notices it. So wait a moment.
            let gone = self.target.absence.as_ref().filter(|_| self.target.exits < 2);
            let is_expected =
                |alarm: &mut Alarm| !alarm.reached(gone.map(|it| it.1 + SUCCESSOR_TIME));
            let has_run = self.target.exit_cause.is_some();
            return match self.config.target.is_child() {
                true => is_first,
                false => !(has_run && is_expected(alarm)),
            };
        } else if self.owes_delivery() {
            return false;
        }
        match &self.target.process {
            _ if self.target.is_ready() => !set.is_loading() && !self.is_on_trial(),
            // Wait only so long for readiness, since the process may need the new files to become
            // ready.
            Some(process) if self.failure.is_none() => {
                alarm.reached(process.started + set.config.verify_timeout)
            }
            _ => true,
        }
    }

    /// The revision in place has yet to get its first reload or restart.
    pub(crate) fn owes_delivery(&self) -> bool {
        let (Some(stage), Some(set)) = (&self.stage, self.sets.first()) else { return false };
        (stage.confidence() == Some(Confidence::Untried) || stage.rolled_back_for.is_some())
            && match set.config.load_mode {
                LoadMode::AtStart => set.wants_restart(),
                _ => set.wants_reload() && set.attempt.failure.is_none(),
            }
    }

    /// Whether the stage has moved for a permitted restart that has yet to begin.
    pub(crate) fn has_switched_for_restart(&self) -> bool {
        self.owes_delivery() && self.sets[0].config.load_mode == LoadMode::AtStart
    }

    fn settle(&self) -> Duration {
        match self.sets[0].config.load_mode {
            LoadMode::AtStart if self.is_up() => self.config.pacing.restart_settle,
            _ => self.config.pacing.reload_settle,
        }
    }
}

const SUCCESSOR_TIME: Duration = Duration::from_secs(2);
const AUDIT_PERIOD: Duration = Duration::from_secs(30);
