//! A command that impersonates a target: it has the target's user, namespaces and environment.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{io, thread};

use rustix::fs::fchown;
use rustix::process::Uid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::candidate::Candidate;
use super::exec_context::ExecContext;
use super::sys::{self, View};
use crate::environment::Variables;

pub struct ImpersonatedCommand {
    pub context: ExecContext,
    pub program: PathBuf,
    /// `argv[0]`, if that differs from `program`.
    pub name: Option<OsString>,
    pub arguments: Vec<OsString>,
    /// Arguments of the target that are redacted if the command prints them.
    pub secrets: Vec<String>,
    /// `None` discards stdout, since a validator may print the whole config there.
    pub stdout: Option<File>,
}

impl ImpersonatedCommand {
    pub(super) fn spawn(
        &self,
        candidate: Option<&Candidate>,
        newer: &Variables,
        stderr: io::PipeWriter,
    ) -> io::Result<Child> {
        let ExecContext { user, namespaces, variables, .. } = &self.context;
        // A server that logs to /dev/stderr opens the pipe again.
        let _ = fchown(&stderr, Some(Uid::from_raw(user.uid)), None);
        let stdout = self.stdout.as_ref().map(File::try_clone).transpose()?;
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .env_clear()
            .envs(variables.iter().cloned())
            .envs(newer)
            .process_group(0);
        command.stdin(Stdio::null()).stdout(stdout.map_or_else(Stdio::null, Stdio::from));
        command.stderr(stderr).arg0(self.name.as_deref().unwrap_or(self.program.as_os_str()));

        let staged = candidate.and_then(|it| Some((it.view.as_ref()?, it)));
        let mut binds = Vec::new();
        if let Some((view, candidate)) = staged {
            view.apply_to(&mut command)?;
            if self.context.has_own_mounts_or_root() {
                // The command would check the files that are in place instead of the candidate.
                if candidate.places.is_empty() {
                    return Err(io::Error::from_raw_os_error(View::UNAVAILABLE));
                }
                binds.extend(candidate.places.iter().map(|place| (&*candidate.stage, &**place)));
            }
        }
        sys::impersonate(&mut command, self.context.identity(), &binds, staged.is_some())?;

        let Some(pids) = &namespaces.pids else { return command.spawn() };
        // `setns` affects all later children of the thread, so use a temporary thread.
        let spawn = || {
            move_into_link_name_space(pids.as_fd(), Some(LinkNameSpaceType::ProcessID))?;
            command.spawn()
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, spawn)?;
            thread.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
        })
    }
}
