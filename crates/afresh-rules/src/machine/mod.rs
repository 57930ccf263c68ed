//! The state machine of a rule: it takes events in, and decides what comes next.
//!
//! A change settles, is paced and validated, and is then delivered by a reload or by a restart.
//! Probes and looks at the files run beside the actions.

mod assessment;
mod checks;
mod child;
mod holds;
mod lists;
mod orders;
mod problems;
mod reload;
mod restart;
mod rollback;
mod stage;
mod state;
mod target;
mod tracing;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use afresh_core::{Burst, Digest};
pub use assessment::Severity;
use checks::PendingProbe;
use restart::Permit;
use rollback::RollbackDue;
pub use state::{Activity, InUse};
use target::{Readiness, Target};

use crate::record::{HeldRecord, RestartRecord};
use crate::set::{BEHIND, GracePeriod, History, Hold, START_TICK, Set};
use crate::stage::{Confidence, Involvement, Stage};
use crate::status::{Notice, Problem};
use crate::time::{Alarm, Backoff, Streak};
use crate::{
    Command, Disk, Event, ExitKind, Finding, InstanceId, Order, Pause, Process, Record, Revision,
    RuleConfig, SetConfig, Step, StepError, TargetKind, Time, Wait,
};

/// The state of one rule. The crate's documentation says how to drive it.
pub struct Machine {
    config: RuleConfig,
    sets: Vec<Set>,
    /// With a stage there is one set. It describes the staged files, and `stage` tracks the source.
    stage: Option<Box<Stage>>,
    target: Target,
    delivery: Delivery,
    permit: Permit,
    /// A restart that has begun, in this run of afresh or an earlier one.
    restart: Option<RestartRecord>,
    /// Why the last restart failed, and when restarts began to fail. Cleared when the target
    /// recovers.
    failure: Option<(String, Instant)>,
    /// The permits' message about a halted rollout that this replica has caused.
    halt: Option<String>,
    /// The permits have not yet been told that the target is healthy.
    owes_recovery: bool,
    rollback: RollbackDue,
    /// afresh has run out of descriptors or processes, which delays every action.
    shortage: Option<Backoff>,
    pending_probe: Option<PendingProbe>,
    /// When the look that is under way began.
    looking: Option<Instant>,
    /// When the last finished look began.
    looked: Instant,
    /// Validations during which the files changed, and actions that afresh lacked the resources
    /// for.
    wasted_tries: Streak,
    /// Restarts after which the files changed again at once.
    repeated_restarts: Streak,
    /// Writes to any set, since one restart serves them all.
    burst: Option<Burst>,
    next_reload: Option<Instant>,
    next_restart: Option<Instant>,
    /// Why the files of another rule of the same process forbid a restart now.
    sibling_flaw: Option<String>,
    pause: Option<Pause>,
    window_gap: Option<Box<holds::WindowGap>>,
    order: Option<(Order, orders::Progress)>,
    /// The source's revisions whose restart an operator has let go ahead.
    accepted: Option<Vec<Option<Digest>>>,
    /// The suspicions that an operator has acknowledged.
    acknowledged: HashSet<String>,
    /// The last replacement that each set held, until that set is valid again.
    held: BTreeMap<String, HeldRecord>,
    wait: Option<Wait>,
    findings: Option<Vec<Finding>>,
    commands: Vec<Command>,
    deadline: Option<Instant>,
    random: fastrand::Rng,
    started: Instant,
    /// The wall time of the last call of `advance`.
    wall: SystemTime,
}

/// The one action that is under way.
#[derive(Clone, Debug, Default, PartialEq)]
enum Delivery {
    #[default]
    Idle,
    /// Holds the set and the time of its last change. The verdict is dropped if the files change
    /// again.
    Validating(usize, Option<Instant>),
    ValidatingOrder(usize),
    /// The record is being saved and the files read again, before a reload of this set or, with
    /// `None`, a restart.
    Preparing(Option<usize>),
    Prepared(Option<usize>, Instant),
    Reloading(usize),
    /// The old process is stopped, or the new one awaited.
    Restarting,
    /// The new process is ready, and the probes are at work.
    Verifying,
    /// The stage is being written.
    Staging,
    Keeping(usize),
    /// Holds the failure of the restart that caused the rollback, if there was one.
    RollingBack(Option<String>),
}

