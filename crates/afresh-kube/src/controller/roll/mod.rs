//! Rollouts for the workloads that have `afresh/roll`.
//!
//! A change makes a workload due. Once it has settled, the objects with a new version are read,
//! `decide` compares them with the `record`, and one write changes the record and the template.

mod contents;
mod decide;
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
use self::decide::{Decision, Found, Look, Obstacle, Situation, Timing, decide};
pub use self::key::Key;
use self::record::Record;
use self::selection::Use;
pub use self::selection::is_rolled;
use self::status::Publisher;
use self::workload::Workload;
use super::Context;
use super::objects::Objects;
use super::watch::{Seen, Watcher};
use crate::ApiError;
use crate::annotations::{self, RECORD, ROLLED_AT};
use crate::workloads::{Id, ROLLED};

pub struct Roller<'a> {
    context: &'a Context,
    key: &'a Key,
    objects: &'a RefCell<Objects>,
    /// No borrow lasts over an `await`.
    followed: RefCell<BTreeMap<Id, Followed>>,
    queue: RefCell<BTreeSet<(Instant, Id)>>,
    wake: Notify,
}

struct Followed {
    workload: Workload,
    /// It may name newer versions than the annotation does.
    record: Result<Option<Record>, String>,
    /// The objects' versions when someone else changed the template, until the record has them.
    started_with: Option<BTreeMap<Id, String>>,
    /// The `afresh/rolled-at` that this controller last wrote.
    own_stamp: Option<String>,
    /// The first and the last of the changes that have not settled.
    burst: Option<(Instant, Instant)>,
    due: Option<Instant>,
    failures: u32,
    publisher: Publisher,
}

/// What one decision goes by.
struct Task {
    version: String,
    record: Option<Record>,
    uses: BTreeMap<Id, Use>,
    timing: Timing,
    started_with: Option<BTreeMap<Id, String>>,
    is_settled: bool,
    has_running_pods: bool,
}

impl<'a> Roller<'a> {
    pub fn new(context: &'a Context, key: &'a Key, objects: &'a RefCell<Objects>) -> Self {
        let (followed, queue, wake) = Default::default();
        Self { context, key, objects, followed, queue, wake }
    }

    pub fn object_changed(&self, object: &Id) {
        let (mut all, now) = (self.followed.borrow_mut(), Instant::now());
        let uses_it = |it: &Followed| {
            it.workload.settings.as_ref().is_ok_and(|(it, _)| it.may_include(object))
        };
        let users = object.neighbours(&all).filter(|(_, it)| uses_it(it));
        for id in Vec::from_iter(users.map(|(id, _)| id.clone())) {
            let Some(followed) = all.get_mut(&id) else { continue };
            followed.burst = Some((followed.burst.map_or(now, |(first, _)| first), now));
            self.schedule(&id, followed, followed.settled().unwrap_or(now));
        }
    }

    pub async fn run(&self, watcher: &Watcher<'_>) {
        let follow = |kind| {
            watcher.follow(kind, "", |seen| match seen {
                Seen::Present(id, object) if is_rolled(&object, self.context.honours_reloader) => {
                    self.take(id, object)
                }
                Seen::Present(id, _) | Seen::Gone(id) => _ = self.followed.borrow_mut().remove(&id),
                Seen::Listed => {}
            })
        };
        tokio::join!(join_all(ROLLED.map(follow)), self.work());
    }

