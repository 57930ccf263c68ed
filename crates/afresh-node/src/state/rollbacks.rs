//! The files and the record of a rollback.
//!
//! The rejected files and the record are saved first, and every later step is idempotent. So the
//! next afresh to hold the node's lock can finish a rollback that a killed one began.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use afresh_core::Digest;
use afresh_engine::private_file::write_private;
use jiff::Timestamp;

use super::{Rollback, Rollbacks, ServiceFiles, cannot_write};
use crate::contents::{self, read_file};
use crate::host::replace::{remove_leftover, replace_if_unchanged};

impl ServiceFiles {
    /// Records a rollback of every file that differs from its good copy. The error says why no
    /// rollback is possible.
    pub fn begin_rollback(&self, failed_start: Option<SystemTime>) -> Result<Rollback, String> {
        ensure!(self.plan.owner.unit().is_none(), "a unit's files are never rolled back");
        if let Some(reason) = self.pause() {
            return Err(reason);
        }
        let id = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
        let mut record: Rollbacks = self.load();
        // A rollback that could not restore its files is retried under the same ID.
        let earlier = record.rollbacks.pop_if(|it| it.inconclusive && is_on_disk(&it.rejected));
        let id = earlier.map_or(id, |earlier| earlier.id);
        let mut rollback = Rollback { id, open: true, ..Rollback::default() };
        let mut suspects = Vec::new();
        for (path, good) in self.good_copies() {
            let Ok(version) = contents::read([path.as_path()], true) else { continue };
            let Ok(current) = contents::bytes_of(&version, &path) else { continue };
            if failed_start.is_none_or(|started| version.modified() >= started) {
                bail!("{} was edited after the last process started", path.display());
            }
            suspects.extend((current != good).then(|| (path, good, current.to_vec())));
        }
        for (path, good, current) in suspects {
            let copy = self.rejected(&rollback).join(path.strip_prefix("/").unwrap_or(&path));
            write_private(&copy, &current).map_err(|error| cannot_write(&copy, &error))?;
            rollback.rejected.insert(path.clone(), hash(&current));
            rollback.restored.insert(path, hash(&good));
        }
        ensure!(
            !rollback.rejected.is_empty(),
            "no file that may be restored differs from a good copy"
        );
        record.rollbacks.push(rollback.clone());
        self.save(&record).map(|()| rollback)
    }

    /// Keeps the end of the pod's log beside the rejected files, since the kubelet deletes it with the pod.
    pub fn keep_log(&self, rollback: &Rollback, log: &Path) -> Option<PathBuf> {
        let copy = self.rejected(rollback).join("pod.log");
        if !copy.exists() {
            let log = fs::read(log).ok()?;
            write_private(&copy, &log[log.len().saturating_sub(LOG_END)..]).ok()?;
        }
        Some(copy)
    }

    /// Puts the good copies in place. Returns the latest modification time among them.
    pub fn restore(&self, rollback: &Rollback) -> Result<SystemTime, String> {
        self.remove_leftover();
        let copies = self.good_copies();
        for (path, rejected) in &rollback.rejected {
            remove_leftover(path);
            let current = read_file(path)?;
            // Any other content is already the good copy, or someone's newer edit.
            if let Some(good) = copies.get(path).filter(|_| hash(&current) == *rejected) {
                let cannot_restore = |error| format!("cannot restore {}: {error}", path.display());
                replace_if_unchanged(path, &current, good).map_err(cannot_restore)?;
            }
        }
        let times =
            rollback.rejected.keys().filter_map(|path| Some((path.clone(), modified(path)?)));
        self.amend_unfinished(|rollback| rollback.restored_at = times.collect());
        Ok(contents::read(rollback.rejected.keys().map(PathBuf::as_path), false)?.modified())
    }

    pub fn unfinished_rollback(&self) -> Option<Rollback> {
        self.load::<Rollbacks>().rollbacks.pop().filter(|rollback| rollback.open)
    }

    pub fn amend_unfinished(&self, amend: impl FnOnce(&mut Rollback)) {
        let mut record: Rollbacks = self.load();
        if let Some(rollback) = record.rollbacks.last_mut().filter(|rollback| rollback.open) {
            amend(rollback);
            let _ = self.save(&record).inspect_err(|reason| tracing::warn!("{reason}"));
        }
    }

    /// The last rollback, for as long as no one has written the files that it restored.
    pub fn rollback_in_force(&self) -> Option<Rollback> {
        self.last_restored().filter(|rollback| !is_rewritten(rollback))
    }

    /// Whether someone has put the restored content in place again, and so has chosen to keep it.
    pub fn is_rollback_confirmed(&self) -> bool {
        self.last_restored().is_some_and(|rollback| is_rewritten(&rollback))
    }

    fn last_restored(&self) -> Option<Rollback> {
        let last = self.load::<Rollbacks>().rollbacks.pop();
        last.filter(|rollback| is_on_disk(&rollback.restored) && self.rejected(rollback).exists())
    }

    /// Allows content that was rolled back to be used again. Returns whether there was any.
    pub fn accept_rejected(&self) -> bool {
        let mut record: Rollbacks = self.load();
        let blamed = record.rollbacks.iter_mut().filter(|it| !it.open && !it.inconclusive);
        let count = blamed
            .filter(|it| is_on_disk(&it.rejected) || is_on_disk(&it.restored))
            .map(|it| it.inconclusive = true)
            .count();
        count > 0 && self.save(&record).inspect_err(|reason| tracing::warn!("{reason}")).is_ok()
    }

    /// Where the rejected files are kept, if `path` is one of them and all are on disk again.
    pub fn rejection_of(&self, path: &Path) -> Option<PathBuf> {
        let Rollbacks { rollbacks } = self.load();
        let same = rollbacks.iter().filter(|it| !it.inconclusive && it.rejected.contains_key(path));
        same.filter(|it| is_on_disk(&it.rejected))
            .map(|it| self.rejected(it))
            .find(|kept| kept.exists())
    }
}

fn is_on_disk(hashes: &BTreeMap<PathBuf, String>) -> bool {
    hashes.iter().all(|(path, known)| read_file(path).is_ok_and(|bytes| hash(&bytes) == *known))
}

fn is_rewritten(rollback: &Rollback) -> bool {
    !rollback.open && rollback.restored_at.iter().any(|(path, time)| modified(path) != Some(*time))
}

fn modified(path: &Path) -> Option<Timestamp> {
    path.metadata().ok()?.modified().ok()?.try_into().ok()
}

fn hash(bytes: &[u8]) -> String {
    Digest::of(bytes).expose_hex()
}

const LOG_END: usize = 64 << 10;
