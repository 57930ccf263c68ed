//! What has happened to each rule: `history/NAME.json` in the state directory.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;
use std::{fs, io};

use afresh_rules::status::{ActionResult, Notice};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::text::shorten;
use super::wording::NoticeText;
use crate::{blocking, state_file};

/// A stored format, which every later release has to read. `afresh ctl history --json` shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub rule: String,
    pub kind: String,
    /// For an action.
    pub result: Option<ActionResult>,
    pub message: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// The oldest first.
    entries: VecDeque<Entry>,
}

/// Writes in the background, and keeps in memory only what is not written yet.
pub struct History {
    directory: PathBuf,
    unwritten: RefCell<BTreeMap<String, VecDeque<Entry>>>,
    /// The rules to which something has happened since afresh started.
    active: RefCell<HashSet<String>>,
    is_writing: watch::Sender<bool>,
}

impl History {
    pub fn new(state_dir: &Path) -> Rc<Self> {
        let (unwritten, active, is_writing) = Default::default();
        Rc::new(Self { directory: state_dir.join(DIRECTORY), unwritten, active, is_writing })
    }

    pub fn record(self: &Rc<Self>, rule: &str, notice: &Notice) {
        // Otherwise every start of afresh would add a `verified` entry.
        if *notice == Notice::Verified && !self.active.borrow().contains(rule) {
            return;
        }
        self.active.borrow_mut().insert(rule.to_owned());
        let entry = Entry {
            at: Timestamp::now(),
            rule: rule.to_owned(),
            kind: kind_of(notice).to_owned(),
            result: if let Notice::Acted(acted) = notice { Some(acted.result) } else { None },
            message: shorten(NoticeText::from(notice.clone()).message, LONGEST_MESSAGE),
        };
        append(self.unwritten.borrow_mut().entry(rule.to_owned()).or_default(), [entry]);
        if !self.is_writing.send_replace(true) {
            tokio::task::spawn_local(self.clone().write());
        }
    }

    /// Waits until all is on disk, has failed, or has taken too long.
    pub async fn flush(&self) {
        let mut is_writing = self.is_writing.subscribe();
        let _ =
            tokio::time::timeout(IO_TIMEOUT, is_writing.wait_for(|is_writing| !is_writing)).await;
    }

    async fn write(self: Rc<Self>) {
        // Wait for the action that follows a change, so that one write covers both.
        tokio::time::sleep(BATCH_DELAY).await;
        while let batch = self.unwritten.take()
            && !batch.is_empty()
        {
            let directory = self.directory.clone();
            blocking::run(move || {
                for (rule, entries) in batch {
                    let path = directory.join(state_file::name_for(&rule));
                    let mut stored: Stored =
                        state_file::peek(&path).ok().flatten().unwrap_or_default();
                    append(&mut stored.entries, entries);
                    // The rule's record is in the same state directory, and already warns of
                    // failures.
                    let _ = state_file::save(&path, stored);
                }
            })
            .await;
        }
        self.is_writing.send_replace(false);
    }
}

/// The history of one rule or of all, the oldest first. This blocks.
pub fn read(state_dir: &Path, rule: Option<&str>) -> io::Result<Vec<Entry>> {
    let directory = state_dir.join(DIRECTORY);
    let paths = match (rule, fs::read_dir(&directory)) {
        (Some(rule), _) => vec![directory.join(state_file::name_for(rule))],
        (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        (None, listing) => listing?.map(|file| Ok(file?.path())).collect::<io::Result<_>>()?,
    };
    let mut entries = Vec::new();
    for path in paths.iter().filter(|path| path.extension().is_some_and(|it| it == "json")) {
        let stored = state_file::peek::<Stored>(path);
        let stored =
            stored.map_err(|it| io::Error::new(it.kind(), format!("{}: {it}", path.display())))?;
        entries.extend(stored.unwrap_or_default().entries);
    }
    entries.sort_by_key(|entry| entry.at);
    Ok(entries)
}

fn append(entries: &mut VecDeque<Entry>, more: impl IntoIterator<Item = Entry>) {
    for entry in more {
        // Retries that fail in the same way would push everything else out.
        let repeats = |last: &Entry| last.message == entry.message;
        if entry.result != Some(ActionResult::Failure) || !entries.back().is_some_and(repeats) {
            entries.push_back(entry);
        }
    }
    entries.drain(..entries.len().saturating_sub(MOST_ENTRIES));
}

fn kind_of(notice: &Notice) -> &str {
    match notice {
        Notice::Changed(_) => "changed",
        Notice::Invalid(_) => "invalid",
        Notice::Acted(acted) => acted.action.as_ref(),
        Notice::Verified => "verified",
        Notice::Stale(_) => "stale",
        Notice::Waiting(_) => "waiting",
        Notice::Halted(_) => "halted",
        Notice::Warning(_) | Notice::Broken(_) => "warning",
        Notice::Ordered(_) => "operator",
    }
}

const DIRECTORY: &str = "history";
/// For each rule.
const MOST_ENTRIES: usize = 200;
const LONGEST_MESSAGE: usize = 1000;
const BATCH_DELAY: Duration = Duration::from_millis(100);
const IO_TIMEOUT: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_recorded_once_until_something_else_happens() {
        let entry = |message: &str| Entry {
            at: Timestamp::now(),
            rule: "web".into(),
            kind: "validate".into(),
            result: Some(if message == "ok" {
                ActionResult::Success
            } else {
                ActionResult::Failure
            }),
            message: message.into(),
        };
        let mut entries = VecDeque::new();
        append(&mut entries, ["bad", "bad", "worse", "ok", "ok", "worse", "worse"].map(entry));
        assert!(entries.iter().map(|it| &*it.message).eq(["bad", "worse", "ok", "ok", "worse"]));
    }

    #[tokio::test]
    async fn each_rule_keeps_its_newest_entries() {
        let state_dir = tempfile::tempdir().unwrap();
        let history = History::new(state_dir.path());
        let fill = async {
            history.record("quiet", &Notice::Warning("once".into()));
            for number in 0..3 * MOST_ENTRIES {
                history.record("busy", &Notice::Warning(number.to_string()));
                if number % 150 == 0 {
                    history.flush().await;
                }
            }
            history.is_writing.subscribe().wait_for(|is_writing| !is_writing).await.unwrap();
        };
        tokio::task::LocalSet::new().run_until(fill).await;
        let messages = read(state_dir.path(), None).unwrap().into_iter().map(|entry| entry.message);
        let newest = (2 * MOST_ENTRIES..3 * MOST_ENTRIES).map(|number| number.to_string());
        assert!(messages.eq(["once".to_owned()].into_iter().chain(newest)));
    }
}
