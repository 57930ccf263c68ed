//! The list of processes in `/proc`, and single facts about one.

use std::fs;
use std::str::FromStr;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn own_children() -> impl Iterator<Item = u32> {
    children(std::process::id())
}

pub fn children(of: u32) -> impl Iterator<Item = u32> {
    pids().filter(move |&pid| parent(pid) == Some(of))
}

/// `Z` for a zombie, `T` if it is stopped, and so on.
pub fn state(pid: u32) -> Option<char> {
    stat_field(pid, 3)
}

pub fn parent(pid: u32) -> Option<u32> {
    stat_field(pid, 4)
}

pub fn group(pid: u32) -> Option<u32> {
    stat_field(pid, 5)
}

/// Clock ticks from boot to its start.
pub fn start_ticks(pid: u32) -> Option<u64> {
    stat_field(pid, 22)
}

/// [`start_ticks`] as a duration.
pub fn started(pid: u32) -> Option<Duration> {
    Some(Duration::from_millis(start_ticks(pid)? * 1000 / rustix::param::clock_ticks_per_second()))
}

/// The wait status of a zombie. The kernel shows 0 both for success and to a reader without
/// permission, so 0 gives `None`.
pub fn zombie_status(pid: u32) -> Option<i32> {
    stat_field(pid, 52).filter(|&status| status != 0 && state(pid) == Some('Z'))
}

/// The time since boot, on the clock of [`start_ticks`].
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Reads a file in `/proc/PID` lossily, since a process can put any bytes into some of them.
pub fn read(pid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

/// `/proc/PID/status`. The procfs crate's parser fails if the process's name is not UTF-8, or if
/// a field that we do not need is missing.
pub struct Status(String);

impl Status {
    pub fn read(pid: u32) -> Option<Self> {
        read(pid, "status").map(Self)
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    /// A list of user or group IDs, such as `Uid` or `Groups`.
    pub fn ids(&self, name: &str) -> Option<Vec<u32>> {
        self.field(name)?.split_whitespace().map(|id| id.parse().ok()).collect()
    }

    /// A set of signals or capabilities, such as `SigCgt` or `CapEff`.
    pub fn mask(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(self.field(name)?, 16).ok()
    }
}

/// A field of `/proc/PID/stat`, numbered as in proc(5), from 3 up.
fn stat_field<T: FromStr>(pid: u32, number: usize) -> Option<T> {
    // The command name before it may hold any byte, parentheses too.
    read(pid, "stat")?.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}
