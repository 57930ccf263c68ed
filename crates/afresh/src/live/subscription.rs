//! Acting on every change of a value.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::handle::Live;

impl<T> Live<T> {
    /// Gives the current value, and then each newer one. It misses no change, however long you
    /// take between two calls.
    ///
    /// ```no_run
    /// # async fn apply(config: &str) {}
    /// # async fn example(config: afresh::Live<String>) {
    /// let mut updates = config.subscribe();
    /// loop {
    ///     apply(&updates.next().await).await;
    /// }
    /// # }
    /// ```
    pub fn subscribe(&self) -> Subscription<T> {
        Subscription { live: self.clone(), seen: Weak::new() }
    }
}

/// Remembers which value of a [`Live`] it has given. It keeps the files watched.
///
/// Of several changes between two calls, it gives only the newest.
pub struct Subscription<T> {
    live: Live<T>,
    /// Weak, so that an old secret is not kept. The address cannot be reused meanwhile.
    seen: Weak<T>,
}

impl<T> Subscription<T> {
    /// Waits until the value differs from the last one returned, and returns it.
    ///
    /// No value is lost if the future is dropped, as in `select!`.
    pub async fn next(&mut self) -> Arc<T> {
        loop {
            let changed = self.live.changed();
            match self.take_unseen() {
                Some(value) => return value,
                None => changed.await,
            }
        }
    }

    /// Like [`Subscription::next`], but blocks the thread.
    pub fn wait(&mut self) -> Arc<T> {
        loop {
            if let Some(value) = self.wait_timeout(Duration::MAX) {
                return value;
            }
        }
    }

    /// Like [`Subscription::wait`], for `timeout` at most.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Arc<T>> {
        let started = Instant::now();
        loop {
            let mut changed = self.live.changed();
            let value = self.take_unseen();
            if value.is_some() || !changed.wait_timeout(timeout.saturating_sub(started.elapsed())) {
                return value;
            }
        }
    }

    fn take_unseen(&mut self) -> Option<Arc<T>> {
        let value = self.live.get_owned();
        let seen = std::mem::replace(&mut self.seen, Arc::downgrade(&value));
        (!seen.ptr_eq(&self.seen)).then_some(value)
    }
}

impl<T> Clone for Subscription<T> {
    fn clone(&self) -> Self {
        Self { live: self.live.clone(), seen: self.seen.clone() }
    }
}

impl<T> fmt::Debug for Subscription<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscription").field(&self.live).finish()
    }
}
