//! A child of ours, with the process group that it leads.

use std::cell::Cell;
use std::time::Duration;

use rustix::process::{Pid, Signal as Raw, kill_process_group, test_kill_process_group};
use tokio::time::sleep;

use super::reaper::{self, ExitWatch};
use super::signal::Signal;
use super::sys::raw_pid;
use crate::deadline::within;

pub struct Group {
    /// `None` once the group is empty, since the kernel may then reuse its ID.
    leader: Cell<Option<Pid>>,
    pub exit_watch: ExitWatch,
}

impl Group {
    /// Has the same precondition as [`reaper::follow`].
    pub fn led_by(pid: u32) -> Self {
        Self { leader: Cell::new(raw_pid(pid).ok()), exit_watch: reaper::follow(pid) }
    }

    pub fn signal(&self, signal: Signal) {
        self.send(signal.raw());
    }

    pub fn resume(&self) {
        self.send(Raw::CONT);
    }

    /// Sends `signal`, and KILL after `grace`. Waits for the group to exit, and returns true if
    /// KILL was needed.
    pub async fn stop(&self, signal: Signal, grace: Duration) -> bool {
        self.signal(signal);
        self.resume();
        if within(grace, self.emptied()).await.is_some() {
            return false;
        }
        self.signal(Signal::KILL);
        self.exit_watch.ended().await;
        // Bounded, since there may be a member that we cannot kill or reap.
        within(KILL_TIMEOUT, self.emptied()).await;
        true
    }

    async fn emptied(&self) {
        self.exit_watch.ended().await;
        let mut pause = Duration::from_millis(1);
        while self.leader.get().is_some_and(|leader| test_kill_process_group(leader).is_ok()) {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(25));
        }
        self.leader.set(None);
    }

    fn send(&self, signal: Raw) {
        if let Some(leader) = self.leader.get() {
            // It fails only if no member is left that we may signal.
            let _ = kill_process_group(leader, signal);
        }
    }
}

const KILL_TIMEOUT: Duration = Duration::from_secs(5);
