//! Waiting for a change, on any runtime or none.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener, Listener};

/// The next change of a [`Live`](crate::Live): a future for any runtime, or a blocking wait.
///
/// It keeps the files watched, and resolves only for a new version that is valid. A program that
/// cannot swap its settings can give it to a graceful shutdown, and have its supervisor start it
/// again. To act on every change in a loop, use [`Live::subscribe`](crate::Live::subscribe).
#[must_use = "it does nothing unless you await it or wait for it"]
pub struct Changed {
    counter: Arc<Counter>,
    seen: u64,
    listener: Option<EventListener>,
    _watch: Arc<dyn Send + Sync>,
}

impl Changed {
    pub(crate) fn new(counter: Arc<Counter>, watch: Arc<dyn Send + Sync>) -> Self {
        Self { seen: counter.count(), counter, listener: None, _watch: watch }
    }

    /// Blocks the thread until the change has happened.
    pub fn wait(mut self) {
        while let Some(listener) = self.listen() {
            listener.wait();
        }
    }

    /// Blocks the thread for `timeout` at most, and tells whether the change has happened.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        let started = Instant::now();
        while let Some(listener) = self.listen() {
            // In steps, so that no timeout is too long to add to the clock.
            let step = timeout.saturating_sub(started.elapsed()).min(Duration::from_secs(3600));
            if step.is_zero() {
                return false;
            }
            listener.wait_timeout(step);
        }
        true
    }

    /// `None` once the change has happened. The count is read last, so no wake-up is lost.
    fn listen(&mut self) -> Option<EventListener> {
        let listener = self.listener.take().unwrap_or_else(|| self.counter.advanced.listen());
        (self.counter.count() == self.seen).then_some(listener)
    }
}

impl Future for Changed {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        while let Some(listener) = self.listen() {
            ready!(Pin::new(self.listener.insert(listener)).poll(context));
            self.listener = None;
        }
        Poll::Ready(())
    }
}

impl fmt::Debug for Changed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changed").field("since_version", &self.seen).finish_non_exhaustive()
    }
}

/// A number that only grows, and wakes those who wait for it.
pub(crate) struct Counter {
    count: AtomicU64,
    advanced: Event,
}

impl Counter {
    pub(crate) fn new(count: u64) -> Self {
        Self { count: AtomicU64::new(count), advanced: Event::new() }
    }

    pub(crate) fn count(&self) -> u64 {
        self.count.load(Ordering::SeqCst)
    }

    pub(crate) fn advance(&self) {
        self.count.fetch_add(1, Ordering::SeqCst);
        self.advanced.notify(usize::MAX);
    }
}
