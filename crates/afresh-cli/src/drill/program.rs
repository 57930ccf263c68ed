//! The program under drill, with everything that it starts.

use std::collections::HashSet;
use std::io::{self, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use afresh_engine::failure::Failure;
use afresh_engine::process::{View, procfs};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::sync::watch;

/// Dropping it ends the program and all its descendants. Only one may exist at a time.
pub struct Program {
    leader: Child,
    /// Children that this process had before, as after `other & exec afresh drill`.
    earlier_children: HashSet<Pid>,
    /// The end of the program's output. The channel closes when the output does.
    tail: watch::Receiver<Vec<u8>>,
}

impl Program {
    pub fn start(mut command: Command) -> Result<Self, Failure> {
        let name = command.get_program().to_owned();
        let cannot_start = |error: io::Error| match error.raw_os_error() {
            Some(View::UNAVAILABLE) => failure!(
                "cannot make a mount namespace for {name:?}; run the drill as root, or allow \
                 unprivileged user namespaces"
            ),
            _ => failure!("cannot start {name:?}: {error}; check the command after --"),
        };
        // Orphans become our children, so that a daemon cannot outlive the drill.
        let _ = process::set_child_subreaper(Some(process::getpid()));
        let earlier_children = children().collect();
        let (output, sink) = io::pipe().map_err(cannot_start)?;
        let (kept, tail) = watch::channel(Vec::new());
        thread::Builder::new().spawn(move || keep_tail(output, &kept)).map_err(cannot_start)?;
        // Keep stdin open, since some servers exit when it closes. The new process group keeps
        // Ctrl-C from reaching the program.
        command.stdin(Stdio::piped()).stdout(sink.try_clone().map_err(cannot_start)?).stderr(sink);
        let leader = command.process_group(0).spawn().map_err(cannot_start)?;
        Ok(Self { leader, earlier_children, tail })
    }

    /// How the program ended, if it has. A program that went into the background counts as running.
    pub fn ending(&mut self) -> Option<String> {
        let status = self.leader.try_wait().ok()??;
        (!status.success() || self.living().is_empty()).then(|| describe(status))
    }

    /// Whether it has ended with the exit code 0.
    pub fn has_succeeded(&mut self) -> bool {
        self.ending().is_some()
            && self.leader.try_wait().is_ok_and(|it| it.is_some_and(|it| it.success()))
    }

    /// The latest complete line of recent output that contains `text`.
    pub fn last_line_with(&self, text: &str) -> Option<String> {
        let tail = self.tail.borrow();
        let is_whole = |line: &&str| line.contains(text) && line.ends_with('\n');
        String::from_utf8_lossy(&tail).split_inclusive('\n').rfind(is_whole).map(str::to_owned)
    }

    /// Stops the program, and returns the last lines that it printed before, made safe for a
    /// terminal.
    pub fn last_output(mut self) -> Vec<String> {
        if self.ending().is_some() {
            let since = Instant::now();
            while self.tail.has_changed().is_ok() && since.elapsed() < Duration::from_secs(1) {
                thread::sleep(TICK);
            }
        }
        let text = String::from_utf8_lossy(&self.tail.borrow()).into_owned();
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let safe = |line: &&str| {
            String::from_iter(line.chars().take(LINE_WIDTH)).replace(char::is_control, " ")
        };
        lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(safe).collect()
    }

    /// Reaps what has ended, and gives our children that have not.
    fn living(&mut self) -> Vec<Pid> {
        let leader = self.leader.try_wait().is_ok_and(|status| status.is_none());
        let leader = leader.then(|| Pid::from_child(&self.leader));
        loop {
            let is_adopted =
                |pid: &Pid| Some(*pid) != leader && !self.earlier_children.contains(pid);
            let adopted: Vec<Pid> = children().filter(is_adopted).collect();
            let is_reaped =
                |pid| matches!(process::waitpid(Some(pid), WaitOptions::NOHANG), Ok(Some(_)));
            // A child that exited during the search may have left orphans that the search missed.
            if adopted.iter().filter(|&&pid| is_reaped(pid)).count() == 0 {
                return leader.into_iter().chain(adopted).collect();
            }
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let since = Instant::now();
        let mut asked = HashSet::new();
        loop {
            let living = self.living();
            let overdue = since.elapsed() > GRACE;
            // Even KILL may not work, on another user's process or one in a hung read.
            if living.is_empty() || since.elapsed() > 3 * GRACE {
                return;
            }
            for pid in living.into_iter().filter(|&pid| asked.insert(pid) || overdue) {
                let signal = if overdue { Signal::KILL } else { Signal::TERM };
                // Until a child is reaped, its ID cannot be reused by another process or group.
                let _ = process::kill_process_group(pid, signal)
                    .or_else(|_| process::kill_process(pid, signal));
            }
            thread::sleep(TICK);
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    procfs::own_children().filter_map(|pid| Pid::from_raw(pid.try_into().ok()?))
}

fn keep_tail(mut output: PipeReader, tail: &watch::Sender<Vec<u8>>) {
    let mut chunk = [0; TAIL_BYTES];
    loop {
        let length = match output.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(length) => length,
        };
        tail.send_modify(|tail| {
            tail.extend(&chunk[..length]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        });
    }
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal().and_then(afresh_engine::process::Signal::from_number)) {
        (Some(code), _) => format!("exited with code {code}"),
        (None, Some(signal)) => format!("was ended by {signal}"),
        (None, None) => format!("ended with {status}"),
    }
}

/// How often a drill looks at what it is waiting for.
pub const TICK: Duration = Duration::from_millis(10);
/// How long a program may take to come up, unless `--timeout` is longer.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);
const GRACE: Duration = Duration::from_secs(3);
const TAIL_BYTES: usize = 2048;
const TAIL_LINES: usize = 8;
const LINE_WIDTH: usize = 200;
