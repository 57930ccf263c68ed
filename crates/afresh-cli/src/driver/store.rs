//! The state directory: `rules/NAME.json` for each rule, and how any record is read and written.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use afresh_core::Digest;
use afresh_rules::Record;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::blocking;
use crate::private_file::write_private;
use crate::process::shortage;

/// Writes in the background. A state directory that fails costs a warning, and never an action.
pub(super) struct Store {
    path: PathBuf,
    wanted: watch::Sender<Numbered>,
    attempted: watch::Receiver<u64>,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    format: u32,
    #[serde(flatten)]
    record: R,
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
        let Ok(record) = timeout(PATIENCE, blocking::run(move || load(&path))).await else {
            let path = self.path.display();
            tracing::warn!("{path}: no answer, so the disk is the baseline; check --state-dir");
            return None;
        };
        // With no notice, since it need not be written.
        self.wanted.send_if_modified(|(_, saved)| {
            *saved = Option::clone(&record).unwrap_or_default();
            false
        });
        record
    }

    /// The record is written in any case. The future is that of [`Self::flushed`].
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
        async move { _ = timeout(PATIENCE, attempted.wait_for(|done| *done >= number)).await }
    }
}

/// Marks the records in `directory` as this process's, for as long as the result is kept.
///
/// It only warns: the other afresh may be on its way out, and waiting would hold up a child.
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

/// A record that cannot be read is moved aside with a warning, and counts as absent.
pub fn load<R: DeserializeOwned>(path: &Path) -> Option<R> {
    peek(path).unwrap_or_else(|cause| {
        let aside = path.with_extension("json.unreadable");
        let is_kept = shortage::of(&cause).is_none() && fs::rename(path, &aside).is_ok();
        let kept = is_kept.then(|| format!("it is kept as {}", aside.display()));
        let remedy = kept.as_deref().unwrap_or("check --state-dir");
        tracing::warn!(
            "{}: the state cannot be read ({cause}), so afresh goes on without it; {remedy}",
            path.display()
        );
        None
    })
}

pub fn save(path: &Path, record: impl Serialize) -> io::Result<()> {
    write_private(path, &serde_json::to_vec_pretty(&Stored { format: FORMAT, record })?)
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

/// Reads a record, and leaves it where it is whatever it holds.
pub fn peek<R: DeserializeOwned>(path: &Path) -> io::Result<Option<R>> {
    let mut bytes = Vec::new();
    match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?.take(LARGEST).read_to_end(&mut bytes)?,
    };
    // The parser's own words may quote the file, which holds hashes of secrets.
    let damaged =
        |it: serde_json::Error| io::Error::other(format!("it is damaged at line {}", it.line()));
    let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    match value["format"].as_u64() {
        Some(format) if format > FORMAT.into() => {
            Err(io::Error::other(format!("a newer afresh wrote it, in format {format}")))
        }
        _ => Ok(Some(serde_json::from_slice::<Stored<R>>(&bytes).map_err(damaged)?.record)),
    }
}

/// Any rule name gives a file name of its own.
pub fn path_of(directory: &Path, rule: &str) -> PathBuf {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if rule.len() <= 64 && rule.chars().all(is_plain) {
        return directory.join(RECORDS).join(format!("{rule}.json"));
    }
    let readable = String::from_iter(rule.chars().take(64)).replace(|c| !is_plain(c), "_");
    let hash = Digest::of(rule.as_bytes()).expose_hex();
    directory.join(RECORDS).join(format!("{readable}.{}.json", &hash[..16]))
}

type Numbered = (u64, Record);

const RECORDS: &str = "rules";
const FORMAT: u32 = 1;
const LARGEST: u64 = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(10);
