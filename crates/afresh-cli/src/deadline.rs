//! Time limits for others. They stand still while afresh is frozen, as by SIGSTOP or `docker pause`.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub struct Deadline(Cell<Instant>);

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self(Cell::new(Instant::now() + limit))
    }

    pub fn at(&self) -> Instant {
        self.0.get()
    }

    /// `None` if the time runs out first.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            let due = self.at().min(Instant::now() + STEP);
            let due = due.max(Instant::now());
            if let Ok(result) = tokio::time::timeout_at(due.into(), &mut work).await {
                return Some(result);
            }
            match due.elapsed() {
                late if late > STEP => self.0.set(self.at() + late + STEP),
                _ if due >= self.at() => return None,
                _ => {}
            }
        }
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    Deadline::after(limit).limit(work).await
}

/// A wake-up that is later than this shows a freeze.
const STEP: Duration = Duration::from_millis(250);