impl Machine {
    pub fn new(
        config: RuleConfig,
        sets: Vec<SetConfig>,
        record: Option<Record>,
        now: Instant,
    ) -> Self {
        let Record { process, sets: mut records, restart, failure, held } =
            record.unwrap_or_default();
        let sets = sets.into_iter().map(|set| {
            let record = records.remove(&set.name);
            Set::new(set, record, process.clone(), now)
        });
        Self {
            sets: sets.collect(),
            stage: None,
            target: Target::new(&config, now),
            delivery: Delivery::Idle,
            permit: if restart.is_some() { Permit::Inherited } else { Permit::None },
            restart,
            failure: failure.map(|reason| (reason, now)),
            halt: None,
            owes_recovery: config.has_permits,
            rollback: RollbackDue::From(now),
            shortage: None,
            pending_probe: None,
            looking: None,
            looked: now,
            wasted_tries: Streak::default(),
            repeated_restarts: Streak::default(),
            burst: None,
            next_reload: None,
            next_restart: None,
            sibling_flaw: None,
            pause: None,
            window_gap: None,
            order: None,
            accepted: None,
            acknowledged: HashSet::new(),
            held,
            wait: None,
            findings: None,
            commands: Vec::new(),
            deadline: None,
            random: fastrand::Rng::with_seed(config.seed),
            started: now,
            wall: SystemTime::UNIX_EPOCH,
            config,
        }
    }

    /// Takes in one event. `time` is when it happened, which may be a moment ago.
    pub fn handle(&mut self, event: Event, time: Time) {
        let now = time.instant;
        self.allow_for_a_freeze(now);
        match event {
            Event::Observed(set, disk) => self.observed(set, disk, time),
            Event::Found(set, found) => match &mut self.stage {
                Some(stage) => stage.source.found = found,
                None => self.sets[set].history.found = found,
            },
            Event::PartlyValid(revision) => {
                self.warn_of(&revision, 0);
                self.observed_source(Some(revision), None, time)
            }
            Event::CandidateExposed => self.place(time.wall, false, time),
            Event::RootChanged => {
                self.sets.iter_mut().for_each(|it| it.history.push(Disk::Unread, now))
            }
            Event::Started(process) => self.process_started(process, now),
            Event::Absent(reason) => self.target.lost(reason, now),
            Event::ExitExpected(process) => self.expect_exit(Some(process)),
            Event::Died(death, cause) => self.died(death, cause, now),
            Event::Done(result) => self.done(result, time),
            Event::Restarted(process) => self.restarted(Ok(process), now),
            Event::RolledBack(result) => self.rolled_back(result, now),
            Event::RollbackUnfinished => self.rollback = RollbackDue::Unfinished,
            Event::Read(set, revision, reading) => self.was_read(set, revision, reading, now),
            Event::Tracing(paths) => self.tracing(paths, now),
            Event::Opened(path, by) => self.opened(&path, by, now),
            Event::Looked => self.looked(),
            Event::Permitted => self.permit.granted(),
            Event::Released => self.permit = Permit::None,
            Event::Readiness(is_ready) => self.readiness_answered(is_ready, now),
            Event::Answered(answers) => self.answered(answers, now),
            Event::Sibling(flaw) => self.sibling_flaw = flaw,
            Event::Halt(halt) => self.halt = halt,
            Event::Waiting(wait) => self.wait = wait,
            Event::Paused(pause) => {
                self.pause = pause;
                pause.into_iter().for_each(|_| self.cancel_order());
            }
            Event::Findings(findings) => {
                let is_new = |new: &&Finding| self.findings.iter().all(|old| !old.contains(new));
                let notices = findings.iter().filter(is_new).map(Notice::from);
                self.commands.extend(notices.map(Command::Notify));
                self.findings = Some(findings);
            }
        }
    }

