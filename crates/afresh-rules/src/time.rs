//! Deadlines and back-off. The caller always supplies the time.

use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;

/// One moment on both clocks. Waits use `instant`. File times and expiry use `wall`.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub instant: Instant,
    pub wall: SystemTime,
}

impl Time {
    pub fn instant_of(self, wall: SystemTime) -> Instant {
        let instant = match wall.duration_since(self.wall) {
            Ok(ahead) => self.instant.checked_add(ahead),
            Err(behind) => self.instant.checked_sub(behind.duration()),
        };
        instant.unwrap_or(self.instant)
    }

    pub(crate) fn timestamp_of(self, instant: Instant) -> Timestamp {
        let wall = self.wall + instant.saturating_duration_since(self.instant);
        timestamp(wall - self.instant.saturating_duration_since(instant))
    }
}

/// When a certificate that is valid from `start` to `end` begins to count as expiring.
pub fn expiring_from(
    (start, end): (SystemTime, SystemTime),
    before_expiry: Duration,
) -> SystemTime {
    end - before_expiry.min(end.duration_since(start).unwrap_or_default() / 5)
}

/// Converts `wall`. A time that is out of range gives `Timestamp::MAX`.
pub fn timestamp(wall: SystemTime) -> Timestamp {
    Timestamp::try_from(wall).unwrap_or(Timestamp::MAX)
}

/// Holds the time of one pass over a rule, and collects the earliest deadline. Every wait goes
/// through it, so no wake-up is forgotten.
pub(crate) struct Alarm {
    pub now: Instant,
    pub next: Option<Instant>,
}

impl Alarm {
    /// Whether `time` has come. If not, the machine is woken then. `None` is no wait.
    pub fn reached(&mut self, time: impl Into<Option<Instant>>) -> bool {
        let Some(time) = time.into().filter(|&time| time > self.now) else { return true };
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
        false
    }
}

/// Failures in a row, and when to try again.
#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    pub reason: String,
    pub retry: Instant,
    pause: Duration,
}

impl Backoff {
    pub fn after(previous: Option<&Self>, reason: String, now: Instant) -> Self {
        let pause = previous.map_or(FIRST_PAUSE, |last| (last.pause * 2).min(LONGEST_PAUSE));
        Self { reason, retry: now + pause, pause }
    }

    pub fn is_repeated(&self) -> bool {
        self.pause > FIRST_PAUSE
    }
}

/// Counts consecutive tries that achieved nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Streak {
    count: u32,
    span: Option<(Instant, Instant)>,
}

impl Streak {
    pub fn extend(&mut self, now: Instant) {
        self.count = self.count.saturating_add(1);
        self.span = Some((self.span.map_or(now, |(first, _)| first), now));
    }

    /// Whether there were too many tries, over too long a time, to be chance.
    pub fn is_long(&self) -> bool {
        self.count >= 4 && self.span.is_some_and(|(first, last)| last >= first + LONG_STREAK)
    }
}

/// When to repeat a probe that has been undecided since `since`: soon at first, then less often.
pub(crate) fn ask_again(since: Instant, now: Instant, longest: Duration) -> Instant {
    now + (now.saturating_duration_since(since) / 4).clamp(Duration::from_millis(20), longest)
}

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONG_STREAK: Duration = Duration::from_secs(10);
