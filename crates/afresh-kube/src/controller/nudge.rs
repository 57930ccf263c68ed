//! The kubelet updates a pod's volumes about once a minute, and whenever the pod changes. So when a
//! Secret or ConfigMap changes, we annotate each injected pod that mounts it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Context;
use super::objects::Objects;
use super::watch::{WatchEvent, Watcher};
use crate::ApiError;
use crate::annotations::{self, INJECTED, NUDGED_AT};
use crate::workloads::{Id, POD, Reference, is_followable};
use crate::yaml::{items, text};

pub struct Nudger<'a> {
    context: &'a Context,
    objects: &'a RefCell<Objects>,
    /// The injected pods, and the objects that each one mounts.
    pods: RefCell<BTreeMap<Id, Vec<Id>>>,
    due: RefCell<BTreeSet<Id>>,
    wake: Notify,
    has_warned: Cell<bool>,
}

impl<'a> Nudger<'a> {
    pub fn new(context: &'a Context, objects: &'a RefCell<Objects>) -> Self {
        let (pods, due, wake, has_warned) = Default::default();
        Self { context, objects, pods, due, wake, has_warned }
    }

    pub fn object_changed(&self, object: &Id) {
        let pods = self.pods.borrow();
        let users = object.in_same_namespace(&pods).filter(|(_, mounted)| mounted.contains(object));
        users.for_each(|(pod, _)| self.schedule(pod.clone()));
    }

    pub async fn run(&self, watcher: &Watcher<'_>) {
        let mut is_listed = false;
        let follow = watcher.follow(POD, INJECTED, |seen| match seen {
            WatchEvent::Present(id, pod) => {
                let mounted = mounted(&id, &pod);
                if !is_listed && self.may_have_missed(&pod, &mounted) {
                    self.schedule(id.clone());
                }
                self.pods.borrow_mut().insert(id, mounted);
            }
            WatchEvent::Gone(id) => _ = self.pods.borrow_mut().remove(&id),
            WatchEvent::Listed => is_listed = true,
        });
        let send = async {
            loop {
                self.wake.notified().await;
                let due = stream::iter(self.due.take());
                due.for_each_concurrent(AT_ONCE, |pod| self.nudge(pod)).await;
                sleep(LEAST_GAP).await;
            }
        };
        tokio::join!(follow, send);
    }

    /// Whether a mounted object changed while there was no leader, so recently that the kubelet may
    /// not have updated the volume yet.
    fn may_have_missed(&self, pod: &Value, mounted: &[Id]) -> bool {
        let time = |text: &str| text.parse::<Timestamp>().ok();
        let created = time(text(&pod["metadata"]["creationTimestamp"]));
        let synced = created.max(annotations::get(pod, NUDGED_AT).and_then(time));
        let objects = self.objects.borrow();
        let written = mounted.iter().filter_map(|id| objects.0.get(id)?.written).max();
        written > synced
            && written.is_some_and(|at| Timestamp::now().duration_since(at) < KUBELET_SYNC_LIMIT)
    }

    fn schedule(&self, pod: Id) {
        self.due.borrow_mut().insert(pod);
        self.wake.notify_one();
    }

    async fn nudge(&self, pod: Id) {
        let patch =
            json!({"metadata": {"annotations": {NUDGED_AT: format!("{:.3}", Timestamp::now())}}});
        match self.context.api.patch(&pod.path(), &patch).await {
            Ok(_) | Err(ApiError::NotFound(_)) => self.has_warned.set(false),
            // Do not retry: the kubelet's periodic sync updates the volume anyway.
            Err(error) if !self.has_warned.replace(true) => tracing::warn!(
                "cannot annotate {}, so its files change at the kubelet's pace: {error}",
                pod.full()
            ),
            Err(_) => {}
        }
    }
}

/// The objects that a pod mounts. Empty once the pod has ended.
fn mounted(id: &Id, pod: &Value) -> Vec<Id> {
    let has_ended = matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
    let volumes =
        items(&pod["spec"]["volumes"]).iter().filter(|it| !has_ended && is_followable(it));
    volumes.flat_map(Reference::of_volume).map(|it| it.id(&id.namespace)).collect()
}

const AT_ONCE: usize = 16;
/// The least time between two writes to a pod, for objects that change all the time.
const LEAST_GAP: Duration = Duration::from_millis(500);
const KUBELET_SYNC_LIMIT: SignedDuration = SignedDuration::from_mins(2);
