//! The program that `afresh run` wraps. afresh acts as its init.

mod launch;

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{IsTerminal, stdin};
use std::process::ExitStatus;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use afresh_rules::{ExitKind, Finding, InstanceId, TargetKind};
use async_trait::async_trait;
pub use launch::{Launch, forwarded_signals};
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::sleep;

use super::{Presence, Restart, Target, ending};
use crate::deadline::Deadline;
use crate::duration;
use crate::failure::Failure;
use crate::process::reaper::{self, ChildState};
use crate::process::terminal::Terminal;
use crate::process::{self, Group, Instance, Signal, orphans};

pub struct Child {
    this: Weak<Self>,
    launch: Launch,
    stopping: Stopping,
    terminal: Option<Terminal>,
    presence: Sender<Presence>,
    /// Every run whose group is not yet gone: two during an overlap.
    runs: RefCell<Vec<Rc<Run>>>,
    restarting: Cell<bool>,
    /// We were asked to end, so no program is started any more.
    leaving: Cell<bool>,
    /// The exit code of `afresh run`, once it is known.
    end: Sender<Option<u8>>,
    /// The exit code of the last run, or `None` before the first.
    exit_code: Cell<Option<u8>>,
    /// Whether the reload signal ended a run. Set later, since the rule is built after the child.
    pub died_of_reload: OnceCell<Box<DiedOfReload>>,
}

#[derive(Clone, Copy)]
pub struct Stopping {
    pub signal: Signal,
    pub grace: Duration,
    pub style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Stop the old one, then start the new one.
    Replace,
    /// Stop the old one once the new one is ready.
    Overlap,
    /// Stop the old one, and leave the start to our own supervisor.
    Exit,
}

type DiedOfReload = dyn Fn(&Instance, ExitStatus) -> bool;

struct Run {
    process: Instance,
    group: Group,
    /// We stopped this run or no longer need it, so its exit does not end `afresh run`.
    dismissed: Cell<bool>,
    /// It was passed one of [`INTERRUPTS`].
    interrupted: Cell<bool>,
}

