//! Finding the main process of a static pod, and the kubelet, in `/proc`.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use afresh_engine::process::{Instance, procfs};
use afresh_kube::yaml::items;
use rustix::param::clock_ticks_per_second;

use super::kubelet::Container;
use crate::discovery::Manifest;

/// Repeated looks for one pod, which pass over the processes that cannot turn out to be it.
#[derive(Default)]
pub struct Search {
    ruled_out: HashSet<u32>,
    /// In clock ticks since boot.
    not_before: u64,
}

impl Search {
    /// The kubelet runs one container of a pod at a time.
    pub fn for_successor(of: &Instance) -> Self {
        Self { not_before: of.id().start_ticks, ..Self::default() }
    }

    /// The oldest of the processes that run this pod's container.
    ///
    /// That is what the kubelet filed under the pod's name or, failing that, what has exactly the
    /// manifest's command line.
    pub fn look(&mut self, manifest: &Manifest, node: &str) -> Option<Instance> {
        let (mut found, known) = (Vec::new(), std::mem::take(&mut self.ruled_out));
        let uptime = procfs::uptime().as_secs();
        let young = uptime.saturating_sub(STARTING_SECONDS) * clock_ticks_per_second();
        for pid in procfs::pids() {
            let started = if known.contains(&pid) { None } else { procfs::start_ticks(pid) };
            match started.filter(|&ticks| ticks >= self.not_before) {
                // Checked again once the handle is open, in case the ID has changed hands.
                Some(_) if strength(pid, manifest, node).is_some() => {
                    let process = Instance::open(pid).ok();
                    let strength = strength(pid, manifest, node);
                    found.extend(strength.zip(process.filter(|process| !process.has_exited())));
                }
                Some(ticks) if ticks >= young => {}
                _ => _ = self.ruled_out.insert(pid),
            }
        }
        found.sort_by_key(|(strength, it)| (*strength, it.id().start_ticks, it.pid()));
        found.into_iter().next().map(|(_, process)| process)
    }
}

/// Nothing else starts a static pod again.
pub fn kubelet_runs() -> bool {
    static LAST_SEEN: AtomicU32 = AtomicU32::new(0);
    let is_kubelet = |pid: &u32| {
        procfs::read(*pid, "comm").is_some_and(|name| name == "kubelet\n")
            && is_trusted(*pid)
            && procfs::state(*pid).is_some_and(|state| !matches!(state, 'Z' | 'T'))
    };
    let kubelet = [LAST_SEEN.load(Relaxed)].into_iter().chain(procfs::pids()).find(is_kubelet);
    kubelet.inspect(|&pid| LAST_SEEN.store(pid, Relaxed)).is_some()
}

/// The better first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    InContainer,
    SameCommand,
}

fn strength(pid: u32, manifest: &Manifest, node: &str) -> Option<Strength> {
    let line = procfs::read(pid, "cmdline").filter(|line| !line.is_empty())?;
    let same_command = runs(&Vec::from_iter(line.split_terminator('\0')), manifest);
    // Reading a mount table is slow, and the first process of a container has a parent outside it.
    if !same_command && !heads_a_container(pid) {
        return None;
    }
    let fits = |it: &Container| it.is(manifest, node) || (same_command && it.may_be(manifest));
    match Container::of_process(pid) {
        Some(container) => fits(&container).then_some(Strength::InContainer),
        // Anyone can start a process with any command line.
        None => (same_command && is_trusted(pid)).then_some(Strength::SameCommand),
    }
}

/// An image's entry point, or a script's interpreter, may come before the manifest's words.
fn runs(line: &[&str], manifest: &Manifest) -> bool {
    let Some(extra) = line.len().checked_sub(manifest.words.len()) else { return false };
    let has_command = !items(&manifest.container["command"]).is_empty();
    // Variables from the pod's status are expanded by the kubelet alone.
    let fits = |(actual, written): (&&str, &String)| match written.split_once("$(") {
        Some((start, _)) => actual.starts_with(start),
        None => actual == written,
    };
    let allowed = if has_command { usize::from(manifest.words[0].starts_with('/')) } else { 2 };
    manifest.words.len() > 1
        && extra <= allowed
        && line[extra..].iter().zip(&manifest.words).all(fits)
}

fn heads_a_container(pid: u32) -> bool {
    let namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
    let own = namespace(pid);
    // Without the right to look, the mount table has to say.
    own.is_none() || procfs::parent(pid).is_some_and(|parent| namespace(parent) != own)
}

fn is_trusted(pid: u32) -> bool {
    let owner = fs::metadata(format!("/proc/{pid}")).map(|directory| directory.uid());
    owner.is_ok_and(|owner| owner == 0 || owner == rustix::process::geteuid().as_raw())
}

/// For this long, a process may still be the runtime on its way to the container's program.
const STARTING_SECONDS: u64 = 5;
