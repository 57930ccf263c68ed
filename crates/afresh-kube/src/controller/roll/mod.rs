//! Rollouts for the workloads that have `afresh/roll`.
//!
//! A change to a Secret or ConfigMap queues the workloads that use it. Once changes have settled,
//! the objects with a new version are read, and `decide` compares them with the `record`. One write
//! then updates both the record and the pod template.

mod contents;
mod decide;
mod followed;
mod key;
mod record;
mod selection;
mod status;
#[cfg(test)]
mod tests;
mod workload;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::timeout_at;

use self::contents::Contents;
use self::decide::{Decision, Found, ObjectState, Obstacle, Situation, decide};
use self::followed::{Followed, Task};
pub use self::key::Key;
use self::key::Signer;
use self::record::WorkloadRecord;
use self::selection::Use;
pub use self::selection::is_rolled;
use self::status::Publisher;
use self::workload::Workload;
use super::Context;
use super::objects::Objects;
use super::watch::{WatchEvent, Watcher};
use crate::ApiError;
use crate::annotations::{self, RECORD, ROLLED_AT};
use crate::workloads::{Id, ROLLED};

pub struct Roller<'a> {
    context: &'a Context,
    key: &'a Key,
    objects: &'a RefCell<Objects>,
    /// Never borrowed across an `await`.
    slots: RefCell<BTreeMap<Id, Slot>>,
    queue: RefCell<BTreeSet<(Instant, Id)>>,
    wake: Notify,
}

struct Slot {
    followed: Followed,
    publisher: Publisher,
    /// The time under which the workload is queued.
    due: Option<Instant>,
    failures: u32,
}

/// A decision that has been carried out.
struct Done {
    decision: Decision,
    /// The workload as it was written, if it was.
    written: Option<Value>,
    is_adoption: bool,
}

impl<'a> Roller<'a> {
    pub fn new(context: &'a Context, key: &'a Key, objects: &'a RefCell<Objects>) -> Self {
        let (slots, queue, wake) = Default::default();
        Self { context, key, objects, slots, queue, wake }
    }

    pub fn object_changed(&self, object: &Id) {
        let (mut slots, now) = (self.slots.borrow_mut(), Instant::now());
        let users = object.in_same_namespace(&slots).filter(|(_, slot)| slot.followed.uses(object));
        for id in Vec::from_iter(users.map(|(id, _)| id.clone())) {
            let Some(slot) = slots.get_mut(&id) else { continue };
            slot.followed.object_changed(now);
            self.schedule(&id, slot, slot.followed.settled().unwrap_or(now));
        }
    }

    pub async fn run(&self, watcher: &Watcher<'_>) {
        let follow = |kind| {
            watcher.follow(kind, "", |seen| match seen {
                WatchEvent::Present(id, object)
                    if is_rolled(&object, self.context.honours_reloader) =>
                {
                    self.take(id, object)
                }
                WatchEvent::Present(id, _) | WatchEvent::Gone(id) => {
                    _ = self.slots.borrow_mut().remove(&id)
                }
                WatchEvent::Listed => {}
            })
        };
        tokio::join!(join_all(ROLLED.map(follow)), self.work());
    }

    fn take(&self, id: Id, object: Value) {
        let record = annotations::get(&object, RECORD).map(WorkloadRecord::read).transpose();
        let workload = Workload::read(&id, object, self.context.has_webhook);
        let (mut slots, now) = (self.slots.borrow_mut(), Instant::now());
        match slots.get_mut(&id).filter(|slot| slot.followed.workload.uid == workload.uid) {
            Some(slot) => {
                if slot.followed.update(&id, workload, record, &self.objects.borrow()) {
                    self.schedule(&id, slot, now);
                } else if slot.due.is_none_or(|due| due > now) {
                    slot.publisher.publish(self.context, &slot.followed.workload);
                }
            }
            None => {
                let (followed, publisher) =
                    (Followed::new(workload, record), Publisher::new(self.context, &id));
                let mut slot = Slot { followed, publisher, due: None, failures: 0 };
                self.schedule(&id, &mut slot, now);
                slots.insert(id, slot);
            }
        }
    }

    /// Queues the workload for `at`, unless it is queued for an earlier time already.
    fn schedule(&self, id: &Id, slot: &mut Slot, at: Instant) {
        let (mut queue, at) = (self.queue.borrow_mut(), slot.due.map_or(at, |due| due.min(at)));
        slot.due.replace(at).into_iter().for_each(|old| _ = queue.remove(&(old, id.clone())));
        queue.insert((at, id.clone()));
        self.wake.notify_one();
    }

