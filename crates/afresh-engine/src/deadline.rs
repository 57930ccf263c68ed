//! Timeouts that do not count the time for which afresh is frozen, as by SIGSTOP or `docker pause`.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub struct Deadline {
    at: Cell<Instant>,
    /// When afresh was last seen to run.
    awake: Cell<Instant>,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        let now = Instant::now();
        Self { at: Cell::new(now + limit), awake: Cell::new(now) }
    }

    pub fn at(&self) -> Instant {
        self.at.get()
    }

    /// `None` if the time runs out first.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            let due = self.at().min(Instant::now() + STEP);
            if let Ok(result) = tokio::time::timeout_at(due.into(), &mut work).await {
                self.allow_for_a_freeze();
                return Some(result);
            }
            if self.allow_for_a_freeze() >= self.at() {
                return None;
            }
        }
    }

    /// Extends the deadline if afresh was frozen, and returns the current time.
    fn allow_for_a_freeze(&self) -> Instant {
        let now = Instant::now();
        let gap = now - self.awake.replace(now);
        if gap > 2 * STEP {
            self.at.set(self.at() + gap);
        }
        now
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    Deadline::after(limit).limit(work).await
}

/// How often to wake up. A gap of more than two steps counts as a freeze.
const STEP: Duration = Duration::from_millis(250);
