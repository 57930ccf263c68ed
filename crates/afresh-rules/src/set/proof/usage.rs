//! Which files the process has opened, if afresh has watched it since it started.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::{Opener, Revision};

#[derive(Default)]
pub struct Usage {
    /// Incremented whenever the watch has to be set up again.
    pub epoch: u64,
    /// Nothing is known about a file that has no mark.
    marks: HashMap<PathBuf, Mark>,
    start: Start,
    /// For the process that is about to start.
    next: Option<Expected>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Not opened since the process started. For a file that was added later: not opened, even by a
    /// reload that worked.
    Unread,
    /// Not opened since it was added. The program may not have reached it yet.
    New,
    /// Opened while the process was starting, but possibly by a command that afresh ran.
    Doubtful,
    /// Opened while the process was starting.
    AtStart,
    /// Opened at the start, but skipped by a reload that worked.
    OnlyAtStart,
    /// Added as a copy of other TLS material in the set, so it holds nothing new for the process.
    Copy,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Start {
    #[default]
    Unwatched,
    UnderWay,
    Watched,
}

#[derive(Default)]
struct Expected {
    since: Option<Instant>,
    /// For each watched file: when a program last opened it, and when one of our commands may have.
    opened: HashMap<PathBuf, [Option<Instant>; 2]>,
}

impl Usage {
    pub fn mark(&self, path: &Path) -> Option<Mark> {
        self.marks.get(path).copied()
    }

    pub fn marked(&self, wanted: impl Fn(Mark) -> bool) -> impl Iterator<Item = &Path> {
        self.marks.iter().filter(move |(_, mark)| wanted(**mark)).map(|(path, _)| &**path)
    }

    pub fn set(&mut self, path: &Path, mark: Mark) {
        if self.marks.len() < 2 * MOST_WATCHED || self.marks.contains_key(path) {
            self.marks.insert(path.to_owned(), mark);
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Path, Mark) -> bool) {
        self.marks.retain(|path, mark| is_kept(path, *mark));
    }

    /// Whether [`Mark::Unread`] means that the program has no use for a file.
    pub fn is_complete(&self) -> bool {
        self.start == Start::Watched
    }

    pub fn expect_start(&mut self, is_expected: bool) {
        if is_expected != self.next.is_some() {
            (self.next, self.epoch) = (is_expected.then(Expected::default), self.epoch + 1);
        }
    }

    pub fn expects_start(&self) -> bool {
        self.next.is_some()
    }

    /// The files to watch.
    pub fn paths(&self, revision: &Revision) -> Vec<PathBuf> {
        let is_open = |mark| matches!(mark, Mark::Unread | Mark::New | Mark::Doubtful);
        let all = revision.files.iter().filter(|_| self.next.is_some()).take(MOST_WATCHED);
        let mut paths = Vec::from_iter(all.map(|it| &*it.path).chain(self.marked(is_open)));
        paths.sort_unstable();
        paths.dedup();
        paths.into_iter().map(Path::to_owned).collect()
    }

    /// `None` if opens may have been missed.
    pub fn watching(&mut self, paths: Option<Vec<PathBuf>>, now: Instant) {
        if paths.is_none() {
            self.marks.retain(|_, mark| !matches!(mark, Mark::Unread | Mark::New));
        }
        if let Some(next) = &mut self.next {
            next.since = Some(now);
            next.opened = paths.into_iter().flatten().map(|path| (path, [None; 2])).collect();
        }
    }

    pub fn opened(&mut self, path: &Path, by: Opener, now: Instant) {
        if let Some(times) = self.next.as_mut().and_then(|next| next.opened.get_mut(path)) {
            times[usize::from(by == Opener::Unclear)] = Some(now);
        }
        match (self.mark(path), self.start, by) {
            (Some(Mark::Unread | Mark::Doubtful), Start::UnderWay, Opener::Program) => {
                self.set(path, Mark::AtStart)
            }
            (Some(Mark::Unread | Mark::Doubtful), Start::UnderWay, _) => {
                self.set(path, Mark::Doubtful)
            }
            (Some(Mark::Unread | Mark::New), ..) => _ = self.marks.remove(path),
            _ => {}
        }
    }

    /// Call this when a file was replaced, which ends its watch. `serves` says that the probes have
    /// matched.
    pub fn files_changed(&mut self, serves: bool) {
        self.epoch += 1;
        // A process that is starting may have opened the new one before it was watched.
        if self.start == Start::UnderWay && !serves {
            self.marks.retain(|_, mark| *mark != Mark::Unread);
        }
        self.next.iter_mut().for_each(|next| *next = Expected::default());
    }

    pub fn started(&mut self, at: Instant) {
        let next = self.next.take().filter(|next| next.since.is_some_and(|since| since <= at));
        let mark = |(path, times): (_, [Option<Instant>; 2])| match times.map(|it| it >= Some(at)) {
            [true, _] => (path, Mark::AtStart),
            [_, true] => (path, Mark::Doubtful),
            _ => (path, Mark::Unread),
        };
        self.start = if next.is_some() { Start::UnderWay } else { Start::Unwatched };
        self.marks = next.into_iter().flat_map(|next| next.opened).map(mark).collect();
        self.epoch += 1;
    }

    /// Ends the start phase, once the process serves or is asked to reload.
    pub fn end_start(&mut self) {
        if self.start == Start::UnderWay {
            // If no open was seen at all, the program's opens may be invisible, as on another
            // mount.
            let has_opened =
                self.marks.values().any(|it| matches!(it, Mark::AtStart | Mark::Doubtful));
            self.start = if has_opened { Start::Watched } else { Start::Unwatched };
            self.marks.retain(|_, mark| has_opened && *mark != Mark::Doubtful);
            self.epoch += 1;
        }
    }
}

/// The most files to watch for opens. Each needs an inotify watch.
pub const MOST_WATCHED: usize = 1000;
