//! One set of files: what is on disk, what the target has, and what that calls for.

mod baseline;
mod expiry;
mod history;
mod hold;
mod loaded;
mod probes;
mod proof;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::{Burst, Digest};
use baseline::Prior;
use expiry::Delivered;
pub use expiry::Validity;
use history::Since;
pub use history::{History, NORMAL_INVALIDITY};
pub use hold::Hold;
pub use loaded::{BEHIND, Content, Evidence, Row, START_TICK};
use loaded::{Load, LoadKind, Loaded};
pub use probes::{GracePeriod, NO_PROBE, Verdict};
use probes::{Probes, Trust};
use proof::Leaves;

use crate::record::SetRecord;
use crate::time::Backoff;
use crate::{
    Disk, InstanceId, LoadMode, Process, ReadBy, Revision, RuleConfig, SetConfig, TargetKind, Time,
};

pub struct Set {
    pub config: SetConfig,
    pub history: History,
    pub loaded: Loaded,
    pub probes: Option<Box<Probes>>,
    pub attempt: Attempt,
    /// The process that `loaded` describes. Kept after that process has exited.
    pub process: Option<InstanceId>,
    /// The last revision that the target got, and that no probe contradicted.
    pub in_use: Option<Arc<Revision>>,
    /// The newest revision that worked, and the process that it worked in.
    pub last_good: Option<(Digest, Option<InstanceId>)>,
    pub behind_since: Option<Instant>,
    pub burst: Option<Burst>,
    pub splay_ends: Option<Instant>,
    /// The last revision of which the target got every file.
    delivered: Option<Digest>,
    validities: Delivered,
    /// The certificate in use that expires first, from the record. Used until `in_use` is set.
    expiry: Option<(String, Validity)>,
    /// `None` once there has been a valid revision.
    prior: Option<Prior>,
}

/// How the delivery of the newest revision has gone so far.
#[derive(Default)]
pub struct Attempt {
    pub validation: Validation,
    /// A reload failed, or did not verify.
    pub failure: Option<Backoff>,
    /// The target has been restarted for this revision. Each revision gets one restart.
    pub restarted: bool,
    /// A read of the files after a reload. Cleared once the probes find nothing wrong.
    pub read: Option<ReadBy>,
    read_files: ReadFiles,
    /// A probe has shown that a reload of this revision worked.
    has_worked: bool,
    /// A reload was made, and the probes have yet to judge it.
    awaits_verdict: bool,
    /// The change is complete, and need not settle.
    is_whole: bool,
    /// Loads during which the files were written again with the same contents.
    rewrites: u64,
}

/// The files that were read in the reloads of one revision.
#[derive(Default)]
struct ReadFiles {
    paths: HashSet<PathBuf>,
    /// Some reads may have been missed.
    has_gaps: bool,
}

impl Attempt {
    fn fail(&mut self, reason: String, now: Instant) {
        self.failure = Some(Backoff::after(self.failure.as_ref(), reason, now));
    }
}

#[derive(Default)]
pub enum Validation {
    #[default]
    Unchecked,
    Accepted,
    /// The revision was accepted for an action that has ended. The next action needs a new verdict.
    Used,
    Refused(Backoff),
}

impl Set {
    pub fn new(
        config: SetConfig,
        record: Option<SetRecord>,
        process: Option<InstanceId>,
        now: Instant,
    ) -> Self {
        let leaves = record.as_ref().map(|record| Leaves::from_record(&record.leaves));
        let expiry = record.as_ref().and_then(|record| record.expiry.clone());
        let prior = record.map_or(Prior::Nothing, |record| Prior::of(record, config.inputs));
        Self {
            history: History::default(),
            loaded: Loaded::default(),
            probes: config.verify.then(|| Probes::new(leaves.unwrap_or_default(), now).into()),
            attempt: Attempt::default(),
            process: process.filter(|_| prior.knows_process()),
            in_use: None,
            last_good: None,
            behind_since: None,
            burst: None,
            splay_ends: None,
            delivered: None,
            validities: Delivered::default(),
            expiry: expiry.filter(|_| prior.knows_process()),
            prior: Some(prior),
            config,
        }
    }

