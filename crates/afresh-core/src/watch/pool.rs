//! The threads that all sets share.
//!
//! One thread waits for events. When some arrive it does the work itself, which saves a hand-over
//! on the way to the sink, and wakes a second to wait in its place. There are more than these two
//! only while jobs hang.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::mailbox::{SetId, lock};
use super::schedule::{Job, Next, Schedule};
use super::{wait, waker};

/// The work of one set. Neither method may panic.
pub(super) trait Task: Send + Sync {
    fn look(&self) -> Next;

    /// Called on another thread, every few seconds, while `look` does not return.
    fn report_stall(&self);
}

pub(super) fn add(id: SetId, task: Arc<dyn Task>) -> io::Result<()> {
    let mut pool = lock(&POOL);
    if pool.threads == 0 {
        pool.spawn()?;
    }
    pool.schedule.insert(id, task);
    pool.ensure_waiter(Instant::now());
    Ok(())
}

pub(super) fn remove(id: SetId) {
    let task = lock(&POOL).schedule.remove(id);
    // With the lock released, since a sink may own other watches.
    drop(task);
}

pub(super) fn wake(ids: &[SetId]) {
    if !ids.is_empty() {
        let (mut pool, now) = (lock(&POOL), Instant::now());
        ids.iter().for_each(|&id| pool.schedule.wake(id, now));
        pool.ensure_waiter(now);
    }
}

struct Pool {
    schedule: Schedule<Arc<dyn Task>>,
    threads: usize,
    /// Threads that are parked, or still starting.
    spare: usize,
    waiter: Waiter,
    /// Mount tables are ignored until then. A change meanwhile is seen afterwards.
    mounts_muted: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiter {
    Absent,
    Asleep { until: Option<Instant> },
    Woken,
}

impl Pool {
    /// Sees to it that some thread is awake when the next job is due.
    fn ensure_waiter(&mut self, now: Instant) {
        match self.waiter {
            Waiter::Absent if self.spare > 0 => PARKED.notify_one(),
            // Without a new thread, the sets wait until one of the present ones is free.
            Waiter::Absent => _ = self.spawn(),
            Waiter::Asleep { until } => {
                let due = self.schedule.deadline(now);
                if due.is_some_and(|due| until.is_none_or(|until| due < until)) {
                    self.waiter = Waiter::Woken;
                    waker::wake();
                }
            }
            Waiter::Woken => {}
        }
    }

    fn spawn(&mut self) -> io::Result<()> {
        std::thread::Builder::new().name("afresh-watch".into()).spawn(work)?;
        self.threads += 1;
        self.spare += 1;
        Ok(())
    }
}

fn work() {
    let mut pool = lock(&POOL);
    pool.spare -= 1;
    loop {
        let now = Instant::now();
        if let Some((job, task)) = pool.schedule.start(now) {
            pool.ensure_waiter(now);
            drop(pool);
            let next = run(job, task);
            pool = lock(&POOL);
            pool.schedule.finish(job, next, Instant::now());
        } else if pool.waiter == Waiter::Absent {
            pool = wait_for_events(pool, now);
        } else if pool.spare == 0 {
            pool.ensure_waiter(now);
            pool.spare += 1;
            pool = PARKED.wait(pool).unwrap_or_else(PoisonError::into_inner);
            pool.spare -= 1;
        } else {
            pool.ensure_waiter(now);
            pool.threads -= 1;
            return;
        }
    }
}

fn run(job: Job, task: Arc<dyn Task>) -> Option<Next> {
    match job {
        Job::Look(_) => Some(task.look()),
        Job::ReportStall(_) => {
            task.report_stall();
            None
        }
    }
}

fn wait_for_events(mut pool: MutexGuard<'static, Pool>, now: Instant) -> MutexGuard<'static, Pool> {
    pool.mounts_muted.take_if(|until| *until <= now);
    let muted = pool.mounts_muted;
    let until = pool.schedule.deadline(now).into_iter().chain(muted).min();
    pool.waiter = Waiter::Asleep { until };
    drop(pool);
    let wakeup = wait::wait(until, muted.is_none());

    let (mut pool, now) = (lock(&POOL), Instant::now());
    pool.waiter = Waiter::Absent;
    wakeup.sets.into_iter().for_each(|id| pool.schedule.wake(id, now));
    if wakeup.mounts_changed {
        pool.schedule.recheck_all(now);
        // A busy node mounts all the time, and each round costs every set a look.
        let sets = pool.schedule.len().min(2000) as u32;
        pool.mounts_muted = Some(now + Duration::from_millis(5) * sets.max(50));
    }
    pool
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    schedule: Schedule::new(),
    threads: 0,
    spare: 0,
    waiter: Waiter::Absent,
    mounts_muted: None,
});
static PARKED: Condvar = Condvar::new();
