//! Derives evidence for each file from whether the process has read it.

use std::path::{Path, PathBuf};
use std::time::Instant;

use afresh_core::Digest;

use super::usage::{MOST_WATCHED, Mark};
use crate::set::{Evidence, Row, Set};
use crate::{LoadMode, Opener, ReadBy, Revision};

impl Set {
    /// The files whose reads would show that a reload was not ignored: those that may have changed.
    /// A program that stops at an earlier bad config never gets to a new certificate.
    pub fn reload_watch_paths(&self) -> Vec<PathBuf> {
        let has_unproven = self.loaded.unproven().any(|row| row.disk.is_some());
        let rows = self.loaded.ranked(..).take_while(|row| !(has_unproven && row.is_proven()));
        let files = rows.filter_map(|row| row.disk.as_ref()).take(MOST_WATCHED);
        files.map(|file| file.path.to_path_buf()).collect()
    }

    /// Notes a read during a reload. It also counts for every later reload of the same revision.
    pub fn was_read(&mut self, revision: Digest, reading: ReadBy) {
        if self.history.newest.as_ref().is_none_or(|newest| newest.digest != revision) {
            return;
        }
        match (&reading, &mut self.attempt.read_files) {
            (ReadBy::Target(path) | ReadBy::Command(path), files) => {
                files.paths.insert(path.clone());
                self.apply_read(path);
            }
            (ReadBy::Unknown, files) => files.has_gaps = true,
        }
        if !matches!(self.attempt.read, Some(ReadBy::Target(_))) {
            self.attempt.read = Some(reading);
        }
    }

    /// Whether the opens of the files are followed through the life of the process.
    pub fn is_traced(&self) -> bool {
        self.probes.is_some() && self.config.load_mode == LoadMode::OnReload
    }

    pub fn was_opened(&mut self, path: &Path, by: Opener, now: Instant) {
        let Some(probes) = &mut self.probes else { return };
        probes.usage.opened(path, by, now);
        self.loaded.edit_path(path, |row| {
            if row.evidence == Evidence::Unused && by == Opener::Program {
                row.evidence = Evidence::Read;
            }
        });
    }

    /// Marks the files that were added. Call this before `history` is updated with `new`.
    pub(in crate::set) fn trace(&mut self, new: &Revision) {
        let is_traced = self.is_traced();
        let (Some(probes), Some(old)) = (&mut self.probes, &self.history.newest) else { return };
        probes.usage.files_changed(probes.has_matched);
        let (mut come, mut replaced) = (Vec::new(), Vec::new());
        for (was, is) in new.differences(Some(old)) {
            match (was, is) {
                (None, Some(is)) if self.loaded.row(&is.path).is_none() => come.push(is),
                (_, Some(is)) if was.is_none_or(|was| was.digest != is.digest) => replaced.push(is),
                _ => {}
            }
        }
        let has_left = old.files.len() + come.len() != new.files.len();
        if has_left || replaced.iter().any(|it| probes.usage.mark(&it.path) == Some(Mark::Copy)) {
            let is_same = |path: &Path| replaced.iter().all(|file| *file.path != *path);
            let has_row = |path: &Path| self.loaded.row(path).is_some();
            probes
                .usage
                .retain(|path, mark| has_row(path) && (mark != Mark::Copy || is_same(path)));
        }
        for (index, file) in come.into_iter().enumerate() {
            let is_copy = index < MOST_COPIES
                && file.facts.is_some()
                && old.files.iter().any(|other| other.digest == file.digest);
            if is_copy || is_traced {
                probes.usage.set(&file.path, if is_copy { Mark::Copy } else { Mark::New });
            }
        }
    }

    pub(in crate::set) fn apply_reads(&mut self) {
        if self.loaded.is_proven() {
            return;
        }
        for path in Vec::from_iter(self.attempt.read_files.paths.iter().cloned()) {
            self.apply_read(&path);
        }
        if let Some(probes) = self.probes.as_mut().filter(|_| self.attempt.has_worked) {
            for path in
                Vec::from_iter(probes.usage.marked(|it| it == Mark::New).map(Path::to_owned))
            {
                probes.usage.set(&path, Mark::Unread);
            }
        }
        // The program may yet read a file for the first time.
        let is_over = self.attempt.has_worked || self.loaded.load.is_none();
        for path in Vec::from_iter(self.unused().map(|row| row.path.clone()).filter(|_| is_over)) {
            self.loaded.edit_path(&path, |row| row.evidence = Evidence::Unused);
        }
    }

    /// The unproven files that the process does not use: those that it has never read, and those
    /// that were added and removed without being loaded.
    pub fn unused(&self) -> impl Iterator<Item = &Row> {
        self.probes.iter().flat_map(|probes| {
            let usage = &probes.usage;
            let paths = usage.marked(|mark| matches!(mark, Mark::Unread | Mark::New | Mark::Copy));
            let is_unread = |row: &Row| {
                usage.is_complete()
                    && usage.mark(&row.path) == Some(Mark::Unread)
                    && row.evidence == Evidence::Sent
            };
            let rows = paths.filter_map(|path| self.loaded.row(path));
            rows.filter(move |row| {
                !row.is_behind() && !row.is_proven() && (row.disk.is_none() || is_unread(row))
            })
        })
    }

    /// Whether the process was watched, and has never opened the file.
    pub fn never_read(&self, path: &Path) -> bool {
        let usage = self.probes.as_ref().map(|probes| &probes.usage);
        usage.is_some_and(|it| it.is_complete() && it.mark(path) == Some(Mark::Unread))
    }

    /// Whether the process read this changed file at its start, but not in a reload that worked.
    pub(super) fn is_skipped(&self, row: &Row) -> bool {
        let mark = || self.probes.as_ref()?.usage.mark(&row.path);
        row.rank() == Some(Evidence::Sent)
            && row.disk.is_some()
            && !self.attempt.read_files.has_gaps
            && match mark() {
                Some(Mark::AtStart) => self.attempt.has_worked,
                mark => mark == Some(Mark::OnlyAtStart),
            }
    }

    fn apply_read(&mut self, path: &Path) {
        let has_worked = self.attempt.has_worked;
        self.loaded.edit_path(path, |row| {
            // A program that was asked to take a config may keep parts of the old one.
            let is_material = row.disk.as_ref().is_some_and(|file| file.facts.is_some());
            match row.rank() {
                Some(Evidence::Sent | Evidence::Read) if has_worked && is_material => {
                    row.evidence = Evidence::Accepted
                }
                Some(Evidence::Sent) => row.evidence = Evidence::Read,
                _ => {}
            }
        });
        let usage = self.probes.as_mut().map(|probes| &mut probes.usage);
        if let Some(usage) = usage.filter(|usage| usage.mark(path) == Some(Mark::OnlyAtStart)) {
            usage.set(path, Mark::AtStart);
        }
    }
}

/// How many added files are checked for being copies. Each check compares with every file.
const MOST_COPIES: usize = 16;