    /// Decides what to do next. Call it after handling events, and at the deadline that it last
    /// returned.
    pub fn advance(&mut self, time: Time) -> Step {
        self.allow_for_a_freeze(time.instant);
        self.wall = time.wall;
        let mut alarm = Alarm { now: time.instant, next: None };
        for set in &mut self.sets {
            // With a stage, the splay was applied before the revision was staged.
            let splay =
                if self.stage.is_some() { Duration::ZERO } else { self.config.pacing.splay };
            set.track_lag(|| splay.mul_f64(self.random.f64()), alarm.now);
        }
        self.watch_holds(&mut alarm, time);
        self.close_loads(&mut alarm);
        self.advance_order(&mut alarm);
        self.advance_stage(&mut alarm);
        self.judge_death(&mut alarm);
        self.advance_rollback(&mut alarm);
        self.advance_restart(&mut alarm);
        self.advance_reload(&mut alarm);
        // No action followed the preparation, and its look will be too old by the next pass.
        if matches!(self.delivery, Delivery::Prepared(..)) {
            self.delivery = Delivery::Idle;
        }
        self.validate_routinely(&mut alarm);
        self.keep_last_good(&mut alarm);
        self.save_stage(&mut alarm);
        self.probe(&mut alarm);
        self.trace(&mut alarm);
        self.watch_for_problems(&mut alarm, time);
        // This pass may have led to a hold.
        self.watch_holds(&mut alarm, time);
        self.deadline = alarm.next;
        Step { commands: std::mem::take(&mut self.commands), deadline: alarm.next }
    }

    /// What has to be saved to outlast afresh's own restart.
    pub fn record(&self) -> Record {
        let (reloading, is_preparing_restart) = match self.delivery {
            Delivery::Preparing(set) => (set, set.is_none()),
            Delivery::Reloading(set) => (Some(set), false),
            _ => (None, false),
        };
        let sets = self.sets.iter().enumerate().filter_map(|(index, set)| {
            Some((set.config.name.clone(), set.record(reloading == Some(index))?))
        });
        let intent = is_preparing_restart.then(|| RestartRecord { old: self.target.id().cloned() });
        Record {
            process: self.target.id().cloned().or_else(|| self.sets.first()?.process.clone()),
            sets: sets.collect(),
            restart: self.restart.clone().or(intent),
            failure: self.failure.as_ref().map(|(reason, _)| reason.clone()),
            held: self.held.clone(),
        }
    }

    pub fn disks(&self) -> impl Iterator<Item = &Disk> {
        self.sets.iter().map(|set| &set.history.disk)
    }

    /// The files of a set that may differ from those in use: all of them, if that is not known.
    pub fn changed_paths(&self, set: usize) -> Vec<PathBuf> {
        let Set { history, loaded, .. } = &self.sets[set];
        let directory = history.newest.as_ref().map(|revision| revision.directory());
        let behind = Vec::from_iter(loaded.ranked(BEHIND));
        if behind.is_empty() || behind.iter().any(|row| Some(&row.path) == directory.as_ref()) {
            let files = history.newest.iter().flat_map(|revision| &revision.files);
            return files.map(|file| file.path.to_path_buf()).collect();
        }
        behind.iter().map(|row| row.path.to_path_buf()).collect()
    }

    /// The newest valid revision of what the target reads.
    pub fn newest_of(&self, set: usize) -> Option<&Revision> {
        self.sets[set].history.newest.as_deref()
    }

    /// The files of a set to watch for reads during a reload.
    pub fn reload_watch_paths(&self, set: usize) -> Vec<PathBuf> {
        self.sets[set].reload_watch_paths()
    }

    /// Whether reads of the files could still provide evidence, and so should be watched.
    pub fn awaits_reads(&self) -> bool {
        let may_prove = |set: &Set| set.is_traced() && set.is_loading() && !set.loaded.is_proven();
        let is_open = |set: &Set| set.lags() || !set.is_decided() || may_prove(set);
        matches!(self.delivery, Delivery::Reloading(_))
            || self.sets.iter().any(is_open)
            || self.watches_for_starts()
    }

    /// The last revision of a set that the target got, and that no probe contradicted.
    pub fn in_use_of(&self, set: usize) -> Option<Arc<Revision>> {
        self.sets[set].in_use.clone()
    }

