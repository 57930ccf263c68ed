//! What afresh asks of systemd, through `systemctl`. Each call blocks.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use afresh_engine::process::procfs;

/// The system service that a process belongs to.
pub fn unit_of(pid: u32) -> Option<String> {
    let groups = procfs::read(pid, "cgroup")?;
    let path_in = |hierarchy: &str| groups.lines().find_map(|it| Some(it.split_once(hierarchy)?.1));
    let path = path_in(":name=systemd:").or_else(|| path_in("::"))?;
    // Reject nested cgroups: in a delegated cgroup, a user can create a child with any name.
    let mut parts = path.split('/').filter(|part| !matches!(*part, "" | ".."));
    let name = parts.find(|part| !part.ends_with(".slice")).filter(|_| parts.next().is_none())?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ":_.@-".contains(c));
    (is_plain && name.ends_with(".service")).then(|| name.to_owned())
}

/// Whether systemd runs this host.
pub fn is_booted() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// How systemd would start a unit now. No `Debug`: a variable may hold a secret.
#[derive(Clone, Default, PartialEq)]
pub struct Definition {
    /// With its variables unexpanded.
    pub command: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Each file, and whether it is optional.
    pub environment_files: Vec<(PathBuf, bool)>,
    /// It is neither running, nor failed, nor about to be started again.
    pub is_stopped: bool,
}

pub fn definition(unit: &str) -> Result<Definition, String> {
    let shown = systemctl(&["show", PROPERTIES, "--", unit])?;
    let mut definition = Definition::default();
    for (name, value) in shown.lines().filter_map(|line| line.split_once('=')) {
        match name {
            "ActiveState" => definition.is_stopped = value == "inactive",
            "Environment" => {
                let words = shlex::Shlex::new(value);
                let pair = |word: String| word.split_once('=').map(|(a, b)| (a.into(), b.into()));
                definition.variables = words.filter_map(pair).collect();
            }
            "EnvironmentFiles" => {
                // Skip glob patterns, which name no single file.
                let file = value.rsplit_once(" (ignore_errors=").filter(|it| !it.0.contains('*'));
                definition.environment_files.extend(file.map(|it| (it.0.into(), it.1 == "yes)")));
            }
            "ExecStart" => {
                let line = value.split(" ; ").find_map(|part| part.strip_prefix("argv[]="));
                definition.command = line.unwrap_or_default().split(' ').map(Into::into).collect();
            }
            _ => {}
        }
    }
    Ok(definition)
}

/// Queues the restart. A unit that someone has stopped stays so.
pub fn restart(unit: &str) -> Result<(), String> {
    systemctl(&["try-restart", "--no-block", "--", unit]).map(drop)
}

fn systemctl(words: &[&str]) -> Result<String, String> {
    let mut command = Command::new("systemctl");
    command.args(words).stdin(Stdio::null()).env_remove("NOTIFY_SOCKET");
    let output = command.output().map_err(|error| format!("cannot run systemctl: {error}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let stderr = stderr.lines().next().unwrap_or_default();
    ensure!(output.status.success(), "`systemctl {}` failed: {stderr}", words.join(" "));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

const PROPERTIES: &str = "--property=ActiveState,Environment,EnvironmentFiles,ExecStart";