    /// Takes in a look at the files. Returns the paths whose contents differ from the last valid
    /// revision.
    pub fn observe(&mut self, disk: Disk, rule: &RuleConfig, now: Time) -> Vec<PathBuf> {
        let was_unread = !self.history.is_read();
        Burst::extend(&mut self.burst, rule.pacing.reload_settle, now.instant);
        self.probes.iter_mut().for_each(|probes| probes.epoch += 1);
        let mut changed = Vec::new();
        match &disk {
            Disk::Valid(revision) => changed = self.take(revision, rule, now),
            Disk::Unread | Disk::Unreadable(_) => {}
            _ if matches!(self.prior, None | Some(Prior::Record(_))) => {}
            _ => self.prior = Some(Prior::Unusable),
        }
        self.history.push(disk, now.instant);
        self.update_derived();
        if was_unread && !self.loaded.is_behind() && self.history.is_valid() {
            self.burst = None;
        }
        changed
    }

    fn take(&mut self, revision: &Revision, rule: &RuleConfig, now: Time) -> Vec<PathBuf> {
        let is_new = self.history.newest.as_ref().is_none_or(|old| old.digest != revision.digest);
        self.trace(revision);
        self.compare_revisions(revision, now.instant);
        if is_new {
            let earlier_part_waits = self.loaded.is_behind() && !self.attempt.is_whole;
            let is_whole = revision.is_whole && !earlier_part_waits;
            self.attempt = Attempt { is_whole, ..Attempt::default() };
        } else if !matches!(self.attempt.validation, Validation::Refused(_)) {
            // The validator may have seen other contents in between.
            self.attempt.validation = Validation::Unchecked;
        }
        let (changed, is_disturbed) = match self.prior.take() {
            Some(prior) => {
                self.begin(prior, revision, rule, now);
                (Vec::new(), self.loaded.read_at_start(revision))
            }
            None => {
                let may_count = !is_new && !self.loaded.is_disturbed();
                let hidden = self.history.hides_a_change(revision).then_some(now.instant);
                let cannot_count =
                    rule.target == TargetKind::OnlyChild && self.loaded.is_starting();
                let is_own_rewrite =
                    may_count && (cannot_count || self.attempt.rewrites >= MOST_REWRITES);
                let date = |old: Option<&_>, new: Option<&_>| {
                    let since = hidden.map(Since::change).or(self.history.date(old, new, now))?;
                    Some(Since { changed: since.changed.filter(|_| !is_own_rewrite), ..since })
                };
                let older = self.history.newest.as_deref().filter(|_| hidden.is_none());
                let files = revision.differences(older);
                let files = files.filter_map(|(old, new)| Some((new.or(old)?.path.clone(), new)));
                let (changed, is_disturbed) = self.loaded.update(files, date);
                self.attempt.rewrites += u64::from(may_count && is_disturbed);
                (changed, is_disturbed)
            }
        };
        if is_disturbed {
            let attempt = &mut self.attempt;
            (attempt.read, attempt.read_files, attempt.has_worked) = Default::default();
        }
        // If the files changed during a restart, this revision gets another. In an overlap, afresh
        // cannot tell whether they did.
        self.attempt.restarted &= !is_disturbed && rule.target != TargetKind::OverlappingChild;
        match self.probes.as_ref().filter(|_| !is_new && !is_disturbed) {
            Some(probes) if probes.verdict == Some(Verdict::Match) => {}
            Some(probes) => self.ask(probes.grace, revision, now.instant),
            None => self.ask_anew(revision, now.instant),
        }
        changed
    }

