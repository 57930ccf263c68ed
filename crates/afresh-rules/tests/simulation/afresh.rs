//! One run of afresh: the machine, and a driver whose every step takes time.

use std::path::PathBuf;
use std::sync::Arc;

use afresh_core::CertificateFacts;
use afresh_rules::{
    Answer, Command, Disk, Event, ExitKind, Handshake, InstanceId, Machine, Need, Opener, Order,
    Pause, Process, RollbackResult, StepError, TargetKind,
};

use crate::disk::{Content, Ms, Watcher, leaf, path, wall};
use crate::server::is_broken;
use crate::world::{Happening, Probe, World};

pub struct Afresh {
    pub machine: Machine,
    /// What waits for it to be thawed.
    pub frozen: Option<Vec<Task>>,
    /// The process that the machine was last told of.
    pub present: Option<InstanceId>,
    /// For each set, whether a look has yet to follow a write.
    pub unseen: Vec<bool>,
    /// The ends of its last reload and restart.
    pub last_ends: [Option<Ms>; 2],
    run: u32,
    watchers: Vec<Watcher>,
    wake_up: Option<Ms>,
    /// The record that is being written, and the one that waits for that.
    writing: Option<String>,
    wanted: Option<String>,
    /// The epoch of the trace, its files, and those of them that the machine has yet to hear were opened.
    trace: (Option<u64>, Vec<PathBuf>, Vec<PathBuf>),
    /// For each set: the process at its last reload, and how many reloads had worked in that.
    generations: Vec<Option<(InstanceId, usize)>>,
    acquiring: bool,
    has_started_child: bool,
}

#[derive(Clone, Debug)]
pub enum Task {
    Wake(Ms),
    Watch(usize),
    NoticeProcess,
    NoticeExit(InstanceId, Option<ExitKind>),
    Written,
    Tell(Event),
    /// The middle of a command: the validator or the probe reads, or a wait is looked at again.
    Continue(Command),
    AwaitSuccessor(Option<InstanceId>, Ms),
    AwaitRollback,
}

impl World {
    /// Kills afresh, if it runs, and starts it again.
    pub fn start_afresh(&mut self) {
        self.kill_afresh();
        self.pass(1);
        let record = self.stored.as_ref().map(|json| serde_json::from_str(json).unwrap());
        let sets = self.setup.sets.iter().map(|(config, _)| config.clone()).collect();
        self.afresh = Some(Afresh {
            machine: Machine::new(self.setup.rule.clone(), sets, record, self.time().instant),
            frozen: None,
            present: None,
            unseen: vec![true; self.sets.len()],
            last_ends: [None, None],
            run: self.now as u32,
            watchers: self.sets.iter().map(|_| Watcher::default()).collect(),
            wake_up: None,
            writing: None,
            wanted: self.stored.clone(),
            trace: Default::default(),
            generations: vec![None; self.sets.len()],
            acquiring: false,
            has_started_child: false,
        });
        if let Some(stage) = &self.stage {
            let (layout, moved, time) = (stage.reopen(), wall(stage.moved), self.time());
            self.afresh().machine.open_stage(layout, moved, time);
        }
        self.tell(Event::Findings(Vec::new()));
        self.tell(Event::Paused(self.paused.map(|_| Pause { until: None })));
        self.tell(Event::Sibling(self.sibling_broke.map(|_| "another rule is invalid".to_owned())));
        self.notice_process();
        (0..self.sets.len()).for_each(|set| self.later(0, Task::Watch(set)));
    }

    /// A wrapper's child ends with it, as in a container.
    pub fn kill_afresh(&mut self) {
        if self.afresh.take().is_some() {
            self.log.doubted.fill(self.now);
        }
        self.order = None;
        if self.is_wrapper() {
            (self.server, self.newcomer) = (None, None);
        }
    }

    pub fn pause(&mut self, is_paused: bool) {
        self.paused = is_paused.then_some(self.paused.unwrap_or(self.now));
        self.tell(Event::Paused(is_paused.then_some(Pause { until: None })));
        self.advance();
    }

    pub fn order(&mut self, order: Order) -> Result<(), String> {
        self.afresh().machine.order(order)?;
        (self.order, self.afresh().last_ends) = (Some(order), [None, None]);
        self.advance();
        Ok(())
    }

    pub fn accept(&mut self) -> Vec<String> {
        let ended = self.afresh().machine.accept();
        self.advance();
        ended
    }

