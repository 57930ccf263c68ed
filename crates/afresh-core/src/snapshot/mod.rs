//! Takes all files of a set from one generation, and reads only those that changed.
//!
//! A scan reads the files, then checks again every path that it relied on. If any has changed, the
//! scan is repeated.

mod audit;
mod file;
mod names;
mod order;
mod pass;
mod registrar;
mod request;
mod resolver;
mod secret;
mod state;
mod stored;

use std::path::{Path, PathBuf};

pub use file::File;
pub use order::path_order;
use pass::{Pass, PassOutcome};
pub(crate) use registrar::{NoWatches, WatchRegistrar};
pub(crate) use request::{Depth, Request};
use state::Rewrite;
pub(crate) use state::Snapshot;
pub use stored::StoredFile;
pub(crate) use stored::restore_files;
#[cfg(target_os = "linux")]
pub(crate) use {names::is_member, registrar::Interest};

use crate::disk::Disk;
use crate::spec::Spec;

/// Watches files for opens by other processes. Paths that lead nowhere are left out.
///
/// `None` if the kernel has no watch to spare. A hung mount blocks it.
#[cfg(target_os = "linux")]
pub fn watch_reads(paths: Vec<PathBuf>, root: Option<crate::Root>) -> Option<crate::Reads> {
    let (disk, mut resolver) = (Disk::new(root), resolver::PathResolver::default());
    let files = paths.into_iter().enumerate().filter_map(|(index, path)| {
        let full = disk.start().join(&path);
        let (resolved, stamp) =
            resolver.resolve(&disk, &mut NoWatches, &resolver::ResolvedPath::top(), &full).ok()?;
        stamp.kind.is_file().then_some((index, resolved.real, stamp.identity))
    });
    crate::Reads::of(&disk, files)
}

/// Keeps the snapshot of one set up to date.
pub(crate) struct Scanner {
    pub spec: Spec,
    pub disk: Disk,
    snapshot: Snapshot,
    /// The snapshot does not mix generations, so the next scan may update it incrementally.
    is_consistent: bool,
    differs: bool,
    /// Files that the last scan found rewritten with the same contents.
    rewrites: Vec<Rewrite>,
}

impl Scanner {
    pub fn new(mut spec: Spec) -> Self {
        let disk = Disk::new(spec.root.take());
        let (snapshot, rewrites) = Default::default();
        Self { spec, disk, snapshot, is_consistent: false, differs: true, rewrites }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn has_scanned(&self) -> bool {
        !self.snapshot.entries.is_empty() || self.snapshot.problem.is_some()
    }

    /// Whether the snapshot may have changed since the last call.
    pub fn take_difference(&mut self) -> bool {
        std::mem::take(&mut self.differs)
    }

    /// Updates the snapshot. If it may mix generations, returns the path that kept changing.
    pub fn scan(
        &mut self,
        request: &Request,
        registrar: &mut dyn WatchRegistrar,
    ) -> Result<(), PathBuf> {
        self.rewrites = Vec::new();
        let mut result = Ok(());
        if !(std::mem::take(&mut self.is_consistent) && self.update(request, registrar)) {
            for _ in 0..ATTEMPTS {
                result = self.rescan(request, registrar);
                if result.is_ok() {
                    break;
                }
            }
        }
        self.is_consistent = result.is_ok();
        result
    }

    /// Makes the next scan look again at the files that the last scan found rewritten but
    /// unchanged. Returns their real paths.
    pub fn reopen_rewrites(&mut self) -> Vec<PathBuf> {
        let entries = &mut self.snapshot.entries;
        let reopen = |Rewrite { key, before }| {
            let entry = entries.get_mut(&key)?;
            entry.modified = entry.modified.min(before);
            Some(entry.real.to_path_buf())
        };
        std::mem::take(&mut self.rewrites).into_iter().filter_map(reopen).collect()
    }

    /// Confirms a small snapshot, or updates a large one in place. Returns false if a full scan is
    /// needed.
    fn update(&mut self, request: &Request, registrar: &mut dyn WatchRegistrar) -> bool {
        if !self.snapshot.is_large() {
            return !registrar.has_gaps() && self.is_quiet(request);
        }
        match request.depth {
            Depth::Hinted => self.patch(request, registrar),
            Depth::Full => false,
            Depth::Content if registrar.has_gaps() => false,
            _ if audit::changed_listing(&self.disk, &self.spec, &self.snapshot).is_some() => false,
            depth => {
                let mut touched = request.touched.clone();
                touched.extend(audit::files_to_reread(&self.disk, &self.snapshot, depth));
                let busy_files = request.busy_files.clone();
                self.patch(&Request { depth, touched, busy_files, ..*request }, registrar)
            }
        }
    }

    /// Whether `request` is a poll that finds nothing. Most are, so this takes the fewest calls.
    fn is_quiet(&self, request: &Request) -> bool {
        let Self { spec, disk, snapshot, .. } = self;
        let trusts_watches = spec.events && request.depth == Depth::Stat;
        matches!(request.depth, Depth::Stat | Depth::Content)
            && request.touched.is_empty()
            // A stage copies access control lists, which only a full scan reads.
            && !spec.is_staged
            && audit::is_current(disk, spec, snapshot, request.depth, trusts_watches)
    }

    /// Reads only the touched files. Returns false if a full scan is needed.
    fn patch(&mut self, request: &Request, registrar: &mut dyn WatchRegistrar) -> bool {
        if self.snapshot.problem.is_some() {
            return false;
        }
        let outcome = self.pass(request, registrar).touched();
        self.differs |= outcome.as_ref().is_none_or(|outcome| outcome.differs);
        outcome.is_some() && self.moved_hop(request).is_none()
    }

    fn rescan(
        &mut self,
        request: &Request,
        registrar: &mut dyn WatchRegistrar,
    ) -> Result<(), PathBuf> {
        let outcome = self.pass(request, registrar).everything();
        self.differs |= outcome.differs;
        if let Some(path) = outcome.moved {
            return Err(path);
        }
        if let Some(path) = self.moved_hop(request) {
            return Err(path.to_owned());
        }
        // A snapshot equal to the previous one is consistent too. Small sets are still checked
        // again, since a write may have come just before the inode's watch was added.
        if !self.differs && self.snapshot.is_large() {
            return Ok(());
        }
        let Snapshot { entries, resolver, .. } = &self.snapshot;
        let mut moved = entries
            .values()
            .filter(|entry| !resolver.has_visited(&entry.real) && !request.is_busy(&entry.real))
            .filter(|entry| self.disk.stat(&entry.real) != Ok(entry.stamp))
            .map(|entry| entry.real.to_path_buf());
        if !self.snapshot.is_large() {
            let changed_listing = audit::changed_listing(&self.disk, &self.spec, &self.snapshot);
            let changed_listing = changed_listing.map(|listing| listing.resolved.real.clone());
            return moved.next().or(changed_listing).map_or(Ok(()), Err);
        }
        // In a large set some file may always be changing, so read again only the ones that
        // changed.
        let rest = Request { touched: moved.collect(), ..Request::default() };
        match rest.touched.iter().next() {
            Some(path) if !self.patch(&rest, registrar) => Err(path.clone()),
            _ => Ok(()),
        }
    }

    fn moved_hop(&self, request: &Request) -> Option<&Path> {
        self.snapshot.resolver.moved(&self.disk, |real| request.is_busy(real))
    }

    fn pass<'a>(
        &'a mut self,
        request: &'a Request,
        registrar: &'a mut dyn WatchRegistrar,
    ) -> Pass<'a> {
        let Self { spec, disk, snapshot, rewrites, .. } = self;
        Pass { spec, disk, registrar, request, snapshot, rewrites, outcome: PassOutcome::default() }
    }
}

