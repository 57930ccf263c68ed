//! Debouncing: decides when writes to a set have stopped. Reads no clock.

use std::time::{Duration, Instant};

/// Writes that follow one another closely.
#[derive(Clone, Copy, Debug)]
pub struct Burst {
    first: Instant,
    last: Instant,
}

impl Burst {
    /// Records a write at `now`. After `settle` of quiet, it begins a new burst.
    pub fn extend(burst: &mut Option<Self>, settle: Duration, now: Instant) -> Self {
        let first =
            burst.filter(|burst| now < burst.last + settle).map_or(now, |burst| burst.first);
        *burst.insert(Self { first, last: now })
    }

    /// When to act, if no other write comes.
    pub fn settled(self, settle: Duration) -> Instant {
        (self.last + settle).min(self.first + settle * MAX_SETTLES)
    }
}

/// Constant writing postpones an action by at most this many settle times.
const MAX_SETTLES: u32 = 10;
