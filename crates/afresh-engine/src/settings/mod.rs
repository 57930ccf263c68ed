//! Gathers a process's settings from its arguments, its configs and their includes.

pub mod material_paths;
mod pairs;
pub mod ports;
pub mod process;
pub mod programs;
pub mod root;
mod setting;
mod syntax;

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use self::process::Process;
use self::programs::{Kind, Program};
use self::root::is_backup;
use self::setting::{Config, Setting};
use crate::targets::foreign::table::Entry;

/// The first of `files` that the server's settings refer to. This blocks.
pub fn first_named<'a>(pid: u32, files: impl IntoIterator<Item = &'a Path>) -> Option<&'a Path> {
    let (process, program) = identify(pid)?;
    let material_paths = Settings::gather(&process, program, &[]).material_paths();
    let nodes = material_paths.iter().filter_map(|material| process.root.find(&material.path).ok());
    let named = HashSet::<_>::from_iter(nodes.map(|node| node.identity()));
    let is_named =
        |path: &&Path| path.metadata().is_ok_and(|it| named.contains(&(it.dev(), it.ino())));
    files.into_iter().find(is_named)
}

/// See [`Settings::with_wrong_key`]. This blocks.
pub fn with_wrong_key(pid: u32) -> Option<PathBuf> {
    let (process, program) = identify(pid)?;
    Settings::gather(&process, program, &[]).with_wrong_key()
}

fn identify(pid: u32) -> Option<(Process, &'static Program)> {
    let (process, (_, names)) = (Process::read(pid).ok()?, Entry::read_with_names(pid)?);
    Some((process, Program::of(&names)))
}

pub struct Settings<'a> {
    process: &'a Process,
    program: &'static Program,
    /// In the order in which they take effect, with each include in its place.
    all: Vec<Setting>,
    /// Reasons why some settings may be missing.
    pub gaps: Vec<String>,
    /// Where relative paths start, if the program does not take them from its directory.
    base: Option<PathBuf>,
    variables: HashMap<String, String>,
    seen: HashSet<(u64, u64)>,
}

impl<'a> Settings<'a> {
    /// `ports` are those on which the process listens.
    pub fn gather(process: &'a Process, program: &'static Program, ports: &[u16]) -> Self {
        let mut given = match (program.kind, process.variable("GUNICORN_CMD_ARGS")) {
            (Kind::Other, _) => setting::of_environment(&process.environment),
            (Kind::Gunicorn, Some(options)) => setting::of_arguments(options.split_whitespace()),
            _ => Vec::new(),
        };
        given.extend(setting::of_arguments(process.arguments.iter().map(String::as_str)));
        let mut settings = Self::empty(process, program);
        for config in settings.first_configs(&given, ports) {
            settings.follow(&config, 0);
        }
        settings.all.extend(given);
        settings
    }

    pub fn has_config(&self) -> bool {
        !self.seen.is_empty()
    }

    fn empty(process: &'a Process, program: &'static Program) -> Self {
        let (all, gaps, variables, seen) = Default::default();
        Self { process, program, all, gaps, base: None, variables, seen }
    }

    fn first_configs(&mut self, given: &[Setting], ports: &[u16]) -> Vec<PathBuf> {
        let Self { process, program, .. } = *self;
        let option = |name: &str| given.iter().rfind(|it| it.name == name).map(Setting::value);
        let here = |path: &str| process.directory.join(path);
        let exists = |path: &PathBuf| process.root.find(path).is_ok();
        self.base = match program.kind {
            Kind::Nginx => option("p").map(here),
            Kind::Apache => option("d").map(here),
            _ => None,
        };
        let names_config = |it: &&Setting| match program.kind {
            Kind::Other | Kind::Redis => material_paths::names_config(it),
            _ => program.config_options.contains(&&*it.name),
        };
        let named = given.iter().filter(names_config).flat_map(|it| self.paths(it, it.value()));
        let mut configs: Vec<PathBuf> = named.collect();
        let is_named = !configs.is_empty() || option("no-defaults").is_some();
        if !is_named {
            let elsewhere = match program.kind {
                Kind::Postfix => process.variable("MAIL_CONFIG").map(here),
                Kind::Postgres => option("D").map(|it| here(it).join("postgresql.conf")),
                _ => None,
            };
            let defaults = program.default_configs.iter().map(|it| self.expand(&here(it)));
            configs.extend(elsewhere.filter(exists));
            if configs.is_empty() {
                configs.extend(defaults.flatten());
            }
        }
        match program.kind {
            Kind::Redis if !is_named => {
                configs.sort();
                configs.dedup();
                configs.retain(|config| self.is_for(config, ports));
                // Two configs for one port leave it open which was read.
                configs.truncate(if configs.len() == 1 { 1 } else { 0 });
            }
            Kind::Mysql => configs.extend(option("defaults-extra-file").map(here)),
            Kind::Postgres => configs.push(here("postgresql.auto.conf")),
            Kind::Nginx | Kind::Apache | Kind::Slapd => {
                let first = configs.iter().position(exists).unwrap_or(0);
                configs = configs.into_iter().skip(first).take(1).collect();
            }
            _ => {}
        }
        let parent = configs.first().and_then(|it| it.parent());
        match program.kind {
            Kind::Nginx | Kind::Prometheus => self.base = parent.map(Path::to_owned),
            Kind::Apache if self.base.is_none() => {
                let top =
                    parent.and_then(|it| if it.ends_with("conf") { it.parent() } else { parent });
                self.base = top.map(Path::to_owned);
            }
            Kind::Postfix => {
                let directory = configs.first().map(|it| it.display().to_string());
                self.variables.extend(directory.map(|it| ("config-directory".to_owned(), it)));
            }
            _ => {}
        }
        configs
    }

