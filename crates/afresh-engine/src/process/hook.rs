//! Runs commands: `--exec`, `--validate`, `--on-problem`, the `exec:` probes, and those of presets.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use afresh_rules::Finding;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};

use super::candidate::Candidate;
use super::command_line::CommandLine;
use super::group::Group;
use super::impersonated::ImpersonatedCommand;
use super::instance::Instance;
use super::reaper::{self, ForkGuard};
use super::shortage;
use super::signal::Signal;
use super::sys::View;
use crate::deadline::Deadline;
use crate::environment::{self, Variables};
use crate::failure::Failure;
use crate::{blocking, duration};

pub struct Hook {
    /// The flag that gave the command.
    flag: &'static str,
    pub line: CommandLine,
    timeout: Duration,
    /// Cloned by the thread that starts the command. While that thread hangs, no other is started.
    starting: Arc<()>,
}

impl Hook {
    pub fn new(flag: &'static str, line: CommandLine, timeout: Duration) -> Self {
        Self { flag, line, timeout, starting: Arc::default() }
    }

    /// Runs an action or a validator, which has to exit with 0. Its output goes to the log.
    pub async fn run_action(
        &self,
        changed: &[PathBuf],
        of: Option<&Instance>,
        candidate: Option<Candidate>,
        variables: Variables,
    ) -> Result<(), Failure> {
        let list = ChangedList::new(changed).map_err(|error| {
            self.failure(&format!(
                "cannot be given its list of changed files: {error}; mount /proc or /tmp"
            ))
        })?;
        let status = self
            .run(Invocation {
                list: Some(list.path.clone()),
                candidate,
                variables,
                ..Invocation::for_target(of)
            })
            .await?;
        self.expect_success(status)
    }

    /// Runs a command that reads `input`, and has to exit with 0.
    pub async fn run_with_input(&self, input: Vec<u8>) -> Result<(), Failure> {
        let status =
            self.run(Invocation { input: Some(input), ..Invocation::for_target(None) }).await?;
        self.expect_success(status)
    }

    /// Runs a probe. Probes run often, so their output is logged at the debug level.
    pub async fn run_probe(&self, target: Option<&Instance>) -> Result<ExitStatus, Failure> {
        self.run(Invocation::for_target(target)).await
    }

    /// Runs `command` instead of the hook's line, which only names the command in messages.
    pub async fn run_impersonated(
        &self,
        command: ImpersonatedCommand,
        candidate: Option<Candidate>,
        variables: Variables,
    ) -> Result<ExitStatus, Failure> {
        self.run(Invocation {
            impersonated: Some(command),
            candidate,
            variables,
            ..Invocation::for_target(None)
        })
        .await
    }

    pub fn failure(&self, what: &str) -> Failure {
        failure!("{}: {} {what}", self.flag, self.line)
    }

    pub async fn findings(&self) -> Vec<Finding> {
        if self.is_start_pending() {
            return Vec::new();
        }
        let (line, flag, starting) = (self.line.clone(), self.flag, self.starting.clone());
        let findings = blocking::run_with_timeout(move || (line.preflight(flag), drop(starting)).0);
        findings.await.unwrap_or_default()
    }

    fn expect_success(&self, status: ExitStatus) -> Result<(), Failure> {
        let failure = || self.failure(&(reaper::describe(status) + "; see its output in the log"));
        match status.code() {
            Some(0) => Ok(()),
            // A shell or `env` could not run the program, or found none.
            Some(126 | 127) => Err(failure().not_run()),
            _ => Err(failure()),
        }
    }

    fn is_start_pending(&self) -> bool {
        Arc::strong_count(&self.starting) > 1
    }

    async fn run(&self, invocation: Invocation) -> Result<ExitStatus, Failure> {
        let line = self.line.clone();
        let has_view = invocation.candidate.as_ref().is_some_and(|it| it.view.is_some());
        let forking = (has_view || invocation.impersonated.is_some()).then(ForkGuard::begin);
        let logs_at_info = invocation.list.is_some()
            || invocation.input.is_some()
            || invocation.impersonated.is_some();
        let mut secrets = environment::secrets(&invocation.variables);
        secrets.extend(invocation.impersonated.iter().flat_map(|it| it.secrets.clone()));
        let (deadline, pending_spawn) =
            (Deadline::after(self.timeout), reaper::PendingSpawn::begin());
        let started = deadline.limit(async {
            while self.is_start_pending() {
                sleep(Duration::from_millis(20)).await;
            }
            let starting = self.starting.clone();
            let start = move || match spawn(&line, &invocation) {
                Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
                    spawn(&line.through_shell(), &invocation)
                }
                other => other,
            };
            blocking::run(move || (start(), drop(starting)).0).await
        });
        let hung = || self.failure("cannot start: its file system does not answer");
        let (mut child, output) = started.await.ok_or_else(hung)?.map_err(|error| {
            let cause = format!("cannot start: {error}; check its path and its mode");
            match error.raw_os_error() {
                Some(View::UNAVAILABLE) => self.failure(&cause).unsupported(),
                _ => shortage::of(&error).unwrap_or_else(|| self.failure(&cause).not_run()),
            }
        })?;
        let hook = KillOnDrop(Group::led_by(child.0.take().map_or(0, |child| child.id())));
        drop((forking, pending_spawn));
        // A daemon that the hook starts may keep the pipe open forever, so the reader is a separate
        // task.
        let reader = tokio::task::spawn_local(log_output(output, self.flag, logs_at_info, secrets));
        let status = deadline.limit(hook.0.exit_watch.ended()).await.ok_or_else(|| {
            let limit = duration::format(self.timeout);
            self.failure(&format!(
                "did not end within {limit} and was killed; mend it, or raise --timeout"
            ))
        })?;
        let _ = timeout(FLUSH_TIMEOUT, reader).await;
        Ok(status)
    }
}

