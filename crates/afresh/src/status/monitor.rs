//! Waiting for a status to change.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::health::Health;
use super::report::Status;
use crate::Changed;

/// Yields the [`Status`] of a live value or a client: once at the start, then after each change.
///
/// A change is a new version, an error, the end of an error, or the expiry of a certificate in use.
/// Unusable files are reported after two seconds, since many rotations break them for a moment. A
/// monitor keeps the files watched.
///
/// ```no_run
/// # async fn example(config: afresh::Live<String>) {
/// let mut monitor = config.monitor();
/// loop {
///     if let Some(error) = monitor.next().await.error {
///         eprintln!("the config is not in use: {error}");
///     }
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Monitor {
    health: Arc<Health>,
    /// The number of announcements when the status was last returned.
    seen: Option<u64>,
    source: Arc<dyn Send + Sync>,
}

impl Monitor {
    pub(crate) fn new(health: Arc<Health>, source: Arc<dyn Send + Sync>) -> Self {
        Self { health, seen: None, source }
    }

    /// The status now. This does no I/O.
    pub fn status(&self) -> Status {
        self.health.status()
    }

    /// Returns the status: immediately on the first call, and afterwards once it has changed.
    ///
    /// No change is lost if the future is dropped, as in `select!`.
    pub async fn next(&mut self) -> Status {
        if let Some(next) = self.next_announcement() {
            next.await;
        }
        self.take()
    }

    /// Like [`Monitor::next`], but blocks the thread.
    pub fn wait(&mut self) -> Status {
        self.next_announcement().into_iter().for_each(Changed::wait);
        self.take()
    }

    /// Like [`Monitor::wait`], for `timeout` at most.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Status> {
        self.next_announcement()
            .is_none_or(|mut next| next.wait_timeout(timeout))
            .then(|| self.take())
    }

    /// `None` if there is already a change to report.
    fn next_announcement(&self) -> Option<Changed> {
        let next = Changed::new(self.health.announcements.clone(), self.source.clone());
        (self.seen == Some(self.health.announcements.count())).then_some(next)
    }

    fn take(&mut self) -> Status {
        self.seen = Some(self.health.announcements.count());
        self.status()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.status()).finish()
    }
}
