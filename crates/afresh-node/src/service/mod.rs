//! One static pod or unit at run time: its plan, and its process.

mod follow;
mod health;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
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
use super::discovery::{Owner, Plan};
use super::host::kubelet::{self, Container};
use super::host::processes::Search;
use super::knowledge::{Component, UnitKind};
use super::options::Args;
use super::state::ServiceFiles;

/// What all services of the node share.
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
            title: files.plan.title(),
            presence: watch::Sender::new(Presence::Absent(String::new())),
            files: RefCell::new(files),
            exits: Cell::default(),
            last_failed_start: Cell::default(),
            was_ready: Cell::default(),
            activity: Activity::default(),
            rule: RefCell::default(),
            container: RefCell::default(),
            last_log: RefCell::default(),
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
    /// Consecutive processes that exited before they were ready, while the service's dependencies
    /// were healthy.
    pub exits: Cell<u32>,
    /// When the last such process started.
    pub last_failed_start: Cell<Option<SystemTime>>,
    /// The present process has been ready.
    pub was_ready: Cell<bool>,
    pub activity: Activity,
    pub rule: RefCell<Weak<RuleHandle>>,
    /// Updated when the manifest changes, even during a restart.
    pub files: RefCell<ServiceFiles>,
    /// The container of the current process, or of the last one.
    pub container: RefCell<Option<Container>>,
    /// A pod's newest log file, as of the last time that it had no process.
    pub last_log: RefCell<Option<PathBuf>>,
    presence: watch::Sender<Presence>,
}

/// What afresh is doing to a service, and has done since it started.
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

    /// Runs `work` on a blocking thread, since the files' mount may hang.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ServiceFiles) -> T + Send + 'static,
    ) -> T {
        let files = self.files();
        blocking::run(move || work(&files)).await
    }

    pub fn component(&self) -> Option<Component> {
        self.plan().program().component
    }

    /// Every node has a kubelet, so finding one does not show that `--manifests` is right.
    pub fn is_only_reported_kubelet(&self) -> bool {
        self.node.args.only_reports(&self.plan().owner) == Some(UnitKind::Kubelet)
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

    /// Whether this service cannot work without `other`.
    pub fn depends_on(&self, other: &Self) -> bool {
        use Component::*;
        matches!(
            (self.component(), other.component()),
            (Some(ApiServer), Some(Etcd)) | (Some(ControllerManager | Scheduler), Some(ApiServer))
        )
    }

    /// Says where to find the service's log. The log is never quoted, since it may hold a secret.
    pub fn log_hint(&self) -> String {
        match (&self.plan().owner, &*self.last_log.borrow()) {
            (Owner::Unit(unit), _) => format!("see its log with `journalctl -u {}`", unit.name),
            (_, Some(log)) => format!("see its log in {}", log.display()),
            (_, None) => "see its log, or the kubelet's".to_owned(),
        }
    }

    pub async fn find_log(&self) {
        let (node, container) = (self.node.name.clone(), self.container.borrow().clone());
        let find = move |files: &ServiceFiles| {
            kubelet::last_log(files.plan.owner.manifest()?, &node, container.as_ref())
        };
        self.last_log.replace(self.on_disk(find).await);
    }

    fn absence(&self) -> Presence {
        let (noun, hint) = (self.plan().owner.noun(), self.log_hint());
        Presence::Absent(format!("the {noun} {} is not running; {hint}", self.title))
    }

    fn look(&self, search: &mut Search) {
        let found = search.look(&self.plan().owner, &self.node.name);
        let presence = found.map_or_else(|| self.absence(), Presence::Running);
        self.presence.send_if_modified(|known| std::mem::replace(known, presence) != *known);
    }
}
