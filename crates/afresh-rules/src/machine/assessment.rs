//! Assesses a rule once, without acting, as `afresh check` does.

use std::time::Instant;

use super::Machine;
use crate::set::{Evidence, Set, Verdict};
use crate::status::Problem;
use crate::time::{Alarm, timestamp};
use crate::{Disk, LoadMode, Time};

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Ok,
    Unknown,
    Warning,
    Critical,
}

impl Machine {
    /// The rule's worst severity, with a message that explains it.
    pub fn assess(&self, time: Time) -> (Severity, String) {
        let problems = self.problems(&mut Alarm { now: time.instant, next: None }, time);
        let severity =
            |it: &Problem| if it.is_failure() { Severity::Critical } else { Severity::Warning };
        let problems =
            problems.iter().map(|it| (severity(it), format!("{}: {}", it.kind, it.message)));
        let absence = self
            .target
            .absence
            .iter()
            .map(|(reason, _)| (Severity::Critical, format!("down: {reason}")));
        let sets = self
            .sets
            .iter()
            .flat_map(|set| [self.assess_set(set, time), self.assess_dates(set, time)]);
        // Of equal severities, `max_by_key` takes the last.
        let all = sets.flatten().chain(problems).chain(absence);
        all.max_by_key(|(severity, _)| *severity)
            .unwrap_or((Severity::Ok, "it has no files".into()))
    }

    /// Whether a probe has shown that the files are in use.
    pub fn is_probed(&self) -> bool {
        self.sets.iter().any(|set| matches!(set.verdict(), Some(Verdict::Match)))
    }

    /// When the next batch of leaves is probed, if a large set still has some that were never
    /// probed.
    pub fn next_batch(&self) -> Option<Instant> {
        let next = |set: &Set| {
            let (probes, revision) = (set.probes.as_ref()?, set.history.newest.as_ref()?);
            let goes_on = probes.verdict == Some(Verdict::Match) && probes.round.is_first(revision);
            probes.next.filter(|_| goes_on && set.is_worth_probing())
        };
        self.sets.iter().filter_map(next).min()
    }

    fn assess_set(&self, set: &Set, time: Time) -> Option<(Severity, String)> {
        if let Some(flaw) = set.flaw() {
            return Some(match set.history.disk {
                Disk::Unread | Disk::Unreadable(_) => (Severity::Unknown, flaw),
                Disk::NotReady { .. } => (Severity::Warning, format!("pending: {flaw}")),
                ref disk if disk.suspicion().is_some() => {
                    (Severity::Warning, format!("held: {flaw}"))
                }
                _ => (Severity::Critical, format!("invalid: {flaw}")),
            });
        }
        let started = self.target.process.as_ref().map(|process| process.started);
        let unproven = set.loaded.unproven().find(|row| {
            row.is_behind()
                || (row.evidence == Evidence::Assumed
                    && started.is_some_and(|it| row.since.touched > it))
        });
        let is_splayed =
            unproven.is_some_and(|row| time.instant < row.since.touched + self.config.pacing.splay);
        let unproven = unproven.map(|row| row.path.display());
        let stale = |reason| match self
            .closed_window()
            .filter(|_| set.config.load_mode == LoadMode::AtStart)
        {
            Some(hold) => (Severity::Warning, format!("pending: {reason}; {}", hold.reason())),
            None => (Severity::Critical, format!("stale: {reason}")),
        };
        Some(match (set.verdict(), unproven) {
            (Some(Verdict::Mismatch(reason) | Verdict::Refused(reason)), _) => {
                stale(reason.clone())
            }
            (_, Some(path)) if set.loaded.is_surely_behind() && is_splayed => (
                Severity::Warning,
                format!("pending: {path} has changed, and may wait for --splay"),
            ),
            (_, Some(path)) if set.loaded.is_surely_behind() => {
                stale(format!("{path} has changed, and has not been delivered"))
            }
            (Some(Verdict::Unknown(reason)), _) if reason != crate::set::NO_PROBE => {
                (Severity::Unknown, format!("unverified: {reason}"))
            }
            (Some(Verdict::Match), _) if set.loaded.is_proven() => (Severity::Ok, "current".into()),
            (Some(Verdict::Match), _) => {
                (Severity::Ok, "valid, and in use as far as the probes can see".into())
            }
            (_, Some(path)) => (
                Severity::Warning,
                format!(
                    "unverified: {path} is newer than the process; a --verify probe, or the --state-dir of the afresh that delivers it, would show whether it is in use"
                ),
            ),
            _ if started.is_some() && set.loaded.is_proven() => {
                (Severity::Ok, "valid, and unchanged since the process started".into())
            }
            _ => (Severity::Ok, "valid; no probe shows what is in use".into()),
        })
    }

    /// Checks the expiry of the certificates on disk, if no revision is known to be in use.
    fn assess_dates(&self, set: &Set, time: Time) -> Option<(Severity, String)> {
        let files =
            set.history.newest.iter().filter(|_| set.in_use.is_none()).flat_map(|it| &it.files);
        let leaves = files.filter(|file| file.is_leaf_file());
        let (validity, path) =
            leaves.filter_map(|it| Some((it.validity()?, &it.path))).min_by_key(|it| it.0.1)?;
        let (path, date) = (path.display(), timestamp(validity.1));
        (self.expiring_from(validity) <= time.wall)
            .then(|| (Severity::Warning, format!("expiring: {path} expires at {date}; renew it")))
    }
}
