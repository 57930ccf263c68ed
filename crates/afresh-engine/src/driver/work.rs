//! The slow steps of a rule. Each runs as a task of its own, and ends with one event.

use std::cell::{Cell, RefCell};
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use afresh_core::{Digest, Observation, Version, Watch};
use afresh_rules::{
    Event, InstanceId, Layout, Need, Order, Outcome, RollbackResult, StepError, Time,
};
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join_all};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use super::reads::{Files, ReadWatch, Request};
use super::{FileSet, Rule, now};
use crate::failure::Failure;
use crate::probe::Question;
use crate::process::{Instance, shortage};
use crate::progress::Progress;
use crate::reload::Change;
use crate::report::serving::OutOfService;
use crate::targets::Restart;

/// Messages are boxed, since even an empty channel keeps room for 32.
#[derive(Clone)]
pub struct Inbox(mpsc::UnboundedSender<Box<Message>>);

pub type Messages = mpsc::UnboundedReceiver<Box<Message>>;

impl Inbox {
    pub fn new() -> (Self, Messages) {
        let (sender, messages) = mpsc::unbounded_channel();
        (Self(sender), messages)
    }

    /// A rule that has ended ignores the message.
    pub fn send(&self, message: Message) {
        let _ = self.0.send(Box::new(message));
    }
}

/// Messages carry the time of their cause, since afresh may be frozen while they are queued.
pub enum Message {
    Observed(usize, Observation, Time),
    Event(Event, Time),
    Order(Order, oneshot::Sender<Result<(), String>>),
    /// The reply lists the holds that were ended.
    Accept(oneshot::Sender<Vec<String>>),
    /// The watches and the rollback have handled an `Accept`.
    Accepted(Acceptance, oneshot::Sender<Vec<String>>),
    WindDown,
    Stop,
}

pub struct Acceptance {
    pub has_released_files: bool,
    pub allows_retry: bool,
}

impl From<Event> for Message {
    fn from(event: Event) -> Self {
        Self::Event(event, now())
    }
}

/// Runs at most one step. Replacing or dropping the lane aborts the step.
#[derive(Default)]
pub struct Lane(Option<JoinHandle<()>>);

impl Lane {
    /// If the step panics, sends `fallback` instead, so that the rule does not wait forever.
    pub fn run<F>(&mut self, inbox: &Inbox, step: F, fallback: fn() -> Event)
    where
        F: Future<Output: Into<Message> + 'static> + 'static,
    {
        let (inbox, step) = (inbox.clone(), step.map(Into::into).boxed_local());
        *self = Self(Some(tokio::task::spawn_local(async move {
            let result = AssertUnwindSafe(step).catch_unwind().await;
            inbox.send(result.unwrap_or_else(|_| fallback().into()));
        })));
    }

    pub fn run_unanswered(&mut self, step: impl Future<Output = ()> + 'static) {
        *self = Self(Some(tokio::task::spawn_local(step)));
    }

