//! The loop of one rule.

mod commands;
mod operator;
mod reads;
#[cfg(test)]
mod tests;

use std::cell::{Ref, RefCell};
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::{Observation, Version, Watch};
use afresh_rules::{Command, Disk, Event, Machine, Outcome, Pause, Record, TargetKind, Time};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::sleep_until;

use super::files::{Files, Rooting};
use super::publish::Publisher;
use super::siblings::{Member, Siblings};
use super::store::Store;
use super::work::{Inbox, Lane, Message, Messages, Work};
use super::{Rule, RuleHandle, now};
use crate::report::RuleReporter;
use crate::report::serving::OutOfService;
use crate::targets::{Presence, ending};

/// What a rule gets from the engine.
pub struct Context {
    pub target_lock: Arc<Mutex<()>>,
    pub siblings: Rc<Siblings>,
    pub store: Option<Rc<Store>>,
    pub reporter: RuleReporter,
    /// The record of the rule that this one replaces.
    pub record: Option<Record>,
    pub pause: Option<Pause>,
    /// `afresh ctl` can reach the rule.
    pub has_control: bool,
}

pub fn spawn(rule: Rc<Rule>, context: Context) -> RuleHandle {
    let Context { target_lock, siblings, store, reporter, record, pause, has_control } = context;
    let (inbox, messages) = Inbox::new();
    let publisher = Publisher::new(&rule, reporter.clone());
    let is_tracing = watch::Sender::new(true);
    let handle = RuleHandle {
        is_tracing: is_tracing.subscribe(),
        reporter,
        view: publisher.view.subscribe(),
        inbox: inbox.clone(),
        store: store.clone(),
    };
    // The start and the end are boxed, so that a rule does not carry their state all its life.
    let start = Box::pin(async move {
        let stored = OptionFuture::from(store.as_ref().map(|store| store.load())).await.flatten();
        let record = record.or(stored);
        let files = Files::resuming(&rule, record.as_ref(), has_control);
        let (held, drained, is_outdated, action_wait, permit_wait, reads, given_up) =
            Default::default();
        let task = Task {
            machine: Rc::new(rule.machine(store.is_some(), record).into()),
            tracing_epoch: None,
            files,
            presence: rule.target.as_ref().map(|target| target.presence()),
            present: Presence::Absent(String::new()),
            work: Rc::new(Work {
                rule,
                target_lock,
                held,
                drained,
                probe_works: false.into(),
                is_outdated,
                action_wait,
                permit_wait,
                reads,
                is_tracing,
                given_up,
            }),
            lanes: Lanes::default(),
            ending: Ending::No,
            order_answer: None,
            out_of_service: None,
            siblings,
            inbox,
            store,
            publisher,
        };
        task.handle_event(Event::Paused(pause), now());
        let machine = Rc::downgrade(&task.machine);
        task.publisher.reporter.set_lister(move |status| {
            machine.upgrade().into_iter().for_each(|machine| machine.borrow().add_lists(status));
        });
        task
    });
    tokio::task::spawn_local(async move {
        let mut task = start.await;
        if AssertUnwindSafe(task.run(messages)).catch_unwind().await.is_err() {
            task.publisher.crashed();
        }
        Box::pin(task.finish()).await;
    });
    handle
}

struct Task {
    /// Shared with the status port, which lists the files. No borrow lasts over an `await`.
    machine: Rc<RefCell<Machine>>,
    /// The epoch of the most recent trace.
    tracing_epoch: Option<u64>,
    work: Rc<Work>,
    files: Files,
    presence: Option<watch::Receiver<Presence>>,
    /// The presence that the machine was last given.
    present: Presence,
    lanes: Lanes,
    ending: Ending,
    /// Replies to the caller of the running order.
    order_answer: Option<oneshot::Sender<Result<(), String>>>,
    out_of_service: Option<OutOfService>,
    siblings: Rc<Siblings>,
    inbox: Inbox,
    store: Option<Rc<Store>>,
    publisher: Publisher,
}

#[derive(Default)]
struct Lanes {
    action: Lane,
    look: Lane,
    permit: Lane,
    probe: Lane,
    reads: Lane,
    trace: Lane,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    No,
    WindingDown,
    StopAsked(Instant),
}

