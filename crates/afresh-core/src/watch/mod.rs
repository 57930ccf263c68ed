//! Decides when to look at a set, and tells its sink what the look found.
//!
//! Events are hints: they only say where to look. Each scan names the places that it depends on,
//! which re-arms the watches, and a timer covers whatever raises no event.

mod cadence;
#[cfg_attr(target_os = "linux", path = "inotify.rs")]
#[cfg_attr(not(target_os = "linux"), path = "no_events.rs")]
mod events;
mod follower;
mod mailbox;
mod mounts;
mod pool;
mod schedule;
mod set;
mod wait;
mod waker;
mod writers;

use std::fmt;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use follower::Refresh;
use set::Set;

use crate::disk::Root;
use crate::problem::Problem;
use crate::snapshot::{NoWatches, Request, Scanner};
use crate::spec::Spec;
use crate::version::{Judge, Observation};

/// Reads a set once, with no earlier version to compare it with.
pub fn read_once(spec: &Spec) -> Observation {
    let mut scanner = Scanner::new(spec.clone());
    if let Err(path) = scanner.scan(&Request::default(), &mut NoWatches) {
        return Observation::unsteady(&path);
    }
    let (now, wall) = (Instant::now(), SystemTime::now());
    Judge::after(None).judge(spec, scanner.snapshot(), now, wall).observation
}

/// Follows a set. The sink gets the first observation, then each that differs from the last.
///
/// The same contents come again, with later file times, if they were rewritten in a way that may
/// have hidden another version in between.
///
/// The sink runs on a background thread, one call at a time. If it blocks or panics, no other set
/// is harmed.
pub fn watch(spec: Spec, sink: impl FnMut(Observation) + Send + 'static) -> Watch {
    let set = Arc::new(Set::new(spec, Box::new(sink)));
    if let Err(error) = pool::add(set.id, set.clone()) {
        let cause = format_args!("cannot be watched: no thread could be started: {error}");
        set.notify(Observation::Invalid(Problem::permanent(&set.path, cause)));
        set.close();
    }
    Watch(set)
}

/// Keeps a set watched until dropped. A call to the sink that has begun may outlast it.
pub struct Watch(Arc<Set>);

impl Watch {
    /// Re-reads now, calls the sink if anything differs, then calls `done`.
    ///
    /// `done` is also called if the read hangs for 5 s, or if the watch is dropped first.
    pub fn refresh(&self, done: impl FnOnce() + Send + 'static) {
        self.0.request_refresh(Refresh::Files, Box::new(done));
        pool::wake(&[self.0.id]);
    }

    /// Like [`Self::refresh`], but a large set whose files are all watched goes by their events.
    ///
    /// A change that raises no event is then left to the next poll.
    pub fn catch_up(&self, done: impl FnOnce() + Send + 'static) {
        self.0.request_refresh(Refresh::Events, Box::new(done));
        pool::wake(&[self.0.id]);
    }

    /// Accepts the replacements that the last observation held, but no later ones. Then works like
    /// [`Self::refresh`].
    pub fn accept(&self, done: impl FnOnce() + Send + 'static) {
        self.0.request_end_of_holds();
        self.refresh(done);
    }

    /// Switches roots. The next observation is given to the sink even if it is the same.
    pub fn set_root(&self, root: Root) {
        self.0.request_root(root);
        pool::wake(&[self.0.id]);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.close();
        pool::remove(self.0.id);
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("path", &self.0.path).finish_non_exhaustive()
    }
}
