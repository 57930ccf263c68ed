//! Finding the main process of a static pod or of a unit, and the kubelet, in `/proc`.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use afresh_engine::process::{Instance, procfs};
use afresh_kube::yaml::items;
use rustix::param::clock_ticks_per_second;

use super::kubelet::Container;
use super::systemd;
use crate::discovery::{Manifest, Owner};
use crate::knowledge::UnitKind;

/// A repeated search for one service's process. Skips the processes that earlier passes ruled out.
#[derive(Default)]
pub struct Search {
    ruled_out: HashSet<u32>,
    /// In clock ticks since boot.
    not_before: u64,
}

impl Search {
    /// A pod has one container of a name at a time, and a unit one main process.
    pub fn for_successor(of: &Instance) -> Self {
        Self { not_before: of.id().start_ticks, ..Self::default() }
    }

    /// The oldest of the processes that run the unit's program, or the pod's container.
    ///
    /// A process belongs to the container if the kubelet filed it under the pod's name or, failing
    /// that, if it has exactly the manifest's command line.
    pub fn look(&mut self, owner: &Owner, node: &str) -> Option<Instance> {
        let match_kind = |pid| match owner {
            Owner::Pod(manifest) => match_kind(pid, manifest, node),
            Owner::Unit(unit) => {
                unit_of(pid).filter(|(name, _)| *name == unit.name).map(|_| MatchKind::InPlace)
            }
        };
        let (mut found, known) = (Vec::new(), std::mem::take(&mut self.ruled_out));
        let uptime = procfs::uptime().as_secs();
        let young = uptime.saturating_sub(STARTING_SECONDS) * clock_ticks_per_second();
        for pid in procfs::pids() {
            let started = if known.contains(&pid) { None } else { procfs::start_ticks(pid) };
            match started.filter(|&ticks| ticks >= self.not_before) {
                // Check again once the handle is open, in case the PID has been reused.
                Some(_) if match_kind(pid).is_some() => {
                    let process = Instance::open(pid).ok();
                    let match_kind = match_kind(pid);
                    found.extend(match_kind.zip(process.filter(|process| !process.has_exited())));
                }
                Some(ticks) if ticks >= young => {}
                _ => _ = self.ruled_out.insert(pid),
            }
        }
        found.sort_by_key(|(match_kind, it)| (*match_kind, it.id().start_ticks, it.pid()));
        found.into_iter().next().map(|(_, process)| process)
    }
}

/// Only the kubelet can start a static pod again.
pub fn kubelet_runs() -> bool {
    kubelet().is_some()
}

pub fn kubelet() -> Option<u32> {
    static LAST_SEEN: AtomicU32 = AtomicU32::new(0);
    let is_kubelet = |pid: &u32| {
        procfs::read(*pid, "comm").is_some_and(|name| name == "kubelet\n")
            && is_trusted(*pid)
            && procfs::state(*pid).is_some_and(|state| !matches!(state, 'Z' | 'T'))
    };
    let kubelet = [LAST_SEEN.load(Relaxed)].into_iter().chain(procfs::pids()).find(is_kubelet);
    kubelet.inspect(|&pid| LAST_SEEN.store(pid, Relaxed))
}

/// The processes of etcd and the kubelet that systemd runs, with their units. The oldest first.
pub fn of_units() -> Vec<(u32, String, UnitKind)> {
    let found = procfs::pids().filter_map(|pid| unit_of(pid).map(|(name, it)| (pid, name, it)));
    let mut found = Vec::from_iter(found);
    found.sort_by_key(|(pid, ..)| procfs::start_ticks(*pid));
    found
}

/// The unit must be named after the program. Other units may run the same program for other
/// purposes.
fn unit_of(pid: u32) -> Option<(String, UnitKind)> {
    let program = procfs::read(pid, "comm")?;
    // kubespray's scripts for etcd in a container are named after their units.
    let kind = program.trim_end().trim_end_matches("-events").parse().ok()?;
    let name = systemd::unit_of(pid).filter(|name| name.starts_with(program.trim_end()))?;
    Some((name, kind))
}

/// How a process matches a service. The better match sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MatchKind {
    /// In the pod's container, or in the unit.
    InPlace,
    SameCommand,
}

fn match_kind(pid: u32, manifest: &Manifest, node: &str) -> Option<MatchKind> {
    let line = procfs::read(pid, "cmdline").filter(|line| !line.is_empty())?;
    let line = Vec::from_iter(line.split_terminator('\0'));
    let has_command = !items(&manifest.container["command"]).is_empty();
    let same_command =
        [&manifest.words, &manifest.inner_words].iter().any(|it| runs(&line, it, has_command));
    // Reading a mount table is slow, so first rule out processes whose parent is in the same mount
    // namespace.
    if !same_command && !heads_a_container(pid) {
        return None;
    }
    let fits = |it: &Container| it.is(manifest, node) || (same_command && it.may_be(manifest));
    match Container::of_process(pid) {
        Some(container) => fits(&container).then_some(MatchKind::InPlace),
        // Anyone can start a process with any command line.
        None => (same_command && is_trusted(pid)).then_some(MatchKind::SameCommand),
    }
}

/// An image's entry point, or a script's interpreter, may come before the manifest's words.
fn runs(line: &[&str], words: &[String], has_command: bool) -> bool {
    let Some(extra) = line.len().checked_sub(words.len()) else { return false };
    // Variables from the pod's status are expanded by the kubelet alone.
    let fits = |(actual, written): (&&str, &String)| match written.split_once("$(") {
        Some((start, _)) => actual.starts_with(start),
        None => actual == written,
    };
    let allowed = if has_command {
        usize::from(words.first().is_some_and(|it| it.starts_with('/')))
    } else {
        2
    };
    words.len() > 1 && extra <= allowed && line[extra..].iter().zip(words).all(fits)
}

fn heads_a_container(pid: u32) -> bool {
    let namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
    let own = namespace(pid);
    // If the namespace cannot be read, let the mount table decide.
    own.is_none() || procfs::parent(pid).is_some_and(|parent| namespace(parent) != own)
}

fn is_trusted(pid: u32) -> bool {
    let owner = fs::metadata(format!("/proc/{pid}")).map(|directory| directory.uid());
    owner.is_ok_and(|owner| owner == 0 || owner == rustix::process::geteuid().as_raw())
}

/// A process this young may still be the container runtime, about to exec the program.
const STARTING_SECONDS: u64 = 5;