    pub fn freeze(&mut self) {
        self.afresh.iter_mut().for_each(|afresh| _ = afresh.frozen.get_or_insert_default());
    }

    pub fn thaw(&mut self) {
        let mut tasks = self.afresh.as_mut().and_then(|it| it.frozen.take()).unwrap_or_default();
        self.random.shuffle(&mut tasks);
        tasks.into_iter().for_each(|task| self.later(0, task));
    }

    pub fn later(&mut self, delay: Ms, task: Task) {
        let Some(afresh) = &mut self.afresh else { return };
        if let Task::Watch(set) = task {
            afresh.unseen[set] = true;
        }
        let run = afresh.run;
        self.after(delay, Happening::Task(run, task));
    }

    pub fn run_task(&mut self, run: u32, task: Task) {
        let time = self.time();
        let Some(afresh) = self.afresh.as_mut().filter(|afresh| afresh.run == run) else { return };
        if let Some(waiting) = &mut afresh.frozen {
            return waiting.push(task);
        }
        for path in std::mem::take(&mut afresh.trace.2) {
            afresh.machine.handle(Event::Opened(path, Opener::Program), time);
        }
        match task {
            Task::Wake(time) if afresh.wake_up != Some(time) => return,
            Task::Wake(_) => afresh.wake_up = None,
            Task::Watch(set) => self.look(set),
            Task::NoticeProcess => self.notice_process(),
            Task::NoticeExit(id, death) if afresh.present.as_ref() == Some(&id) => {
                let died = death.map(|death| Event::Died(death, "it exited".to_owned()));
                let (before, after) = if self.is_wrapper() { (None, died) } else { (died, None) };
                before.into_iter().for_each(|died| self.tell(died));
                self.notice_process();
                after.filter(|_| self.newcomer.is_none()).into_iter().for_each(|it| self.tell(it));
            }
            Task::NoticeExit(..) => {}
            Task::Written => self.stored = afresh.writing.take(),
            Task::Tell(event) => self.tell(event),
            Task::Continue(command) => self.go_on(command),
            Task::AwaitSuccessor(old, deadline) => self.await_successor(old, deadline),
            Task::AwaitRollback if self.server.as_ref().is_some_and(|server| server.is_ready) => {
                self.notice_process();
                self.tell(Event::RolledBack(RollbackResult::Restored(
                    "it kept exiting".to_owned(),
                )));
            }
            Task::AwaitRollback => self.later(100, Task::AwaitRollback),
        }
        self.advance();
    }

    pub fn tell(&mut self, event: Event) {
        let time = self.time();
        self.afresh().machine.handle(event, time);
    }

    /// A server opens all files of a set.
    pub fn open(&mut self, set: usize) {
        if let Some(Afresh { trace: (_, watched, opened), .. }) = &mut self.afresh {
            let paths = (0..self.setup.files).map(|file| path(set, file));
            opened.extend(paths.filter(|path| watched.contains(path)));
        }
    }

    fn trace(&mut self) {
        let Afresh { machine, trace: (epoch, watched, _), .. } = self.afresh();
        if std::mem::replace(epoch, machine.tracing_epoch()) != *epoch {
            *watched = machine.traced_paths();
            let paths = Some(watched.clone()).filter(|_| !self.setup.in_target);
            self.tell(Event::Tracing(paths));
        }
    }

    fn generation(&self, set: usize) -> Option<(InstanceId, usize)> {
        let server = self.server.as_ref()?;
        Some((server.id.clone(), server.reloads.iter().filter(|&&it| it == set).count()))
    }

    fn afresh(&mut self) -> &mut Afresh {
        self.afresh.as_mut().unwrap()
    }

    fn look(&mut self, set: usize) {
        let afresh = self.afresh.as_mut().unwrap();
        afresh.unseen[set] = false;
        if self.setup.in_target && afresh.present.is_none() {
            return;
        }
        if let Some(stage) = &mut self.stage {
            let Some(disk) = afresh.watchers[set].look(set, &stage.source) else { return };
            stage.saw(&disk);
            self.tell(Event::Observed(set, disk));
        } else if let Some(disk) = afresh.watchers[set].look(set, &self.sets[set]) {
            // No file's time tells when one was removed, so afresh has to go by its own look.
            if self.sets[set].contents.contains(&Content::Absent) {
                self.log.doubted[set] = self.now;
            }
            if self.sets[set].is_readable {
                self.log.seen[set].clone_from(&self.sets[set].contents);
            }
            self.tell(Event::Observed(set, disk));
        }
    }

