//! Values that come from the program, and not from files.

use std::fmt;
use std::sync::Arc;

use super::handle::Live;
use super::published::Published;
use super::source::Source;
use crate::Error;
use crate::error::BoxError;

impl<T: Send + Sync + 'static> Live<T> {
    /// A value that never changes, for code that takes a `Live`.
    pub fn fixed(value: T) -> Self {
        Self { published: Published::new(value, Vec::new()), source: Arc::new(Source::Memory) }
    }

    /// A value that the program replaces: in a test, or from a Secret that an API gives.
    ///
    /// ```
    /// let (limit, setter) = afresh::Live::settable(100);
    /// setter.set(250);
    /// assert_eq!((*limit.get(), limit.version()), (250, 2));
    /// ```
    pub fn settable(value: T) -> (Self, Setter<T>) {
        let live = Self::fixed(value);
        let setter = Setter(live.published.clone());
        (live, setter)
    }
}

/// Replaces the value of a [`Live::settable`]. If it is dropped, the last value stays.
pub struct Setter<T>(Arc<Published<T>>);

impl<T: Send + Sync + 'static> Setter<T> {
    /// Puts `value` in use as a new version, even if it equals the old one, and clears any error.
    ///
    /// When this returns, the values that are derived from it have followed.
    pub fn set(&self, value: T) {
        self.0.replace(value);
    }

    /// Says why there is no new value. The last one stays, and the status shows `error` until the
    /// next [`set`](Self::set). It is logged, so it should not quote a secret.
    pub fn fail(&self, error: impl Into<BoxError>) {
        let error = Error::of_callback(&[], error.into());
        if self.0.health.report(Some(error.clone())) {
            tracing::warn!(%error, "there is no new value; keeping the last good one");
        }
    }
}

impl<T> Clone for Setter<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Setter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setter").finish_non_exhaustive()
    }
}
