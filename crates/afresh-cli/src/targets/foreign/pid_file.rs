//! Finds the process that a pid file names, and doubts it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use afresh_rules::Finding;

use super::access::Credentials;
use super::pid_reader::Reading;
use super::{pod, selector};
use crate::process::Instance;

/// The process that the file names. `held`, which an earlier look found, is not doubted again.
pub fn find(path: &Path, reading: Reading, held: Option<&Instance>) -> Result<Instance, Finding> {
    let file = path.display();
    let (pid, metadata) = reading.map_err(|error| match error.kind() {
        ErrorKind::NotFound => pod::no_pid_file(path),
        _ => Finding::Broken(format!("cannot read the pid file {file}: {error}")),
    })?;
    // The text is never shown: the flag may name a secret by mistake.
    let Some(pid) = pid else {
        return Err(Finding::Doubtful(format!("the first line of {file} is not a process ID")));
    };
    if let Some(held) = held.filter(|held| held.pid() == pid) {
        return Ok(held.clone());
    }
    if pid == std::process::id() {
        return Err(pod::not_found(format!("{file} names process {pid}, which is afresh itself")));
    }
    let stale = |why| pod::not_found(format!("the pid file {file} is stale: process {pid} {why}"));
    let process = selector::open(pid).map_err(Finding::Broken)?;
    let process = process.ok_or_else(|| stale("does not exist"))?;
    if metadata.modified().is_ok_and(|written| written < process.started_at() - CLOCK_SLACK) {
        return Err(stale("started after it was written"));
    }
    // Or whoever may write the file could aim a privileged afresh at any process.
    let owner = metadata.uid();
    if ![0, rustix::process::geteuid().as_raw()].contains(&owner)
        && let Some(target) = Credentials::of(pid).filter(|target| !target.has_uid(owner))
    {
        return Err(Finding::Broken(format!(
            "the pid file {file} belongs to uid {owner}, but names process {pid} of uid {}; make \
             that user or root its owner",
            target.uid()
        )));
    }
    Ok(process)
}

/// Covers file systems that keep whole seconds, and small corrections of the clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