    /// `is_late` says that the process started after afresh did.
    pub fn started(&mut self, process: &Process, rule: &RuleConfig, is_late: bool, now: Instant) {
        (self.process, self.expiry) = (Some(process.id.clone()), None);
        if let Some(Prior::Record(record)) = &mut self.prior {
            record.is_of_another_process = true;
        }
        // A process that started after afresh may have had its files changed before afresh found
        // it. That justifies a reload, but not a restart: its own start script may have written
        // them.
        let catch_up = match is_late {
            true => self.config.load_mode == LoadMode::OnReload,
            false => rule.catch_up || matches!(self.prior, Some(Prior::OtherPaths)),
        };
        let kind = LoadKind::Start { at: process.started, catch_up };
        let ends = Some(now.max(process.started + START_TIME));
        self.loaded.load = Some(Load { kind, ends, is_disturbed: false });
        let attempt = &mut self.attempt;
        (attempt.failure, attempt.awaits_verdict) = (None, false);
        (attempt.read, attempt.read_files, attempt.has_worked) = Default::default();
        self.take_into_use(None);
        self.probes.iter_mut().for_each(|probes| probes.started(process.started));
        if let Some(revision) = self.history.newest.clone() {
            if self.loaded.read_at_start(&revision) {
                self.attempt.rewrites += u64::from(std::mem::take(&mut self.attempt.restarted));
            }
            self.ask_anew(&revision, now);
            self.update_derived();
        }
    }

    /// `ends` is `None` while the reload is being asked for.
    pub fn begin_reload(&mut self, at: Instant, ends: Option<Instant>) {
        self.loaded.load = Some(Load { kind: LoadKind::Reload { at }, ends, is_disturbed: false });
        self.probes.iter_mut().for_each(|probes| probes.begin_reload(at));
    }

    /// `result` is `None` if the reload was not made after all.
    pub fn end_reload(&mut self, result: Option<Result<(), String>>, now: Instant) {
        // If a new process has started meanwhile, this reload no longer matters.
        let Some(load) = self.loaded.load.as_mut().filter(|load| load.ends.is_none()) else {
            return;
        };
        load.ends = Some(now + RELOAD_TIME);
        let (is_disturbed, Some(result)) = (load.is_disturbed, result) else { return };
        let had_lagged = self.lags();
        self.use_validation();
        // After a failed or disturbed reload, what the target has loaded is unknown.
        let is_sent = result.is_ok() && !is_disturbed;
        self.loaded.edit_ranks(BEHIND, |row| match is_sent {
            _ if is_start_only(&self.config, row) => {}
            true => row.take(Evidence::Sent),
            false => row.holds = Content::Unknown,
        });
        let (attempt, mut grace) = (&mut self.attempt, GracePeriod::Closed);
        match result {
            // An operator ordered this reload, and no change was waiting, so do not retry.
            Err(_) if !had_lagged => {}
            Err(reason) => attempt.fail(reason, now),
            Ok(()) if self.probes.is_none() => (attempt.failure, attempt.read) = (None, None),
            Ok(()) => grace = GracePeriod::Granted(self.config.verify_timeout),
        }
        attempt.awaits_verdict = is_sent;
        if let (Some(probes), Some(revision)) = (&mut self.probes, self.history.newest.clone()) {
            self.loaded.unproven().for_each(|row| probes.served.remove(&row.path));
            probes.has_handshake = false;
            probes.unjudged = probes.unjudged.or(self.loaded.reloading_since());
            self.ask(grace, &revision, now);
        }
        self.update_derived();
    }

    pub fn use_validation(&mut self) {
        if matches!(self.attempt.validation, Validation::Accepted) && !self.config.validate_always {
            self.attempt.validation = Validation::Used;
        }
    }