/// Kills the command if the caller stopped waiting before the spawn finished.
struct SpawnedChild(Option<Child>);

/// A command, and the read end of its output pipe.
type Started = (SpawnedChild, OwnedFd);

impl Drop for SpawnedChild {
    fn drop(&mut self) {
        let _ = self.0.as_mut().map(|child| child.kill().and_then(|()| child.wait()));
    }
}

/// What a command gets, besides our own environment.
#[derive(Default)]
struct Invocation {
    list: Option<PathBuf>,
    pid: Option<u32>,
    candidate: Option<Candidate>,
    impersonated: Option<ImpersonatedCommand>,
    /// Written to the command's stdin.
    input: Option<Vec<u8>>,
    variables: Variables,
}

impl Invocation {
    fn for_target(target: Option<&Instance>) -> Self {
        Self { pid: target.map(Instance::pid), ..Self::default() }
    }
}

fn spawn(line: &CommandLine, invocation: &Invocation) -> io::Result<Started> {
    let Invocation { list, pid, candidate, impersonated, input, variables } = invocation;
    let (reader, writer) = io::pipe()?;
    if let Some(impersonated) = impersonated {
        return Ok((
            SpawnedChild(Some(impersonated.spawn(candidate.as_ref(), variables, writer)?)),
            reader.into(),
        ));
    }
    let mut command = line.command();
    let stdin = input.as_deref().map(in_memory).transpose()?.map_or_else(Stdio::null, Stdio::from);
    command.stdin(stdin).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    command.envs(variables);
    for name in
        SYSTEMD_VARIABLES.into_iter().chain(["AFRESH_PID", "AFRESH_CHANGED_FILE", CANDIDATE])
    {
        command.env_remove(name);
    }
    command.envs(list.iter().map(|path| ("AFRESH_CHANGED_FILE", path)));
    command.envs(pid.map(|pid| ("AFRESH_PID", pid.to_string())));
    command.envs(candidate.iter().map(|it| (CANDIDATE, &it.directory)));
    if let Some(view) = candidate.as_ref().and_then(|it| it.view.as_ref()) {
        view.apply_to(&mut command)?;
    }
    Ok((SpawnedChild(Some(command.spawn()?)), reader.into()))
}

/// A file, since a pipe would fill if the command did not read it.
fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
    file.write_all_at(bytes, 0).map(|()| file)
}

/// Logs the first lines, and discards the rest so that the hook never blocks.
async fn log_output(
    output: OwnedFd,
    flag: &'static str,
    logs_at_info: bool,
    secrets: Vec<String>,
) -> io::Result<()> {
    let mut output = BufReader::with_capacity(4096, pipe::Receiver::from_owned_fd(output)?);
    let mut line = Vec::new();
    let (mut budget, mut is_cut) = (MOST_BYTES, false);
    for _ in 0..MOST_LINES {
        line.clear();
        if (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let text = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
        let was_cut = std::mem::replace(
            &mut is_cut,
            line.len() as u64 == LONGEST_LINE && !line.ends_with(b"\n"),
        );
        // A secret that is split between two chunks would escape redaction.
        let text = match (is_cut || was_cut) && !secrets.is_empty() {
            true => "(part of a long line is left out)".to_owned(),
            false => secrets.iter().fold(text, |text, word| text.replace(word, "...")),
        };
        if logs_at_info {
            tracing::info!("{flag}: {text}");
        } else {
            tracing::debug!("{flag}: {text}");
        }
        match budget.checked_sub(line.len()) {
            Some(left) => budget = left,
            None => break,
        }
    }
    let rest = tokio::io::copy(&mut output, &mut tokio::io::sink()).await?;
    if logs_at_info && rest > 0 {
        tracing::info!("{flag}: {rest} more bytes of output are left out");
    }
    Ok(())
}

struct KillOnDrop(Group);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if !self.0.exit_watch.has_ended() {
            self.0.signal(Signal::KILL);
        }
    }
}

/// The file that `AFRESH_CHANGED_FILE` names. It lives in memory, so no file system has to be writable.
struct ChangedList {
    path: PathBuf,
    _file: File,
    _on_disk: Option<tempfile::TempPath>,
}

impl ChangedList {
    fn new(changed: &[PathBuf]) -> io::Result<Self> {
        // /proc may belong to another PID namespace, where our PID differs.
        let (mut file, path, on_disk) =
            match (fs::read_link("/proc/self"), memfd_create("changed", MemfdFlags::CLOEXEC)) {
                (Ok(pid), Ok(fd)) => {
                    let path = format!("/proc/{}/fd/{}", pid.display(), fd.as_raw_fd());
                    (File::from(fd), path.into(), None)
                }
                _ => {
                    let (file, path) = tempfile::NamedTempFile::new()?.into_parts();
                    (file, path.to_path_buf(), Some(path))
                }
            };
        let entries = changed.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"]);
        file.write_all(&Vec::from_iter(entries).concat())?;
        Ok(Self { path, _file: file, _on_disk: on_disk })
    }
}

pub const CANDIDATE: &str = "AFRESH_CANDIDATE";
const MOST_BYTES: usize = 16 << 10;
const MOST_LINES: usize = 100;
const LONGEST_LINE: u64 = 2048;
/// How long the result waits for the hook's output, so that the log reads in order.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(20);
/// systemd's variables are meant for a single process. The commands that afresh runs must not inherit them.
const SYSTEMD_VARIABLES: [&str; 7] = [
    "NOTIFY_SOCKET",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "LISTEN_PID",
    "LISTEN_PIDFDID",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
];
