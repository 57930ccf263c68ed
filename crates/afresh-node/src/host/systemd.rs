//! What afresh asks of systemd, through `systemctl`. Each call blocks.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use afresh_engine::process::procfs;

/// The system service that a process belongs to.
pub fn unit_of(pid: u32) -> Option<String> {
    let groups = procfs::read(pid, "cgroup")?;
    let path_in = |hierarchy: &str| groups.lines().find_map(|it| Some(it.split_once(hierarchy)?.1));
    let path = path_in(":name=systemd:").or_else(|| path_in("::"))?;
    // Any user may make a group of any name in one that systemd has handed over.
    let mut parts = path.split('/').filter(|part| !matches!(*part, "" | ".."));
    let name = parts.find(|part| !part.ends_with(".slice")).filter(|_| parts.next().is_none())?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ":_.@-".contains(c));
    (is_plain && name.ends_with(".service")).then(|| name.to_owned())
}

pub fn environment_files(unit: &str) -> Vec<PathBuf> {
    let listed = property(unit, "EnvironmentFiles");
    let paths = listed.lines().filter_map(|line| Some(line.rsplit_once(" (ignore_errors=")?.0));
    paths.map(PathBuf::from).filter(|path| path.is_file()).collect()
}

/// It is neither running, nor failed, nor about to be started again.
pub fn is_stopped(unit: &str) -> bool {
    property(unit, "ActiveState").trim() == "inactive"
}

/// Queues the restart. A unit that someone has stopped stays so.
pub fn restart(unit: &str) -> Result<(), String> {
    systemctl(&["try-restart", "--no-block", "--", unit]).map(drop)
}

/// Empty if systemd cannot be asked.
fn property(unit: &str, name: &str) -> String {
    let value = systemctl(&["show", "--value", "--property", name, "--", unit]);
    value.inspect_err(|cause| tracing::debug!("{cause}")).unwrap_or_default()
}

fn systemctl(words: &[&str]) -> Result<String, String> {
    let mut command = Command::new("systemctl");
    command.args(words).stdin(Stdio::null()).env_remove("NOTIFY_SOCKET");
    let output = command.output().map_err(|error| format!("cannot run systemctl: {error}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().next().unwrap_or_default();
    ensure!(output.status.success(), "`systemctl {}` failed: {complaint}", words.join(" "));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
