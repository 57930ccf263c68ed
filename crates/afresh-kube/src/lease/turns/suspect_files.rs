//! Whether this replica may still have the files that another failed with.
//!
//! Fixed files reach each replica at a different time. The failed replica may get them first,
//! recover, and lift its halt while the others are about to restart with the bad files.

use std::time::{Duration, Instant};

use crate::lease::record::{Halt, LeaseRecord};

#[derive(Default)]
pub struct SuspectFiles {
    halt: Option<Halt>,
    /// When the halt was last seen. `None` once the files have changed.
    seen: Option<Instant>,
}

impl SuspectFiles {
    pub fn saw(&mut self, halt: &Halt, now: Instant) {
        let is_new = self.halt.replace(halt.clone()).as_ref() != Some(halt);
        self.seen = (is_new || self.seen.is_some()).then_some(now);
    }

    pub fn files_changed(&mut self) {
        self.seen = None;
    }

    /// The end of the wait for fixed files. Call only when no other member's halt is in the record.
    pub fn holds_until(&mut self, record: &LeaseRecord, now: Instant) -> Option<Instant> {
        self.halt = None;
        // A recovery adds an entry to `restarted`. With no entry, an operator has deleted the Lease
        // to let the rollout continue.
        if record.restarted.is_empty() {
            self.seen = None;
        }
        self.seen.map(|seen| seen + SLOWEST_DELIVERY).filter(|end| now < *end)
    }
}

/// A kubelet brings a changed Secret to a volume within about 80 s.
const SLOWEST_DELIVERY: Duration = Duration::from_secs(120);
