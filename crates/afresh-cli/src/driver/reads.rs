//! Watches for reads of the files after a reload, which tell a refusal from a reload that was ignored.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use afresh_core::{Digest, Reads, Root};
use afresh_rules::{Event, Reading};
use tokio::time::sleep;

use crate::blocking;

/// Of a rule's last reload, or of a stage whose process is gone.
#[derive(Default)]
pub struct ReadWatch {
    watch: RefCell<Option<Watch>>,
    /// What the machine has yet to hear.
    news: RefCell<Option<Event>>,
    /// How many of our own commands run, whose reads say nothing.
    commands: Cell<usize>,
}

/// What to watch.
pub struct Request {
    pub set: usize,
    pub revision: Digest,
    pub paths: Vec<PathBuf>,
    pub root: Option<Root>,
}

struct Watch {
    set: usize,
    revision: Digest,
    reads: Reads,
    since: Instant,
}

impl ReadWatch {
    /// Call it just before the reload.
    pub async fn begin(&self, Request { set, revision, paths, root }: Request) {
        self.end();
        match blocking::promptly(move || afresh_core::watch_reads(paths, root)).await.flatten() {
            Some(reads) => {
                self.watch.replace(Some(Watch { set, revision, reads, since: Instant::now() }));
            }
            None => _ = self.news.replace(Some(Event::Read(set, revision, Reading::Unknown))),
        }
    }

    pub fn is_watching(&self, revision: Digest) -> bool {
        self.watch.borrow().as_ref().is_some_and(|watch| watch.revision == revision)
    }

    pub fn end(&self) {
        self.watch.take();
    }

    pub fn news(&self) -> Option<Event> {
        self.collect(Reading::ByTarget);
        self.news.take()
    }

    /// Runs a reload command that is not the target's own program.
    pub async fn beside_reload<T>(&self, command: impl Future<Output = T>) -> T {
        let result = self.muted(command).await;
        self.collect(Reading::ByCommand);
        result
    }

    /// Runs a validator or a probe, and forgets what was read meanwhile.
    pub async fn ignoring<T>(&self, command: impl Future<Output = T>) -> T {
        let result = self.muted(command).await;
        self.watch.borrow_mut().as_mut().map(|watch| watch.reads.take().is_some());
        result
    }

    /// Gives the target time to read the files, before a command that would hide that.
    pub async fn await_target(&self, limit: Duration) {
        let is_early = |watch: &Watch| watch.since.elapsed() < limit.min(HEAD_START);
        while self.watch.borrow().as_ref().is_some_and(is_early) {
            sleep(Duration::from_millis(5)).await;
            self.collect(Reading::ByTarget);
        }
    }

    async fn muted<T>(&self, command: impl Future<Output = T>) -> T {
        self.collect(Reading::ByTarget);
        self.commands.update(|count| count + 1);
        let _running = Running(&self.commands);
        command.await
    }

    fn collect(&self, by: fn(PathBuf) -> Reading) {
        let mut slot = self.watch.borrow_mut();
        let Some(watch) = slot.as_mut().filter(|_| self.commands.get() == 0) else { return };
        let Some(reading) = watch.reads.take().map(Path::to_owned).map(by) else { return };
        let is_final = matches!(reading, Reading::ByTarget(_));
        self.news.replace(Some(Event::Read(watch.set, watch.revision, reading)));
        slot.take_if(|_| is_final);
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
