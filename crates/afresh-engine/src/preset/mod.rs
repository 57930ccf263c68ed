//! Presets for common servers. `table.rs` has the data, and the other modules act on it.

mod arguments;
mod caddy;
mod keys;
mod mariadb;
mod parts;
mod probes;
mod prometheus;
mod redis;
mod reload;
mod server;
mod table;
mod validator;

use std::ffi::OsStr;
use std::fs;
use std::hash::{Hash, Hasher};

use clap::builder::{PossibleValue, TypedValueParser};
pub use parts::{Limits, Parts};
use table::ALL;

use crate::probe::ports::Preamble;
use crate::process::{Signal, procfs};
use crate::targets::foreign::table::{Entry, Table};

#[derive(Debug, PartialEq, Eq)]
pub struct Preset {
    pub name: &'static str,
    /// The file names of its executable or script.
    pub programs: &'static [&'static str],
    /// A substring of the executable's path, to tell it from other programs with the same name.
    path_has: Option<&'static str>,
    reload: Reload,
    checks: &'static [Check],
    /// A reload with a bad config kills or damages the server, so never reload without the check.
    needs_check: bool,
    /// The server exits or loses TLS if it cannot use a key.
    needs_usable_keys: bool,
    /// What shows that a reload has worked, besides a new certificate.
    reload_proof: Option<ReloadProof>,
    preamble: Preamble,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reload {
    Signal(Signal),
    /// Only a master with workers reloads on this signal. The text says how to run in that mode.
    MasterSignal(Signal, &'static str),
    Caddy,
    MariaDb,
    Redis,
}

/// A command that judges the config.
#[derive(Debug, PartialEq, Eq)]
struct Check {
    tool: Tool,
    words: &'static [&'static str],
    /// Which of the server's own arguments the check gets.
    passes: Passed,
    /// Appended after the server's arguments.
    trailing_args: &'static [&'static str],
    /// Text printed only for a good config, for a program whose exit code does not tell.
    prints: Option<&'static str>,
    start: Start,
}

/// How to find the directory in which the server was started, the base of its relative paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Start {
    /// The server never changes its directory.
    Present,
    /// The server always changes its directory, so use `$PWD`.
    Pwd,
    /// The server may change its directory, and `$PWD` may be inherited from a supervisor. Use
    /// `$PWD` only if an argument names a file that exists only there. `config` counts as an
    /// argument unless one of `options` is given.
    PwdIfNeeded { config: &'static str, options: &'static [&'static str] },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tool {
    /// The server's executable.
    Own,
    /// The server's executable, with a different `argv[0]`.
    OwnAs(&'static str),
    /// The server's whole command, with its interpreter.
    Command,
    Other(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Passed {
    /// These options, each with its value. `--` stands for all that follows it.
    Options(&'static [&'static str]),
    /// The value of this option, or else that default.
    Value(&'static str, &'static str),
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReloadProof {
    Workers,
    CaddyLoads,
    PrometheusLoads,
}

impl Preset {
    pub fn parser() -> impl TypedValueParser<Value = &'static Self> {
        Parser
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        ALL.iter().map(|preset| preset.name)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|preset| preset.name == name)
    }

    /// The preset for a process that has this executable or script. [`Self::of_process`] is surer.
    pub fn of_program(program: &str) -> Option<&'static Self> {
        ALL.iter().find(|preset| preset.programs.contains(&program))
    }

    /// The preset for a master, and for its workers too.
    pub fn of_process(pid: u32) -> Option<&'static Self> {
        let (entry, names) = Entry::read_with_names(pid)?;
        names.iter().filter_map(|name| Self::of_program(name)).find(|preset| preset.fits(&entry))
    }

    /// Masters and workers alike.
    pub fn processes<'a>(&self, table: &'a Table) -> Vec<&'a Entry> {
        let named = self.programs.iter().flat_map(|name| table.named(name));
        let mut entries = Vec::from_iter(named.filter(|entry| self.fits(entry)));
        entries.sort_by_key(|entry| entry.pid);
        entries.dedup_by_key(|entry| entry.pid);
        entries
    }

    /// The signal on which it reloads, if it has one.
    pub fn signal(&self) -> Option<Signal> {
        match self.reload {
            Reload::Signal(signal) | Reload::MasterSignal(signal, _) => Some(signal),
            Reload::Caddy | Reload::MariaDb | Reload::Redis => None,
        }
    }

    /// Whether a process with a matching name is the server, and not a start script or another
    /// program.
    fn fits(&self, entry: &Entry) -> bool {
        let path = || match fs::read_link(format!("/proc/{}/exe", entry.pid)) {
            Ok(path) => Some(path.to_string_lossy().into_owned()),
            Err(_) => Some(procfs::read(entry.pid, "cmdline")?.split('\0').next()?.to_owned()),
        };
        !entry.is_shell
            && self.path_has.is_none_or(|part| path().is_some_and(|it| it.contains(part)))
    }
}

impl Hash for Preset {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// clap's own parser for a list of values would give no remedy for an error in a config file.
#[derive(Clone)]
struct Parser;

impl TypedValueParser for Parser {
    type Value = &'static Preset;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let parse = |name: &str| {
            Preset::named(name).ok_or_else(|| match name.parse::<Signal>() {
                Ok(_) => "that is a signal; give it with --signal".to_owned(),
                Err(_) => {
                    format!(
                        "give one of {}",
                        Vec::from_iter(ALL.iter().map(|it| it.name)).join(", ")
                    )
                }
            })
        };
        parse.parse_ref(command, flag, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(ALL.iter().map(|preset| PossibleValue::new(preset.name))))
    }
}
