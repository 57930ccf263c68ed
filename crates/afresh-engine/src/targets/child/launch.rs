//! How the wrapped program is started, and which signals it gets from us.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use crate::environment::Environment;
use crate::failure::Failure;
use crate::probe::notify::{NotifyReady, NotifySocket};
use crate::process::terminal::Terminal;
use crate::process::{
    CommandLine, Group, Inheritance, Instance, Signal, is_ignored, shortage, spawn_wrapped,
};
use crate::systemd;

/// Failures come with the exit code that a shell would give.
pub struct Launch {
    program: OsString,
    argv: Vec<OsString>,
    pub environment: Option<Rc<Environment>>,
    /// These override `environment`. `None` unsets a variable.
    pub overrides: BTreeMap<OsString, Option<OsString>>,
    listeners: Vec<TcpListener>,
    notify: Option<Rc<NotifyReady>>,
    ignored: Vec<i32>,
}

impl Launch {
    /// Call this before catching signals. The program ignores the signals that we were started
    /// ignoring, as under `nohup`, except for those that we `send` it.
    pub fn new(
        argv: Vec<OsString>,
        notify: Option<Rc<NotifyReady>>,
        send: &[Option<Signal>],
    ) -> Self {
        let is_sent = |number: &i32| send.iter().flatten().any(|signal| signal.number() == *number);
        let ignored = FORWARDED.into_iter().filter(|it| is_ignored(*it) && !is_sent(it)).collect();
        let program = argv.first().cloned().unwrap_or_default();
        Self {
            program,
            argv,
            environment: None,
            overrides: BTreeMap::new(),
            listeners: Vec::new(),
            ignored,
            notify,
        }
    }

    /// Opens a socket that every run of the program inherits.
    pub fn listen(&mut self, address: SocketAddr) -> Result<(), Failure> {
        let listener = TcpListener::bind(address).and_then(|listener| {
            // Connections queue here while no process accepts them. The kernel caps the number.
            rustix::net::listen(&listener, i32::MAX)?;
            Ok(listener)
        });
        let failure =
            |error| failure!("--listen {address}: {error}; free the port, or give another");
        self.listeners.push(listener.map_err(failure)?);
        Ok(())
    }

    pub fn name(&self) -> String {
        Path::new(&self.program).file_name().unwrap_or(&self.program).display().to_string()
    }

    /// Finds a missing program without starting it.
    pub fn check(&self) -> Result<(), (Failure, u8)> {
        let is_path = self.program.as_encoded_bytes().contains(&b'/');
        match CommandLine::can_run(&self.program) {
            true => Ok(()),
            false if is_path && Path::new(&self.program).exists() => {
                Err(self.failure(&PermissionDenied.into()))
            }
            false => Err(self.failure(&NotFound.into())),
        }
    }

    pub fn spawn(&self, foreground: Option<&Terminal>) -> Result<(Instance, Group), (Failure, u8)> {
        let start = || {
            // systemd listens only to a unit's main process, so afresh passes the messages on.
            let has_listener = self.notify.is_some() || systemd::manager().is_some();
            let socket = has_listener.then(NotifySocket::bind).transpose()?;
            let has_watchdog = systemd::watchdog().is_some();
            let notify_socket = socket.as_ref().map(|socket| socket.address.as_str());
            // Taken first: a change after this moment may have come too late for the program.
            let started = Instant::now();
            let (listeners, ignored) = (&self.listeners, &self.ignored);
            let from_files = self.environment.iter().flat_map(|it| it.at_start());
            let from_files = from_files.map(|(name, value)| (name, Some(value)));
            let variables = &from_files.chain(self.overrides.clone()).collect();
            let inheritance = Inheritance {
                variables,
                listeners,
                notify_socket,
                has_watchdog,
                ignored,
                foreground: foreground.map(Terminal::as_fd),
            };
            let pid = spawn_wrapped(&self.argv, &inheritance)?;
            let group = Group::led_by(pid);
            let process = Instance::of_child(pid, started, group.exit_watch.clone())?;
            if let Some(socket) = socket {
                tokio::task::spawn_local(socket.serve(process.clone(), self.notify.clone()));
            }
            Ok((process, group))
        };
        start().map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &io::Error) -> (Failure, u8) {
        let (cause, code) = match error.kind() {
            NotFound => {
                ("command not found; check its name, the PATH, and a script's #! line", 127)
            }
            PermissionDenied => ("not an executable file; check its mode", 126),
            _ => (&*format!("cannot be started: {error}"), 126),
        };
        let failure = || failure!("{}: {cause}", self.program.display());
        (shortage::of(error).unwrap_or_else(failure), code)
    }
}

/// [`FORWARDED`], and the real-time signals.
pub fn forwarded_signals() -> impl Iterator<Item = i32> {
    FORWARDED.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// All signals except those about afresh's own faults, children and terminal.
const FORWARDED: [i32; 13] = {
    use libc::*;
    [
        SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH, SIGCONT, SIGALRM, SIGABRT,
        SIGURG, SIGIO, SIGPWR,
    ]
};
