//! An agent on the lab's node.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use afresh_testkit::process::{Running, Signal};
use afresh_testkit::{free_port, lab, wait_within};
use rustix::process::{Pid, kill_process_group};
use serde_json::Value;

pub struct Agent {
    pub process: Running,
    port: u16,
}

impl Agent {
    pub fn start(flags: &[&str]) -> Self {
        let port = free_port();
        let mut command = lab::command(env!("CARGO_BIN_EXE_afresh"));
        command.args([
            "node",
            "--settle=1s",
            "--min-interval=0s",
            &format!("--status-addr=127.0.0.1:{port}"),
        ]);
        Self { process: Running::start(command.args(flags)), port }
    }

    pub fn rule(&self, name: &str) -> Value {
        let status =
            lab::http_get(&format!("http://127.0.0.1:{}/status", self.port)).unwrap_or_default();
        let status: Value = serde_json::from_str(&status).unwrap_or_default();
        status["rules"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|rule| rule["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        patiently(&format!("{name}: {what}"), || Some(self.rule(name)).filter(&condition))
    }

    /// Waits until a pod is ready and has its files, and gives its process ID.
    #[track_caller]
    pub fn wait_until_well(&self, name: &str, other_than: Option<u64>) -> u64 {
        let well = |rule: &Value| {
            let unproven = rule["state"] == "unverified" && says(rule, "again by itself");
            (rule["state"] == "current" || unproven)
                && rule["pid"].as_u64().is_some_and(|pid| Some(pid) != other_than)
        };
        self.wait_for(name, "ready with its files", well)["pid"].as_u64().unwrap()
    }

    /// The agent is a child of the command that entered the lab, and shares its process group.
    pub fn kill(&self) {
        let _ = kill_process_group(Pid::from_raw(self.process.pid() as i32).unwrap(), Signal::KILL);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn says(rule: &Value, text: &str) -> bool {
    rule["reason"].as_str().is_some_and(|reason| reason.contains(text))
}

/// A control plane on a busy machine is slow.
#[track_caller]
pub fn patiently<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    wait_within(Duration::from_secs(240), what, || {
        attempt().or_else(|| {
            std::thread::sleep(Duration::from_millis(200));
            None
        })
    })
}

pub fn has_problem(rule: &Value, kind: &str, text: &str) -> bool {
    let mut problems = rule["problems"].as_array().into_iter().flatten();
    problems.any(|it| it["kind"] == kind && it["message"].as_str().unwrap().contains(text))
}

/// The tests share the lab's node, and take turns on it.
pub fn the_lab() -> MutexGuard<'static, ()> {
    static LAB: Mutex<()> = Mutex::new(());
    LAB.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces a file on the node, in place.
pub fn write(path: &str, content: &str) {
    afresh_testkit::process::stdout_of(lab::command("sh").args([
        "-ec",
        r#"mkdir -p "${1%/*}"; printf %s "$2" >"$1""#,
        "sh",
        path,
        content,
    ]));
}

pub fn policy(level: &str) -> String {
    format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: {level}\n")
}

/// Runs a script on the node when dropped.
pub struct Afterwards(pub String);

impl Drop for Afterwards {
    fn drop(&mut self) {
        let _ = lab::command("sh").args(["-c", &self.0]).status();
    }
}
