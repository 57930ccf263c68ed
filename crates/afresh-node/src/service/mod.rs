//! One static pod at run time: its plan, and its process.

mod follow;
mod health;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::Digest;
use afresh_engine::blocking;
use afresh_engine::driver::RuleHandle;
use afresh_engine::process::Instance;
use afresh_engine::targets::Presence;
pub use follow::follow;
use tokio::sync::watch;

use super::api::Api;
use super::discovery::Plan;
use super::host::processes::Search;
use super::knowledge::Component;
use super::options::Args;
use super::state::ServiceFiles;

/// What all pods of the node share.
pub struct Node {
    pub name: String,
    pub args: Args,
    pub api: Api,
    services: RefCell<Vec<Weak<Service>>>,
}

impl Node {
    pub fn new(args: Args) -> Rc<Self> {
        Rc::new(Self {
            name: args.node_name(),
            api: Api::new(&args),
            args,
            services: Vec::new().into(),
        })
    }

    pub fn add(self: &Rc<Self>, files: ServiceFiles) -> Rc<Service> {
        let service = Rc::new(Service {
            node: self.clone(),
            title: files.plan.manifest.title(),
            presence: watch::Sender::new(Presence::Absent(String::new())),
            files: RefCell::new(files),
            exits: Cell::default(),
            last_failed_start: Cell::default(),
            was_ready: Cell::default(),
            activity: Activity::default(),
            rule: RefCell::default(),
        });
        service.look(&mut Search::default());
        self.services.borrow_mut().retain(|service| service.strong_count() > 0);
        self.services.borrow_mut().push(Rc::downgrade(&service));
        service
    }

    pub fn services(&self) -> Vec<Rc<Service>> {
        self.services.borrow().iter().filter_map(Weak::upgrade).collect()
    }
}

pub struct Service {
    pub node: Rc<Node>,
    pub title: String,
    /// Processes in a row that ended before they were ready, through no fault of another pod.
    pub exits: Cell<u32>,
    /// When the last of them started.
    pub last_failed_start: Cell<Option<SystemTime>>,
    /// The present process has been ready.
    pub was_ready: Cell<bool>,
    pub activity: Activity,
    pub rule: RefCell<Weak<RuleHandle>>,
    /// Follows the manifest, also in the middle of a restart.
    pub files: RefCell<ServiceFiles>,
    presence: watch::Sender<Presence>,
}

/// What afresh is doing to a pod, and has done since it started.
#[derive(Default)]
pub struct Activity {
    /// A process has been asked to stop, and may need a KILL.
    pub stopping: Cell<bool>,
    pub restarted: Cell<bool>,
    pub rolled_back: Cell<bool>,
    /// The manifest as afresh last wrote it.
    pub own_edit: Cell<Option<Digest>>,
}

impl Service {
    pub fn plan(&self) -> Arc<Plan> {
        self.files().plan
    }

    pub fn files(&self) -> ServiceFiles {
        self.files.borrow().clone()
    }

    /// Works on the pod's files on another thread, since their mount may hang.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ServiceFiles) -> T + Send + 'static,
    ) -> T {
        let files = self.files();
        blocking::run(move || work(&files)).await
    }

    pub fn component(&self) -> Option<Component> {
        self.plan().manifest.component
    }

    pub fn presence(&self) -> watch::Receiver<Presence> {
        self.presence.subscribe()
    }

    pub fn process(&self) -> Option<Instance> {
        self.presence.borrow().process().filter(|process| !process.has_exited()).cloned()
    }

    pub fn keeps_exiting(&self) -> bool {
        self.exits.get() >= 2
    }

    pub fn rule(&self) -> Option<Rc<RuleHandle>> {
        self.rule.borrow().upgrade()
    }

    /// Whether this pod cannot work without `other`.
    pub fn depends_on(&self, other: &Self) -> bool {
        use Component::*;
        matches!(
            (self.component(), other.component()),
            (Some(ApiServer), Some(Etcd)) | (Some(ControllerManager | Scheduler), Some(ApiServer))
        )
    }

    fn absence(&self) -> Presence {
        Presence::Absent(format!("no process runs the pod {}", self.title))
    }

    fn look(&self, search: &mut Search) {
        let found = search.look(&self.plan().manifest, &self.node.name);
        let presence = found.map_or_else(|| self.absence(), Presence::Running);
        self.presence.send_if_modified(|known| std::mem::replace(known, presence) != *known);
    }
}