    fn take(&self, id: Id, object: Value) {
        let record = annotations::get(&object, RECORD).map(Record::read).transpose();
        let workload = Workload::read(&id, object);
        let mut all = self.followed.borrow_mut();
        let Some(followed) = all.get_mut(&id).filter(|it| it.workload.uid == workload.uid) else {
            let publisher = Publisher::new(self.context, &id);
            let (started_with, own_stamp, burst, due, failures) = Default::default();
            let mut followed = Followed {
                workload,
                record,
                started_with,
                own_stamp,
                burst,
                due,
                failures,
                publisher,
            };
            self.schedule(&id, &mut followed, Instant::now());
            return drop(all.insert(id, followed));
        };
        // The answer to a write may have overtaken the watch.
        if workload.generation < followed.workload.generation {
            return;
        }
        let old = std::mem::replace(&mut followed.workload, workload);
        let new = &followed.workload;
        let is_restamped = new.rolled_at != old.rolled_at && new.rolled_at != followed.own_stamp;
        let is_replaced = new.template != old.template || is_restamped;
        if is_replaced {
            let objects = self.objects.borrow();
            let uses = new.settings.iter().flat_map(|(it, _)| it.uses(&id, &objects)).flatten();
            let versions = uses.filter_map(|(id, _)| Some((objects.version(&id)?.to_owned(), id)));
            followed.started_with = Some(versions.map(|(version, id)| (id, version)).collect());
        }
        if is_replaced || new.annotations != old.annotations {
            followed.record = record;
            self.schedule(&id, followed, Instant::now());
        } else if followed.due.is_none_or(|due| due > Instant::now()) {
            followed.publisher.publish(self.context, &followed.workload);
        }
    }

    /// An earlier time stays.
    fn schedule(&self, id: &Id, followed: &mut Followed, at: Instant) {
        let (mut queue, at) = (self.queue.borrow_mut(), followed.due.map_or(at, |due| due.min(at)));
        followed.due.replace(at).into_iter().for_each(|old| _ = queue.remove(&(old, id.clone())));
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
                    // Most need no request, and the webhook must not wait for a thousand of them.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    async fn reconcile(&self, id: &Id) {
        let task =
            self.followed.borrow_mut().get_mut(id).map(|it| it.task(id, &self.objects.borrow()));
        let result = match &task {
            None => return,
            Some(Ok(task)) => self.carry_out(id, task).await,
            Some(Err(reason)) => Err(Some(Obstacle::Misconfigured(reason.clone()))),
        };
        let (task, now) = (task.and_then(Result::ok), Instant::now());
        let mut all = self.followed.borrow_mut();
        let Some(followed) = all.get_mut(id) else { return };
        let (Decision { record, changed, obstacle }, written) = match result {
            Ok(done) => done,
            Err(obstacle) => {
                followed.started_with =
                    followed.started_with.take().or(task.and_then(|it| it.started_with));
                if !matches!(obstacle, Some(Obstacle::Misconfigured(_))) {
                    self.schedule(
                        id,
                        followed,
                        now + RETRY * 2u32.pow(followed.failures.min(MOST_DOUBLINGS)),
                    );
                    followed.failures = followed.failures.saturating_add(1);
                }
                followed.publisher.obstacle = obstacle.or(followed.publisher.obstacle.take());
                return followed.publisher.publish(self.context, &followed.workload);
            }
        };
        followed.failures = 0;
        followed.publisher.has_started = record.started;
        followed.publisher.is_behind = obstacle.is_some() && !changed.is_empty();
        followed.publisher.obstacle.clone_from(&obstacle);
        if task.is_some_and(|task| task.version == followed.workload.version) {
            followed.record = Ok(Some(record));
        }
        let wait = |until: &Timestamp| {
            now + Timestamp::now()
                .duration_until(*until)
                .try_into()
                .unwrap_or(Duration::ZERO)
                .min(LONGEST_SLEEP)
        };
        let again = match &obstacle {
            Some(
                Obstacle::Window(_, until)
                | Obstacle::NotValidYet(_, until)
                | Obstacle::Suspicious(_, until),
            ) => Some(wait(until)),
            _ => None,
        };
        [again, followed.settled()]
            .into_iter()
            .flatten()
            .for_each(|at| self.schedule(id, followed, at));
        if obstacle.is_none() && !changed.is_empty() {
            followed.publisher.rolled(self.context, &followed.workload, &changed);
        }
        match written {
            // It is published with the generation that the write has made.
            Some(object) => {
                self.schedule(id, followed, now);
                drop(all);
                self.take(id.clone(), object);
            }
            None => followed.publisher.publish(self.context, &followed.workload),
        }
    }