    /// Asks the probes about files or a process that are new.
    fn ask_anew(&mut self, revision: &Revision, now: Instant) {
        let mut is_loading = self.loaded.is_as_started();
        if self.config.load_mode == LoadMode::ByItself {
            is_loading |= self.loaded.is_behind();
            self.loaded.edit_ranks(BEHIND, |row| row.take(Evidence::Assumed));
        }
        let grace = if is_loading {
            GracePeriod::Granted(self.config.verify_timeout)
        } else {
            GracePeriod::Closed
        };
        self.ask(grace, revision, now);
    }

    /// Updates the state that is derived from `loaded`.
    pub fn update_derived(&mut self) {
        let Some(revision) = self.history.newest.clone() else { return };
        self.apply_reads();
        self.loaded.prune(&revision);
        if !self.loaded.is_behind() {
            self.delivered = Some(revision.digest);
            let is_awaited = self.attempt.awaits_verdict && self.probes.is_some();
            if !is_awaited && self.verdict().and_then(Verdict::mismatch).is_none() {
                self.take_into_use(Some(revision));
            }
        }
    }

    /// Updates `behind_since` and `splay_ends`. `splay` draws a random delay.
    pub fn track_lag(&mut self, splay: impl FnOnce() -> Duration, now: Instant) {
        let is_behind = self.loaded.is_behind();
        if is_behind || self.verdict().and_then(Verdict::mismatch).is_some() {
            self.behind_since.get_or_insert(now);
        } else if self.probes.is_none() || self.verdict().is_some() {
            self.behind_since = None;
        }
        let lags = is_behind || self.mismatch().is_some();
        self.splay_ends = lags.then(|| self.splay_ends.unwrap_or_else(|| now + splay()));
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.probes.as_ref()?.verdict.as_ref()
    }

    pub fn mismatch(&self) -> Option<&str> {
        self.probes.as_ref()?.mismatch()
    }

    /// Whether the probes have reached a final verdict, or there are none.
    pub fn is_decided(&self) -> bool {
        self.probes.as_ref().is_none_or(|probes| probes.is_decided())
    }

    /// Whether the target lacks the newest revision, according to `loaded` or to a probe.
    pub fn lags(&self) -> bool {
        self.mismatch().is_some() || self.loaded.is_behind()
    }

    /// Whether the process may be reading the files. Not once a probe has shown them all in use.
    pub fn is_loading(&self) -> bool {
        self.loaded.load.is_some()
            && self.loaded.ranked(..=Some(Evidence::Started)).next().is_some()
    }

    /// Whether a restart is left to try if the reload has failed.
    pub fn has_fallback(&self) -> bool {
        let is_trusted = self.probes.iter().all(|probes| probes.trust != Trust::Lost);
        self.config.restart && !self.attempt.restarted && (is_trusted || self.loaded.is_behind())
    }

    pub fn has_action(&self) -> bool {
        self.config.load_mode == LoadMode::OnReload || self.config.restart
    }

    pub fn wants_reload(&self) -> bool {
        let mut behind = self.loaded.ranked(BEHIND);
        self.config.load_mode == LoadMode::OnReload
            && self.history.is_valid()
            && (self.mismatch().is_some() || behind.any(|row| !is_start_only(&self.config, row)))
    }

    /// Whether the process lacks a file that no reload delivers.
    pub fn needs_start(&self) -> bool {
        !self.config.start_only.is_empty()
            && self.loaded.ranked(BEHIND).any(|row| is_start_only(&self.config, row))
    }

    /// Whether the flaw is in a start-only file. The caller passes such files to a child itself,
    /// and so can use their last valid contents.
    pub fn has_flaw_in_start_only(&self) -> bool {
        let Disk::Invalid(problem) = &self.history.disk else { return false };
        let is_inside =
            |path: &std::path::Path| self.config.start_only.iter().any(|it| path.starts_with(it));
        self.history.newest.is_some() && problem.path().is_some_and(is_inside)
    }

