//! The server that a rule's target is, or has started, and what `/proc` says of it.

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;
use std::{env, fs, io};

use tokio::sync::watch;

use super::arguments::Arguments;
use super::{Preset, Reload};
use crate::blocking;
use crate::failure::Failure;
use crate::process::exec_context::User;
use crate::process::sockets::{self, Listener};
use crate::process::{ExecContext, ImpersonatedCommand, Instance, procfs};
use crate::targets::Presence;
use crate::targets::foreign::table::{Entry, Table};

pub struct Server {
    pub preset: &'static Preset,
    /// What `afresh run` starts. Empty for `afresh watch`.
    pub command: Vec<OsString>,
    pub presence: watch::Receiver<Presence>,
    pub is_selected_by_name: bool,
    /// The server is in another container of the pod. afresh's may have the same image and volumes.
    pub is_in_other_container: bool,
    pub is_staged: bool,
}

/// How a server was started.
pub struct Launch {
    pub arguments: Arguments,
    pub context: ExecContext,
}

impl Server {
    pub fn target(&self) -> Option<Instance> {
        self.presence.borrow().process().cloned()
    }

    /// Reads a password from afresh's environment. Fails if the target was selected by name, since
    /// any user can start a process with that name.
    pub fn password(&self, variable: &str) -> Result<Option<OsString>, Failure> {
        let password = env::var_os(variable);
        ensure!(
            password.is_none() || !self.is_selected_by_name,
            "{variable} is not given to a process that is found by its name, which any user can \
             take; name it with --pid-file or --pid alone"
        );
        Ok(password)
    }

    /// The server's process: `target` itself, or the one server that it started as a script or an
    /// init.
    pub fn process_of(&self, target: &Instance) -> Result<Instance, Failure> {
        let (pid, name) = (target.pid(), self.preset.name);
        if Preset::of_process(pid) == Some(self.preset) {
            return Ok(target.clone());
        }
        let table = Table::since(Instant::now()).map_err(|error| failure!("/proc: {error}"))?;
        let all = self.preset.processes(&table);
        let is_master = |entry: &&&Entry| {
            let mut line = table.ancestors(entry).map(|it| it.pid);
            line.find(|&it| it == pid || all.iter().any(|other| other.pid == it)) == Some(pid)
        };
        match Vec::from_iter(all.iter().filter(is_master))[..] {
            [] => bail!("process {pid} is not {name}, and has not started it"),
            [master] => Instance::open(master.pid)
                .ok()
                .filter(|it| it.id().start_ticks == master.start_ticks)
                .ok_or_else(|| failure!("process {} has exited", master.pid)),
            _ => bail!("process {pid} has started {name} several times"),
        }
    }

    /// Like [`Self::process_of`], but falls back to `target`, since a probe does no harm.
    pub fn to_probe(&self, target: Option<&Instance>) -> Option<Instance> {
        target.map(|target| self.process_of(target).unwrap_or_else(|_| target.clone()))
    }

    pub fn arguments(&self, process: &Instance) -> Option<Arguments> {
        if process.is_child() && self.is_command() {
            return Some(Arguments(self.command.clone()));
        }
        Arguments::parse(&fs::read(format!("/proc/{}/cmdline", process.pid())).ok()?)
    }

    /// How `process` was started or, without one, how `afresh run` will start it. `None` if
    /// unknown.
    pub async fn launch(&self, process: Option<&Instance>) -> Result<Option<Launch>, Failure> {
        let program = self.command.first().filter(|_| self.is_command()).cloned();
        let of_command = || blocking::run(|| ExecContext::of_command(&program?));
        let Some(process) = process else {
            let arguments = Arguments(self.command.clone());
            return Ok(of_command().await.map(|it| Launch::new(arguments, it)));
        };
        let pid = process.pid();
        let arguments = self.arguments(process).ok_or_else(|| {
            failure!("process {pid} has overwritten its arguments, so its config is not known")
        })?;
        let mut context = match (ExecContext::of(pid), User::of(pid)) {
            (Ok(context), _) => context,
            // In a container, root may lack access to its own child once that has changed its user.
            (Err(_), Some(user)) if process.is_child() && self.is_command() => {
                let mut own = of_command().await.ok_or_else(|| failure!("the program is gone"))?;
                own.user = user;
                own
            }
            (Err(reason), Some(user)) if self.is_in_other_container => {
                let programs = self.preset.programs;
                let find = || programs.iter().find_map(|it| ExecContext::of_command(it.as_ref()));
                let mut own = blocking::run(find).await.ok_or_else(|| {
                    failure!(
                        "process {pid} {reason}, and afresh's container has no {}",
                        programs[0]
                    )
                })?;
                own.user = user;
                own
            }
            (Err(reason), _) => bail!("process {pid} {reason}"),
        };
        if process.is_child() && self.is_command() {
            context.variables.retain(|(name, _)| name != "PWD");
            context.variables.extend(env::current_dir().map(|it| ("PWD".into(), it.into())));
        }
        // If the process has exited, the data may belong to the next owner of its PID.
        ensure!(!process.has_exited(), "process {pid} has exited");
        Ok(Some(Launch::new(arguments, context)))
    }