    /// Gives the workload as it was written, if it was. The error is `None` for a conflict.
    async fn carry_out(
        &self,
        id: &Id,
        task: &Task,
    ) -> Result<(Decision, Option<Value>), Option<Obstacle>> {
        let api = &self.context.api;
        let signer = self.key.signer().await.map_err(Obstacle::Failed)?;
        let stored = task.record.clone().filter(|record| record.key == signer.id());
        let mut before = stored.clone().unwrap_or_else(|| Record::new(signer.id()));
        before.started |= task.started_with.is_some();
        let mut looks = Vec::new();
        for (object, usage) in task.uses.clone() {
            let version = self.objects.borrow().version(&object).map(str::to_owned);
            let entry =
                before.objects.get(&object.short()).filter(|entry| entry.keys == usage.keys);
            let contents = |value: &Value| Contents::of(&object, value, &usage, signer);
            let found = match version {
                Some(version) if entry.is_some_and(|entry| entry.version == version) => Found::Same,
                None => Found::Missing(contents(&Value::Null)),
                Some(_) => match api.get(&object.path()).await {
                    Ok(value) => Found::Read(contents(&value)),
                    Err(ApiError::NotFound(_)) => Found::Missing(contents(&Value::Null)),
                    Err(error) => Err(Obstacle::Failed(format!("cannot read {object}: {error}")))?,
                },
            };
            let started_with = task.started_with.as_ref().and_then(|all| all.get(&object)).cloned();
            looks.push(Look { id: object, usage, found, started_with });
        }
        let Task { timing, is_settled, has_running_pods, .. } = task;
        let (is_settled, has_running_pods, now) =
            (*is_settled, *has_running_pods, Timestamp::now());
        let decision =
            decide(&before, looks, &Situation { timing, is_settled, has_running_pods, now });
        if stored.is_some_and(|stored| stored.says_the_same(&decision.record)) {
            return Ok((decision, None));
        }
        let record = json!(decision.record).to_string();
        let mut patch =
            json!({"metadata": {"resourceVersion": task.version, "annotations": {RECORD: record}}});
        if decision.obstacle.is_none() && !decision.changed.is_empty() {
            let stamp = format!("{now:.3}");
            patch["spec"] = json!({"template": {"metadata": {"annotations": {ROLLED_AT: stamp}}}});
            self.followed
                .borrow_mut()
                .get_mut(id)
                .into_iter()
                .for_each(|it| it.own_stamp = Some(stamp.clone()));
        }
        match api.patch(&id.path(), &patch).await {
            Ok(written) => Ok((decision, Some(written))),
            Err(ApiError::Conflict | ApiError::NotFound(_)) => Err(None),
            Err(error) => Err(Some(Obstacle::Failed(format!("cannot write to it: {error}")))),
        }
    }
}

impl Followed {
    fn settled(&self) -> Option<Instant> {
        self.burst.map(|(first, last)| (last + SETTLE).min(first + LONGEST_BURST))
    }

    fn task(&mut self, id: &Id, objects: &Objects) -> Result<Task, String> {
        self.due = None;
        if self.settled().is_some_and(|at| at <= Instant::now()) {
            self.burst = None;
        }
        let (selection, timing) = self.workload.settings.as_ref().map_err(String::clone)?;
        Ok(Task {
            version: self.workload.version.clone(),
            record: self.record.clone()?,
            uses: selection.uses(id, objects)?,
            timing: timing.clone(),
            started_with: self.started_with.take(),
            is_settled: self.burst.is_none(),
            has_running_pods: self.workload.has_ready_pods,
        })
    }
}

/// `kubectl apply` and Helm write related objects one after the other.
const SETTLE: Duration = Duration::from_secs(5);
const LONGEST_BURST: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(500);
const MOST_DOUBLINGS: u32 = 7;
/// The wall clock may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