    /// Whether a config of Redis has TLS on one of these ports.
    fn is_for(&self, config: &Path, ports: &[u16]) -> bool {
        let mut trial = Self::empty(self.process, self.program);
        trial.follow(config, 0);
        let port = trial.all.iter().rfind(|it| it.name == "tls-port");
        port.and_then(|it| it.value().parse().ok()).is_some_and(|port| ports.contains(&port))
    }

    fn follow(&mut self, path: &Path, depth: usize) {
        let root = &self.process.root;
        let node = match root.find(path) {
            Ok(node) => node,
            Err(error) => return self.gaps.extend(material_paths::unreachable(&error)),
        };
        if depth > DEEPEST || self.all.len() > MOST_SETTINGS {
            return self.gaps.push("its configs are too large, or nested too deeply".to_owned());
        }
        let is_readable = node.metadata.is_file() || node.metadata.is_dir();
        if !is_readable || !self.seen.insert(node.identity()) {
            return;
        }
        if node.metadata.is_dir() {
            let inside =
                self.program.in_directory.iter().flat_map(|it| self.expand(&path.join(it)));
            return Vec::from_iter(inside)
                .into_iter()
                .for_each(|path| self.follow(&path, depth + 1));
        }
        let bytes = match root.read(&node) {
            Ok(bytes) if bytes.contains(&0) => return,
            Ok(bytes) => bytes,
            Err(error) => return self.gaps.push(material_paths::unreadable(path, &error)),
        };
        let config = Rc::new(Config { path: path.to_owned(), changed: node.changed });
        drop(node);
        for setting in syntax::parse(&String::from_utf8_lossy(&bytes), self.program.kind, path) {
            let setting = Setting { config: Some(config.clone()), ..setting };
            self.learn(&setting);
            if self.is_include(&setting) {
                for path in self.paths(&setting, setting.value()) {
                    self.follow(&path, depth + 1);
                }
            }
            self.all.push(setting);
        }
    }

    /// Notes the settings that later paths depend on.
    fn learn(&mut self, setting: &Setting) {
        match (self.program.kind, &*setting.name, &setting.values[..]) {
            (Kind::Apache, "serverroot", [root]) => {
                self.base = self.substitute(root).map(Into::into)
            }
            (Kind::Haproxy, "crt-base", [base]) => {
                self.base = self.substitute(base).map(Into::into)
            }
            (Kind::Apache, "define", [name, value]) | (Kind::Haproxy, "setenv", [name, value]) => {
                self.variables.extend(self.substitute(value).map(|it| (name.clone(), it)));
            }
            (Kind::Postfix, name, [value]) => {
                self.variables.extend(self.substitute(value).map(|it| (name.to_owned(), it)));
            }
            _ => {}
        }
    }

    fn is_include(&self, setting: &Setting) -> bool {
        match self.program.kind {
            Kind::Other => material_paths::is_include(setting),
            Kind::Caddy => setting.name == "import",
            _ => setting.name.starts_with("include"),
        }
    }

    /// The paths that one value of a setting stands for. They need not exist.
    fn paths(&self, setting: &Setting, value: &str) -> Vec<PathBuf> {
        let Some(value) = self.substitute(value).filter(|it| !it.is_empty()) else { return vec![] };
        let value = value.strip_prefix("file:").unwrap_or(&value);
        let beside = setting.config.as_ref().and_then(|it| it.path.parent());
        let own = self.base.as_deref().unwrap_or(&self.process.directory);
        let bases = match self.program.kind {
            _ if value.starts_with('/') => vec![own],
            Kind::Other => [Some(own), beside].into_iter().flatten().collect(),
            Kind::Dovecot => vec![beside.unwrap_or(own)],
            Kind::Postgres | Kind::Caddy if self.is_include(setting) => vec![beside.unwrap_or(own)],
            _ => vec![own],
        };
        bases.into_iter().flat_map(|base| self.expand(&base.join(value))).collect()
    }

    fn expand(&self, pattern: &Path) -> Vec<PathBuf> {
        let mut paths = self.process.root.expand(pattern);
        paths.retain(|path| path == pattern || self.may_read(path));
        paths
    }

    /// A known program reads every match of a wildcard, even backups. Redis's configs are only
    /// guessed.
    fn may_read(&self, matched: &Path) -> bool {
        !matches!(self.program.kind, Kind::Other | Kind::Redis) || !is_backup(matched)
    }

    /// Fills in `$NAME`, `${NAME}`, and Caddy's `{$NAME}` and `{env.NAME}`. `None` if one is not set.
    fn substitute(&self, value: &str) -> Option<String> {
        let value = value.replace("{$", "${").replace("{env.", "${");
        let mut parts = value.split('$');
        let mut text = parts.next()?.to_owned();
        for part in parts {
            let (name, rest) = match part.strip_prefix('{') {
                Some(part) => part.split_once('}')?,
                None => {
                    let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                    part.split_at(end.unwrap_or(part.len()))
                }
            };
            let own = self.variables.get(name).or(self.variables.get(&name.replace('_', "-")));
            text.extend([own.map(String::as_str).or(self.process.variable(name))?, rest]);
            if text.len() > LONGEST_PATH {
                return None;
            }
        }
        Some(text)
    }
}

const DEEPEST: usize = 12;
const MOST_SETTINGS: usize = 200_000;
const LONGEST_PATH: usize = 4096;
