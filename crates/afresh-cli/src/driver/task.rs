//! The loop of one rule.

use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_rules::status::{Action, Notice};
use afresh_rules::{Command, Disk, Event, Machine, Outcome, RollbackResult};
use tokio::sync::{Mutex, mpsc, watch};

use super::files::{Files, Rooting};
use super::publish::Publisher;
use super::siblings::{Member, Siblings};
use super::store::Store;
use super::work::{self, Inbox, Lane, Message, Work};
use super::{Rule, RuleHandle, now};
use crate::reload::Change;
use crate::report::RuleReporter;
use crate::targets::Presence;

pub fn spawn(
    rule: Rule,
    target_lock: Arc<Mutex<()>>,
    siblings: Rc<Siblings>,
    store: Option<Rc<Store>>,
    reporter: RuleReporter,
) -> RuleHandle {
    let (inbox, messages) = mpsc::unbounded_channel();
    let publisher = Publisher::new(&rule, reporter.clone());
    let handle = RuleHandle {
        reporter,
        view: publisher.view.subscribe(),
        inbox: inbox.clone(),
        store: store.clone(),
    };
    tokio::task::spawn_local(async move {
        let record = match &store {
            Some(store) => store.load().await,
            None => None,
        };
        let (held, restart_is_outdated, action_progress, permit_progress) = Default::default();
        let task = Task {
            machine: rule.machine(store.is_some(), record),
            files: Files::new(&rule),
            presence: rule.target.as_ref().map(|target| target.presence()),
            present: Presence::Absent(String::new()),
            work: Rc::new(Work {
                rule,
                target_lock,
                held,
                restart_is_outdated,
                action_progress,
                permit_progress,
            }),
            lanes: Lanes::default(),
            ending: Ending::No,
            siblings,
            inbox,
            store,
            publisher,
        };
        task.run(messages).await;
    });
    handle
}

struct Task {
    machine: Machine,
    work: Rc<Work>,
    files: Files,
    presence: Option<watch::Receiver<Presence>>,
    /// What the machine was last told of it.
    present: Presence,
    lanes: Lanes,
    ending: Ending,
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
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    No,
    WindingDown,
    StopAsked(Instant),
}

