//! Which revision was on disk when, and when none was usable.

use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::Found;

use crate::{Disk, File, Revision, Time};

#[derive(Default)]
pub struct History {
    pub disk: Disk,
    /// While the files are unusable: the certificates on disk that differ from `newest`.
    pub found: Vec<Found>,
    /// The newest valid revision.
    pub newest: Option<Arc<Revision>>,
    /// When the disk was last seen to hold `newest`. `None` if that was under another root.
    pub confirmed: Option<Instant>,
    /// When the disk was last seen to change.
    pub changed: Option<Instant>,
    pub unusable_since: Option<Instant>,
    /// The flaw that the user was last warned of.
    pub warned: Option<String>,
}

/// Since when a path has led to the contents that it has now.
#[derive(Clone, Copy, Debug)]
pub struct Since {
    /// When the file last changed, or may have. `None` if no change is known.
    pub changed: Option<Instant>,
    /// The file's own time, which a `chmod` or a new symlink also advances.
    pub touched: Instant,
}

impl Since {
    pub fn change(at: Instant) -> Self {
        Self { changed: Some(at), touched: at }
    }

    /// For a file whose earlier contents we do not know.
    pub fn times_of(file: &File, now: Time) -> Self {
        Self { changed: None, touched: now.instant_of(file.modified).min(now.instant) }
    }
}

impl History {
    pub fn is_valid(&self) -> bool {
        matches!(self.disk, Disk::Valid(_))
    }

    pub fn is_read(&self) -> bool {
        !matches!(self.disk, Disk::Unread)
    }

    pub fn push(&mut self, disk: Disk, now: Instant) {
        match &disk {
            Disk::Valid(revision) => {
                self.newest = Some(revision.clone());
                (self.confirmed, self.unusable_since, self.warned) = (Some(now), None, None);
            }
            Disk::Unread => (self.confirmed, self.unusable_since) = (None, None),
            _ => _ = self.unusable_since.get_or_insert(now),
        }
        (self.disk, self.found, self.changed) = (disk, Vec::new(), Some(now));
    }

    /// When a file of the next revision changed. `None` if it has not. Call this before `push`.
    pub fn date(&self, old: Option<&File>, new: Option<&File>, now: Time) -> Option<Since> {
        let is_same = old.map(|file| file.digest) == new.map(|file| file.digest);
        let Some(new) = new else { return (!is_same).then(|| Since::change(now.instant)) };
        if is_same && old.is_some_and(|old| old.modified >= new.modified) {
            return None;
        }
        // The change may be noticed late, so trust the file's time, unless the last look
        // contradicts it.
        let written = now.instant_of(new.modified) + CLOCK_TICK;
        let is_credible = is_same || Some(written) >= self.confirmed;
        Some(Since::change(if is_credible { written.min(now.instant) } else { now.instant }))
    }

    /// Whether the files were invalid for a while, though their contents and times in `next` are
    /// unchanged. A mount can cause that.
    pub fn hides_a_change(&self, next: &Revision) -> bool {
        let is_same =
            |old: &Arc<Revision>| old.digest == next.digest && old.modified() == next.modified();
        matches!(self.disk, Disk::Invalid(_)) && self.newest.as_ref().is_some_and(is_same)
    }
}

/// The kernel's file times lag behind the clock by up to this much.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// A set is invalid for a moment in most rotations.
pub const NORMAL_INVALIDITY: Duration = Duration::from_secs(2);
