//! Keeps the watches for reads on the files that the machine asks about.

use std::path::PathBuf;

use super::Task;
use crate::driver::files::Rooting;
use crate::driver::reads::{Files, Request};

impl Task {
    pub(super) fn forward_reads(&self) {
        self.work
            .reads
            .take_events()
            .into_iter()
            .for_each(|(event, time)| self.handle_event(event, time));
    }

    pub(super) fn trace(&mut self) {
        let epoch = self.machine().tracing_epoch();
        if std::mem::replace(&mut self.tracing_epoch, epoch) == epoch {
            return;
        }
        // With `--in-target`, the next process has a different root.
        let is_in_reach = !self.work.rule.in_target
            || (self.files.rooting == Rooting::Rooted && !self.machine().activity().is_restarting);
        let files = is_in_reach.then(|| self.target_files(self.machine().traced_paths()));
        self.work.is_tracing.send_replace(false);
        self.lanes.trace.run_unanswered(self.work.clone().trace(files));
    }

    pub(super) fn watch_for_starts(&mut self) {
        let work = self.work.clone();
        let Some(revision) = self.machine().newest_of(0).map(|it| it.digest) else { return };
        if !work.reads.is_watching(revision) && !self.lanes.reads.is_busy() {
            let files = self.target_files(self.machine().reload_watch_paths(0));
            let request = Request { set: 0, revision, files };
            self.lanes.reads.run_unanswered(async move { work.reads.begin(request).await });
        }
    }

    pub(super) fn target_files(&self, paths: Vec<PathBuf>) -> Files {
        let places_of = |path: PathBuf| {
            let (own, stage) = (vec![path.clone()], self.work.rule.stage.as_ref());
            let places = stage.map(|stage| stage.paths(&own)).unwrap_or(own);
            places.into_iter().map(move |place| (path.clone(), place))
        };
        let (paths, places) = paths.into_iter().flat_map(places_of).unzip();
        Files { paths, places, root: self.files.root.clone() }
    }
}
