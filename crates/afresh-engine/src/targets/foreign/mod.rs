//! Someone else's process, found by its ID, its pid file, its name or its container.

mod access;
mod by_name;
mod container;
mod follower;
pub mod names;
pub mod pid_file;
mod pod;
mod selector;
pub mod table;

use std::rc::Rc;
use std::time::{Duration, Instant};

pub use access::unreadable;
use afresh_rules::{Finding, TargetKind};
use async_trait::async_trait;
use follower::Follower;
pub use follower::await_first_lookups;
use selector::Selector;
use tokio::sync::watch;

use super::{Presence, Restart, Target};
use crate::deadline::{Deadline, within};
use crate::duration;
use crate::failure::Failure;
use crate::options::WatchRule;
use crate::process::{Instance, Signal, procfs};
use crate::reload::signal::STARTUP_TIME;

/// The target that a rule's flags select, if they select one. Await [`await_first_lookups`] before use.
pub fn select(rule: &WatchRule) -> Option<Rc<dyn Target>> {
    Some(Rc::new(Foreign {
        follower: Follower::shared(Selector::of(&rule.target, rule.actions.preset)?),
        stop_signal: rule.actions.stop_signal,
        grace: rule.actions.grace,
        restarts: rule.actions.restart,
        signal: rule.actions.reload_signal(),
        reads: rule.target.in_target,
    }))
}

/// One rule's view of a process that other rules may follow too.
struct Foreign {
    follower: Rc<Follower>,
    stop_signal: Signal,
    grace: Duration,
    restarts: bool,
    signal: Option<Signal>,
    reads: bool,
}

impl Foreign {
    async fn end(&self, process: &Instance, restart: &Restart) -> Result<(), Failure> {
        let (pid, signal) = (process.pid(), self.stop_signal);
        send(process, signal)?;
        let reason =
            format!("waiting for process {pid} to exit after {signal}, until it is time for KILL");
        restart.progress.waiting(reason, Some(Instant::now() + self.grace));
        if within(self.grace, process.exited()).await.is_some() {
            return Ok(());
        }
        let grace = duration::format(self.grace);
        tracing::warn!(pid, %grace, "the process outlasted --grace; sending SIGKILL");
        send(process, Signal::KILL)?;
        // The kernel drops this signal when it is sent to PID 1 from inside its namespace.
        ensure!(pid != 1, "{UNKILLABLE}, and it did not exit on {signal}");
        restart.progress.waiting(format!("waiting for process {pid} to exit after SIGKILL"), None);
        within(restart.start_timeout.max(HANDOVER), process.exited()).await.ok_or_else(|| {
            failure!(
                "process {pid} did not exit after SIGKILL; look for a hung disk or network mount"
            )
        })
    }

    /// Waits for a live process other than `old`, and reports the reason for the wait.
    async fn successor(&self, restart: &Restart, deadline: &Deadline) -> Result<Instance, String> {
        let mut presence = self.presence();
        loop {
            let absence = match &*presence.borrow_and_update() {
                Presence::Running(old) if Some(old.id()) == restart.old.as_ref() => None,
                Presence::Running(gone) if gone.has_exited() => None,
                Presence::Running(process) => return Ok(process.clone()),
                Presence::Absent(reason) | Presence::Died(reason, _) => Some(reason.clone()),
            };
            if let Some(reason) = &absence {
                restart.progress.waiting(reason, self.follower.expected_back());
            }
            if !matches!(deadline.limit(presence.changed()).await, Some(Ok(()))) {
                return Err(absence.unwrap_or_else(|| "it has exited".to_owned()));
            }
        }
    }

    /// Detects that the signal would kill the process. All replicas get their files together, so it
    /// would kill them all.
    fn missing_handler(&self) -> Option<String> {
        self.follower.selector.container().filter(|_| !self.restarts)?;
        let (signal, process) = (self.signal?, self.presence().borrow().process().cloned()?);
        // An init, such as tini, waits for signals in order to pass them to its one child.
        let child = match Vec::from_iter(procfs::children(process.pid()))[..] {
            [only] if process.awaits_signals() => Instance::open(only).ok(),
            _ => None,
        };
        let process = child.unwrap_or(process);
        let is_prepared =
            process.catches(signal) || process.blocks(signal) || process.awaits_signals();
        (!is_prepared && !process.has_exited()).then(|| {
            format!(
                "process {} has no handler for {signal}, which would end it; give the signal that the \
                 program reloads on, or restart it; if it is a start script, have it `exec` the program",
                process.pid()
            )
        })
    }

