//! Whether the revision in the stage works, and going back if it does not.

use std::time::{Duration, Instant};

use afresh_core::Digest;

use crate::machine::target::{Readiness, STEADY};
use crate::machine::{Delivery, Machine};
use crate::set::{Evidence, Verdict};
use crate::stage::{Confidence, Involvement, MOST_ATTEMPTS, Move, Phase, Recheck, Stage, Trial};
use crate::status::Action;
use crate::time::{Alarm, Backoff, ask_again};
use crate::{Command, ReadBy, TargetKind, Wait, WaitEnd};

impl Machine {
    pub(crate) fn judge_trial(&mut self, alarm: &mut Alarm) {
        if self.watches_for_starts() {
            alarm.reached(alarm.now + READS_PERIOD);
        }
        if self.trial_phase() == Some(&Phase::Running) {
            match self.trial_failure(alarm) {
                Some(cause) => self.fail_trial(cause),
                None => self.try_to_pass(alarm),
            }
        }
        self.keep_reserve(alarm);
        let Some(stage) = &mut self.stage else { return };
        let Phase::Failed(cause) = stage.trial.phase.clone() else { return };
        match stage.layout.way_back(self.wall) {
            Ok(index) => {
                if self.delivery == Delivery::Verifying {
                    self.delivery = Delivery::Idle;
                }
                // Back off only if an earlier rollback failed. A failure to write the candidate
                // must not delay this one.
                let failure = stage.failure.as_ref().filter(|_| stage.layout.candidate.is_none());
                let (retry, to) =
                    (failure.map(|it| it.retry), stage.layout.rolled_back_to(index, &cause));
                if self.is_free(alarm) && alarm.reached(retry) {
                    self.stage.iter_mut().for_each(|stage| stage.drop_candidate());
                    self.move_stage(Move { to, rollback: Some(cause) });
                }
            }
            Err(reason) => {
                stage.layout.failed();
                (stage.trial.phase, stage.is_saved) = (Phase::Over, false);
                let failure = |reason| Command::Acted(Action::Rollback, None, Err(reason));
                self.commands.extend(reason.map(failure));
            }
        }
    }

    /// Whether the stage should be watched for reads. A process that its supervisor starts, and that
    /// fails at once, may leave no other sign.
    pub fn watches_for_starts(&self) -> bool {
        self.config.target == TargetKind::Followed
            && self.target.process.is_none()
            && self.restart.is_none()
            && self.stage.as_ref().is_some_and(|stage| stage.trial.attempts.len() < MOST_ATTEMPTS)
            && self.has_way_back()
    }

    pub(crate) fn was_read(&mut self, set: usize, revision: Digest, reading: ReadBy, now: Instant) {
        let is_start = self.watches_for_starts()
            && matches!(reading, ReadBy::Target(_))
            && self.newest_of(set).is_some_and(|it| it.digest == revision);
        match &mut self.stage {
            Some(stage) if is_start => {
                stage.trial.reopen(Involvement::Unseen);
                // One start may read several files.
                if stage.trial.attempts.last().is_none_or(|&last| now >= last + READS_PERIOD) {
                    stage.trial.attempts.push(now);
                }
            }
            _ => self.sets[set].was_read(revision, reading),
        }
    }

    pub(crate) fn trial_phase(&self) -> Option<&Phase> {
        Some(&self.stage.as_ref()?.trial.phase)
    }

    pub(crate) fn fail_trial(&mut self, cause: String) {
        self.stage.iter_mut().for_each(|stage| stage.trial.fail(cause.clone()));
    }

    pub(crate) fn has_way_back(&self) -> bool {
        self.stage.as_ref().is_some_and(|stage| stage.layout.way_back(self.wall).is_ok())
    }

    /// The cause of a rollback that is due. While there is one, a restart can stop waiting for its
    /// process.
    pub fn rollback_is_due(&self) -> Option<&str> {
        let Phase::Failed(cause) = self.trial_phase()? else { return None };
        self.has_way_back().then_some(cause)
    }

    /// Whether the trial is running, and needs no action to come to an end.
    pub(crate) fn trial_will_end(&self) -> bool {
        self.trial_phase() == Some(&Phase::Running) && !self.sets[0].lags()
    }

