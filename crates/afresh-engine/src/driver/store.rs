//! The record of each rule: `rules/NAME.json` in the state directory.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use afresh_rules::Record;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::blocking;
use crate::state_file::{self, load, save};

/// Writes in the background. A failure logs a warning, and never blocks an action.
pub(super) struct Store {
    path: PathBuf,
    wanted: watch::Sender<Numbered>,
    attempted: watch::Receiver<u64>,
}

impl Store {
    pub fn new(directory: &Path, rule: &str) -> Self {
        let path = path_of(directory, rule);
        let (wanted, queue) = watch::channel((0, Record::default()));
        let (done, attempted) = watch::channel(0);
        tokio::task::spawn_local(write_each(path.clone(), queue, done));
        Self { path, wanted, attempted }
    }

    pub async fn load(&self) -> Option<Record> {
        let path = self.path.clone();
        let Ok(record) = timeout(IO_TIMEOUT, blocking::run(move || load(&path))).await else {
            let path = self.path.display();
            tracing::warn!(
                "{path}: no answer, so afresh assumes that the files on disk are in use; check --state-dir"
            );
            return None;
        };
        // Do not wake the writer, since this record is already on disk.
        self.wanted.send_if_modified(|(_, saved)| {
            *saved = Option::clone(&record).unwrap_or_default();
            false
        });
        record
    }

    /// Queues the record, whether or not the future is awaited. The future is [`Self::flushed`].
    pub fn save(&self, record: Record) -> impl Future<Output = ()> + use<> {
        self.wanted.send_if_modified(|(number, saved)| {
            let differs = *saved != record;
            if differs {
                (*number, *saved) = (*number + 1, record);
            }
            differs
        });
        self.flushed()
    }

    /// Waits until what was saved so far is on disk, has failed, or has taken too long.
    pub fn flushed(&self) -> impl Future<Output = ()> + use<> {
        let (number, mut attempted) = (self.wanted.borrow().0, self.attempted.clone());
        async move { _ = timeout(IO_TIMEOUT, attempted.wait_for(|done| *done >= number)).await }
    }
}

/// Locks the records in `directory` for as long as the returned file is open.
///
/// A conflict only warns: the other afresh may be exiting, and waiting would delay a child's start.
pub(super) fn claim(directory: &Path) -> Option<File> {
    let records = directory.join(RECORDS);
    DirBuilder::new().recursive(true).mode(0o700).create(&records).ok()?;
    let file = File::open(records).ok()?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        tracing::warn!(
            "{}: another afresh keeps its state here, so a restart of either may repeat or miss an \
             action; give each its own --state-dir",
            directory.display()
        );
    }
    Some(file)
}

async fn write_each(path: PathBuf, mut queue: watch::Receiver<Numbered>, done: watch::Sender<u64>) {
    let mut failing = false;
    loop {
        tokio::select! {
            changed = queue.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(RETRY), if failing => {}
        }
        let (number, record) = queue.borrow_and_update().clone();
        let target = path.clone();
        let result = blocking::run(move || save(&target, record)).await;
        if let (Err(error), false) = (&result, failing) {
            tracing::warn!(
                "{}: the state cannot be saved ({error}), so a restart of afresh may repeat or miss an action; \
                 make its directory writable, or free some space",
                path.display()
            );
        }
        failing = result.is_err();
        done.send_replace(number);
    }
}

/// Reads a rule's record, and does not move it aside if it is damaged. This blocks.
pub fn peek(directory: &Path, rule: &str) -> std::io::Result<Option<Record>> {
    state_file::peek(&path_of(directory, rule))
}

fn path_of(directory: &Path, rule: &str) -> PathBuf {
    directory.join(RECORDS).join(state_file::name_for(rule))
}

type Numbered = (u64, Record);

const RECORDS: &str = "rules";
const IO_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(10);