    /// Resolves when the follower has moved from `process` to another live one.
    async fn superseded(&self, process: &Instance) {
        let other = |now: &Presence| now.process().is_some_and(|now| now != process);
        let _ = self.presence().wait_for(other).await;
    }
}

#[async_trait(?Send)]
impl Target for Foreign {
    fn describe(&self) -> String {
        self.follower.selector.to_string()
    }

    fn is_selected_by_name(&self) -> bool {
        !matches!(self.follower.selector, Selector::Pid(_) | Selector::PidFile(_))
            && !self.is_in_other_container()
    }

    fn is_in_other_container(&self) -> bool {
        self.follower.selector.container().is_some()
    }

    fn kind(&self) -> TargetKind {
        TargetKind::Followed
    }

    fn presence(&self) -> watch::Receiver<Presence> {
        self.follower.presence.subscribe()
    }

    async fn restart(&self, restart: &Restart) -> Result<Instance, Failure> {
        if let Some(old) = &restart.old
            && let Some(process) = selector::open(old.pid)?
            && process.id() == old
        {
            self.end(&process, restart).await?;
        }
        let selector = &self.follower.selector;
        ensure!(selector.has_successors(), "{selector} has exited, and {NO_SUCCESSOR}");

        let deadline = &Deadline::after(restart.start_timeout);
        let mut process = self.successor(restart, deadline).await.map_err(|reason| {
            failure!(
                "no new process came within {} ({reason}); --restart only stops the process, so \
                 run it under a supervisor that always starts it again",
                duration::format(restart.start_timeout)
            )
        })?;
        // The first to appear may only test the configuration, or fork the daemon and leave.
        for _ in 0..MOST_SHORT_LIVED {
            let failure = tokio::select! {
                ready = restart.until_ready(&process, deadline) => match ready {
                    Ok(()) => return Ok(process),
                    Err(failure) if process.has_exited() => failure,
                    Err(failure) => return Err(failure),
                },
                () = self.superseded(&process) => {
                    failure!("process {} exited before it was ready", process.pid())
                }
            };
            let soon = &Deadline::after(HANDOVER);
            process = self.successor(restart, soon).await.map_err(|_| failure)?;
        }
        restart.until_ready(&process, deadline).await.map(|()| process)
    }

    fn ambiguity(&self) -> Option<String> {
        let is_signalled = self.signal.is_some() || self.restarts;
        is_signalled.then(|| self.follower.ambiguity()).flatten().or_else(|| self.missing_handler())
    }

    fn preflight(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.follower.miss());
        if self.restarts && !self.follower.selector.has_successors() {
            findings.push(Finding::Doubtful(format!("--restart will stop it, but {NO_SUCCESSOR}")));
        }
        let Some(process) = self.presence().borrow().process().cloned() else { return findings };
        // A container's process starts as root, and a start script may not have called `exec` yet.
        if self.is_in_other_container() && process.started().elapsed() < STARTUP_TIME {
            return findings;
        }
        findings.extend(self.missing_handler().map(Finding::Broken));
        // Report only one: the remedy for reading covers signals too, and the two would conflict.
        let unreadable = self.reads.then(|| unreadable(process.pid())).flatten();
        let is_signalled = self.signal.is_some() || self.restarts;
        let denied =
            unreadable.or_else(|| access::unsignallable(process.pid()).filter(|_| is_signalled));
        findings.extend(denied.map(Finding::Broken));
        if self.restarts && process.pid() == 1 && !process.catches(self.stop_signal) {
            findings.push(Finding::Doubtful(format!(
                "{UNKILLABLE}, and it shows no handler for {}; run it under an init, or set \
                 --stop-signal",
                self.stop_signal
            )));
        }
        findings
    }
}

/// A process that has exited needs no signal.
fn send(process: &Instance, signal: Signal) -> Result<(), Failure> {
    let pid = process.pid();
    let Some(error) = process.signal(signal).err().filter(|_| !process.has_exited()) else {
        return Ok(());
    };
    let cause = || format!("cannot send {signal} to process {pid}: {error}");
    Err(access::unsignallable(pid).unwrap_or_else(cause).into())
}

/// How many short-lived processes may come before the one that stays.
const MOST_SHORT_LIVED: usize = 3;
/// How long the next process may take to appear after a short-lived one.
const HANDOVER: Duration = Duration::from_secs(3);

const NO_SUCCESSOR: &str = "--pid cannot find a successor; use --pid-file or --process-name";
const UNKILLABLE: &str = "the target is PID 1 of this namespace, which SIGKILL cannot end";