    /// Whether the revision in place is unproven, and its trial is running with nothing against it.
    pub(crate) fn is_on_trial(&self) -> bool {
        let is_open = |stage: &Stage| {
            stage.trial.phase == Phase::Running
                && !stage.trial.is_unready()
                && matches!(stage.confidence(), Some(Confidence::Untried | Confidence::Presumed))
        };
        self.stage.as_deref().is_some_and(is_open) && self.trial_ends().is_some()
    }

    /// After a rollback, gets the good revision into use without pacing. `is_unready` says that the
    /// process stopped being ready, and so needs a restart.
    pub(crate) fn rolled_stage_back(&mut self, cause: String, is_unready: bool, now: Instant) {
        self.commands.push(Command::Acted(
            Action::Rollback,
            None,
            Ok(Some(describe_rollback(&cause))),
        ));
        (self.next_reload, self.target.exits) = (None, 0);
        let (is_child, is_down) =
            (self.config.target.is_child(), is_unready || !self.target.is_ready());
        if is_child && self.target.process.is_none() {
            // `judge_death` starts the next child.
        } else if is_down && (is_child || self.sets[0].config.restart) {
            self.begin_restart(now);
        } else if self.restart.is_some() || self.config.has_permits {
            self.halt(cause, now);
        }
    }

    /// The target serves again, but other replicas must not make the change.
    pub(crate) fn halt(&mut self, cause: String, now: Instant) {
        self.fail(cause, now);
        self.failure.take_if(|_| !self.config.has_permits);
    }

    /// Whether the present or last process may have read files that have been rolled back since.
    pub(crate) fn predates_rollback(&self) -> bool {
        self.stage
            .as_ref()
            .is_some_and(|it| it.rolled_back_for.is_some() && it.moved > self.target.launched)
    }

    /// Keeps the previous revision until the process is steady, even after the new one has passed
    /// its trial. A second early exit then rolls back. nginx, for one, listens for 2.5 s before it
    /// gives up on a port that is taken.
    fn keep_reserve(&mut self, alarm: &mut Alarm) {
        let Some(stage) = &mut self.stage else { return };
        let has_failed_late = std::mem::take(&mut stage.trial.has_failed_late);
        let steady = self.target.ready_for(STEADY).map(|time| time.max(stage.trial.since + STEADY));
        if !stage.layout.has_reserve() {
            return;
        } else if has_failed_late {
            stage
                .layout
                .kept
                .last_mut()
                .into_iter()
                .for_each(|it| it.confidence = Confidence::Failed);
        } else if steady.is_some_and(|time| alarm.reached(time)) {
            stage.layout.drop_reserve();
        } else {
            return;
        }
        stage.is_saved = false;
    }

    /// Whether a TLS probe has yet to get a certificate from a server that gave one before.
    fn awaits_handshake(&self) -> bool {
        // Without a readiness probe, a new process may just be slow to start.
        let is_up =
            |trial: &Trial| self.config.has_ready || trial.involvement == Involvement::Reloaded;
        self.stage.as_ref().is_some_and(|it| it.trial.expects_handshake && is_up(&it.trial))
            && self.sets[0].probes.as_ref().is_some_and(|probes| !probes.has_handshake)
    }

