//! A handle on one run of a process, which never confuses it with a later owner of its PID.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use afresh_rules::{InstanceId, Process};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};
use tokio::io::unix::AsyncFd;

use super::procfs::{self, Status, start_ticks, uptime};
use super::reaper::ExitWatch;
use super::signal::Signal;
use super::sys::{self, raw_pid};

#[derive(Clone, Debug)]
pub struct Instance(Rc<Inner>);

#[derive(Debug)]
struct Inner {
    id: InstanceId,
    pid: Pid,
    started: Instant,
    /// `None` if the kernel has no pidfds. The start time then identifies the process.
    pidfd: Option<PidFd>,
    /// Set only for a child of ours.
    exit_watch: Option<ExitWatch>,
}

type PidFd = AsyncFd<OwnedFd>;

impl Instance {
    /// Opens the process that has `pid` now. Check its identity afterwards, since PIDs are reused.
    pub fn open(pid: u32) -> io::Result<Self> {
        let pidfd = open_pidfd(pid)?;
        let start_ticks = start_ticks(pid).ok_or(Errno::SRCH)?;
        let per_second = rustix::param::clock_ticks_per_second();
        let age = uptime().saturating_sub(Duration::from_millis(start_ticks * 1000 / per_second));
        let now = Instant::now();
        Self::new(pid, start_ticks, now.checked_sub(age).unwrap_or(now), pidfd, None)
    }

    /// For our own child, which must not have been reaped yet. Works without `/proc`.
    pub fn of_child(pid: u32, started: Instant, exit_watch: ExitWatch) -> io::Result<Self> {
        let pidfd = open_pidfd(pid).unwrap_or(None);
        Self::new(pid, start_ticks(pid).unwrap_or(0), started, pidfd, Some(exit_watch))
    }

    fn new(
        pid: u32,
        start_ticks: u64,
        started: Instant,
        pidfd: Option<PidFd>,
        exit_watch: Option<ExitWatch>,
    ) -> io::Result<Self> {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let id = InstanceId { pid, start_ticks, boot_id: boot_id.trim().to_owned() };
        Ok(Self(Rc::new(Inner { id, pid: raw_pid(pid)?, started, pidfd, exit_watch })))
    }

    pub fn id(&self) -> &InstanceId {
        &self.0.id
    }

    pub fn pid(&self) -> u32 {
        self.0.id.pid
    }

    /// At most one clock tick early, and never late.
    pub fn started(&self) -> Instant {
        self.0.started
    }

    /// [`Self::started`] on the wall clock, to compare with the times of files.
    pub fn started_at(&self) -> SystemTime {
        SystemTime::now() - self.0.started.elapsed()
    }

    /// Sends a signal to this process alone. Fails with `ESRCH` once it has exited.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match &self.0.pidfd {
            _ if self.has_exited() => Err(Errno::SRCH),
            Some(pidfd) => rustix::process::pidfd_send_signal(pidfd, signal.raw()),
            None => rustix::process::kill_process(self.0.pid, signal.raw()),
        }
        .map_err(Into::into)
    }

    /// Whether `SigCgt` shows a handler. Only a hint: a `sigwait` program shows none.
    pub fn catches(&self, signal: Signal) -> bool {
        self.has_in_mask("SigCgt", signal)
    }

    /// Whether `SigBlk` has the signal, as it does for a program that uses a signalfd.
    pub fn blocks(&self, signal: Signal) -> bool {
        self.has_in_mask("SigBlk", signal)
    }

    fn has_in_mask(&self, field: &str, signal: Signal) -> bool {
        let mask = Status::read(self.pid()).and_then(|status| status.mask(field));
        mask.is_some_and(|mask| mask >> (signal.number() - 1) & 1 == 1)
    }

    /// Whether any thread is in `sigwait`, as in an init. Only the process's own user can tell.
    pub fn awaits_signals(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten();
        threads.flatten().any(|thread| {
            let place = fs::read_to_string(thread.path().join("wchan"));
            place.is_ok_and(|place| place.contains("sigtimedwait"))
        })
    }

    pub fn has_exited(&self) -> bool {
        match &self.0.pidfd {
            Some(pidfd) => {
                let mut fds = [PollFd::new(pidfd, PollFlags::IN)];
                rustix::event::poll(&mut fds, Some(&Timespec::default())) == Ok(1)
            }
            None if self.0.id.start_ticks == 0 => {
                rustix::process::test_kill_process(self.0.pid) == Err(Errno::SRCH)
            }
            None => {
                start_ticks(self.pid()) != Some(self.0.id.start_ticks)
                    || procfs::state(self.pid()) == Some('Z')
            }
        }
    }

    pub async fn exited(&self) {
        if let Some(pidfd) = &self.0.pidfd
            && pidfd.readable().await.is_ok()
        {
            return;
        }
        while !self.has_exited() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn is_child(&self) -> bool {
        self.0.exit_watch.is_some()
    }

    /// For a child of ours, waits until its exit status is known.
    pub async fn reaped(&self) {
        if let Some(exit_watch) = &self.0.exit_watch {
            exit_watch.ended().await;
        }
    }

    /// The exit status of a process that is not our child is readable until it is reaped, and from
    /// Linux 6.15 afterwards too.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        if let Some(exit_watch) = &self.0.exit_watch {
            return exit_watch.status();
        }
        let is_ours = || start_ticks(self.pid()) == Some(self.0.id.start_ticks);
        let status = procfs::zombie_status(self.pid()).filter(|_| is_ours());
        let status = status.or_else(|| sys::reaped_status(self.0.pidfd.as_ref()?.get_ref()));
        status.map(ExitStatus::from_raw)
    }

    /// Tells the user where to find the process's output. That is never quoted, as it may hold a
    /// secret.
    pub fn log_hint(&self) -> String {
        match self.0.exit_watch {
            Some(_) => "see its log, or its last lines in afresh's own output".into(),
            None => format!(
                "see its log, as with `journalctl _PID={}` or `kubectl logs --previous`",
                self.pid()
            ),
        }
    }
}

impl From<&Instance> for Process {
    fn from(process: &Instance) -> Self {
        Self { id: process.id().clone(), started: process.started() }
    }
}

impl PartialEq for Instance {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

fn open_pidfd(pid: u32) -> io::Result<Option<PidFd>> {
    match rustix::process::pidfd_open(raw_pid(pid)?, PidfdFlags::empty()) {
        Ok(fd) => sys::await_readable(fd).map(Some),
        // A kernel before 5.3, or a seccomp profile that does not know the call.
        Err(Errno::NOSYS | Errno::PERM) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