const ATTEMPTS: usize = 3;

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::digest::Digest;
    use crate::spec::{Input, Role};

    #[test]
    fn a_poll_finds_each_kind_of_change_without_events() {
        let changes = [
            "echo two >one/file",
            "echo new >one/other",
            "rm one/file",
            "ln -sfn two link",
            "mv one old && mv two one",
            "echo late >optional",
            "echo found >nowhere",
        ];
        for change in changes {
            for depth in [Depth::Stat, Depth::Content] {
                let dir = tempfile::tempdir().unwrap();
                let sh = |script| {
                    let mut shell = std::process::Command::new("sh");
                    afresh_testkit::process::stdout_of(
                        shell.args(["-ec", script]).current_dir(&dir),
                    )
                };
                sh("mkdir one two; echo one >one/file; echo two >two/file; ln -s one link");
                sh("ln -s ../nowhere one/dangling");
                let optional = Input::new(dir.path().join("optional"), Role::Opaque);
                let link = Input::new(dir.path().join("link"), Role::Opaque);
                let spec = Spec::new(vec![link, Input { optional: true, ..optional }]);
                let (mut scanner, poll) =
                    (Scanner::new(spec), Request { depth, ..Request::default() });
                afresh_testkit::wait_until("a quiet poll", || {
                    scanner.scan(&poll, &mut NoWatches).unwrap();
                    !scanner.take_difference() && scanner.is_quiet(&poll)
                });
                sh(change);
                scanner.scan(&poll, &mut NoWatches).unwrap();
                assert!(scanner.take_difference(), "{change}, at {depth:?}");
            }
        }
    }

    #[test]
    fn a_full_read_finds_what_stat_hides() {
        for files in [1, 200] {
            let dir = tempfile::tempdir().unwrap();
            (0..files).for_each(|n| fs::write(dir.path().join(n.to_string()), "old").unwrap());
            let mut scanner = Scanner::new(Spec::new(vec![Input::new(dir.path(), Role::Opaque)]));
            scanner.scan(&Request::default(), &mut NoWatches).unwrap();

            // As on a file system whose times stand still.
            let entry = scanner.snapshot.entries.values_mut().next().unwrap();
            fs::write(&entry.real, "new").unwrap();
            (entry.stamp, entry.is_racy) = (scanner.disk.stat(&entry.real).unwrap(), false);
            for (depth, content) in [(Depth::Stat, b"old"), (Depth::Content, b"new")] {
                scanner.scan(&Request { depth, ..Request::default() }, &mut NoWatches).unwrap();
                assert_eq!(scanner.snapshot.files().next().unwrap().digest(), Digest::of(content));
            }
        }
    }
}
