//! Orphans that left their process group, as daemons do. We inherit them as their subreaper.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use super::instance::Instance;
use super::signal::Signal;
use super::{procfs, reaper, sys};

/// Sends `signal` to each orphan, and KILL at `deadline`. Spares those that may be `successor`'s.
pub async fn stop(signal: Signal, deadline: Instant, successor: Option<&Instance>) {
    let mut signalled = HashSet::new();
    loop {
        let orphans =
            Vec::from_iter(children().into_iter().filter(|&pid| is_orphan(pid, successor)));
        let now = Instant::now();
        if orphans.is_empty() || now > deadline + KILL_TIMEOUT {
            return;
        }
        // Nothing reaps between the listing and the signal, so no PID can have been reused.
        for pid in orphans {
            if signalled.insert(pid) {
                sys::kill(pid, signal.number());
            } else if now >= deadline {
                sys::kill(pid, Signal::KILL.number());
            }
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub fn exist() -> bool {
    children().into_iter().any(|pid| is_orphan(pid, None))
}

fn is_orphan(pid: u32, successor: Option<&Instance>) -> bool {
    // Our own group holds what libraries start, such as a credential plugin.
    let own_group = rustix::process::getpgrp().as_raw_pid() as u32;
    !reaper::is_followed(pid)
        && procfs::group(pid).is_some_and(|group| group != own_group && !reaper::is_followed(group))
        && successor.is_none_or(|successor| {
            procfs::start_ticks(pid).is_some_and(|start| start < successor.id().start_ticks)
        })
}

fn children() -> Vec<u32> {
    let own = std::process::id().to_string();
    // If /proc belongs to another PID namespace, its PIDs mean nothing here.
    if !fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*own) {
        return Vec::new();
    }
    if let Ok(list) = fs::read_to_string(format!("/proc/self/task/{own}/children")) {
        return list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
    }
    procfs::own_children().collect()
}

/// How long to wait after KILL, since there may be an orphan that we cannot kill.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