impl Child {
    pub fn new(launch: Launch, stopping: Stopping) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            launch,
            stopping,
            terminal: Terminal::open(),
            presence: Sender::new(Presence::Absent("the program has not been started".into())),
            runs: RefCell::default(),
            restarting: Cell::new(false),
            leaving: Cell::new(false),
            end: Sender::new(None),
            exit_code: Cell::new(None),
            died_of_reload: OnceCell::new(),
        })
    }

    /// Starts the program for the first time, unless a resumed restart has already done so.
    pub fn start_first(&self) -> Result<(), Failure> {
        if self.exit_code.get().is_some() { Ok(()) } else { self.start().map(drop) }
    }

    /// Ends `afresh run` if the program cannot start, unless the cause is a shortage between two
    /// runs.
    fn start(&self) -> Result<Instance, Failure> {
        let run = self.spawn(true).map_err(|(failure, code)| {
            if !failure.is_shortage() || self.exit_code.get().is_none() {
                self.finish(code);
            }
            failure
        })?;
        self.exit_code.set(Some(1));
        self.put_in_service(&run);
        Ok(run.process.clone())
    }

    /// Waits until `afresh run` is to end, and gives its exit code.
    pub async fn ended(&self) -> u8 {
        let end = self.end.subscribe().wait_for(Option::is_some).await.map(|code| *code);
        end.ok().flatten().unwrap_or(1)
    }

    /// Stops whatever is left: the new run of an overlap, or other processes in the program's
    /// group.
    pub async fn stop_remaining(&self) {
        let runs = self.runs.borrow().clone();
        for run in runs {
            self.stop_run(&run).await;
        }
    }

    /// Whether the program was asked to end, from outside or by `--exit`.
    pub fn is_leaving(&self) -> bool {
        self.leaving.get()
    }

    pub fn forward(&self, signal: i32) {
        let runs = self.runs.borrow().clone();
        let living: Vec<_> =
            runs.into_iter().filter(|run| !run.group.exit_watch.has_ended()).collect();
        // An interrupt usually leaves the decision to the program. Between two runs, it ends
        // afresh.
        let ends = signal == libc::SIGTERM
            || (INTERRUPTS.contains(&signal)
                && (self.restarting.get()
                    || living.is_empty()
                    || signal == self.stopping.signal.number()));
        if signal == libc::SIGCONT {
            return self.resume();
        }
        // Skip a run that is already stopping: it may treat a second signal as "stop at once".
        for run in living.iter().filter(|run| !(ends && run.dismissed.get())) {
            run.interrupted.update(|was| was || INTERRUPTS.contains(&signal));
            process::kill(run.process.pid(), signal);
        }
        if !ends || self.leaving.replace(true) {
            return;
        }
        if living.iter().all(|run| run.dismissed.get()) && !self.restarting.get() {
            return self.finish(128 + signal as u8);
        }
        let grace = self.stopping.grace;
        tokio::task::spawn_local(async move {
            sleep(grace).await;
            for run in living.iter().filter(|run| !run.group.exit_watch.has_ended()) {
                warn_of_kill(run, grace);
                run.group.signal(Signal::KILL);
            }
        });
    }

    fn spawn(&self, foreground: bool) -> Result<Rc<Run>, (Failure, u8)> {
        // A script's background job is in the foreground group too, but has no terminal for stdin.
        let foreground = foreground && stdin().is_terminal();
        let terminal = self.terminal.as_ref().filter(|terminal| foreground && terminal.is_ours());
        let (process, group) = self.launch.spawn(terminal)?;
        tracing::info!(pid = process.pid(), "started {}", self.launch.name());
        let run =
            Rc::new(Run { process, group, dismissed: false.into(), interrupted: false.into() });
        self.runs.borrow_mut().push(run.clone());
        Ok(run)
    }

    fn put_in_service(&self, run: &Rc<Run>) {
        self.presence.send_replace(Presence::Running(run.process.clone()));
        if let Some(child) = self.this.upgrade() {
            tokio::task::spawn_local(child.supervise(run.clone()));
        }
    }

    async fn supervise(self: Rc<Self>, run: Rc<Run>) {
        let mut exit_watch = run.group.exit_watch.clone();
        while !exit_watch.has_ended() {
            if let ChildState::Stopped(signal) = exit_watch.next().await {
                self.suspend_with(&run, signal);
            }
        }
        let status = exit_watch.ended().await;
        let what = format!("{} {}", self.launch.name(), reaper::describe(status));
        self.presence.send_if_modified(|presence| {
            // An end that was asked for from outside must not look like a failed restart.
            let ours = presence.process() == Some(&run.process) && !self.leaving.get();
            if ours {
                *presence = Presence::Absent(what.clone());
            }
            ours
        });
        if run.dismissed.get() {
            return;
        }
        let is_replacement = |other: &Rc<Run>| !Rc::ptr_eq(other, &run) && !other.dismissed.get();
        if self.runs.borrow().iter().any(is_replacement) && !self.leaving.get() {
            // The old run may have handed over to the new one, whose outcome decides.
            return tracing::info!("{what}");
        }
        self.conclude(&run, status).await;
    }

    /// Ends `afresh run` after a run that ended by itself, unless the rule may want another.
    async fn conclude(&self, run: &Rc<Run>, status: ExitStatus) {
        let what = format!("{} {}", self.launch.name(), reaper::describe(status));
        // Ctrl-C goes straight to a child that has the terminal.
        let is_asked = run.interrupted.get() || (status.success() && stdin().is_terminal());
        let (death, cause) = ending(&run.process, None);
        let death = match self.died_of_reload.get() {
            _ if is_asked || self.leaving.get() => None,
            Some(died_of_reload) if died_of_reload(&run.process, status) => {
                Some(ExitKind::ByReload)
            }
            _ => Some(death),
        };
        match death {
            Some(ExitKind::ByReload) => {
                tracing::warn!("{what} after the reload signal, so it is started again")
            }
            _ => tracing::info!("{what}"),
        }
        let code = reaper::exit_code(status);
        let Some(death) = death else { return self.finish(code) };
        if death == ExitKind::Finished && orphans::exist() {
            tracing::warn!(
                "it left processes behind, which are stopped; if it is a daemon, keep it in the foreground"
            );
        }
        self.exit_code.set(Some(if death == ExitKind::Finished { code } else { code.max(1) }));
        self.stop_run(run).await;
        self.presence.send_replace(Presence::Died(cause, death));
    }

    /// When job control stops the child, stops afresh too, so that the shell sees the job stop.
    fn suspend_with(&self, run: &Run, signal: i32) {
        let Some(terminal) = &self.terminal else { return };
        let wants_terminal = [libc::SIGTTIN, libc::SIGTTOU].contains(&signal);
        if signal == libc::SIGTSTP || (wants_terminal && !terminal.is_ours()) {
            terminal.take_back(run.process.pid());
            terminal.suspend();
        }
        if (signal == libc::SIGTSTP || wants_terminal) && terminal.is_ours() {
            self.resume();
        }
    }

    fn resume(&self) {
        if let (Some(terminal), Some(run)) = (&self.terminal, self.in_service()) {
            terminal.give(run.process.pid());
        }
        self.runs.borrow().iter().for_each(|run| run.group.resume());
    }

    async fn stop_run(&self, run: &Rc<Run>) {
        run.dismissed.set(true);
        if let Some(terminal) = &self.terminal {
            terminal.take_back(run.process.pid());
        }
        let Stopping { signal, grace, .. } = self.stopping;
        let deadline = Instant::now() + grace;
        if run.group.stop(signal, grace).await {
            warn_of_kill(run, grace);
        }
        // While an older run exists, we cannot tell which run an orphan belongs to.
        let other = self.runs.borrow().iter().find(|other| !Rc::ptr_eq(other, run)).cloned();
        if other.as_ref().is_none_or(|other| other.process.started() > run.process.started()) {
            orphans::stop(signal, deadline, other.as_ref().map(|other| &other.process)).await;
        }
        self.runs.borrow_mut().retain(|other| !Rc::ptr_eq(other, run));
    }

    async fn overlap(&self, old: &Rc<Run>, restart: &Restart) -> Result<Instance, Failure> {
        let new = self.spawn(false).map_err(|(failure, _)| failure)?;
        let deadline = Deadline::after(restart.start_timeout);
        if let Err(failure) = restart.until_healthy(&new.process, &deadline).await {
            let has_died = new.process.has_exited();
            self.stop_run(&new).await;
            if old.group.exit_watch.has_ended() {
                self.stop_run(old).await;
                match new.group.exit_watch.ended().await {
                    _ if self.leaving.get() => {
                        self.finish(reaper::exit_code(old.group.exit_watch.ended().await))
                    }
                    status if has_died && !status.success() => self.conclude(&new, status).await,
                    _ => self.finish(1),
                }
                return Err(failure);
            }
            bail!("{failure}; process {} goes on serving", old.process.pid());
        }
        old.dismissed.set(true);
        self.put_in_service(&new);
        if let Some(terminal) = &self.terminal {
            terminal.take_back(old.process.pid());
            self.resume();
        }
        self.stop_run(old).await;
        Ok(new.process.clone())
    }

    async fn replace(&self, restart: &Restart) -> Result<Instance, Failure> {
        let new = match self.in_service() {
            _ if self.leaving.get() => return std::future::pending().await,
            Some(old) if Some(old.process.id()) == restart.old.as_ref() => {
                return self.overlap(&old, restart).await;
            }
            Some(present) => present.process.clone(),
            None => self.start()?,
        };
        let result = restart.until_ready(&new, &Deadline::after(restart.start_timeout)).await;
        if result.is_err() && new.has_exited() {
            // Wait for the cleanup, so that the next child does not overlap with leftover
            // processes.
            let _ = self.presence().wait_for(|now| matches!(now, Presence::Died(..))).await;
        }
        result.map(|()| new)
    }

    fn in_service(&self) -> Option<Rc<Run>> {
        let presence = self.presence.borrow();
        self.runs.borrow().iter().find(|run| presence.process() == Some(&run.process)).cloned()
    }

    fn finish(&self, code: u8) {
        self.end.send_modify(|end| _ = end.get_or_insert(code));
    }
}

