//! The one place where the watcher sleeps.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::mailbox::SetId;
use super::{events, mounts, waker};

#[derive(Default)]
pub(super) struct Wakeup {
    pub sets: Vec<SetId>,
    pub mounts_changed: bool,
}

/// Sleeps until a file event, a mount change, a call of `waker::wake`, or `deadline`.
pub(super) fn wait(deadline: Option<Instant>, watch_mounts: bool) -> Wakeup {
    let mut timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()));
    if waker::descriptor().is_none() {
        timeout = Some(timeout.map_or(FALLBACK_SLEEP, |timeout| timeout.min(FALLBACK_SLEEP)));
    }
    let tables = if watch_mounts { mounts::tables() } else { Vec::new() };
    let sources = [waker::descriptor(), events::descriptor()];
    let readable = sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN));
    let changed = tables.iter().map(|table| PollFd::new(table, PollFlags::PRI));
    let mut fds: Vec<_> = readable.chain(changed).collect();

    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    if poll(&mut fds, timeout.as_ref()).is_err_and(|errno| errno != Errno::INTR) {
        std::thread::sleep(FALLBACK_SLEEP);
    }
    let mut fired = fds.iter().map(|fd| !fd.revents().is_empty());
    let [was_woken, has_events] = sources.map(|fd| fd.is_some() && fired.next() == Some(true));
    if was_woken {
        waker::reset();
    }
    Wakeup {
        sets: if has_events { events::drain() } else { Vec::new() },
        mounts_changed: fired.any(|fired| fired),
    }
}

const FALLBACK_SLEEP: Duration = Duration::from_millis(50);
