//! What a person should look at, whatever the state.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::Machine;
use super::target::STEADY;
use crate::set::{Hold, NORMAL_INVALIDITY, Set, Validity};
use crate::status::{Notice, Problem};
use crate::time::{Alarm, Streak, timestamp};
use crate::{Command, Disk, Finding, TargetKind, Time, WaitEnd};

impl Machine {
    /// Ends the streaks that are over, and wakes the machine when a problem would begin.
    pub(super) fn watch_for_problems(&mut self, alarm: &mut Alarm, time: Time) {
        let is_pending = self.stage.as_ref().is_some_and(|stage| stage.pending().is_some());
        let lags = is_pending || self.order.is_some() || self.sets.iter().any(Set::lags);
        if !lags {
            self.note_progress();
        }
        let is_watched = self.target.exits > 0 || self.repeated_restarts.is_long();
        if is_watched && self.target.ready_for(STEADY).is_some_and(|time| alarm.reached(time)) {
            self.target.exits = 0;
            if !lags {
                self.repeated_restarts = Streak::default();
            }
        }
        alarm.reached(self.missed_from());
        self.problems(alarm, time);
        let staged = self.stage.as_mut().map(|stage| &mut stage.source);
        let direct = self.sets.iter_mut().skip(usize::from(staged.is_some()));
        for source in direct.map(|set| &mut set.history).chain(staged) {
            let is_invalid = matches!(source.disk, Disk::Invalid(_) | Disk::Unreadable(_));
            let flaw = source.disk.flaw().filter(|it| source.warned.as_ref() != Some(it));
            let since = source.unusable_since.map(|since| since + NORMAL_INVALIDITY);
            if let Some(reason) = flaw.filter(|_| is_invalid && alarm.reached(since)) {
                source.warned = Some(reason.clone());
                // A suspicious replacement is reported as the problem `held` instead.
                if source.disk.suspicion().is_none() {
                    self.commands.push(Command::Notify(Notice::Invalid(reason)));
                }
            }
        }
    }

    /// When the target's absence stops being an ordinary gap.
    pub(super) fn missed_from(&self) -> Option<Instant> {
        Some(self.target.absence.as_ref()?.1 + self.config.start_timeout)
    }

    pub(super) fn problems(&self, alarm: &mut Alarm, time: Time) -> Vec<Problem> {
        let (expired, expiring) = self.expiry(alarm, time);
        let rolled_back =
            self.findings.iter().flatten().rfind(|it| matches!(it, Finding::RolledBack(_)));
        let waits = self.wait.as_ref().filter(|wait| wait.end == WaitEnd::ByRecovery);
        let failed = self.failure.as_ref().filter(|_| self.config.has_permits);
        let halted = waits.map(|it| &it.reason).or(failed.map(|it| &it.0));
        // The fixed length forces a new kind into `Problem::KINDS`, which the metrics use.
        let problems: [_; Problem::KINDS.len()] = [
            (Problem::EXPIRED, expired),
            (Problem::DOWN, self.down(alarm)),
            (Problem::MISCONFIGURED, self.misconfigured().map(str::to_owned)),
            (
                Problem::ROLLED_BACK,
                rolled_back.map(|it| it.text().to_owned()).or(self.rollback_problem()),
            ),
            (Problem::HALTED, halted.or(self.halt.as_ref()).cloned()),
            (Problem::STUCK, self.stuck(alarm)),
            (Problem::EXPIRING, expiring),
            (Problem::HELD, self.held()),
            (Problem::SUSPICIOUS, self.suspicious()),
        ];
        let since = timestamp(time.wall);
        let problem = |(kind, text): (&str, Option<_>)| {
            Some(Problem { kind: kind.into(), message: text?, since })
        };
        problems.into_iter().filter_map(problem).collect()
    }

    pub(super) fn misconfigured(&self) -> Option<&str> {
        self.findings.iter().flatten().find(|it| it.is_broken()).map(Finding::text)
    }

    pub(super) fn suspicions(&self) -> impl Iterator<Item = &String> {
        let revisions = (0..self.sets.len()).flat_map(|set| &self.source(set).newest);
        revisions.flat_map(|revision| &revision.suspicions)
    }

    pub(super) fn suspicious(&self) -> Option<String> {
        let mut all = self.suspicions().filter(|it| !self.acknowledged.contains(*it));
        Some(match (all.next()?, all.count()) {
            (first, 0) => first.clone(),
            (first, more) => format!("{first} (and {more} more, in the log)"),
        })
    }