impl Task {
    async fn run(&mut self, mut messages: Messages) {
        let work = self.work.clone();
        if let Some(rollback) = &work.rule.rollback
            && rollback.is_unfinished().await
        {
            self.handle_event(Event::RollbackUnfinished, now());
        }
        if let Some((layout, moved)) = work.rule.stage.as_ref().and_then(|it| it.take_opened()) {
            self.machine.borrow_mut().open_stage(layout, moved, now());
        }
        if !work.rule.in_target {
            let staged = work.rule.stage.as_ref().and_then(|_| self.version(0));
            self.files.watch(&work.rule, None, staged, &self.inbox);
        }
        self.follow_process();
        let mut waits = [&work.action_wait, &work.permit_wait].map(|it| it.0.subscribe());
        let mut halt = work.rule.permits.iter().find_map(|permit| permit.halt());
        loop {
            self.handle_event(
                Event::Halt(halt.as_mut().and_then(|it| it.borrow_and_update().clone())),
                now(),
            );
            let wait = waits.iter_mut().filter_map(|wait| wait.borrow_and_update().clone()).last();
            self.handle_event(Event::Waiting(wait), now());
            self.forward_reads();
            let pid = self.pid().filter(|_| self.machine().restart_is_wanted());
            let flaw = pid.and_then(|pid| self.siblings.flaw(pid, &work.rule.name));
            let is_held = flaw.is_some();
            self.handle_event(Event::Sibling(flaw), now());
            let step = self.machine.borrow_mut().advance(now());
            self.trace();
            let reloads = step.commands.iter().any(|command| matches!(command, Command::Reload(_)));
            step.commands.into_iter().for_each(|command| self.carry_out(command));
            let siblings = self.siblings.clone();
            let sibling_changed = siblings.changed.notified();
            if reloads {
                // Let the reload start before spending time on reports.
                tokio::task::yield_now().await;
            }
            self.report();
            let stop_at = self.stop_at();
            if stop_at.is_some_and(|time| time <= Instant::now()) && messages.is_empty() {
                break;
            }
            let deadline =
                [step.deadline, self.files.rooting.retry(), stop_at].into_iter().flatten().min();
            let [action_wait, permit_wait] = &mut waits;
            let presence = self.presence.as_mut().map(watch::Receiver::changed);
            let mut message = tokio::select! {
                message = messages.recv() => message,
                Some(()) = OptionFuture::from(deadline.map(|it| sleep_until(it.into()))) => None,
                Some(Ok(())) = OptionFuture::from(presence) => None,
                Some(Ok(())) = OptionFuture::from(halt.as_mut().map(watch::Receiver::changed)) => None,
                () = sibling_changed, if is_held => None,
                _ = action_wait.changed() => None,
                _ = permit_wait.changed() => None,
            };
            // Pass on a new process's opens before the process itself.
            self.forward_reads();
            // Before the messages: the machine must know the successor when it learns that a
            // restart has ended.
            self.follow_process();
            // Bounded, so that a flood of changes cannot keep the machine from acting.
            for _ in 0..=messages.len() {
                if let Some(message) = message.take().or_else(|| messages.try_recv().ok()) {
                    self.take(*message);
                }
            }
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Observed(set, seen, at) if self.files.rooting == Rooting::Rooted => {
                self.observe(set, seen, at)
            }
            Message::Observed(..) => {}
            Message::Event(event, at) => {
                self.forward_reads();
                self.handle_event(event, at);
            }
            Message::Order(order, answer) => self.order(order, answer),
            Message::Accept(answer) => self.accept(answer),
            Message::Accepted(acceptance, answer) => self.accepted(acceptance, answer),
            Message::WindDown => self.ending = self.ending.max(Ending::WindingDown),
            Message::Stop if self.ending > Ending::WindingDown => {}
            Message::Stop => self.ending = Ending::StopAsked(Instant::now()),
        }
    }

    fn observe(&mut self, set: usize, mut seen: Observation, at: Time) {
        if let (Some(environment), Observation::Valid(version)) =
            (&self.work.rule.sets[set].environment, &seen)
            && let Err(problem) = environment.variables_in(version)
        {
            seen = Observation::Invalid(problem);
        }
        if let (Some(stage), Observation::Valid(version)) = (&self.work.rule.stage, seen.clone()) {
            if let Some(clash) = stage.clash(&version) {
                seen = Observation::Invalid(clash);
            } else if let Some(flaw) = version.flaw()
                && let Disk::Valid(revision) = self.files.take(set, seen.clone(), None, at)
            {
                self.handle_event(Event::PartlyValid(revision), at);
                seen = flaw.clone();
            }
        }
        let reader = self.pid().filter(|_| self.work.rule.in_target);
        let found = seen.found().to_vec();
        let disk = self.files.take(set, seen, reader, at);
        self.handle_event(Event::Observed(set, disk), at);
        self.handle_event(Event::Found(set, found), at);
    }