    pub fn is_busy(&self) -> bool {
        self.0.as_ref().is_some_and(|task| !task.is_finished())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

pub struct Work {
    pub rule: Rc<Rule>,
    /// Shared with the other rules of the same target.
    pub target_lock: Arc<Mutex<()>>,
    pub held: RefCell<Option<OwnedMutexGuard<()>>>,
    /// Set from the start of a drain until its restart begins or is no longer needed.
    pub drained: RefCell<Option<OutOfService>>,
    /// `--ready` has passed at some time.
    pub probe_works: Cell<bool>,
    /// See [`Restart::is_outdated`].
    pub is_outdated: Rc<Cell<bool>>,
    pub action_wait: Progress,
    pub permit_wait: Progress,
    pub reads: ReadWatch,
    /// False while a new trace of file opens is being set up.
    pub is_tracing: watch::Sender<bool>,
    /// Set to a reason when a restart should stop waiting for its process.
    pub given_up: watch::Sender<Option<String>>,
}

impl Work {
    pub async fn validate(self: Rc<Self>, set: usize, change: Change) -> Event {
        done(match &self.rule.sets[set].validate {
            Some(validator) => self.reads.ignoring(validator.perform(&change)).await,
            None => Ok(()),
        })
    }

    pub async fn validate_candidate(
        self: Rc<Self>,
        change: Change,
        present: Option<Digest>,
        inbox: Inbox,
    ) -> Event {
        let (Some(stage), Some(validator)) = (&self.rule.stage, &self.rule.sets[0].validate) else {
            return done(Ok(()));
        };
        let validation = stage.validate(&**validator, &change, present);
        let (result, was_exposed) = self.reads.ignoring(validation).await;
        if was_exposed {
            inbox.send(Event::CandidateExposed.into());
        }
        done(result)
    }

    pub async fn stage(self: Rc<Self>, layout: Layout, newest: Option<Arc<Version>>) -> Event {
        match &self.rule.stage {
            Some(stage) => Event::Done(stage.apply(layout, newest).await.map_err(step_error)),
            None => done(Ok(())),
        }
    }

    pub async fn reload(
        self: Rc<Self>,
        set: usize,
        change: Change,
        reads: Option<Request>,
    ) -> Event {
        let reloads = &self.rule.sets[set].reloads;
        let mut waited = self.await_sole_target(&self.action_wait).await;
        for reload in reloads {
            waited |= reload.hold(&change, &self.action_wait).await;
        }
        let guard = self.target_lock.try_lock().ok();
        if guard.is_none() {
            self.action_wait.waiting(OTHER_RULE, None);
            drop(self.target_lock.lock().await);
        }
        self.action_wait.clear();
        if waited || guard.is_none() {
            return Event::Done(Err(StepError::Deferred));
        }
        let probes = self.rule.sets[set].verify.iter();
        join_all(probes.map(|probe| probe.before_reload(change.process.as_ref()))).await;
        self.await_trace().await;
        OptionFuture::from(reads.map(|request| self.reads.begin(request))).await;
        for reload in reloads {
            let result = match reload.is_other_program(&change) {
                true => self.reads.beside_reload(reload.perform(&change)).await,
                false => reload.perform(&change).await,
            };
            if result.is_err() {
                return done(result);
            }
        }
        done(Ok(()))
    }

    /// Does not stop the process if afresh lacks the resources to start it again.
    pub async fn stop(self: Rc<Self>, old: InstanceId) -> Event {
        let resources = shortage::check();
        if let (Ok(()), Some(target)) = (&resources, &self.rule.target) {
            target.stop(&old).await;
        }
        done(resources)
    }

    pub async fn restart(self: Rc<Self>, old: Option<InstanceId>) -> Event {
        let (ready, start_timeout) = (self.rule.ready.clone(), self.rule.start_timeout);
        let (progress, is_outdated) = (self.action_wait.clone(), self.is_outdated.clone());
        let min_healthy = self.rule.min_healthy;
        let restart = Restart { old, ready, start_timeout, min_healthy, progress, is_outdated };
        self.await_trace().await;
        let result = match (shortage::check(), &self.rule.target) {
            (Err(failure), _) => Err(failure),
            (_, None) => Err(Failure::new("there is no process to restart")),
            (_, Some(target)) => {
                let mut given_up = self.given_up.subscribe();
                tokio::select! {
                    result = target.restart(&restart) => result,
                    Ok(cause) = given_up.wait_for(Option::is_some) => {
                        Err(Failure::new(cause.clone().unwrap_or_default()))
                    }
                }
            }
        };
        self.action_wait.clear();
        result.map_or_else(|failure| done(Err(failure)), |new| Event::Restarted(new.id().clone()))
    }

    pub async fn keep(self: Rc<Self>, version: Option<Arc<Version>>) -> Event {
        if let (Some(rollback), Some(version)) = (&self.rule.rollback, version) {
            rollback.keep(version).await;
        }
        done(Ok(()))
    }

    pub async fn roll_back(self: Rc<Self>) -> Event {
        let result = match &self.rule.rollback {
            Some(rollback) => rollback.roll_back(&self.action_wait).await,
            None => RollbackResult::Skipped(None),
        };
        self.action_wait.clear();
        Event::RolledBack(result)
    }

    pub async fn acquire(self: Rc<Self>, need: Need) -> Event {
        self.await_sole_target(&self.permit_wait).await;
        if need == Need::Disrupt {
            self.await_working_probe().await;
        }
        for permit in &self.rule.permits {
            permit.acquire(need, &self.permit_wait).await;
        }
        if let (Some(drain), Need::Disrupt) = (&self.rule.drain, need) {
            self.drained.replace(Some(OutOfService::begin()));
            drain.wait(&self.permit_wait).await;
        }
        // Take this lock last: reloads need it too, and they continue while we wait for permits.
        if self.target_lock.try_lock().is_err() {
            self.permit_wait.waiting(OTHER_RULE, None);
        }
        self.held.replace(Some(self.target_lock.clone().lock_owned().await));
        self.permit_wait.clear();
        Event::Permitted
    }

    /// Waits while `--ready` has never passed though the pod is ready. Such a probe would keep the
    /// pod drained after a successful restart.
    async fn await_working_probe(&self) {
        let pod = self.rule.drain.as_ref().and_then(|drain| drain.pod.as_ref());
        let (Some(pod), Some(probe)) = (pod, &self.rule.ready) else { return };
        while let Some(process) = self.rule.process().filter(|_| !self.probe_works.get())
            && let Err(failure) = self.reads.ignoring(probe.check(Some(&process))).await
            && pod.is_ready().await == Some(true)
        {
            let reason = format!(
                "no restart, as --ready has never passed though the pod is ready: {failure}; correct --ready, or replace the pod if its program is broken"
            );
            self.permit_wait.waiting(reason, None);
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    /// Waits until the target is unambiguous. Returns whether it had to wait.
    async fn await_sole_target(&self, progress: &Progress) -> bool {
        let mut waited = false;
        while let Some(reason) = self.rule.target.as_ref().and_then(|target| target.ambiguity()) {
            progress.waiting(reason, None);
            tokio::time::sleep(Duration::from_secs(1)).await;
            waited = true;
        }
        waited
    }

    pub async fn release(self: Rc<Self>, outcome: Outcome) -> Event {
        self.held.take();
        self.drained.take();
        self.permit_wait.clear();
        for permit in self.rule.permits.iter().rev() {
            permit.release(outcome.clone()).await;
        }
        Event::Released
    }

    pub async fn recovered(self: Rc<Self>) {
        for permit in &self.rule.permits {
            permit.recovered().await;
        }
    }

    pub async fn check_ready(self: Rc<Self>, process: Option<Instance>) -> Event {
        let is_ready = match &self.rule.ready {
            Some(probe) => self.reads.ignoring(probe.check(process.as_ref())).await.is_ok(),
            None => true,
        };
        self.probe_works.update(|works| works || is_ready);
        Event::Readiness(is_ready)
    }

    pub async fn verify(self: Rc<Self>, set: usize, question: Option<Question>) -> Event {
        let set = self.rule.sets[set].clone();
        if !set.verify.iter().any(|probe| probe.may_read_files()) {
            return verify(set, question).await;
        }
        self.reads.await_target(set.verify_timeout).await;
        self.reads.ignoring(verify(set, question)).await
    }

    pub async fn trace(self: Rc<Self>, files: Option<Files>) {
        self.reads.trace(files).await;
        self.is_tracing.send_replace(true);
    }

    /// Waits until the trace is set up, since earlier opens would be missed.
    pub async fn await_trace(&self) {
        let _ = self.is_tracing.subscribe().wait_for(|is_tracing| *is_tracing).await;
    }
}

pub async fn verify(set: FileSet, question: Option<Question>) -> Event {
    let probes = question.iter().flat_map(|it| set.verify.iter().map(|probe| probe.verify(it)));
    Event::Answered(join_all(probes).await)
}

/// Reads the sets again. Any changes reach the inbox before `event` does.
pub async fn look(watches: Vec<Rc<Watch>>, event: Event) -> Message {
    let reads = watches.iter().map(|watch| {
        let (sender, receiver) = oneshot::channel();
        let done = move || _ = sender.send(now());
        // Only an action is worth a `stat` of every file of a large set.
        if matches!(event, Event::Looked) {
            watch.catch_up(done)
        } else {
            watch.refresh(done)
        }
        receiver
    });
    let last = join_all(reads).await.into_iter().flatten().max_by_key(|time| time.instant);
    Message::Event(event, last.unwrap_or_else(now))
}

/// A panic counts as a shortage, so that the target is not blamed.
pub fn crashed() -> Event {
    Event::Done(Err(StepError::Shortage(CRASHED.to_owned())))
}

/// If afresh is short of resources, reports that instead, since it may have caused the failure.
fn done(result: Result<(), Failure>) -> Event {
    Event::Done(result.map_err(|failure| step_error(shortage::check().err().unwrap_or(failure))))
}

fn step_error(failure: Failure) -> StepError {
    match failure.is_shortage() {
        true => StepError::Shortage(failure.to_string()),
        false => StepError::Failed(failure.to_string()),
    }
}

const OTHER_RULE: &str = "waiting for another rule's action on the same target";
pub const CRASHED: &str = "afresh met an internal error; see its log";