    /// Why no other rule should restart this rule's process now.
    pub fn flaw(&self) -> Option<String> {
        let is_unchecked = self.sets.iter().any(Set::is_unchecked);
        let unchecked = || is_unchecked.then(|| "its new files are not validated yet".to_owned());
        self.sets
            .iter()
            .find_map(Set::flaw)
            .or_else(unchecked)
            .or_else(|| self.own_hold().map(Hold::reason))
    }

    /// The history of the files that the user writes.
    fn source(&self, set: usize) -> &History {
        self.stage.as_ref().map_or(&self.sets[set].history, |stage| &stage.source)
    }

    fn process_started(&mut self, process: Process, now: Instant) {
        let is_late = process.started >= self.started;
        for set in self.sets.iter_mut().filter(|it| it.process.as_ref() != Some(&process.id)) {
            set.started(&process, &self.config, is_late, now);
        }
        if let Some(stage) = self.stage.as_mut().filter(|_| self.target.id() != Some(&process.id)) {
            stage.trial.attempts.clear();
            // A validator may have had the candidate in place.
            let is_clear = !matches!(self.delivery, Delivery::Validating(..));
            match is_clear && process.started + START_TICK >= stage.moved {
                true => stage.trial.reopen(Involvement::Started),
                false => stage.trial.involvement = Involvement::Unrelated,
            }
        }
        self.target.started(process, self.restart.is_some(), now);
    }

    /// Notes that afresh is stopping this process, so that its exit does not count as a failure.
    fn expect_exit(&mut self, process: Option<InstanceId>) {
        if let Some(stage) = self.stage.as_mut().filter(|_| self.target.id().is_some()) {
            stage.trial.involvement = Involvement::Unrelated;
        }
        self.target.expected_exit = process;
    }

    fn died(&mut self, death: ExitKind, cause: String, now: Instant) {
        let is_child = self.config.target.is_child();
        self.target.exit_cause = Some(cause.clone());
        if is_child {
            self.target.death = Some((death, now));
        }
        let is_new = matches!(self.delivery, Delivery::Restarting | Delivery::Verifying);
        let was_ready = matches!(self.target.readiness, Readiness::Ready { .. });
        let Some(stage) = &mut self.stage else { return };
        // The process may have missed a file that someone removed from the stage.
        stage.is_saved = false;
        if is_child && (is_new || (!was_ready && death == ExitKind::Finished)) {
            stage.trial.fail(cause);
        } else {
            let has_served = stage.confidence() == Some(Confidence::Presumed);
            stage.trial.died(death, cause, is_child, has_served);
        }
    }

    /// Reports the warnings and suspicions that the set's previous revision did not have.
    fn warn_of(&mut self, revision: &Revision, set: usize) {
        let old = self.source(set).newest.iter();
        let known: HashSet<_> =
            old.flat_map(|it| it.warnings.iter().chain(&it.suspicions)).collect();
        let warnings = revision.warnings.iter().filter(|it| !known.contains(it)).cloned();
        let suspicions = revision.suspicions.iter().filter(|it| !known.contains(it));
        let texts = warnings.chain(suspicions.map(|it| format!("{}: {it}", Problem::SUSPICIOUS)));
        let notices = Vec::from_iter(texts.map(Notice::Warning).map(Command::Notify));
        self.commands.extend(notices);
    }

    fn observed(&mut self, index: usize, disk: Disk, time: Time) {
        // Compare with the record only for a process that outlives afresh. A child starts anew, and
        // a stage has the last good files to compare with.
        let keeps_process = !self.config.target.is_child() && self.stage.is_none();
        let disk = match &disk {
            Disk::Valid(it) if keeps_process => {
                self.sets[index].flawed_replacement(it).map_or(disk, Disk::Invalid)
            }
            _ => disk,
        };
        if let Some(held) = disk.suspicion().and_then(|problem| problem.held()) {
            self.held.insert(self.sets[index].config.name.clone(), held.into());
        }
        if let Disk::Valid(revision) = &disk {
            self.held.remove(&self.sets[index].config.name);
            self.warn_of(revision, index);
        }
        if let Disk::NotReady { reason, until } = &disk
            && *until > Some(time.instant + SHORTEST_LOGGED_WAIT)
        {
            self.commands.push(Command::Notify(Notice::Waiting(reason.clone())));
        }
        if self.stage.is_some() {
            let revision = if let Disk::Valid(it) = &disk { Some(it.clone()) } else { None };
            return self.observed_source(revision, Some(disk), time);
        }
        let set = &mut self.sets[index];
        let was_disturbed = set.loaded.is_disturbed();
        let paths = set.observe(disk, &self.config, time);
        if set.loaded.is_disturbed() && !was_disturbed {
            let text = "the files changed while the process was loading, so it may hold any of their versions";
            self.commands.push(Command::Notify(Notice::Waiting(text.to_owned())));
        }
        if set.burst.is_some() {
            Burst::extend(&mut self.burst, self.config.pacing.restart_settle, time.instant);
        }
        if !paths.is_empty() {
            self.commands.push(Command::Notify(Notice::Changed(paths)));
        }
    }