    /// The server's TCP listeners, without duplicates.
    pub async fn listeners(&self, process: &Instance) -> Result<Vec<Listener>, Failure> {
        let (pid, is_ours) =
            (process.pid(), !self.command.is_empty() || self.is_in_other_container);
        let is_master = matches!(self.preset.reload, Reload::MasterSignal(..));
        let list = move || match sockets::listening(pid) {
            Ok(own) if !own.is_empty() && !is_master => Ok(own),
            Ok(_) => sockets::listening_with(pid, procfs::children(pid)),
            Err(error) if is_ours && error.kind() == io::ErrorKind::PermissionDenied => {
                sockets::listening_as(User::of(pid).ok_or(error)?.uid)
            }
            Err(error) => Err(error),
        };
        let mut listeners = blocking::run(list).await.map_err(|error| {
            failure!(
                "cannot list the ports of process {pid}: {error}; run afresh as its user or as root"
            )
        })?;
        listeners.dedup_by(|next, first| {
            let are_wildcards = [&next, &first].iter().all(|it| it.address.ip().is_unspecified());
            next.address == first.address
                || (are_wildcards && next.address.port() == first.address.port())
        });
        Ok(listeners)
    }

    /// Whether `afresh run` starts the server directly, without a script.
    fn is_command(&self) -> bool {
        let name = self.command.first().and_then(|it| Path::new(it).file_name()?.to_str());
        name.is_some_and(|name| self.preset.programs.contains(&name))
    }
}

impl Launch {
    fn new(arguments: Arguments, mut context: ExecContext) -> Self {
        context.variables.retain(|(name, _)| {
            !INSTANCE_VARIABLES
                .iter()
                .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        });
        Self { arguments, context }
    }

    /// Builds a command that runs `program` in the server's context. This blocks.
    pub fn command(self, program: &Path, arguments: Vec<OsString>) -> ImpersonatedCommand {
        let mut secrets = Vec::new();
        for word in arguments.iter().map(|word| word.to_string_lossy()) {
            let values = match word.strip_prefix("--") {
                Some(option) => option.split_once('=').map_or("", |(_, value)| value),
                None if word.starts_with('-') => word.get(2..).unwrap_or_default(),
                None => &word,
            };
            let is_servers = |it: &OsString| it.to_string_lossy().ends_with(values);
            if self.arguments.0.iter().any(is_servers) {
                // Anything but a short word or the name of a file may be a secret.
                let is_plain =
                    |it: &&str| it.len() < SHORTEST_SECRET || self.context.has(it.as_ref());
                let parts =
                    [values].into_iter().chain(values.split_once('=').map(|(_, value)| value));
                secrets.extend(parts.filter(|it| !is_plain(it)).map(str::to_owned));
            }
        }
        secrets.sort_by_key(|word| std::cmp::Reverse(word.len()));
        let (context, program) = (self.context, program.to_owned());
        ImpersonatedCommand { context, program, name: None, arguments, secrets, stdout: None }
    }
}

const SHORTEST_SECRET: usize = 4;
/// Prefixes of variables that would make a command behave as if it were the running server.
const INSTANCE_VARIABLES: [&str; 8] = [
    "NOTIFY_SOCKET",
    "LISTEN_",
    "WATCHDOG_",
    "HAPROXY_MWORKER",
    "HAPROXY_PROCESSES",
    "HAPROXY_STARTUPLOGS_FD",
    "GUNICORN_FD",
    "GUNICORN_PID",
];
