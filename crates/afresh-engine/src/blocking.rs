//! Runs file and process calls on other threads, so that a hung mount stops only its caller.
//!
//! tokio's own pool will not do: hung calls fill it, and it panics when no thread can be started.

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use rustix::thread::set_name;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::deadline::within;

/// If the future is dropped, `work` still runs to its end.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let slot = SLOTS.acquire().await;
    let worker = loop {
        match IDLE.with_borrow_mut(Vec::pop).or_else(start_worker) {
            Some(worker) => break worker,
            None => sleep(SLOW).await,
        }
    };
    let (sender, mut result) = oneshot::channel();
    let _ = worker.send(Box::new(move || _ = sender.send(work())));
    let result = match timeout(SLOW, &mut result).await {
        Ok(result) => result,
        Err(_) => {
            drop(slot);
            result.await
        }
    };
    let result = result.expect("the work has not panicked");
    IDLE.with_borrow_mut(|idle| idle.extend((idle.len() < MOST_IDLE).then_some(worker)));
    result
}

/// For an optional check. Returns `None` after two seconds, in case a mount hangs.
pub async fn run_with_timeout<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    within(Duration::from_secs(2), run(work)).await
}

/// A repeated call that uses at most one thread, however long it hangs.
pub struct Call<T>(Option<JoinHandle<T>>);

impl<T: Send + 'static> Call<T> {
    /// If the answer is late, or the future is dropped, the next run waits for the same call.
    /// Meanwhile its thread has `name`, so that `ps -T` shows what hangs.
    pub async fn run(
        &mut self,
        name: &'static CStr,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let work = move || {
            let _ = set_name(name);
            let answer = work();
            let _ = set_name(WORKER);
            answer
        };
        let answer = within(limit, self.0.get_or_insert_with(|| spawn_local(run(work)))).await?;
        self.0 = None;
        answer.ok()
    }
}

impl<T> Default for Call<T> {
    fn default() -> Self {
        Self(None)
    }
}

/// The thread ends when the sender is dropped.
fn start_worker() -> Option<Sender<Job>> {
    let (worker, jobs) = mpsc::channel::<Job>();
    let work = move || jobs.into_iter().for_each(|job| job());
    thread::Builder::new().name(WORKER.to_string_lossy().into()).spawn(work).ok().map(|_| worker)
}

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static IDLE: RefCell<Vec<Sender<Job>>> = RefCell::default();
}
/// Limits the threads that a burst of calls starts. A slow call releases its slot early.
static SLOTS: Semaphore = Semaphore::const_new(8);
const WORKER: &CStr = c"blocking";
const SLOW: Duration = Duration::from_millis(100);
const MOST_IDLE: usize = 2;
