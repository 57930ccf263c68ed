//! What has happened to a set since it was last looked at.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::writers::Writers;
use crate::snapshot::Depth;

pub(super) type SetId = u64;

pub(super) struct Mailbox {
    pub id: SetId,
    pending: Mutex<PendingEvents>,
}

impl Mailbox {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), pending: Mutex::default() }
    }

    pub fn open(&self) -> MutexGuard<'_, PendingEvents> {
        lock(&self.pending)
    }
}

#[derive(Default)]
pub(super) struct PendingEvents {
    pub depth: Depth,
    /// Real paths that events have named.
    pub touched: HashSet<PathBuf>,
    /// A write began, so a read that was under way may have seen half of it.
    pub is_torn: bool,
    pub writers: Writers,
    /// Real paths that were given new contents, each with the number of that event.
    pub replaced: HashMap<PathBuf, u64>,
    /// The `replaced` entries that the current scan took, and may not have read yet.
    pub being_read: HashMap<PathBuf, u64>,
    /// A path was replaced twice, so its intermediate contents may never be read.
    pub has_skipped: bool,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
impl PendingEvents {
    pub fn touch(&mut self, real: PathBuf) {
        // A set whose sink blocks must not collect names without end.
        if self.touched.len().max(self.writers.len()) >= 10_000 {
            self.mark_events_lost();
        }
        self.touched.insert(real);
    }

    /// Records that `real` got new contents. `event` identifies duplicates, since one event can
    /// arrive by several routes.
    pub fn replace(&mut self, real: &Path, event: u64) {
        let earlier = self.replaced.insert(real.to_owned(), event);
        let earlier = earlier.or_else(|| self.being_read.get(real).copied());
        self.has_skipped |= earlier.is_some_and(|earlier| earlier != event);
    }

    /// Forces a full scan after events were lost. Also forgets the writers, whose closes may be
    /// among the lost events.
    pub fn mark_events_lost(&mut self) {
        *self = Self { depth: Depth::Full, has_skipped: true, ..Self::default() };
    }
}

/// No lock here guards anything that a panic could leave half done.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
