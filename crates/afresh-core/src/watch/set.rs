//! A watched set: its follower, its sink, and what its owner has asked for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::follower::{Follower, Refresh};
use super::mailbox::{Mailbox, SetId, lock};
use super::pool::Task;
use super::schedule::{Next, STALL};
use crate::disk::Root;
use crate::problem::Problem;
use crate::spec::Spec;
use crate::version::Observation;

pub(super) struct Set {
    pub id: SetId,
    /// Stands for the set in messages.
    pub path: PathBuf,
    /// Used to create the follower, which takes `Spec::previous` out of it.
    spec: Mutex<Spec>,
    mailbox: Arc<Mailbox>,
    /// Made by the first look, so that the caller's thread never touches the disk.
    follower: Mutex<Option<Follower>>,
    /// Locked separately from the follower, so that a hung read can be reported.
    sink_state: Mutex<SinkState>,
    requests: Mutex<Requests>,
    is_reading: AtomicBool,
    is_closed: AtomicBool,
}

impl Set {
    pub fn new(mut spec: Spec, sink: Sink) -> Self {
        let mailbox = Arc::new(Mailbox::new());
        Self {
            id: mailbox.id,
            path: spec.inputs.first().map(|input| input.path.clone()).unwrap_or_default(),
            requests: Mutex::new(Requests { root: spec.root.take(), ..Requests::default() }),
            spec: Mutex::new(spec),
            mailbox,
            follower: Mutex::new(None),
            sink_state: Mutex::new(SinkState { sink, last: None }),
            is_reading: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn request_refresh(&self, refresh: Refresh, done: Done) {
        if self.is_closed.load(Ordering::SeqCst) {
            return done();
        }
        let mut requests = lock(&self.requests);
        requests.refresh = requests.refresh.max(Some(refresh));
        requests.waiting.push(done);
    }

    pub fn request_root(&self, root: Root) {
        lock(&self.requests).root = Some(root);
    }

    pub fn request_end_of_holds(&self) {
        lock(&self.requests).ends_holds = true;
    }

    /// Does not wait for a look that is under way, which may be the caller.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.finish_refreshes();
    }

    pub fn notify(&self, observation: Observation) {
        self.notify_locked(&mut lock(&self.sink_state), observation);
    }

    fn notify_locked(&self, sink_state: &mut SinkState, observation: Observation) {
        let is_old = sink_state.last.as_ref().is_some_and(|last| last.is_equivalent(&observation));
        if !is_old && !self.is_closed.load(Ordering::SeqCst) {
            sink_state.last = Some(observation.clone());
            catch_panic(|| (sink_state.sink)(observation));
        }
    }

    fn finish_refreshes(&self) {
        let mut requests = lock(&self.requests);
        let all =
            [std::mem::take(&mut requests.in_progress), std::mem::take(&mut requests.waiting)];
        drop(requests);
        all.into_iter().flatten().for_each(|done| _ = catch_panic(done));
    }
}

impl Task for Set {
    fn look(&self) -> Next {
        let mut requests = lock(&self.requests);
        requests.in_progress = std::mem::take(&mut requests.waiting);
        let (root, refresh) = (requests.root.take(), requests.refresh.take());
        let ends_holds = std::mem::take(&mut requests.ends_holds);
        drop(requests);
        if root.is_some() {
            lock(&self.sink_state).last = None;
        }

        self.is_reading.store(true, Ordering::SeqCst);
        let looked = catch_panic(|| {
            let mut follower = lock(&self.follower);
            let follower = match (&mut *follower, root) {
                (Some(follower), Some(root)) => {
                    follower.set_root(root);
                    follower
                }
                (Some(follower), None) => follower,
                (unmade, root) => {
                    let previous = lock(&self.spec).previous.take();
                    let spec = Spec { root, previous, ..lock(&self.spec).clone() };
                    unmade.insert(Follower::new(spec, self.mailbox.clone()))
                }
            };
            if ends_holds {
                follower.end_holds();
            }
            follower.look(refresh)
        });
        self.is_reading.store(false, Ordering::SeqCst);

        let (observation, next) = looked.unwrap_or_else(|| {
            let problem = Problem::new(&self.path, "could not be checked: a parser has a bug");
            let now = Instant::now();
            (
                Observation::Invalid(problem),
                Next { due: now + STALL, earliest: now, low_priority_at: now },
            )
        });
        self.notify(observation);
        let in_progress = std::mem::take(&mut lock(&self.requests).in_progress);
        in_progress.into_iter().for_each(|done| _ = catch_panic(done));
        next
    }

    fn report_stall(&self) {
        // If the sink itself is blocked, it holds this lock and cannot be notified.
        let Ok(mut sink_state) = self.sink_state.try_lock() else { return };
        if self.is_reading.load(Ordering::SeqCst) {
            let reason = "is taking more than 5 s to read; its file system may hang";
            self.notify_locked(&mut sink_state, Observation::not_ready(&self.path, reason, None));
            drop(sink_state);
            self.finish_refreshes();
        }
    }
}

/// Keeps a panic from taking a shared thread down. The panic hook has already reported it.
fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

struct SinkState {
    sink: Sink,
    last: Option<Observation>,
}

#[derive(Default)]
struct Requests {
    root: Option<Root>,
    ends_holds: bool,
    /// The most thorough of the waiting refreshes.
    refresh: Option<Refresh>,
    /// Refreshes that the next look answers.
    waiting: Vec<Done>,
    /// Refreshes that the present look answers.
    in_progress: Vec<Done>,
}

type Sink = Box<dyn FnMut(Observation) + Send>;
type Done = Box<dyn FnOnce() + Send>;