    fn notice_process(&mut self) {
        let process = self
            .server
            .as_ref()
            .map(|it| Process { id: it.id.clone(), started: self.instant(it.started) });
        let id = process.as_ref().map(|process| process.id.clone());
        if self.setup.rule.target == TargetKind::None
            || std::mem::replace(&mut self.afresh().present, id.clone()) == id
        {
            return;
        }
        let Some(process) = process else {
            return self.tell(Event::Absent("no process".to_owned()));
        };
        if self.setup.in_target {
            self.tell(Event::RootChanged);
            for set in 0..self.sets.len() {
                self.afresh().watchers[set] = Watcher::default();
                self.later(1, Task::Watch(set));
            }
        }
        self.tell(Event::Started(process));
    }

    fn advance(&mut self) {
        let is_valid = match self.stage {
            Some(_) => self.afresh().machine.disk().flaw().is_none(),
            None => self.afresh().machine.disks().all(|disk| disk.flaw().is_none()),
        };
        if self.is_wrapper()
            && is_valid
            && !std::mem::replace(&mut self.afresh().has_started_child, true)
        {
            self.server = Some(self.spawn());
            self.notice_process();
        }
        let time = self.time();
        let step = self.afresh().machine.advance(time);
        assert!(step.deadline.is_none_or(|deadline| deadline > time.instant));
        self.trace();
        let wake_up = step.deadline.map(|deadline| self.ms(deadline));
        if std::mem::replace(&mut self.afresh().wake_up, wake_up) != wake_up {
            wake_up.into_iter().for_each(|time| self.later(time - self.now, Task::Wake(time)));
        }
        self.save();
        for command in step.commands {
            self.check_command(&command);
            self.begin(command);
        }
    }

    fn save(&mut self) {
        let (stored, Some(afresh), true) =
            (&self.stored, &mut self.afresh, self.setup.rule.has_store)
        else {
            return;
        };
        afresh.wanted = Some(serde_json::to_string(&afresh.machine.record()).unwrap());
        if afresh.writing.is_none() && afresh.wanted != *stored {
            afresh.writing.clone_from(&afresh.wanted);
            let lag = self.up_to(self.faults.record_lag);
            self.later(lag, Task::Written);
        }
    }

