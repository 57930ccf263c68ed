//! A watched set: its follower, its sink, and what its owner has asked for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::follower::{Doubt, Follower};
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
    /// The follower takes the previous version out.
    spec: Mutex<Spec>,
    mailbox: Arc<Mailbox>,
    /// Made by the first look, so that the caller's thread never touches the disk.
    follower: Mutex<Option<Follower>>,
    /// Apart from the follower, so that a read that hangs can be reported.
    outlet: Mutex<Outlet>,
    orders: Mutex<Orders>,
    is_reading: AtomicBool,
    is_closed: AtomicBool,
}

impl Set {
    pub fn new(mut spec: Spec, sink: Sink) -> Self {
        let mailbox = Arc::new(Mailbox::new());
        Self {
            id: mailbox.id,
            path: spec.inputs.first().map(|input| input.path.clone()).unwrap_or_default(),
            orders: Mutex::new(Orders { root: spec.root.take(), ..Orders::default() }),
            spec: Mutex::new(spec),
            mailbox,
            follower: Mutex::new(None),
            outlet: Mutex::new(Outlet { sink, last: None }),
            is_reading: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn order_refresh(&self, doubt: Doubt, done: Done) {
        if self.is_closed.load(Ordering::SeqCst) {
            return done();
        }
        let mut orders = lock(&self.orders);
        orders.doubt = orders.doubt.max(Some(doubt));
        orders.waiting.push(done);
    }

    pub fn order_root(&self, root: Root) {
        lock(&self.orders).root = Some(root);
    }

    pub fn order_end_of_holds(&self) {
        lock(&self.orders).ends_holds = true;
    }

    /// Does not wait for a look that is under way, which may be the caller.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.release_everyone();
    }

    pub fn tell(&self, observation: Observation) {
        self.tell_through(&mut lock(&self.outlet), observation);
    }

    fn tell_through(&self, outlet: &mut Outlet, observation: Observation) {
        let is_old = outlet.last.as_ref().is_some_and(|last| last.says_the_same(&observation));
        if !is_old && !self.is_closed.load(Ordering::SeqCst) {
            outlet.last = Some(observation.clone());
            contain(|| (outlet.sink)(observation));
        }
    }

    fn release_everyone(&self) {
        let mut orders = lock(&self.orders);
        let all = [std::mem::take(&mut orders.served), std::mem::take(&mut orders.waiting)];
        drop(orders);
        all.into_iter().flatten().for_each(|done| _ = contain(done));
    }
}

impl Task for Set {
    fn look(&self) -> Next {
        let mut orders = lock(&self.orders);
        orders.served = std::mem::take(&mut orders.waiting);
        let (root, doubt) = (orders.root.take(), orders.doubt.take());
        let ends_holds = std::mem::take(&mut orders.ends_holds);
        drop(orders);
        if root.is_some() {
            lock(&self.outlet).last = None;
        }

        self.is_reading.store(true, Ordering::SeqCst);
        let looked = contain(|| {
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
            follower.look(doubt)
        });
        self.is_reading.store(false, Ordering::SeqCst);

        let (observation, next) = looked.unwrap_or_else(|| {
            let problem = Problem::new(&self.path, "could not be checked: a parser has a bug");
            let now = Instant::now();
            (
                Observation::Invalid(problem),
                Next { due: now + STALL, earliest: now, at_leisure: now },
            )
        });
        self.tell(observation);
        let served = std::mem::take(&mut lock(&self.orders).served);
        served.into_iter().for_each(|done| _ = contain(done));
        next
    }

    fn report_stall(&self) {
        // A sink that blocks holds the outlet, and there is nobody else to tell.
        let Ok(mut outlet) = self.outlet.try_lock() else { return };
        if self.is_reading.load(Ordering::SeqCst) {
            let reason = "is taking more than 5 s to read; its file system may hang";
            self.tell_through(&mut outlet, Observation::not_ready(&self.path, reason, None));
            drop(outlet);
            self.release_everyone();
        }
    }
}

/// Keeps a panic from taking a shared thread down. The panic hook has already reported it.
fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

struct Outlet {
    sink: Sink,
    last: Option<Observation>,
}

#[derive(Default)]
struct Orders {
    root: Option<Root>,
    ends_holds: bool,
    /// The strongest of those that are waiting.
    doubt: Option<Doubt>,
    /// Refreshes that the next look answers.
    waiting: Vec<Done>,
    /// Refreshes that the present look answers.
    served: Vec<Done>,
}

type Sink = Box<dyn FnMut(Observation) + Send>;
type Done = Box<dyn FnOnce() + Send>;