impl Task {
    async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let work = self.work.clone();
        if let Some(rollback) = &work.rule.rollback
            && rollback.is_unfinished().await
        {
            self.machine.handle(Event::RollbackUnfinished, now());
        }
        if !work.rule.in_target {
            self.files.watch(&work.rule, None, &self.inbox);
        }
        self.follow_process();
        let mut waits = [&work.action_progress, &work.permit_progress].map(|it| it.0.subscribe());
        loop {
            let wait = waits.iter_mut().filter_map(|wait| wait.borrow_and_update().clone()).last();
            self.machine.handle(Event::Waiting(wait), now());
            let pid = self.pid().filter(|_| self.machine.restart_is_wanted());
            let flaw = pid.and_then(|pid| self.siblings.flaw(pid, &work.rule.name));
            let is_held = flaw.is_some();
            self.machine.handle(Event::Sibling(flaw), now());
            let step = self.machine.advance(now());
            let reloads = step.commands.iter().any(|command| matches!(command, Command::Reload(_)));
            step.commands.into_iter().for_each(|command| self.carry_out(command));
            let siblings = self.siblings.clone();
            let sibling_changed = siblings.changed.notified();
            if reloads {
                // The reload goes first, and the reports after it.
                tokio::task::yield_now().await;
            }
            self.report();
            let stop_at = self.stop_at();
            if stop_at.is_some_and(|time| time <= Instant::now()) && messages.is_empty() {
                break;
            }
            let retry =
                if let Rooting::TryAt(time) = self.files.rooting { Some(time) } else { None };
            let deadline = [step.deadline, retry, stop_at].into_iter().flatten().min();
            let [action_wait, permit_wait] = &mut waits;
            let mut message = tokio::select! {
                message = messages.recv() => message,
                () = sleep_until(deadline) => None,
                () = presence_changed(&mut self.presence) => None,
                () = sibling_changed, if is_held => None,
                _ = action_wait.changed() => None,
                _ = permit_wait.changed() => None,
            };
            // The process first: the end of a restart has to find its successor known.
            self.follow_process();
            // Bounded, so that a flood of changes cannot keep the machine from acting.
            for _ in 0..=messages.len() {
                if let Some(message) = message.take().or_else(|| messages.try_recv().ok()) {
                    self.take(message);
                }
            }
        }
        self.finish().await;
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Observed(set, seen, at) if self.files.rooting == Rooting::Rooted => {
                let reader = self.present.process().filter(|_| self.work.rule.in_target);
                let disk = self.files.take(set, seen, reader, at);
                self.machine.handle(Event::Observed(set, disk), at);
            }
            Message::Observed(..) => {}
            Message::Event(event, at) => self.machine.handle(event, at),
            Message::WindDown => self.ending = self.ending.max(Ending::WindingDown),
            Message::Stop if self.ending <= Ending::WindingDown => {
                self.ending = Ending::StopAsked(Instant::now());
            }
            Message::Stop => {}
        }
    }

    fn follow_process(&mut self) {
        let (time, rule) = (now(), &self.work.rule);
        let presence = self.presence.as_mut().map(|presence| presence.borrow_and_update().clone());
        if let Some(presence) = presence.filter(|presence| *presence != self.present) {
            self.pid().into_iter().for_each(|pid| self.siblings.update(pid, &rule.name, None));
            match &presence {
                Presence::Running(process) => {
                    if rule.in_target {
                        self.files.rooting = Rooting::TryAt(time.instant);
                        self.machine.handle(Event::Rerooted, time);
                    }
                    self.machine.handle(Event::Started(process.into()), time);
                }
                Presence::Absent(reason) | Presence::Died(reason, _) => {
                    if rule.in_target {
                        self.files.rooting = Rooting::NoProcess;
                    }
                    self.machine.handle(Event::Absent(reason.clone()), time);
                }
            }
            if let Presence::Died(_, death) = presence {
                self.machine.handle(Event::Died(death), time);
            }
            self.present = presence;
        }
        if let (Some(process), Rooting::TryAt(due)) = (self.present.process(), self.files.rooting)
            && due <= time.instant
            && let Err(reason) = self.files.enter(process, rule, &self.inbox)
        {
            for set in 0..rule.sets.len() {
                self.machine.handle(Event::Observed(set, Disk::Unreadable(reason.clone())), time);
            }
        }
    }

    fn carry_out(&mut self, command: Command) {
        let (work, inbox, process) =
            (self.work.clone(), &self.inbox, self.present.process().cloned());
        let change = |set| {
            let (version, change) = (self.files.version(set)?, self.machine.change(set));
            Some(Change {
                version,
                paths: change.paths,
                in_use: change.in_use,
                process: process.clone(),
            })
        };
        let Lanes { action, look, permit, probe } = &mut self.lanes;
        match command {
            Command::Release(outcome) => {
                if let (Outcome::Failed(reason), false) = (&outcome, work.rule.permits.is_empty()) {
                    self.publisher.notices.push(Notice::Halted { reason: reason.clone() });
                }
                permit.run(inbox, work.release(outcome), || Some(Event::Released));
            }
            // The target was told to end, which is no fault of the reload's.
            Command::Acted { action: Action::Reload, result: Err(_), .. }
                if self.ending != Ending::No => {}
            Command::Acted { action, set, result } => {
                let describe = || match (action, set.map(|set| &work.rule.sets[set])) {
                    (Action::Reload, Some(set)) => Some(
                        Vec::from_iter(set.reloads.iter().map(|it| it.describe())).join(", then "),
                    ),
                    (_, Some(set)) => set.validate.as_ref().map(|validator| validator.describe()),
                    (_, None) => {
                        process.map(|process| format!("the new process is {}", process.pid()))
                    }
                };
                self.publisher
                    .acted(action, result.map(|it| it.or_else(describe).unwrap_or_default()));
            }
            Command::Notify(notice) => {
                if matches!(notice, Notice::Changed { .. }) {
                    work.rule.permits.iter().for_each(|permit| permit.files_changed());
                }
                self.publisher.notices.push(notice);
            }
            Command::GiveUp => work.rule.target.iter().for_each(|target| target.give_up()),
            _ if self.ending != Ending::No => {}
            Command::Validate(set) => {
                change(set).into_iter().for_each(|it| {
                    action.run(inbox, work.clone().validate(set, it), work::crashed)
                });
            }
            Command::Reload(set) => {
                change(set)
                    .into_iter()
                    .for_each(|it| action.run(inbox, work.clone().reload(set, it), work::crashed));
            }
            Command::Prepare(set) => {
                let saved = self.store.as_ref().map(|store| store.save(self.machine.record()));
                let watches = match set {
                    Some(set) => Vec::from_iter(self.files.watches.get(set).cloned()),
                    None => (process.and_then(|process| self.siblings.watches(process.pid())))
                        .unwrap_or_else(|| self.files.watches.clone()),
                };
                let prepare = async {
                    futures_util::future::OptionFuture::from(saved).await;
                    work::look(watches, Event::Done(Ok(()))).await
                };
                action.run(inbox, prepare, work::crashed);
            }
            Command::Look => {
                look.run(inbox, work::look(self.files.watches.clone(), Event::Looked), || {
                    Some(Event::Looked)
                });
            }
            Command::Stop(old) => action.run(inbox, work.stop(old), work::crashed),
            Command::Restart { old } => action.run(inbox, work.restart(old), work::crashed),
            Command::Keep(set) => {
                action.run(inbox, work.keep(self.files.version(set)), work::crashed)
            }
            Command::RollBack => action.run(inbox, work.roll_back(), || {
                Some(Event::RolledBack(RollbackResult::Failed(work::CRASHED.to_owned())))
            }),
            Command::Acquire(need) => permit.run(inbox, work.acquire(need), || None),
            Command::CheckReady => {
                probe.run(inbox, work.check_ready(process), || Some(Event::Readiness(false)))
            }
            Command::Verify(set) => {
                let version = self.files.version(set);
                let verify = async move {
                    work::verify(&work.rule.sets[set], version, process.as_ref()).await
                };
                probe.run(inbox, verify, work::crashed_probe);
            }
            Command::Recovered => _ = tokio::task::spawn_local(work.recovered()),
        }
    }

    /// Tells the state directory, the other rules, the status and the log.
    fn report(&mut self) {
        self.store.iter().for_each(|store| drop(store.save(self.machine.record())));
        self.work.restart_is_outdated.set(self.machine.restart_is_outdated());
        if let Some(pid) = self.pid() {
            let member = Member { flaw: self.machine.flaw(), watches: self.files.watches.clone() };
            self.siblings.update(pid, &self.work.rule.name, Some(member));
        }
        self.publisher.publish(&self.machine);
    }

    fn pid(&self) -> Option<u32> {
        self.present.process().map(|process| process.pid())
    }

    /// When a rule that was asked to stop gives up on what is under way.
    fn stop_at(&self) -> Option<Instant> {
        let Ending::StopAsked(asked) = self.ending else { return None };
        let activity = self.machine.activity();
        let patience = match (
            self.lanes.permit.is_busy() && !activity.has_unused_permits,
            self.lanes.action.is_busy(),
        ) {
            (true, _) => LAST_RELEASE,
            (_, true) if activity.is_restarting => LAST_RESTART,
            (_, true) => LAST_RELOAD,
            _ => Duration::ZERO,
        };
        Some(asked + patience)
    }

    async fn finish(mut self) {
        self.lanes = Lanes::default();
        self.pid()
            .into_iter()
            .for_each(|pid| self.siblings.update(pid, &self.work.rule.name, None));
        if self.machine.activity().has_unused_permits {
            let _ = tokio::time::timeout(LAST_RELEASE, self.work.clone().release(Outcome::Unused))
                .await;
        }
        if let Some(store) = &self.store {
            store.flushed().await;
        }
    }
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => pending().await,
    }
}

async fn presence_changed(presence: &mut Option<watch::Receiver<Presence>>) {
    if let Some(presence) = presence
        && presence.changed().await.is_ok()
    {
        return;
    }
    pending().await
}

const LAST_RELEASE: Duration = Duration::from_secs(10);
const LAST_RELOAD: Duration = Duration::from_secs(2);
/// Enough to hear of a successor that has died already. The record resumes any other restart.
const LAST_RESTART: Duration = Duration::from_millis(50);
