//! When to poll a set, and how to rate-limit its scans.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::schedule::Next;
use crate::snapshot::Depth;

pub(super) struct Cadence {
    poll: Duration,
    /// The present gap between polls: short after polling has found a change.
    gap: Duration,
    next_poll: Instant,
    next_reread: Instant,
    last_end: Instant,
    /// The number of consecutive scans with almost no pause between them.
    streak: u32,
}

impl Cadence {
    pub fn new(poll: Duration, now: Instant) -> Self {
        let poll = poll.clamp(Duration::from_millis(10), REREAD);
        Self { poll, gap: poll, next_poll: now, next_reread: now, last_end: now, streak: 0 }
    }

    /// The minimum depth of a scan at `now`.
    pub fn depth(&self, now: Instant) -> Depth {
        if now >= self.next_reread {
            Depth::Content
        } else if now >= self.next_poll {
            Depth::Stat
        } else {
            Depth::Hinted
        }
    }

    /// Records a scan. `unannounced` means that it found a change for which there was no event.
    pub fn looked(
        &mut self,
        depth: Depth,
        unannounced: bool,
        start: Instant,
        end: Instant,
    ) -> Next {
        let cost = end - start;
        if depth >= Depth::Content {
            self.next_reread = align(start + REREAD, self.poll).max(end + cost);
        }
        if depth >= Depth::Stat {
            // After a change with no event, poll faster for a while: the end of the write will
            // raise no event either.
            self.gap = self.poll.min(if unannounced { FOLLOW_UP } else { self.gap * 2 });
            self.next_poll = align(end + self.gap, self.gap);
        }
        // Under constant writing, rest for most of the time.
        let rest = (cost * 3).min(MAX_REST);
        let is_close = start.saturating_duration_since(self.last_end) < rest + SLACK;
        self.streak = if is_close { self.streak.saturating_add(1) } else { 0 };
        self.last_end = end;
        let earliest = if self.streak > FREE_LOOKS { end + rest } else { end };
        Next { due: self.next_poll.min(self.next_reread), earliest, low_priority_at: earliest }
    }
}

/// Moves `time` back by less than a sixteenth of `interval`, to a moment that other sets choose too.
/// Waking a thread costs more than polling a set.
fn align(time: Instant, interval: Duration) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let excess = time.saturating_duration_since(*ORIGIN).as_nanos() % (interval / 16).as_nanos();
    time - Duration::from_nanos(excess as u64)
}

/// How often every file is read. Below the promised minute, to allow for a late timer and a slow
/// read.
const REREAD: Duration = Duration::from_secs(50);
const FOLLOW_UP: Duration = Duration::from_millis(40);
const FREE_LOOKS: u32 = 16;
const MAX_REST: Duration = Duration::from_millis(50);
const SLACK: Duration = Duration::from_millis(2);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_is_read_within_a_minute_whatever_the_poll_interval() {
        for poll in [Duration::ZERO, Duration::from_secs(7), Duration::MAX] {
            let mut now = Instant::now();
            let mut cadence = Cadence::new(poll, now);
            let (mut last_read, mut reads) = (now, 0);
            while reads < 3 {
                let depth = cadence.depth(now);
                assert!(now - last_read < Duration::from_secs(60));
                if depth == Depth::Content {
                    (last_read, reads) = (now, reads + 1);
                }
                now = cadence.looked(depth, false, now, now).due;
            }
        }
    }
}
