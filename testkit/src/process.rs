//! Programs that a test starts, reads and is sure to end.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Once;
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use tempfile::NamedTempFile;
use tokio::signal::unix::{SignalKind, signal};

use crate::{PATIENCE, wait_for, wait_until};

/// A running program. Dropping it ends the program, and shows its output if the test failed.
///
/// afresh outlives its own panics, so dropping this also fails the test if one was logged.
pub struct Running {
    child: Child,
    output: NamedTempFile,
}

impl Running {
    /// Starts `command` in a process group of its own, and records stdout and stderr together.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        static SIGNALS: Once = Once::new();
        // It drops a runtime, which an async test may not do on its own thread.
        SIGNALS.call_once(|| std::thread::spawn(stop_passing_on_ignored_signals).join().unwrap());
        let output = NamedTempFile::new().unwrap();
        let sink = fs::File::options().append(true).open(output.path()).unwrap();
        command.stdin(Stdio::null()).stdout(sink.try_clone().unwrap()).stderr(sink);
        match command.process_group(0).spawn() {
            Ok(child) => Self { child, output },
            Err(error) => panic!("cannot start {:?}: {error}", command.get_program()),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Everything that it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        wait_until(&format!("{text:?} in the output"), || self.output().contains(text));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the program to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.is_running() {
            // TERM first, so that a wrapper takes its children along.
            let group = Pid::from_child(&self.child);
            let _ = kill_process(group, Signal::TERM);
            let asked = Instant::now();
            while self.is_running() && asked.elapsed() < Duration::from_secs(5) {
                std::thread::sleep(Duration::from_millis(5));
            }
            if self.is_running() {
                let _ = kill_process_group(group, Signal::KILL);
                let _ = self.child.wait();
            }
        }
        let output = self.output();
        if std::thread::panicking() {
            eprintln!("--- output of process {} ---\n{output}", self.pid());
        } else {
            assert!(!output.contains("a bug in afresh"), "{output}");
        }
    }
}

/// Under `nohup` or in a script's background, signals are ignored, and programs inherit that.
/// One that is caught instead is still harmless here, and back at its default in a child.
fn stop_passing_on_ignored_signals() {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let Some(mask) = status.lines().find_map(|line| line.strip_prefix("SigIgn:")) else { return };
    let ignored = u64::from_str_radix(mask.trim(), 16).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let _inside = runtime.enter();
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()] {
        if ignored & (1 << (kind.as_raw_value() - 1)) != 0 {
            // The handler stays when this is dropped.
            drop(signal(kind).unwrap());
        }
    }
}

/// Runs a command to its end, and gives its stdout. It must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot start {:?}: {error}", command.get_program()),
    };
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    stdout
}

/// The body that a plain HTTP server on loopback gives for `path`, if it answers 200.
pub fn http_get(port: u16, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.to_owned())
}

/// The first rule in the `/status` of an afresh on loopback.
pub fn rule_status(port: u16) -> Option<serde_json::Value> {
    let status: serde_json::Value = serde_json::from_str(&http_get(port, "/status")?).unwrap();
    status["rules"].get(0).cloned()
}

/// Waits until the first rule is in `state`, and gives its status.
#[track_caller]
pub fn wait_for_state(port: u16, state: &str) -> serde_json::Value {
    wait_for(&format!("the state {state}"), || {
        rule_status(port).filter(|rule| rule["state"] == state)
    })
}