    async fn work(&self) {
        loop {
            let next = self.queue.borrow().first().map(|&(at, _)| at);
            match next {
                None => self.wake.notified().await,
                Some(at) if at > Instant::now() => {
                    _ = timeout_at(at.into(), self.wake.notified()).await
                }
                Some(_) => {
                    let first = self.queue.borrow_mut().pop_first();
                    let Some((_, id)) = first else { continue };
                    self.reconcile(&id).await;
                    // Most workloads need no request, so yield, or a long queue would starve the
                    // webhook.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    async fn reconcile(&self, id: &Id) {
        let task = self.slots.borrow_mut().get_mut(id).map(|slot| {
            slot.due = None;
            slot.followed.task(id, &self.objects.borrow(), Instant::now())
        });
        let result = match &task {
            None => return,
            Some(Ok(task)) => self.carry_out(id, task).await,
            Some(Err(reason)) => Err(Some(Obstacle::Misconfigured(reason.clone()))),
        };
        let mut slots = self.slots.borrow_mut();
        let Some(slot) = slots.get_mut(id) else { return };
        let written = match (result, task.and_then(Result::ok)) {
            (Ok(done), task) => self.succeeded(id, slot, done, task),
            (Err(obstacle), task) => {
                slot.followed.restart =
                    slot.followed.restart.take().or(task.and_then(|it| it.restart));
                slot.publisher.obstacle = obstacle.or(slot.publisher.obstacle.take());
                let pause = RETRY * 2u32.pow(slot.failures.min(MOST_DOUBLINGS));
                slot.failures = slot.failures.saturating_add(1);
                self.schedule(id, slot, Instant::now() + pause);
                None
            }
        };
        match written {
            // Publish later, with the generation that the write created.
            Some(object) => {
                self.schedule(id, slot, Instant::now());
                drop(slots);
                self.take(id.clone(), object);
            }
            None => slot.publisher.publish(self.context, &slot.followed.workload),
        }
    }

    /// Stores and reports a decision. Returns the written workload, unless the watch has a newer
    /// state already.
    fn succeeded(&self, id: &Id, slot: &mut Slot, done: Done, task: Option<Task>) -> Option<Value> {
        let (Decision { record, changed, obstacle }, now) = (done.decision, Instant::now());
        let Slot { followed, publisher, failures, .. } = slot;
        (*failures, publisher.evidence) = (0, record.evidence);
        publisher.is_behind = obstacle.is_some() && !changed.is_empty();
        publisher.obstacle.clone_from(&obstacle);
        // If the versions differ, the watch has delivered our write, and perhaps later ones.
        let is_newest = task.is_some_and(|task| task.version == followed.workload.version);
        if is_newest {
            followed.record = Ok(Some(record));
        }
        if done.is_adoption {
            followed.adopted(now);
        }
        if obstacle.is_none() && !changed.is_empty() {
            publisher.rolled(self.context, &followed.workload, &changed);
        }
        let wait = obstacle.and_then(|it| it.end()).map(|end| Timestamp::now().duration_until(end));
        let end = wait.map(|it| now + it.try_into().unwrap_or(Duration::ZERO).min(LONGEST_SLEEP));
        for at in [end, followed.settled()].into_iter().flatten() {
            self.schedule(id, slot, at);
        }
        done.written.filter(|_| is_newest)
    }

    /// The error is `None` for a conflict.
    async fn carry_out(&self, id: &Id, task: &Task) -> Result<Done, Option<Obstacle>> {
        let signer = self.key.signer().await.map_err(Obstacle::Failed)?;
        let stored = task.record.as_ref().filter(|record| record.key == signer.id());
        let mut before = stored.cloned().unwrap_or_else(|| WorkloadRecord::new(signer.id()));
        before.evidence = task.restart.as_ref().map_or(before.evidence, |it| it.evidence);
        let mut states = Vec::new();
        for (id, usage) in task.uses.clone() {
            let found = self.read_object(&id, &usage, &before, signer).await?;
            let started_with = task.restart.as_ref().and_then(|it| it.versions.get(&id)).cloned();
            // A workload with no record yet is not rolled, or installing the controller would start
            // many rollouts.
            let is_newer =
                stored.is_some() && self.objects.borrow().is_newer(&id, task.template_written);
            states.push(ObjectState { id, usage, found, started_with, is_newer });
        }
        let situation = Situation {
            timing: &task.timing,
            is_settled: task.is_settled,
            has_running_pods: task.has_running_pods,
            is_restarted: task.restart.is_some(),
            now: Timestamp::now(),
        };
        let decision = decide(&before, states, &situation);
        let written =
            match stored.is_some_and(|stored| stored.equals_ignoring_versions(&decision.record)) {
                true => None,
                false => Some(self.write(id, &task.version, &decision).await?),
            };
        Ok(Done { decision, written, is_adoption: stored.is_none() })
    }

    async fn read_object(
        &self,
        id: &Id,
        usage: &Use,
        record: &WorkloadRecord,
        signer: &Signer,
    ) -> Result<Found, Obstacle> {
        let version = self.objects.borrow().version(id).map(str::to_owned);
        let entry = record.objects.get(&id.short()).filter(|entry| entry.keys == usage.keys);
        let contents = |value: &Value| Contents::of(id, value, usage, signer);
        Ok(match version {
            Some(version) if entry.is_some_and(|entry| entry.version == version) => Found::Same,
            None => Found::Missing(contents(&Value::Null)),
            Some(_) => match self.context.api.get(&id.path()).await {
                Ok(value) => Found::Read(contents(&value)),
                Err(ApiError::NotFound(_)) => Found::Missing(contents(&Value::Null)),
                Err(error) => return Err(Obstacle::Failed(format!("cannot read {id}: {error}"))),
            },
        })
    }

    async fn write(
        &self,
        id: &Id,
        version: &str,
        decision: &Decision,
    ) -> Result<Value, Option<Obstacle>> {
        let record = json!(decision.record).to_string();
        let mut patch =
            json!({"metadata": {"resourceVersion": version, "annotations": {RECORD: record}}});
        if decision.obstacle.is_none() && !decision.changed.is_empty() {
            let stamp = format!("{:.3}", Timestamp::now());
            patch["spec"] = json!({"template": {"metadata": {"annotations": {ROLLED_AT: stamp}}}});
            if let Some(slot) = self.slots.borrow_mut().get_mut(id) {
                slot.followed.own_stamp = Some(stamp);
            }
        }
        self.context.api.patch(&id.path(), &patch).await.map_err(|error| match error {
            ApiError::Conflict | ApiError::NotFound(_) => None,
            error => Some(Obstacle::Failed(format!("cannot write to it: {error}"))),
        })
    }
}

const RETRY: Duration = Duration::from_millis(500);
const MOST_DOUBLINGS: u32 = 7;
/// Bounds each wait, since the wall clock may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
