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

/// What last happened to a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    /// Holds the signal that stopped the child.
    Stopped(i32),
    Ended(ExitStatus),
}

#[derive(Clone, Debug)]
pub struct Fate(watch::Receiver<Life>);

impl Fate {
    pub async fn ended(&self) -> ExitStatus {
        let mut fate = self.clone();
        loop {
            if let Life::Ended(status) = *fate.0.borrow_and_update() {
                return status;
            }
            fate.next().await;
        }
    }

    pub async fn next(&mut self) -> Life {
        if self.0.changed().await.is_err() {
            return std::future::pending().await;
        }
        *self.0.borrow_and_update()
    }

    pub fn has_ended(&self) -> bool {
        self.status().is_some()
    }

    pub fn status(&self) -> Option<ExitStatus> {
        if let Life::Ended(status) = *self.0.borrow() { Some(status) } else { None }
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
pub struct Unfollowed(#[expect(dead_code)] Rc<EarlyEnds>);

type EarlyEnds = RefCell<HashMap<Pid, WaitStatus>>;

impl Unfollowed {
    pub fn expect() -> Self {
        let ends = EARLY.with_borrow(Weak::upgrade).unwrap_or_default();
        EARLY.set(Rc::downgrade(&ends));
        Self(ends)
    }
}

/// While this guard lives, only followed children are reaped. The standard library waits for a
/// child that fails between `fork` and `exec`, and panics if it has been reaped already.
pub struct Forking(());

impl Forking {
    pub fn begin() -> Self {
        FORKS.set(FORKS.get() + 1);
        Self(())
    }
}

impl Drop for Forking {
    fn drop(&mut self) {
        FORKS.set(FORKS.get() - 1);
        reap();
    }
}

/// Follows a child. Call this right after the spawn, or while holding a [`PendingSpawn`].
pub fn follow(pid: u32) -> Fate {
    let (sender, receiver) = watch::channel(Life::Running);
    if let Ok(pid) = super::instance::raw_pid(pid) {
        CHILDREN.with_borrow_mut(|children| children.insert(pid, sender));
        let early = EARLY.with_borrow(Weak::upgrade).and_then(|it| it.borrow_mut().remove(&pid));
        // If the PID can still be waited for, the recorded status was that of its previous owner.
        match rustix::process::waitpid(Some(pid), WaitOptions::NOHANG) {
            Ok(ended) => ended.into_iter().for_each(|(pid, status)| announce(pid, status)),
            Err(_) => early.into_iter().for_each(|status| announce(pid, status)),
        }
    }
    Fate(receiver)
}

pub(super) fn is_followed(pid: u32) -> bool {
    let pid = super::instance::raw_pid(pid);
    pid.is_ok_and(|pid| CHILDREN.with_borrow(|children| children.contains_key(&pid)))
}

/// The exit code that a shell would give.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Whether the process died of a signal that people and supervisors use to stop one.
pub fn was_told_to_end(status: ExitStatus) -> bool {
    [libc::SIGTERM, libc::SIGINT, libc::SIGKILL].contains(&(i32::from(exit_code(status)) - 128))
}

/// For people: "exited with 3", "was killed by SIGHUP".
pub fn describe(status: ExitStatus) -> String {
    match status.signal().map(|number| (number, super::Signal::from_number(number))) {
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
            announce(pid, status);
        }
        return;
    }
    // Libraries wait for the children that they start, such as a kubeconfig's credential plugin.
    for pid in CHILDREN.with_borrow(|children| children.keys().copied().collect::<Vec<_>>()) {
        while let Ok(Some((pid, status))) = rustix::process::waitpid(Some(pid), options) {
            announce(pid, status);
        }
    }
}

fn announce(pid: Pid, status: WaitStatus) {
    let ended = Life::Ended(ExitStatus::from_raw(status.as_raw()));
    CHILDREN.with_borrow_mut(|children| match status.stopping_signal() {
        Some(signal) => children.get(&pid).map(|child| child.send_replace(Life::Stopped(signal))),
        None => children.remove(&pid).map(|child| child.send_replace(ended)),
    });
}

thread_local! {
    static CHILDREN: RefCell<HashMap<Pid, watch::Sender<Life>>> = RefCell::default();
    static EARLY: RefCell<Weak<EarlyEnds>> = RefCell::default();
    static FORKS: Cell<usize> = const { Cell::new(0) };
    static REAPS_ALL: Cell<bool> = const { Cell::new(false) };
}