    fn done(&mut self, result: Result<(), StepError>, time: Time) {
        let now = time.instant;
        let result = match result {
            Err(StepError::Deferred) => None,
            Err(StepError::Shortage(text)) => {
                if self.shortage.is_none() {
                    self.commands.push(Command::Notify(Notice::Warning(text.clone())));
                }
                self.shortage = Some(Backoff::after(self.shortage.as_ref(), text, now));
                self.wasted_tries.extend(now);
                None
            }
            Err(StepError::Failed(reason)) => Some(Err(reason)),
            Ok(()) => Some(Ok(())),
        };
        match (std::mem::take(&mut self.delivery), result) {
            (Delivery::Preparing(action), _) => self.delivery = Delivery::Prepared(action, now),
            (Delivery::Validating(..), Some(result)) if self.stage.is_some() => {
                self.validated_candidate(result, now)
            }
            (Delivery::ValidatingOrder(set), Some(result)) => self.validated_order(set, result),
            (Delivery::Staging, result) => self.staged(result, time),
            (Delivery::Validating(set, at), Some(result)) => self.validated(set, at, result, now),
            (Delivery::Reloading(set), result) => self.reloaded(set, result, now),
            (Delivery::Restarting, Some(Err(reason))) => self.restarted(Err(reason), now),
            _ => {}
        }
    }

    /// Ends the back-off for shortages, after an action has run, whether or not it succeeded.
    fn note_progress(&mut self) {
        (self.shortage, self.wasted_tries) = (None, Streak::default());
    }

    fn begin(&mut self, delivery: Delivery, command: Command) {
        self.delivery = delivery;
        self.commands.push(command);
    }

    /// Whether another action may begin.
    fn is_free(&self, alarm: &mut Alarm) -> bool {
        matches!(self.delivery, Delivery::Idle | Delivery::Prepared(..))
            && alarm.reached(self.shortage.as_ref().map(|shortage| shortage.retry))
    }

    /// Whether the record was saved, and the files were read, just now. If not, starts doing so.
    fn prepare(&mut self, action: Option<usize>, now: Instant) -> bool {
        let is_prepared = matches!(self.delivery, Delivery::Prepared(of, at) if of == action && now <= at + RECENT);
        if !is_prepared {
            self.begin(Delivery::Preparing(action), Command::Prepare(action));
        }
        is_prepared
    }

    /// The target may have been frozen with us, so that time is not counted against it.
    fn allow_for_a_freeze(&mut self, now: Instant) {
        let Some(due) = self.deadline.take_if(|due| now > *due + FREEZE_THRESHOLD) else { return };
        for probes in self.sets.iter_mut().flat_map(|set| &mut set.probes) {
            if let GracePeriod::Until(end) = &mut probes.grace {
                *end += now - due;
                probes.epoch += 1;
            }
        }
        self.stage.iter_mut().for_each(|stage| stage.trial.since = now);
    }

    /// There is a process, or the rule follows none.
    fn is_up(&self) -> bool {
        self.target.process.is_some() || self.config.target == TargetKind::None
    }
}

/// How long a look at the files stays fresh enough to act on.
const RECENT: Duration = Duration::from_millis(250);
/// Shorter waits are part of any rotation, and are not logged.
const SHORTEST_LOGGED_WAIT: Duration = Duration::from_secs(6);
/// A wake-up that comes this late shows that afresh was not running.
const FREEZE_THRESHOLD: Duration = Duration::from_millis(500);
