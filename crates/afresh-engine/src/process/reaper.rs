//! The one place that waits for children. Two waiters would take each other's exit statuses.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::{Rc, Weak};

use rustix::process::{Pid, WaitOptions, WaitStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::signal::Signal;
use super::sys::raw_pid;

/// What last happened to a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildState {
    Running,
    /// Holds the signal that stopped the child.
    Stopped(i32),
    Ended(ExitStatus),
}

#[derive(Clone, Debug)]
pub struct ExitWatch(watch::Receiver<ChildState>);

impl ExitWatch {
    pub async fn ended(&self) -> ExitStatus {
        let mut exit_watch = self.clone();
        loop {
            if let ChildState::Ended(status) = *exit_watch.0.borrow_and_update() {
                return status;
            }
            exit_watch.next().await;
        }
    }

    pub async fn next(&mut self) -> ChildState {
        if self.0.changed().await.is_err() {
            return std::future::pending().await;
        }
        *self.0.borrow_and_update()
    }

    pub fn has_ended(&self) -> bool {
        self.status().is_some()
    }

    pub fn status(&self) -> Option<ExitStatus> {
        if let ChildState::Ended(status) = *self.0.borrow() { Some(status) } else { None }
    }
}

/// Starts reaping children. As PID 1, afresh also reaps every orphan.
pub fn start() -> io::Result<()> {
    let mut signals = signal(SignalKind::child())?;
    REAPS_ALL.set(rustix::process::getpid().is_init());
    tokio::task::spawn_local(async move {
        while signals.recv().await.is_some() {
            reap();
        }
    });
    Ok(())
}

/// Makes the orphans of our descendants ours to reap.
pub fn adopt_orphans() {
    // If this fails, orphans go to the system's init, which reaps them too.
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    REAPS_ALL.set(true);
}

/// Keeps the status of children that exit before [`follow`] is called. Hold this guard while
/// another thread spawns a child.
pub struct PendingSpawn(#[expect(dead_code)] Rc<EarlyExits>);

type EarlyExits = RefCell<HashMap<Pid, WaitStatus>>;

impl PendingSpawn {
    pub fn begin() -> Self {
        let ends = EARLY.with_borrow(Weak::upgrade).unwrap_or_default();
        EARLY.set(Rc::downgrade(&ends));
        Self(ends)
    }
}

/// While this guard lives, only followed children are reaped. The standard library waits for a
/// child that fails between `fork` and `exec`, and panics if it has been reaped already.
pub struct ForkGuard(());

impl ForkGuard {
    pub fn begin() -> Self {
        FORKS.set(FORKS.get() + 1);
        Self(())
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        FORKS.set(FORKS.get() - 1);
        reap();
    }
}

/// Follows a child. Call this right after the spawn, or while holding a [`PendingSpawn`].
pub fn follow(pid: u32) -> ExitWatch {
    let (sender, receiver) = watch::channel(ChildState::Running);
    if let Ok(pid) = raw_pid(pid) {
        CHILDREN.with_borrow_mut(|children| children.insert(pid, sender));
        let early = EARLY.with_borrow(Weak::upgrade).and_then(|it| it.borrow_mut().remove(&pid));
        // If the PID can still be waited for, the recorded status was that of its previous owner.
        match rustix::process::waitpid(Some(pid), WaitOptions::NOHANG) {
            Ok(ended) => ended.into_iter().for_each(|(pid, status)| publish_state(pid, status)),
            Err(_) => early.into_iter().for_each(|status| publish_state(pid, status)),
        }
    }
    ExitWatch(receiver)
}

pub(super) fn is_followed(pid: u32) -> bool {
    let pid = raw_pid(pid);
    pid.is_ok_and(|pid| CHILDREN.with_borrow(|children| children.contains_key(&pid)))
}

/// The exit code that a shell would give.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Whether the process died of a signal that people and supervisors use to stop one.
pub fn was_stopped_by_signal(status: ExitStatus) -> bool {
    [libc::SIGTERM, libc::SIGINT, libc::SIGKILL].contains(&(i32::from(exit_code(status)) - 128))
}

/// For people: "exited with 3", "was killed by SIGHUP".
pub fn describe(status: ExitStatus) -> String {
    match status.signal().map(|number| (number, Signal::from_number(number))) {
        Some((_, Some(signal))) => format!("was killed by {signal}"),
        Some((number, None)) => format!("was killed by signal {number}"),
        None => format!("exited with {}", exit_code(status)),
    }
}

/// For people: "exit status 3", "killed by SIGHUP".
pub fn status_of(status: ExitStatus) -> String {
    describe(status).replace("exited with", "exit status").replace("was killed", "killed")
}

fn reap() {
    let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
    if REAPS_ALL.get() && FORKS.get() == 0 {
        while let Ok(Some((pid, status))) = rustix::process::wait(options) {
            EARLY.with_borrow(Weak::upgrade).map(|ends| ends.borrow_mut().insert(pid, status));
            publish_state(pid, status);
        }
        return;
    }
    // Libraries wait for the children that they start, such as a kubeconfig's credential plugin.
    for pid in CHILDREN.with_borrow(|children| children.keys().copied().collect::<Vec<_>>()) {
        while let Ok(Some((pid, status))) = rustix::process::waitpid(Some(pid), options) {
            publish_state(pid, status);
        }
    }
}

fn publish_state(pid: Pid, status: WaitStatus) {
    let ended = ChildState::Ended(ExitStatus::from_raw(status.as_raw()));
    CHILDREN.with_borrow_mut(|children| match status.stopping_signal() {
        Some(signal) => {
            children.get(&pid).map(|child| child.send_replace(ChildState::Stopped(signal)))
        }
        None => children.remove(&pid).map(|child| child.send_replace(ended)),
    });
}

thread_local! {
    static CHILDREN: RefCell<HashMap<Pid, watch::Sender<ChildState>>> = RefCell::default();
    static EARLY: RefCell<Weak<EarlyExits>> = RefCell::default();
    static FORKS: Cell<usize> = const { Cell::new(0) };
    static REAPS_ALL: Cell<bool> = const { Cell::new(false) };
}