    fn held(&self) -> Option<String> {
        // Count only lasting suspicions: a file that is written in place is briefly empty or short.
        let lasting =
            (0..self.sets.len()).map(|set| self.source(set)).filter(|it| it.warned.is_some());
        if let Some(suspicion) = lasting.filter_map(|source| source.disk.suspicion()).next() {
            return Some(suspicion.to_string());
        }
        match self.own_hold().filter(|_| self.awaits_restart())? {
            Hold::Suspicion(reason) => Some(reason),
            Hold::Withheld(_) | Hold::Window(..) => None,
        }
    }

    fn down(&self, alarm: &mut Alarm) -> Option<String> {
        // A pod can wait minutes between starts, so fewer exits are enough. With invalid files, one
        // is.
        let is_invalid = |set: &Set| set.refusal().is_some() || set.history.warned.is_some();
        let enough = match self.config.target == TargetKind::Repairable && !self.target.is_ready() {
            true if self.sets.iter().any(is_invalid) => 1,
            true => 2,
            false => 3,
        };
        if self.target.exits >= enough {
            let exit_cause = self.target.exit_cause.as_deref().unwrap_or("see its log");
            return Some(match self.target.exits {
                1 => format!("no process can start on the files: {exit_cause}"),
                _ => format!("the process keeps exiting soon after it starts: {exit_cause}"),
            });
        }
        // A gap during a restart is normal, except for a child: then afresh is waiting for usable
        // files.
        let is_expected = self.restart.is_some() && !self.config.target.is_child();
        let (reason, since) = self.target.absence.as_ref().filter(|_| !is_expected)?;
        alarm.reached(*since + LONGEST_ABSENCE).then(|| format!("there is no process: {reason}"))
    }

    fn stuck(&self, alarm: &mut Alarm) -> Option<String> {
        let of_set = |set| match (&self.source(set).disk, self.source(set).unusable_since) {
            (Disk::NotReady { reason, until: None }, Some(since)) => {
                alarm.reached(since + LONGEST_NOT_READY).then(|| reason.clone())
            }
            _ => None,
        };
        let reason = match &self.shortage {
            Some(shortage) if self.wasted_tries.is_long() => &shortage.reason,
            _ if self.wasted_tries.is_long() => {
                "the files change faster than --validate can check them, so nothing is delivered; \
                 give the busy file a rule of its own, or make the validator quicker"
            }
            _ if self.repeated_restarts.is_long() => {
                "the files change right after each restart, so the restarts do not end; if the \
                 program writes one of them, move that out of the watched paths"
            }
            _ => return (0..self.sets.len()).find_map(of_set),
        };
        Some(reason.to_owned())
    }

    /// The messages for a certificate in use that has expired, and for one that is about to.
    fn expiry(&self, alarm: &mut Alarm, time: Time) -> (Option<String>, Option<String>) {
        let (mut expired, mut expiring) = (None, None);
        // The wall clock can jump, so wake at least once an hour.
        let mut has_come = |wall| alarm.reached(time.instant_of(wall).min(time.instant + HOUR));
        for (index, set) in self.sets.iter().enumerate() {
            for (path, (start, end)) in set.validities_in_use() {
                if !has_come(end.checked_sub(self.config.before_expiry).unwrap_or(UNIX_EPOCH)) {
                    break;
                }
                let is_renewed = self.is_renewed(index, path, end);
                let (path, date) = (path.display(), timestamp(end));
                if has_come(end) {
                    let remedy = if is_renewed { "a newer one is on disk" } else { "renew it" };
                    expired.get_or_insert_with(|| {
                        format!("{path}: the certificate in use expired at {date}; {remedy}")
                    });
                } else if has_come(self.expiring_from((start, end)))
                    && (!is_renewed || self.pause.is_some())
                {
                    let remedy = if is_renewed {
                        "its renewal waits for `afresh ctl resume`"
                    } else {
                        "renew it"
                    };
                    expiring.get_or_insert_with(|| {
                        format!("{path}: the certificate in use expires at {date}; {remedy}")
                    });
                }
            }
        }
        (expired, expiring)
    }

    /// Whether the source has a certificate at `path` that lasts beyond `end`.
    pub(super) fn is_renewed(&self, set: usize, path: &Path, end: SystemTime) -> bool {
        let on_disk = || self.source(set).newest.as_ref()?.file(path)?.validity();
        on_disk().is_some_and(|(_, renewed)| renewed > end)
    }

    pub(super) fn expiring_from(&self, validity: Validity) -> SystemTime {
        crate::time::expiring_from(validity, self.config.before_expiry)
    }
}

const LONGEST_ABSENCE: Duration = Duration::from_secs(30);
const LONGEST_NOT_READY: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
