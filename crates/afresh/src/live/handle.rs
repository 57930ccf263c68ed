//! Reading a live value, wherever it comes from.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::published::Published;
use super::source::Source;
use crate::changed::{Changed, Counter};
use crate::status::Health;
use crate::{Error, Monitor, Status};

/// A value parsed from files, and parsed again whenever they change.
///
/// There is always a value: if the files become unusable, or the parser fails or panics, the last
/// good one stays and [`last_error`](Self::last_error) says why. Clones share the value. The files
/// are watched until the last clone is dropped, with all that was made from it.
///
/// A value can also be [fixed](Self::fixed), [set by the program](Self::settable), or
/// [derived](Self::map) from others.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("max-connections");
/// std::fs::write(&path, "100\n")?;
/// let limit = afresh::Live::from_file(&path, |bytes| {
///     Ok(str::from_utf8(bytes)?.trim().parse::<u32>()?)
/// })?;
/// assert_eq!(*limit.get(), 100);
///
/// let changed = limit.changed();
/// std::fs::write(&path, "250\n")?;
/// changed.wait();
/// assert_eq!(*limit.get(), 250);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Live<T> {
    pub(super) published: Arc<Published<T>>,
    pub(super) source: Arc<Source>,
}

impl<T> Live<T> {
    /// The current value. This takes no lock and does no I/O, so call it for each use.
    #[inline]
    pub fn get(&self) -> Ref<T> {
        Ref(self.published.value.load())
    }

    /// The current value, for keeping in a struct or across a long `await`.
    pub fn get_owned(&self) -> Arc<T> {
        self.published.value.load_full()
    }

    /// How many values there have been: 1 at first, and one more for each change.
    pub fn version(&self) -> u64 {
        self.health().versions.count()
    }

    /// How long the current value has been in use.
    pub fn age(&self) -> Duration {
        self.health().age()
    }

    /// Why the files on disk are not in use, or `None` if there is nothing wrong with them.
    ///
    /// An error is normal for a moment while a pair of files is replaced.
    pub fn last_error(&self) -> Option<Error> {
        self.status().error
    }

    /// The version, the error and since when, and the certificates in use. This does no I/O.
    pub fn status(&self) -> Status {
        self.health().status()
    }

    /// A monitor that yields the status whenever it changes, such as on an error or an expiry.
    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.health().clone(), self.source.clone())
    }

    /// Resolves once there is a newer value than at the time of this call.
    ///
    /// Call it before you read the value, and no change can slip in between. In a loop, use
    /// [`Live::subscribe`].
    pub fn changed(&self) -> Changed {
        Changed::new(self.health().versions.clone(), self.source.clone())
    }

    /// Reads the files now, and returns once what they hold is in use or was refused.
    ///
    /// Changes are picked up without this call. Use it when you suspect a change, such as after a
    /// 401.
    pub async fn refresh(&self) {
        self.start_refresh().await;
    }

    /// Like [`Live::refresh`], but blocks the thread. A parser must not call it on its own value.
    pub fn refresh_blocking(&self) {
        self.start_refresh().wait();
    }

    pub(crate) fn start_refresh(&self) -> Changed {
        let finished = Arc::new(Counter::new(0));
        let changed = Changed::new(finished.clone(), self.source.clone());
        self.source.refresh(finished);
        changed
    }

    pub(crate) fn health(&self) -> &Arc<Health> {
        &self.published.health
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self { published: self.published.clone(), source: self.source.clone() }
    }
}

/// Leaves the value out, since it may be a secret.
impl<T> fmt::Debug for Live<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Live")
            .field("paths", &self.source.paths())
            .field("version", &self.version())
            .field("last_error", &self.last_error())
            .finish_non_exhaustive()
    }
}

/// One value of a [`Live`]. It does not change, and does not hold up a newer one.
///
/// Reads get slower on a thread that holds more than a few of these. To keep a value, use
/// [`Live::get_owned`].
pub struct Ref<T>(arc_swap::Guard<Arc<T>>);

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: fmt::Debug> fmt::Debug for Ref<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
