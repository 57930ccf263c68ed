//! Calls a function when the wall clock has passed a given time. One thread serves all alarms.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use crate::sync::lock;

/// Dropping it cancels the call.
pub(super) struct Alarm(Key);

impl Alarm {
    pub(super) fn set(time: SystemTime, call: impl FnOnce() + Send + 'static) -> Self {
        let mut alarms = lock(&ALARMS);
        alarms.count += 1;
        let key = (time, alarms.count);
        alarms.pending.insert(key, Box::new(call));
        if !alarms.thread_runs {
            // If the thread cannot be started, the next alarm tries again.
            let thread = std::thread::Builder::new().name("afresh-expiry".into());
            alarms.thread_runs = thread.spawn(run).is_ok();
        } else if time < SystemTime::now() + MAX_SLEEP {
            CHANGED.notify_one();
        }
        Self(key)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut alarms = lock(&ALARMS);
        alarms.pending.remove(&self.0);
        if alarms.pending.is_empty() {
            CHANGED.notify_one();
        }
    }
}

/// The alarm thread. It exits when no alarm is left.
fn run() {
    let mut alarms = lock(&ALARMS);
    while let Some(first) = alarms.pending.first_entry() {
        if let Ok(left) = first.key().0.duration_since(SystemTime::now()) {
            let woken = CHANGED.wait_timeout(alarms, left.min(MAX_SLEEP));
            alarms = woken.unwrap_or_else(PoisonError::into_inner).0;
        } else {
            let call = first.remove();
            drop(alarms);
            // The callback logs and wakes tasks. Both run the caller's code, which may panic.
            let _ = catch_unwind(AssertUnwindSafe(call));
            alarms = lock(&ALARMS);
        }
    }
    alarms.thread_runs = false;
}

struct Alarms {
    pending: BTreeMap<Key, Box<dyn FnOnce() + Send>>,
    count: u64,
    thread_runs: bool,
}

/// The number tells alarms for the same time apart.
type Key = (SystemTime, u64);

static ALARMS: Mutex<Alarms> =
    Mutex::new(Alarms { pending: BTreeMap::new(), count: 0, thread_runs: false });
static CHANGED: Condvar = Condvar::new();

/// A sleep does not notice that the clock was set, or that the machine was suspended.
const MAX_SLEEP: Duration = Duration::from_secs(60);