    fn follow_process(&mut self) {
        let (time, work) = (now(), self.work.clone());
        let rule = &work.rule;
        let presence = self.presence.as_mut().map(|presence| presence.borrow_and_update().clone());
        if let Some(presence) = presence.filter(|presence| *presence != self.present) {
            self.update_siblings(None);
            let (ended, event) = match &presence {
                Presence::Running(process) => (None, Event::Started(process.into())),
                Presence::Absent(why) => (None, Event::Absent(why.clone())),
                Presence::Died(why, death) => {
                    (Some(Event::Died(*death, why.clone())), Event::Absent(why.clone()))
                }
            };
            let hint = || rule.target.as_ref()?.log_hint();
            let exited = self.present.process().filter(|it| !it.is_child() && it.has_exited());
            if let Some((death, cause)) = exited.map(|it| ending(it, hint())) {
                self.handle_event(Event::Died(death, cause), time);
            }
            if rule.in_target && presence.process().is_some() {
                self.files.rooting = Rooting::TryAt(time.instant);
                self.handle_event(Event::RootChanged, time);
            } else if rule.in_target {
                self.files.rooting = Rooting::NoProcess;
            }
            self.handle_event(event, time);
            ended.into_iter().for_each(|event| self.handle_event(event, time));
            self.present = presence;
        }
        if let Some(process) = self.present.process()
            && self.files.rooting.retry().is_some_and(|due| due <= time.instant)
            && let Err(reason) = self.files.enter(process, rule, &self.inbox)
        {
            for set in 0..rule.sets.len() {
                self.handle_event(Event::Observed(set, Disk::Unreadable(reason.clone())), time);
            }
        }
    }

    /// Updates the state directory, the other rules, the status and the log.
    fn report(&mut self) {
        self.store.iter().for_each(|store| drop(store.save(self.machine().record())));
        for (set, files) in self.work.rule.sets.iter().enumerate() {
            files.environment.iter().for_each(|it| it.set_checked(self.version(set)));
        }
        if !self.machine().awaits_reads() {
            self.work.reads.end();
        } else if self.machine().watches_for_starts() {
            self.watch_for_starts();
        }
        let is_followed =
            self.work.rule.target.as_ref().is_some_and(|it| it.kind() == TargetKind::Followed);
        let cause = self.machine().rollback_is_due().filter(|_| is_followed).map(str::to_owned);
        self.work.given_up.send_replace(cause);
        self.work.is_outdated.set(self.machine().restart_is_outdated());
        let (watches, inbox) = (self.watches(), self.inbox.clone());
        self.update_siblings(Some(Member { flaw: self.machine().flaw(), watches, inbox }));
        self.publisher.publish(&self.machine.borrow());
        self.report_service();
    }

    fn report_service(&mut self) {
        let is_out = self.machine().is_out_of_service();
        self.out_of_service = is_out.then(OutOfService::begin);
        if self.machine().restart_has_begun() {
            self.work.drained.take();
        }
    }

    fn machine(&self) -> Ref<'_, Machine> {
        self.machine.borrow()
    }

    fn handle_event(&self, event: Event, time: Time) {
        self.machine.borrow_mut().handle(event, time);
    }

    /// `None` removes the rule.
    fn update_siblings(&self, member: Option<Member>) {
        if let Some(pid) = self.pid() {
            self.siblings.update(pid, &self.work.rule.name, member);
        }
    }

    /// The newest valid contents of what the target reads.
    fn version(&self, set: usize) -> Option<Arc<Version>> {
        match &self.work.rule.stage {
            Some(stage) => stage.version(self.machine().newest_of(set)?.digest),
            None => self.files.version(set),
        }
    }

    /// The watches on what the target reads. Empty with a stage, so that a hung source blocks no
    /// action.
    fn watches(&self) -> Vec<Rc<Watch>> {
        if self.work.rule.stage.is_some() { Vec::new() } else { self.files.watches.clone() }
    }

    fn pid(&self) -> Option<u32> {
        self.present.process().map(|process| process.pid())
    }

    /// When a rule that was asked to stop gives up on what is under way.
    fn stop_at(&self) -> Option<Instant> {
        let Ending::StopAsked(asked) = self.ending else { return None };
        let activity = self.machine().activity();
        let is_releasing = self.lanes.permit.is_busy() && !activity.has_unused_permits;
        let grace = match (is_releasing, self.lanes.action.is_busy()) {
            (true, _) => RELEASE_GRACE,
            (_, true) if activity.is_restarting => RESTART_GRACE,
            (_, true) => RELOAD_GRACE,
            _ => Duration::ZERO,
        };
        Some(asked + grace)
    }

    async fn finish(&mut self) {
        self.lanes = Lanes::default();
        self.update_siblings(None);
        self.publisher
            .view
            .send_modify(|view| view.last_record = Some(self.machine().record().into()));
        if self.machine().activity().has_unused_permits {
            let _ = tokio::time::timeout(RELEASE_GRACE, self.work.clone().release(Outcome::Unused))
                .await;
        }
        if let Some(store) = &self.store {
            store.flushed().await;
        }
    }
}

const RELEASE_GRACE: Duration = Duration::from_secs(10);
const RELOAD_GRACE: Duration = Duration::from_secs(2);
/// Long enough to notice a successor that has died already. Other restarts resume from the record.
const RESTART_GRACE: Duration = Duration::from_millis(50);
