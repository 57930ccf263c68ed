//! etcd and the kubelet under systemd, as their running processes show them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use afresh_engine::environment::{Variables, dotenv};
use afresh_engine::process::procfs;

use super::flags::Flags;
use super::program::{Mount, Program};
use crate::contents::read_file;
use crate::host::{processes, systemd};
use crate::knowledge::{Component, Release, UnitKind};

/// No `Debug`: a variable may hold a secret.
#[derive(Clone, PartialEq)]
pub struct Unit {
    /// With `.service`.
    pub name: String,
    pub kind: UnitKind,
    /// What systemd reads before each start, as far as it exists.
    pub environment_files: Vec<PathBuf>,
    pub program: Program,
    /// The process that all this is from, and when it started.
    process: (u32, u64),
    words: Vec<String>,
    variables: Variables,
}

/// A unit with no process stays, so that its absence is reported, unless it was stopped on purpose.
pub fn find(previous: &[&Unit]) -> Vec<Unit> {
    let mut units: Vec<Unit> = Vec::new();
    for (pid, name, kind) in processes::of_units() {
        let process = procfs::start_ticks(pid).map(|ticks| (pid, ticks));
        let known = previous.iter().find(|unit| Some(unit.process) == process);
        if units.iter().all(|unit| unit.name != name) {
            units
                .extend(known.map(|&unit| unit.clone()).or_else(|| Unit::of(process?, name, kind)));
        }
    }
    let gone = previous.iter().filter(|old| units.iter().all(|unit| unit.name != old.name));
    let gone = Vec::from_iter(gone.filter(|unit| !systemd::is_stopped(&unit.name)));
    units.extend(gone.into_iter().map(|&unit| unit.clone()));
    units.iter_mut().for_each(Unit::read_flags);
    units
}

impl Unit {
    fn of(process: (u32, u64), name: String, kind: UnitKind) -> Option<Self> {
        let list = |file| {
            let list = procfs::read(process.0, file)?;
            Some(Vec::from_iter(list.split_terminator('\0').map(str::to_owned)))
        };
        let (words, variables) = (list("cmdline").filter(|it| !it.is_empty())?, list("environ")?);
        let variables = variables.iter().filter(|it| it.starts_with("ETCD_"));
        let variables = variables.filter_map(|it| it.split_once('='));
        let program = Program {
            component: Some(match kind {
                UnitKind::Etcd => Component::Etcd,
                UnitKind::Kubelet => Component::Kubelet,
            }),
            release: (kind == UnitKind::Kubelet).then(|| release_of(process.0)).flatten(),
            host_network: true,
            working_directory: fs::read_link(format!("/proc/{}/cwd", process.0)).ok()?,
            mounts: vec![Mount { inside: "/".into(), host: Some("/".into()), read_only: false }],
            ..Program::default()
        };
        Some(Self {
            environment_files: systemd::environment_files(&name),
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            name,
            kind,
            program,
            process,
            words,
        })
    }

    /// Those of the next start, since the files that they name have to be sound before a restart.
    pub(super) fn read_flags(&mut self) {
        let mut flags = Flags::default();
        if self.kind == UnitKind::Etcd {
            let mut variables = self.variables.clone();
            for bytes in self.environment_files.iter().filter_map(|path| read_file(path).ok()) {
                // systemd passes over a line that it cannot read.
                for line in String::from_utf8_lossy(&bytes).lines() {
                    let _ = dotenv::read(line, &mut variables);
                }
            }
            for (name, value) in &variables {
                flags.push_etcd_variable(&name.to_string_lossy(), &value.to_string_lossy());
            }
        }
        flags.push_words(&self.words);
        self.program.flags = flags;
    }
}

/// Asks the program itself, if only root can have put it there.
fn release_of(pid: u32) -> Option<Release> {
    let program = format!("/proc/{pid}/exe");
    fs::metadata(&program).ok().filter(|it| it.uid() == 0 && it.mode() & 0o022 == 0)?;
    let output = Command::new(program).arg("--version").env_clear().output().ok()?;
    Release::parse(String::from_utf8_lossy(&output.stdout).split_whitespace().nth(1)?)
}
