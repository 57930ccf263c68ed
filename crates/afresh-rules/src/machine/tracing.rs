//! Decides when opens of the files are watched: from before a process starts, until it has read
//! them. Only a set with a reload is traced, and it is its rule's only set.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Machine;
use crate::set::Verdict;
use crate::time::Alarm;
use crate::{Opener, TargetKind};

impl Machine {
    /// Changes whenever the caller has to set up its watch again. `None` if there is nothing to
    /// trace.
    pub fn tracing_epoch(&self) -> Option<u64> {
        let set =
            self.sets.first().filter(|set| set.is_traced() && set.history.newest.is_some())?;
        Some(set.probes.as_ref()?.usage.epoch)
    }

    /// The files whose opens the caller should report as [`Event::Opened`](crate::Event::Opened).
    pub fn traced_paths(&self) -> Vec<PathBuf> {
        let traced =
            self.sets.first().and_then(|it| it.probes.as_ref().zip(it.history.newest.as_ref()));
        traced.map(|(probes, revision)| probes.usage.paths(revision)).unwrap_or_default()
    }

    pub(super) fn tracing(&mut self, paths: Option<Vec<PathBuf>>, now: Instant) {
        if let Some(probes) = self.sets.first_mut().and_then(|set| set.probes.as_mut()) {
            probes.usage.watching(paths, now);
        }
    }

    pub(super) fn opened(&mut self, path: &Path, by: Opener, now: Instant) {
        self.sets.iter_mut().take(1).for_each(|set| set.was_opened(path, by, now));
    }

    pub(super) fn trace(&mut self, alarm: &mut Alarm) {
        let is_absent = self.config.target != TargetKind::None && self.target.process.is_none();
        let old = self.restart.as_ref().and_then(|restart| restart.old.as_ref());
        let is_leaving = old.is_some() && old == self.target.id();
        let Some(set) = self.sets.first_mut().filter(|set| set.is_traced()) else { return };
        let serves = set.loaded.load.is_none() && set.verdict() == Some(&Verdict::Match);
        let Some(usage) = set.probes.as_mut().map(|probes| &mut probes.usage) else { return };
        usage.expect_start(is_absent || is_leaving);
        if serves {
            usage.end_start();
        }
        // An open gets the time of the next wake-up. Wake often, so that an old open is not
        // attributed to the new process.
        if usage.expects_start() {
            alarm.reached(alarm.now + Duration::from_secs(1));
        }
    }
}