    pub fn wants_restart(&self) -> bool {
        let reload_is_left =
            self.config.load_mode == LoadMode::OnReload && self.attempt.failure.is_none();
        // A process that started with these very files would only read them again.
        let is_trusted = self.probes.iter().all(|probes| probes.trust != Trust::Lost);
        let is_contradicted = || self.mismatch().is_some() && !self.loaded.is_as_started();
        let is_needed = self.config.restart
            && !reload_is_left
            && (self.loaded.is_behind() || (is_trusted && is_contradicted()));
        !self.attempt.restarted && (is_needed || self.needs_start())
    }

    /// Whether the validator has yet to accept a revision that an action would deliver.
    pub fn needs_validation(&self) -> bool {
        self.config.validate
            && !matches!(self.attempt.validation, Validation::Accepted)
            && self.history.newest.is_some()
            && (self.lags() || self.is_validated_routinely())
    }

    /// Whether the set is validated even with no action pending. That includes a file that is newer
    /// than the process, since another rule's restart would deliver it.
    pub fn is_validated_routinely(&self) -> bool {
        self.config.validate_always
            || (self.process.is_some()
                && !matches!(self.attempt.validation, Validation::Used)
                && !self.lags()
                && self.loaded.unproven().any(|row| row.evidence == Evidence::Assumed))
    }

    /// Whether the disk holds a change that the validator has never accepted.
    pub fn is_unchecked(&self) -> bool {
        self.needs_validation() && matches!(self.attempt.validation, Validation::Unchecked)
    }

    pub fn refusal(&self) -> Option<&Backoff> {
        let Validation::Refused(refusal) = &self.attempt.validation else { return None };
        self.needs_validation().then_some(refusal)
    }

    /// Why a new process must not read these files.
    pub fn flaw(&self) -> Option<String> {
        self.history.disk.flaw().or_else(|| Some(self.refusal()?.reason.clone()))
    }

    /// Whether to probe now. An answer while a delivery is pending would mislead, except that it
    /// may show a restart to be unnecessary.
    pub fn is_worth_probing(&self) -> bool {
        let has_failed = self.attempt.failure.is_some() || self.attempt.restarted;
        let awaits_delivery = || match self.config.load_mode {
            LoadMode::OnReload => self.loaded.is_behind(),
            _ => self.config.restart && self.loaded.is_surely_behind(),
        };
        self.probes.is_some()
            && self.history.is_read()
            && self.history.newest.is_some()
            && (has_failed || !awaits_delivery())
    }

    /// The newest revision, if it has worked in the present process and is not the last good yet.
    pub fn new_good(&self) -> Option<(Digest, Option<InstanceId>)> {
        let good = (self.history.newest.as_ref()?.digest, self.process.clone());
        let least = if self.probes.is_some() { Evidence::Unchanged } else { Evidence::Sent };
        let has_worked = self.last_good.as_ref() != Some(&good)
            && self.history.is_valid()
            && !self.lags()
            && self.loaded.ranked(..Some(least)).next().is_none();
        has_worked.then_some(good)
    }

    pub fn quiet_at(&self, settle: Duration) -> Option<Instant> {
        self.burst.map(|burst| burst.settled(settle))
    }

    /// The earliest time for a reload, apart from the rule's interval.
    pub fn reload_at(&self, settle: Duration) -> Option<Instant> {
        let quiet = self.quiet_at(settle).filter(|_| !self.attempt.is_whole);
        let retries = self.attempt.failure.iter().chain(self.refusal()).map(|it| it.retry);
        quiet.max(self.splay_ends).max(retries.max())
    }
}

fn is_start_only(config: &SetConfig, row: &Row) -> bool {
    config.start_only.iter().any(|path| row.path.starts_with(path))
}

/// A process loads for at least this long after its start, and until it is ready.
const START_TIME: Duration = Duration::from_millis(500);
/// A process loads for this long after a reload, or until the probes have judged it.
const RELOAD_TIME: Duration = Duration::from_secs(2);
/// After this many rewrites with the same contents, assume that the program makes them itself.
/// Acting on them would never end.
const MOST_REWRITES: u64 = 2;