    fn begin(&mut self, command: Command) {
        let (faults, latency) = (self.faults, self.up_to(self.faults.latency));
        let fail = |error| Task::Tell(Event::Done(Err(error)));
        let next = match command {
            Command::Validate(_) | Command::Reload(_) | Command::Stop(_) | Command::Restart(_)
                if faults.is_short_of_means =>
            {
                fail(StepError::Shortage("too many open files".to_owned()))
            }
            Command::Reload(_) if faults.reload_is_deferred => {
                return self.later(20, fail(StepError::Deferred));
            }
            Command::Reload(set) => {
                self.log.reloads.push(self.now);
                self.afresh().generations[set] = self.generation(set);
                if let Some(Disk::Valid(it)) =
                    self.afresh.as_ref().unwrap().machine.disks().nth(set)
                {
                    self.log.asked[set] = it.digest;
                }
                let pid = self.server.as_ref().map(|server| server.id.pid).filter(|pid| {
                    self.afresh.as_ref().unwrap().present.as_ref().is_none_or(|it| it.pid == *pid)
                });
                let is_sent = pid.is_some() && !faults.reload_fails;
                match pid.filter(|_| is_sent && !faults.reload_is_swallowed) {
                    Some(pid) => {
                        // afresh allows a reload two seconds.
                        let delay = self.up_to(faults.read_delay.min(1900));
                        self.after(delay, Happening::Reload(pid, set));
                        self.log.reloaded_before[set] =
                            std::mem::replace(&mut self.log.reloaded[set], self.now);
                    }
                    None => self.log.doubted[set] = self.now,
                }
                self.afresh().last_ends[0] = Some(self.now + latency);
                if is_sent {
                    Task::Tell(Event::Done(Ok(())))
                } else {
                    fail(StepError::Failed("it failed".to_owned()))
                }
            }
            Command::Stop(ref old) => {
                self.stop(Some(old));
                Task::Continue(command)
            }
            Command::Restart(old) => {
                let is_present =
                    old.is_some() && old.as_ref() == self.server.as_ref().map(|it| &it.id);
                match self.setup.rule.target {
                    TargetKind::OverlappingChild if is_present => {
                        self.log.restarts.push(self.now);
                        self.newcomer = Some(self.spawn());
                    }
                    _ if self.is_wrapper() && self.server.is_none() => {
                        (self.server, self.afresh().has_started_child) = (Some(self.spawn()), true);
                        self.notice_process();
                    }
                    _ => self.stop(old.as_ref()),
                }
                Task::AwaitSuccessor(
                    old,
                    self.now + self.setup.rule.start_timeout.as_millis() as Ms,
                )
            }
            Command::Keep(set) => {
                self.log.kept[set] = Some(self.sets[set].contents.clone());
                Task::Tell(Event::Done(Ok(())))
            }
            Command::RollBack => self.roll_back(),
            Command::Acquire(need) => {
                self.log.needs.push(need);
                self.afresh().acquiring = true;
                Task::Continue(command)
            }
            Command::Release(outcome) => {
                self.log.outcomes.push(outcome);
                (self.afresh().acquiring, self.holds_permit) = (false, false);
                Task::Tell(Event::Released)
            }
            // This also frees a permit that an earlier run of afresh took.
            Command::Recovered => {
                return (self.log.recoveries, self.holds_permit) = (self.log.recoveries + 1, false);
            }
            Command::GiveUp => return self.log.gave_up += 1,
            Command::Notify(notice) => return self.log.notices.push(notice),
            Command::Acted(..) => return,
            Command::OrderEnded(result) => {
                assert!(self.order.take().is_some(), "an order has ended twice");
                return self.log.orders.push(result);
            }
            Command::Prepare(_) | Command::Look => return self.later(0, Task::Continue(command)),
            Command::Stage(_) => {
                let latency = latency.min(50);
                return self.later(latency, Task::Continue(command));
            }
            Command::Validate(_)
            | Command::ValidateCandidate(..)
            | Command::CheckReady
            | Command::Verify(..) => Task::Continue(command),
        };
        self.later(latency, next);
    }

    fn go_on(&mut self, command: Command) {
        let (faults, latency) = (self.faults, self.up_to(self.faults.latency));
        let afresh = self.afresh.as_ref().unwrap();
        let must_wait = match &command {
            Command::Prepare(_) => afresh.writing.is_some() || afresh.wanted != self.stored,
            Command::Stop(old) => self.server.as_ref().is_some_and(|server| server.id == *old),
            Command::Acquire(_) if !afresh.acquiring => return,
            Command::Acquire(need) => *need == Need::Disrupt && faults.permit_is_withheld,
            _ => false,
        };
        if must_wait {
            let pause = if matches!(command, Command::Acquire(_)) { 1000 } else { 1 + latency / 4 };
            return self.later(pause, Task::Continue(command));
        }
        let answer = match command {
            Command::Prepare(_) | Command::Look => {
                (0..self.sets.len()).for_each(|set| self.look(set));
                return self.tell(if matches!(command, Command::Look) {
                    Event::Looked
                } else {
                    Event::Done(Ok(()))
                });
            }
            Command::Stop(_) => {
                self.notice_process();
                return self.tell(Event::Done(Ok(())));
            }
            Command::Acquire(_) => {
                (self.afresh().acquiring, self.holds_permit) = (false, true);
                return self.tell(Event::Permitted);
            }
            Command::Validate(set) if faults.validator_refuses || is_broken(&self.sets[set]) => {
                Event::Done(Err(StepError::Failed("it is refused".to_owned())))
            }
            Command::Validate(set) => {
                self.log.accepted[set] = Some(self.sets[set].contents.clone());
                Event::Done(Ok(()))
            }
            Command::ValidateCandidate(digest, _) => self.validate_candidate(digest),
            Command::Stage(layout) => {
                let done = self.make_stage(layout);
                return self.tell(done);
            }
            // A probe of a port cannot tell which process answers.
            Command::CheckReady => {
                Event::Readiness(self.server.as_ref().is_some_and(|it| it.is_ready))
            }
            Command::Verify(set, leaves) => Event::Answered(vec![self.probe(set, leaves)]),
            other => unreachable!("{other:?} has no middle"),
        };
        self.later(latency, Task::Tell(answer));
    }

