//! The permit to restart a service: one restart at a time on the node, and across nodes.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use afresh_engine::permit::{Need, Outcome, Permit};
use afresh_engine::progress::Progress;
use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::sleep;

use super::conditions;
use crate::host::lock::Lock;
use crate::service::Service;
use crate::state::{ServiceFiles, cannot_write};

/// Takes the service's queue lock, the Lease and the node's lock, in this order.
///
/// The agent and `--once` have the same identity in the Lease, so the queue lock keeps them from
/// both holding it. The node's lock comes last, so that a service waiting for the Lease does not
/// block the repair of another.
pub struct RestartPermit {
    service: Rc<Service>,
    lease: Option<Rc<dyn Permit>>,
    queue: RefCell<Option<Lock>>,
    pub(super) node: RefCell<Option<Lock>>,
    /// The services that need this one, and were ready before it was restarted.
    dependants: RefCell<Vec<String>>,
}

impl RestartPermit {
    pub fn new(service: Rc<Service>, lease: Option<Rc<dyn Permit>>) -> Rc<Self> {
        let (queue, node, dependants) = Default::default();
        Rc::new(Self { service, lease, queue, node, dependants })
    }

    /// Whether the service is being restarted or rolled back, or is about to be.
    pub fn is_taken(&self) -> bool {
        self.node.borrow().is_some()
            || self.service.rule().is_some_and(|rule| rule.activity().is_restarting)
    }

    /// Takes the node's lock. Returns whether we held it already.
    pub async fn lock_node(&self, progress: &Progress) -> bool {
        let (reason, was_held) = (
            "waiting for the restart of another pod or unit on this node",
            self.node.borrow().is_some(),
        );
        acquire_lock(&self.node, self.service.files().turn_lock(), reason, progress).await;
        was_held
    }

    /// Whether the conditions for a restart hold. If not, reports the reason in `progress`.
    async fn is_clear(&self, need: Need, progress: &Progress) -> bool {
        conditions::check(&self.service, need)
            .await
            .map_err(|wait| progress.set(Some(wait)))
            .is_ok()
    }

    /// Takes the queue lock if it is free. Without the lock, the Lease may belong to another afresh
    /// on this node, which has the same identity.
    async fn try_lock_queue(&self) -> Option<Lock> {
        Lock::try_take(self.service.files().queue_lock()).await.ok().flatten()
    }

    /// Whether the service works only because a change was rolled back. The other nodes still have
    /// that change pending.
    async fn is_rolled_back(&self) -> bool {
        self.service.on_disk(ServiceFiles::rollback_in_force).await.is_some()
    }

    /// An API server needs a moment to reconnect to its etcd. The next node must not restart before
    /// then.
    async fn wait_for_dependants(&self) {
        let (titles, deadline) = (self.dependants.take(), Instant::now() + RECONNECTION);
        for other in
            self.service.node.services().iter().filter(|other| titles.contains(&other.title))
        {
            while other.check_health(None).await.is_err() && Instant::now() < deadline {
                sleep(LOCK_RETRY).await;
            }
        }
    }
}

#[async_trait(?Send)]
impl Permit for RestartPermit {
    async fn acquire(&self, need: Need, progress: &Progress) {
        let service = &self.service;
        loop {
            if self.is_clear(need, progress).await {
                if let Some(lease) = self.lease.as_ref().filter(|_| need == Need::Disrupt) {
                    let reason = "waiting for another afresh on this node, which has the same restart to make";
                    acquire_lock(&self.queue, service.files().queue_lock(), reason, progress).await;
                    lease.acquire(need, progress).await;
                }
                self.lock_node(progress).await;
                let mut dependants = Vec::new();
                for other in
                    service.node.services().iter().filter(|other| other.depends_on(service))
                {
                    dependants.extend(other.check_health(None).await.map(|()| other.title.clone()));
                }
                self.dependants.replace(dependants);
                // Check again, since the wait may have been long.
                if self.is_clear(need, progress).await {
                    return;
                }
                self.node.take();
                if let Some(lease) = self.lease.as_ref().filter(|_| self.queue.borrow().is_some()) {
                    lease.release(Outcome::Unused).await;
                }
                self.queue.take();
            }
            sleep(RETRY).await;
        }
    }

    async fn release(&self, mut outcome: Outcome) {
        let is_idle = outcome == Outcome::Unused && self.queue.borrow().is_none();
        let queue = if is_idle { self.try_lock_queue().await } else { None };
        if outcome == Outcome::Succeeded {
            self.wait_for_dependants().await;
            outcome = if self.is_rolled_back().await { Outcome::Unused } else { outcome };
        }
        if let Some(lease) = self.lease.as_ref().filter(|_| !is_idle || queue.is_some()) {
            lease.release(outcome.clone()).await;
        }
        // A rollback is finished once the failure is in the Lease, where the other nodes see it.
        if matches!(outcome, Outcome::Failed(_)) {
            self.service.on_disk(|files| files.amend_unfinished(|it| it.open = false)).await;
        }
        self.node.take();
        self.queue.take();
    }

    fn files_changed(&self) {
        self.lease.iter().for_each(|lease| lease.files_changed());
    }

    fn halt(&self) -> Option<watch::Receiver<Option<String>>> {
        self.lease.as_ref()?.halt()
    }

    fn is_busy(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_busy())
    }

    async fn recovered(&self) {
        if let Some(lease) = &self.lease
            && !self.is_rolled_back().await
            && let Some(_queue) = self.try_lock_queue().await
        {
            lease.recovered().await;
        }
    }
}

async fn acquire_lock(
    slot: &RefCell<Option<Lock>>,
    path: PathBuf,
    reason: &str,
    progress: &Progress,
) {
    while slot.borrow().is_none() {
        match Lock::try_take(path.clone()).await {
            Ok(Some(lock)) => return drop(slot.replace(Some(lock))),
            Ok(None) => progress.waiting(reason, None),
            Err(error) => progress.waiting(cannot_write(&path, &error), None),
        }
        sleep(LOCK_RETRY).await;
    }
}

const RETRY: Duration = Duration::from_secs(1);
const LOCK_RETRY: Duration = Duration::from_millis(200);
const RECONNECTION: Duration = Duration::from_secs(30);