    /// Detects the failures that no event reports, such as time-outs.
    fn trial_failure(&self, alarm: &mut Alarm) -> Option<String> {
        let (stage, set) = (self.stage.as_ref()?, &self.sets[0]);
        let (trial, limit) = (&stage.trial, set.config.verify_timeout);
        if let Recheck::Unready { since, .. } = trial.recheck {
            let cause = "the process stopped being ready with the new files; see its log";
            return alarm.reached(since + limit).then(|| cause.to_owned());
        }
        let is_restarting = self.delivery == Delivery::Restarting;
        let keeps_failing = set.attempt.failure.as_ref().is_some_and(Backoff::is_repeated);
        match (&self.target.process, self.target.readiness, &self.target.absence) {
            // A process that fails at once may never be seen.
            (.., Some((reason, since))) if is_restarting && self.has_way_back() => {
                let expected = match self.wait {
                    Some(Wait { end: WaitEnd::ByItself(end), .. }) => end,
                    _ => None,
                };
                let from = expected.unwrap_or(*since).max(*since).max(trial.since);
                let is_late = !self.config.target.is_child() && alarm.reached(from + limit);
                is_late.then(|| {
                    format!("no new process came within --timeout ({reason}); see its log")
                })
            }
            (None, ..) if !trial.attempts.is_empty() => {
                let cause = "the files were read again and again, and no process came; see its log";
                alarm.reached(trial.start_deadline(limit)?).then(|| cause.to_owned())
            }
            (Some(process), Readiness::NotReady { since, .. }, _)
                if trial.involvement == Involvement::Started && !is_restarting =>
            {
                let (pid, end) =
                    (process.id.pid, since.max(trial.since) + self.config.start_timeout);
                let cause =
                    || format!("process {pid} was not ready within --start-timeout; see its log");
                alarm.reached(end).then(cause)
            }
            // A reload that fails may still have torn down the old certificate.
            _ if self.target.is_ready()
                && self.awaits_handshake()
                && (!set.lags() || keeps_failing)
                && matches!(set.verdict(), Some(Verdict::Unknown(_))) =>
            {
                let Some(Verdict::Unknown(reason)) = set.verdict() else { return None };
                set.is_decided()
                    .then(|| format!("the server stopped completing handshakes: {reason}"))
            }
            _ if self.restart.is_some() || set.has_fallback() => None,
            _ => set.surely_refused_reload(),
        }
    }

    /// When the trial will have run for long enough. `None` while something speaks against the
    /// revision.
    fn trial_ends(&self) -> Option<Instant> {
        let (stage, set, least) = (self.stage.as_ref()?, &self.sets[0], self.config.min_healthy);
        let is_acting = matches!(self.delivery, Delivery::Reloading(_) | Delivery::Restarting);
        // If the process started on these files, a probe's mismatch is not evidence against them.
        let is_lagging = set.lags() && !set.loaded.is_as_started();
        let is_clear =
            !is_acting && !is_lagging && set.attempt.failure.is_none() && !self.awaits_handshake();
        let has_failed = stage.confidence() == Some(Confidence::Failed);
        let least = if has_failed { least.max(STEADY) } else { least };
        let ready =
            self.target.ready_for(least).filter(|_| is_clear && stage.confidence().is_some())?;
        Some(ready.max(stage.trial.since + least))
    }

    fn try_to_pass(&mut self, alarm: &mut Alarm) {
        if !self.trial_ends().is_some_and(|end| alarm.reached(end)) || self.sets[0].is_loading() {
            return;
        }
        let Some(stage) = &mut self.stage else { return };
        let unready_since = match stage.trial.recheck {
            _ if !self.config.has_ready => return self.pass_trial(),
            Recheck::Ready => return self.pass_trial(),
            Recheck::Unasked => None,
            Recheck::Asked { unready_since } => unready_since,
            Recheck::Unready { since, answered } => {
                if !alarm.reached(ask_again(since, answered, SLOWEST_RECHECK)) {
                    return;
                }
                Some(since)
            }
        };
        if self.pending_probe.is_none() {
            stage.trial.recheck = Recheck::Asked { unready_since };
            self.check_ready();
        }
    }

    fn pass_trial(&mut self) {
        let (Some(stage), loaded) = (&mut self.stage, &self.sets[0].loaded) else { return };
        // A program takes or refuses a reload as a whole, so one new file in use proves it.
        let before = stage.layout.kept.iter().rev().nth(1).map(|kept| &kept.revision);
        let probed = loaded.ranked(Some(Evidence::Probed)..);
        let is_shown = probed.flat_map(|row| &row.disk).any(|file| {
            before.is_some_and(|it| it.file(&file.path).is_none_or(|old| old.digest != file.digest))
        });
        let is_good = is_shown || loaded.is_proven();
        stage.layout.passed(if is_good { Confidence::Good } else { Confidence::Presumed });
        (stage.trial.phase, stage.is_saved) = (Phase::Over, false);
    }
}

pub fn describe_rollback(cause: &str) -> String {
    format!(
        "{cause}; the last good files are back, and the new ones wait for a change or `afresh ctl accept`"
    )
}

const SLOWEST_RECHECK: Duration = Duration::from_secs(1);
/// The driver looks for reads whenever the machine wakes.
const READS_PERIOD: Duration = Duration::from_secs(1);
