//! etcd and the kubelet under systemd: as they run, and as they would be started now.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use afresh_engine::process::procfs;

use super::flags::Flags;
use super::program::{Mount, Program};
use super::settings;
use crate::contents::read_file;
use crate::host::systemd::{self, Definition};
use crate::host::{environment_file, processes};
use crate::knowledge::{Component, Release, UnitKind};

/// No `Debug`: a variable may hold a secret.
#[derive(Clone, PartialEq)]
pub struct Unit {
    /// With `.service`.
    pub name: String,
    pub kind: UnitKind,
    /// The program as it would start next. Its files must be valid before a restart.
    pub program: Program,
    pub running: Program,
    /// `None` until systemd has answered.
    definition: Option<Definition>,
    /// The process that runs or last ran, and when it started.
    process: (u32, u64),
    words: Vec<String>,
    variables: Variables,
}

type Variables = BTreeMap<String, String>;

/// Keeps a unit that has no process, so that its absence is reported, unless it was stopped on
/// purpose.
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
    units.extend(Vec::from_iter(gone.map(|&unit| unit.clone())));
    units.iter_mut().for_each(Unit::refresh);
    units.retain(|unit| !unit.definition.as_ref().is_some_and(|it| it.is_stopped));
    units
}

impl Unit {
    fn of(process: (u32, u64), name: String, kind: UnitKind) -> Option<Self> {
        let list = |file| {
            let list = procfs::read(process.0, file)?;
            Some(Vec::from_iter(list.split_terminator('\0').map(str::to_owned)))
        };
        let (words, variables) = (list("cmdline").filter(|it| !it.is_empty())?, list("environ")?);
        let variables = variables.iter().filter_map(|it| it.split_once('='));
        let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
        let mut running = Program {
            component: Some(match kind {
                UnitKind::Etcd => Component::Etcd,
                UnitKind::Kubelet => Component::Kubelet,
            }),
            release: (kind == UnitKind::Kubelet).then(|| release_of(process.0)).flatten(),
            flags: flags_of(kind, &words, &variables),
            host_network: true,
            working_directory: fs::read_link(format!("/proc/{}/cwd", process.0)).ok()?,
            mounts: vec![Mount { inside: "/".into(), host: Some("/".into()), read_only: false }],
            ..Program::default()
        };
        settings::apply(&mut running, None);
        let program = running.clone();
        Some(Self { name, kind, program, running, definition: None, process, words, variables })
    }

    /// Each file, and whether it is optional.
    pub fn environment_files(&self) -> impl Iterator<Item = &(PathBuf, bool)> {
        self.definition.iter().flat_map(|it| &it.environment_files)
    }

    /// Works out the flags of the next start.
    pub(super) fn refresh(&mut self) {
        match systemd::definition(&self.name) {
            Ok(definition) => self.definition = Some(definition),
            Err(cause) => tracing::debug!("{cause}"),
        }
        // If a script starts the program, only the running process shows the flags that the script
        // adds.
        let direct = self.definition.as_ref().filter(|it| it.command.first() == self.words.first());
        let mut variables = direct
            .map_or_else(|| self.variables.clone(), |it| it.variables.iter().cloned().collect());
        let files = self.environment_files().filter_map(|(path, _)| read_file(path).ok());
        variables.extend(files.flat_map(|bytes| environment_file::parse(&bytes)));
        let words = direct.map_or_else(|| self.words.clone(), |it| expand(&it.command, &variables));
        self.program.flags = flags_of(self.kind, &words, &variables);
    }
}

fn flags_of(kind: UnitKind, words: &[String], variables: &Variables) -> Flags {
    let mut flags = Flags::default();
    for (name, value) in variables.iter().filter(|_| kind == UnitKind::Etcd) {
        flags.push_etcd_variable(name, value);
    }
    flags.push_words(words);
    flags
}

/// As systemd does it: `$NAME` alone gives any number of words, and `${NAME}` is part of one.
fn expand(command: &[String], variables: &Variables) -> Vec<String> {
    let value = |name: &str| variables.get(name).map_or("", String::as_str);
    let expand = |word: &String| match word.strip_prefix('$').filter(|it| !it.starts_with('{')) {
        Some(name) => shlex::Shlex::new(value(name)).collect(),
        None => {
            let mut parts = word.split("${");
            let start = parts.next().unwrap_or_default().to_owned();
            let parts = parts.filter_map(|part| part.split_once('}'));
            vec![parts.fold(start, |word, (name, rest)| word + value(name) + rest)]
        }
    };
    command.iter().flat_map(expand).collect()
}

/// Runs the program with `--version`, but only if it already runs as root.
fn release_of(pid: u32) -> Option<Release> {
    let program = format!("/proc/{pid}/exe");
    procfs::Status::read(pid)?.ids("Uid").filter(|ids| ids.starts_with(&[0, 0]))?;
    let output = Command::new(program).arg("--version").env_clear().output().ok()?;
    Release::parse(String::from_utf8_lossy(&output.stdout).split_whitespace().nth(1)?)
}
