//! Watches for reads of the files: after a reload, and through the life of the process.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use afresh_core::{Digest, Reads, Root};
use afresh_rules::{Event, Opener, ReadBy, Time};
use tokio::time::sleep;

use super::now;
use crate::blocking;

#[derive(Default)]
pub struct ReadWatch {
    /// The watch for the last reload, or for a stage whose process is gone.
    reload: RefCell<Option<Reload>>,
    trace: RefCell<Option<Watch>>,
    /// Events that the machine has not been given yet.
    events: RefCell<Vec<(Event, Time)>>,
    /// How many of our own commands are running. Their reads are no evidence.
    commands: Cell<usize>,
}

/// What to watch.
pub struct Files {
    /// The paths by which the machine knows the files.
    pub paths: Vec<PathBuf>,
    /// The path at which the target opens each file.
    pub places: Vec<PathBuf>,
    pub root: Option<Root>,
}

pub struct Request {
    pub set: usize,
    pub revision: Digest,
    pub files: Files,
}

struct Watch {
    paths: Vec<PathBuf>,
    reads: Reads,
}

struct Reload {
    set: usize,
    revision: Digest,
    watch: Watch,
    /// When the reload began. `None` once the target has read a file.
    unread_since: Option<Instant>,
}

/// Who opened the files since the last collection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Readers {
    Target,
    ReloadCommand,
    OtherCommand,
}

impl ReadWatch {
    /// Call it just before the reload.
    pub async fn begin(&self, Request { set, revision, files }: Request) {
        self.end();
        match Watch::of(files).await {
            Some(watch) => {
                let unread_since = Some(Instant::now());
                self.reload.replace(Some(Reload { set, revision, watch, unread_since }));
            }
            None => self.push_event(Event::Read(set, revision, ReadBy::Unknown)),
        }
    }

    pub fn is_watching(&self, revision: Digest) -> bool {
        self.reload.borrow().as_ref().is_some_and(|reload| reload.revision == revision)
    }

    pub fn end(&self) {
        self.reload.take();
    }

    /// Replaces the trace without a gap. `files` is `None` if they cannot be watched.
    pub async fn trace(&self, files: Option<Files>) {
        let watch = match files {
            Some(files) => Watch::of(files).await,
            None => None,
        };
        self.collect_trace(if self.commands.get() > 0 { Opener::Unclear } else { Opener::Program });
        self.push_event(Event::Tracing(watch.as_ref().map(|watch| watch.paths.clone())));
        self.trace.replace(watch);
    }

    pub fn take_events(&self) -> Vec<(Event, Time)> {
        self.collect(Readers::Target);
        self.events.take()
    }

    /// Runs a reload command that is not the target's own program.
    pub async fn beside_reload<T>(&self, command: impl Future<Output = T>) -> T {
        let result = self.run_command(command).await;
        self.collect(Readers::ReloadCommand);
        result
    }

    /// Runs a validator or a probe, and discards the reads made meanwhile.
    pub async fn ignoring<T>(&self, command: impl Future<Output = T>) -> T {
        let result = self.run_command(command).await;
        self.collect(Readers::OtherCommand);
        result
    }

    /// Gives the target time to read the files, before we run a command whose reads would mask
    /// that.
    pub async fn await_target(&self, limit: Duration) {
        let is_early = |since: Instant| since.elapsed() < limit.min(HEAD_START);
        while self.reload.borrow().as_ref().and_then(|it| it.unread_since).is_some_and(is_early) {
            sleep(Duration::from_millis(5)).await;
            self.collect(Readers::Target);
        }
    }

    async fn run_command<T>(&self, command: impl Future<Output = T>) -> T {
        self.collect(Readers::Target);
        self.commands.update(|count| count + 1);
        let _running = Running(&self.commands);
        command.await
    }

    fn collect(&self, readers: Readers) {
        if self.commands.get() > 0 && readers != Readers::OtherCommand {
            return;
        }
        self.collect_trace(if readers == Readers::Target {
            Opener::Program
        } else {
            Opener::Unclear
        });
        let Some(reload) = &mut *self.reload.borrow_mut() else { return };
        let readings = match (reload.watch.take(), readers) {
            (None, _) => vec![ReadBy::Unknown],
            (_, Readers::OtherCommand) => Vec::new(),
            (Some(paths), Readers::ReloadCommand) => paths.map(ReadBy::Command).collect(),
            (Some(paths), Readers::Target) => paths.map(ReadBy::Target).collect(),
        };
        reload.unread_since.take_if(|_| readers == Readers::Target && !readings.is_empty());
        readings
            .into_iter()
            .for_each(|it| self.push_event(Event::Read(reload.set, reload.revision, it)));
    }

    fn collect_trace(&self, by: Opener) {
        match self.trace.borrow_mut().as_mut().map(Watch::take) {
            Some(Some(paths)) => paths.for_each(|path| self.push_event(Event::Opened(path, by))),
            Some(None) => self.push_event(Event::Tracing(None)),
            None => {}
        }
    }

    fn push_event(&self, event: Event) {
        self.events.borrow_mut().push((event, now()));
    }
}

impl Watch {
    async fn of(Files { paths, places, root }: Files) -> Option<Self> {
        let reads = match places.is_empty() {
            true => Reads::default(),
            false => {
                blocking::run_with_timeout(move || afresh_core::watch_reads(places, root)).await??
            }
        };
        Some(Self { paths, reads })
    }

    /// The files that were opened since the last call. `None` if the kernel has dropped events.
    fn take(&mut self) -> Option<impl Iterator<Item = PathBuf>> {
        Some(self.reads.take()?.into_iter().map(|index| self.paths[index].clone()))
    }
}

struct Running<'a>(&'a Cell<usize>);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}

/// As long as a reload counts as loading.
const HEAD_START: Duration = Duration::from_secs(2);
