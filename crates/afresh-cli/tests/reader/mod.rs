//! A server in `sh` that a test can hold at each step of loading a file, and a supervisor for it.
//!
//! The server writes `start`, `read TEXT`, `ready`, `HUP`, `stop` and `crash` to the journal. It
//! crashes when it reads `poison`.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::fs;

use afresh_testkit::process::{Running, Signal};
use afresh_testkit::{wait_for, wait_until};
use rustix::process::{Pid, kill_process};
use serde_json::Value;

use crate::scene::{Scene, give_it_a_chance, process_field};

/// The flag that waits for the server's `ready`.
pub const READY: &str = "--ready 'exec:test -e ready.$AFRESH_PID'";

/// The flag that proves that the server has read `conf/app`.
pub const VERIFY: &str = "--verify 'exec:cmp -s conf/app loaded.$AFRESH_PID'";

impl Scene {
    /// With the server `sh reader [FILE]`. Its default file, `conf/app`, holds `one`.
    pub fn with_reader() -> Self {
        let scene = Self::new();
        scene.write("conf/app", "one");
        scene.write("reader", READER);
        scene
    }

    /// Keeps a command running, with its process ID in the file `pid`. Waits for its first `ready`.
    #[track_caller]
    pub fn supervise(&self, line: &str) -> Running {
        self.write("supervisor", SUPERVISOR);
        // The files have to be clearly older than the process.
        give_it_a_chance();
        let supervisor = self.spawn(&format!("sh supervisor {line}"));
        self.entry("ready", 1);
        supervisor
    }

    /// Makes the server wait before it does `read`, gets `ready`, or exits to `stop` or `crash`.
    pub fn hold(&self, step: &str) {
        self.write(&format!("hold-{step}"), "");
    }

    pub fn release(&self, step: &str) {
        self.remove(&format!("hold-{step}"));
    }

    /// Waits until `text` is what the server read last.
    #[track_caller]
    pub fn wait_for_read(&self, text: &str) {
        let line = text.replace('\n', "");
        let what = format!("the server to read {}", text.lines().next().unwrap_or_default());
        wait_until(&what, || self.entries("read").last() == Some(&line));
    }

    /// Kills the supervised server, and gives the process ID of the next one once that is ready.
    #[track_caller]
    pub fn crash_server(&self) -> String {
        let so_far = self.entries("ready");
        send(so_far.last().unwrap(), Signal::KILL);
        self.entry("ready", so_far.len() + 1)
    }

    /// Waits until the first rule follows `pid`, and has nothing to do.
    #[track_caller]
    pub fn wait_for_rest_with(&self, pid: &str) {
        let number: u64 = pid.parse().unwrap();
        self.wait_for_status(&format!("rest with {pid}"), |rule| {
            rule["pid"] == number && is_at_rest(rule)
        });
    }

    #[track_caller]
    pub fn wait_for_rule(&self, name: &str, state: &str) -> Value {
        wait_for(&format!("{name} to be {state}"), || {
            let status: Value = serde_json::from_str(&self.page("/status")).unwrap();
            let mut rules = status["rules"].as_array()?.iter();
            rules.find(|rule| rule["name"] == name && rule["state"] == state).cloned()
        })
    }

    /// Waits until the rule `default` has a problem, and checks each place that has to show it.
    #[track_caller]
    pub fn wait_for_problem(&self, kind: &str, exit_code: i32) -> Value {
        let rule = self.wait_for_status(kind, |rule| problem(rule, kind).is_some());
        let found = problem(&rule, kind).unwrap();
        assert!(found["message"].as_str().is_some_and(|message| !message.is_empty()), "{found}");
        found["since"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();

        let metric = format!(r#"afresh_problem{{rule="default",kind="{kind}"}} 1"#);
        let metrics = self.page("/metrics");
        assert!(metrics.lines().any(|line| line == metric), "{metrics}");
        let (code, table) = self.finish("afresh status");
        assert!(code == Some(exit_code) && table.contains(kind), "{code:?}\n{table}");
        rule
    }

    /// Waits until the rule `default` has a record in `state`.
    #[track_caller]
    pub fn wait_for_record(&self) {
        wait_until("the record", || fs::exists(self.path("state/rules/default.json")).unwrap());
    }
}

/// What a test needs with `--stage live`.
impl Scene {
    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_file(&self, name: &str, text: &str) {
        wait_until(&format!("{name} to hold {text:.20}"), || self.read(name) == text);
    }

    /// Waits until the revision in place has come to be `good` or `presumed`.
    #[track_caller]
    pub fn wait_for_confidence(&self, confidence: &str) {
        let what = format!("the stage to be {confidence}");
        wait_until(&what, || self.confidence().as_deref() == Some(confidence));
    }

    /// Of the revision in place.
    pub fn confidence(&self) -> Option<String> {
        let link = fs::read_link(self.path("live/..data")).ok()?;
        let index: Value = serde_json::from_str(&self.read("live/..afresh/stage.json")).ok()?;
        let last = index["revisions"].as_array()?.last()?;
        let confidence = last["confidence"].as_str()?.to_owned();
        link.ends_with(last["number"].to_string()).then_some(confidence)
    }
}

pub fn problem<'a>(rule: &'a Value, kind: &str) -> Option<&'a Value> {
    rule["problems"].as_array()?.iter().find(|problem| problem["kind"] == kind)
}

pub fn is_at_rest(rule: &Value) -> bool {
    rule["state"] == "current" || rule["state"] == "unverified"
}

/// Sends SIGSTOP, and waits until it has taken effect.
#[track_caller]
pub fn freeze(process: &Running) {
    process.signal(Signal::STOP);
    wait_until_frozen(process);
}

#[track_caller]
pub fn wait_until_frozen(process: &Running) {
    wait_until("the process to be stopped", || {
        let state = process_field(&process.pid().to_string(), "State");
        state.is_none_or(|state| state.starts_with(['T', 'Z']))
    });
}

#[track_caller]
pub fn kill(mut process: Running) {
    process.signal(Signal::KILL);
    process.wait();
}

/// Signals a process that the test has started through another. It may have ended already.
pub fn send(pid: &str, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal);
}

/// It runs the file `after-reload` once, if there is one. It ends when its directory is removed.
const READER: &str = r#"
file=${1:-conf/app}
gate() { while [ -e "hold-$1" ]; do sleep 0.02; done; }
load() {
    gate read
    text=$(tr -d '\n' < "$file")
    printf %s "$text" > "loaded.$$"
    echo "read $text" >> journal
    if [ "$text" = poison ]; then gate crash; echo "crash $$" >> journal; exit 9; fi
}
reload() {
    echo "HUP $$" >> journal
    load
    if [ -e after-reload ]; then mv after-reload once; . ./once; fi
}
trap 'rm -f "ready.$$"; echo "stop $$" >> journal; gate stop; exit 0' TERM
trap reload HUP
echo "start $$" >> journal
load
gate ready
: > "ready.$$"
echo "ready $$" >> journal
while [ -e journal ]; do sleep 1 & wait $!; done
"#;

/// It leads a process group of its own, and takes that along when it is told to end.
const SUPERVISOR: &str = r#"
trap 'kill -KILL -$$' TERM
while [ -e journal ]; do
    sh -c 'echo $$ > pid.new; mv pid.new pid; exec "$@"' - "$@" &
    wait $!
    sleep 0.2
done
"#;
