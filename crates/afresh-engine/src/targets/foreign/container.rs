//! Which container of the pod a process is in.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;

use super::table::{Entry, Table};
use crate::process::mountinfo;

pub fn has(container: &str, entry: &Entry) -> bool {
    run_of(container, entry).is_some()
}

/// The first process of the container's current run.
pub fn main_process<'a>(container: &str, table: &'a Table) -> Option<&'a Entry> {
    // The runtime starts it from outside the pod, so its parent is 0. So do probes and `kubectl
    // exec`.
    let mut started = Vec::from_iter(table.children(0).filter_map(|pid| table.get(pid)));
    started.sort_by_key(|entry| (entry.start_ticks, entry.pid));
    started.into_iter().find(|entry| {
        let Some(run) = run_of(container, entry) else { return false };
        // A probe or an `exec` may outlive the main process for a moment, and is not its successor.
        MAINS.with_borrow_mut(|mains| {
            let is_other = |(known, pid): &(OsString, u32)| *known == run && *pid != entry.pid;
            let is_main = !mains.get(container).is_some_and(is_other);
            if is_main {
                mains.insert(container.to_owned(), (run, entry.pid));
            }
            is_main
        })
    })
}

/// The kubelet mounts `pods/UID/containers/NAME/RUN` as each container's termination log.
fn run_of(container: &str, entry: &Entry) -> Option<OsString> {
    mountinfo::read(Some(entry.pid)).into_iter().find_map(|mount| {
        match Vec::from_iter(mount.source.iter().rev().take(3))[..] {
            [run, name, all] if name == container && all == "containers" => Some(run.to_owned()),
            _ => None,
        }
    })
}

thread_local! {
    /// The last run of each container, with its main process.
    static MAINS: RefCell<HashMap<String, (OsString, u32)>> = RefCell::default();
}