#[async_trait(?Send)]
impl Target for Child {
    fn describe(&self) -> String {
        format!("the child {}", self.launch.name())
    }

    fn presence(&self) -> Receiver<Presence> {
        self.presence.subscribe()
    }

    fn kind(&self) -> TargetKind {
        match self.stopping.style {
            Style::Replace => TargetKind::Child,
            Style::Overlap => TargetKind::OverlappingChild,
            Style::Exit => TargetKind::OnlyChild,
        }
    }

    async fn stop(&self, old: &InstanceId) {
        let Some(run) = self.in_service().filter(|run| run.process.id() == old) else { return };
        let exits = self.stopping.style == Style::Exit && !self.leaving.get();
        if exits {
            let name = self.launch.name();
            tracing::info!("stopping {name} and exiting with {EX_TEMPFAIL}, to be started again");
        }
        self.restarting.set(true);
        self.stop_run(&run).await;
        self.restarting.set(false);
        if exits || self.leaving.get() {
            self.leaving.set(true);
            let code = reaper::exit_code(run.group.exit_watch.ended().await);
            self.finish(if exits { EX_TEMPFAIL } else { code });
            return std::future::pending().await;
        }
        self.presence.send_replace(Presence::Absent(format!("{} was stopped", self.launch.name())));
    }

    fn give_up(&self) {
        self.finish(self.exit_code.get().unwrap_or(1));
    }

    async fn restart(&self, restart: &Restart) -> Result<Instance, Failure> {
        self.restarting.set(true);
        let result = self.replace(restart).await;
        self.restarting.set(false);
        if self.leaving.get() {
            // A new run that was told to exit has not failed, and must not halt a rollout.
            return std::future::pending().await;
        }
        result
    }

    fn preflight(&self) -> Vec<Finding> {
        Vec::from_iter(self.launch.check().err().map(|(it, _)| Finding::Broken(it.to_string())))
    }
}

fn warn_of_kill(run: &Run, grace: Duration) {
    let grace = duration::format(grace);
    tracing::warn!(
        pid = run.process.pid(),
        "it did not stop within {grace} and was killed; check --stop-signal, or raise --grace"
    );
}

/// An exit after one of these signals is intended. systemd's watchdog sends ABRT.
const INTERRUPTS: [i32; 3] = [libc::SIGINT, libc::SIGQUIT, libc::SIGABRT];
/// Of sysexits.h.
const EX_TEMPFAIL: u8 = 75;