    fn probe(&self, set: usize, leaves: Vec<Arc<CertificateFacts>>) -> Answer {
        let server =
            self.server.as_ref().filter(|it| it.is_ready && !self.faults.probe_cannot_tell);
        let Some(loaded) = server.and_then(|server| server.loaded.as_ref()) else {
            return Answer::Unknown("no answer".to_owned());
        };
        let served =
            if self.faults.probe_is_misdirected { Content::Good(99) } else { loaded[set][0] };
        match self.setup.sets[set].1 {
            Probe::Workers => {
                match (&self.afresh.as_ref().unwrap().generations[set], self.generation(set)) {
                    (Some(before), Some(now)) if *before == now => {
                        Answer::NotReloaded("no".to_owned())
                    }
                    (Some((before, _)), Some((now, _))) if *before == now => Answer::Reloaded,
                    _ => Answer::Idle,
                }
            }
            Probe::Exec if loaded[set] == self.sets[set].contents => Answer::Match,
            Probe::Exec => Answer::Mismatch("an old version".to_owned()),
            _ => Answer::Served {
                by: "tls".to_owned(),
                handshakes: leaves
                    .into_iter()
                    .map(|wanted| Handshake {
                        wanted,
                        leaf: leaf(set, served),
                        chain: Vec::new(),
                        authorities: None,
                    })
                    .collect(),
                error: String::new(),
            },
        }
    }

    fn stop(&mut self, old: Option<&InstanceId>) {
        if let Some(server) =
            self.server.as_mut().filter(|it| Some(&it.id) == old && !it.is_stopping)
        {
            server.is_stopping = true;
            let (pid, delay) = (server.id.pid, self.up_to(self.faults.latency));
            self.after(delay, Happening::Exit(pid));
            self.log.restarts.push(self.now);
        }
    }

    fn await_successor(&mut self, old: Option<InstanceId>, deadline: Ms) {
        // A child's failed start is told after its death.
        if self.is_wrapper() && self.server.is_none() && self.afresh().present.is_some() {
            return self.later(1, Task::AwaitSuccessor(old, deadline));
        }
        let is_old = self.server.as_ref().map(|it| &it.id) == old.as_ref();
        let overlaps =
            self.setup.rule.target == TargetKind::OverlappingChild && is_old && old.is_some();
        let successor = if overlaps {
            self.newcomer.as_ref()
        } else {
            self.server.as_ref().filter(|_| !is_old)
        };
        let is_ready = successor.is_some_and(|it| match self.setup.rule.has_ready {
            true => it.is_ready,
            false => self.now >= it.started + 500,
        });
        let keeps_exiting =
            self.setup.rule.rolls_back && self.sets.iter().any(is_broken) && successor.is_none();
        let has_failed = (successor.is_none() && self.is_wrapper())
            || self.now >= deadline - if keeps_exiting { 350_000 } else { 0 };
        let has_failed = has_failed
            || (!self.is_wrapper()
                && self.afresh.as_ref().unwrap().machine.rollback_is_due().is_some());
        let event = match successor {
            Some(successor) if is_ready => Event::Restarted(successor.id.clone()),
            _ if has_failed => {
                Event::Done(Err(StepError::Failed("it did not get ready".to_owned())))
            }
            _ => {
                let waited = self.now + self.setup.rule.start_timeout.as_millis() as Ms - deadline;
                return self.later(10 + waited / 5, Task::AwaitSuccessor(old, deadline));
            }
        };
        match self.newcomer.take() {
            Some(newcomer) if is_ready => self.server = Some(newcomer),
            _ => {}
        }
        if !is_ready {
            self.log.doubted.fill(self.now);
        }
        // The exit of a child is news of its own.
        if self.server.is_some() || !self.is_wrapper() {
            self.notice_process();
        }
        self.afresh().last_ends[1] = Some(self.now);
        self.tell(event);
    }

    fn roll_back(&mut self) -> Task {
        let mut task = Task::Tell(Event::RolledBack(RollbackResult::Skipped(None)));
        for set in 0..self.sets.len() {
            let Some(good) = self.log.kept[set].clone().filter(|it| *it != self.sets[set].contents)
            else {
                continue;
            };
            good.into_iter()
                .enumerate()
                .for_each(|(file, it)| self.sets[set].write(file, it, self.now));
            self.later(0, Task::Watch(set));
            task = Task::AwaitRollback;
        }
        task
    }
}
