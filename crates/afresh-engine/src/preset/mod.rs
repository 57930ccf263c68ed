//! What afresh knows of common servers. The facts are in `table.rs`, and the rest acts on them.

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

use crate::probe::ports::Opening;
use crate::process::{Signal, procfs};
use crate::targets::foreign::table::{Entry, Table};

#[derive(Debug, PartialEq, Eq)]
pub struct Preset {
    pub name: &'static str,
    /// The file names of its executable or script.
    pub programs: &'static [&'static str],
    /// What the path of its executable has in it, if other programs have the same name.
    path_has: Option<&'static str>,
    reload: Reload,
    checks: &'static [Check],
    /// A reload with a bad config ends it or damages it, so there is none without the check.
    needs_check: bool,
    /// It exits or loses TLS on a key that it cannot use.
    needs_usable_keys: bool,
    /// What shows that a reload has worked, besides a new certificate.
    sign: Option<Sign>,
    opening: Opening,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reload {
    Signal(Signal),
    /// Only a master with workers reloads on it. The text says how to have one.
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
    /// What it gets of the server's own command line.
    passes: Passed,
    /// These come after those.
    last_words: &'static [&'static str],
    /// For a program with no exit code for a good config: what it prints only then.
    prints: Option<&'static str>,
    start: Start,
}

/// The directory in which the server was started, where its relative paths begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Start {
    /// It stays there.
    Present,
    /// It always leaves, so only `$PWD` tells.
    Pwd,
    /// It may leave. A supervisor may hand on its own `$PWD`, so an argument has to lead there,
    /// or the config that it reads if none of these options names one.
    PwdIfNeeded { config: &'static str, options: &'static [&'static str] },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tool {
    /// The server's executable.
    Own,
    /// The same, under another name.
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
enum Sign {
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

    /// Whether a process with one of its names is the server, and no start script or namesake.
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

/// clap's own parser for a list gives a config file's error no remedy.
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
