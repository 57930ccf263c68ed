//! SIGKILL at every step of a restart and of a rollback.
//!
//! strace holds each thread up as it enters a system call, and the test kills afresh there. Each file
//! is written with one `fsync` before its rename and one after, so the n-th `fsync`, for every n,
//! covers both sides of every write.

use std::process::Command;
use std::thread;

use afresh_testkit::process::{Running, Signal};
use afresh_testkit::wait_until;
use rustix::process::{Pid, kill_process};

use crate::toy_node::{AFRESH, API, Node, poisoned_policy, policy};

#[test]
#[ignore = "needs strace"]
fn a_restart_is_finished_by_the_next_start() {
    let kills = sweep(&policy("None"), &policy("None"));
    assert!(kills >= 7, "only {kills} steps were found");
}

#[test]
#[ignore = "needs strace"]
fn a_rollback_is_finished_by_the_next_start() {
    let kills = sweep(&poisoned_policy(), &policy("Metadata"));
    assert!(kills >= 15, "only {kills} steps were found");
}

/// Gives the number of places at which afresh was killed.
fn sweep(change: &str, outcome: &str) -> usize {
    let mut kills = usize::from(crash_at("pidfd_send_signal", 1, change, outcome));
    for first in (1..).step_by(AT_A_TIME) {
        let killed = thread::scope(|scope| {
            let trials = Vec::from_iter(
                (first..first + AT_A_TIME)
                    .map(|n| scope.spawn(move || crash_at("fsync", n, change, outcome))),
            );
            trials.into_iter().map(|trial| usize::from(trial.join().unwrap())).sum::<usize>()
        });
        kills += killed;
        if killed < AT_A_TIME {
            break;
        }
    }
    kills
}

/// Whether there was an `n`-th call to be killed at.
fn crash_at(call: &str, n: usize, change: &str, outcome: &str) -> bool {
    let node = Node::with_api_server();
    assert_eq!(node.once(&[]).0, 0);
    let manifest = || node.read("manifests/kube-apiserver.yaml");
    let original = manifest();
    let assert_whole = || {
        let ours = |line: &&str| line.contains("annotations:") || line.contains("afresh/replaces:");
        assert!(
            manifest().lines().filter(|line| !ours(line)).eq(original.lines()),
            "{call} {n}: {}",
            manifest()
        );
        assert!([change, outcome].contains(&node.read("etc/policy.yaml").as_str()), "{call} {n}");
        let visible = node.list("manifests").into_iter().filter(|name| !name.starts_with('.'));
        assert_eq!(Vec::from_iter(visible), ["kube-apiserver.yaml"], "{call} {n}");
    };
    node.write("etc/policy.yaml", change);

    let killed = kill_at(&node, call, n);
    assert_whole();

    let agent = node.start_agent(&["--rollback"]);
    wait_until(&format!("the outcome after a kill at {call} {n}"), || {
        node.read("etc/policy.yaml") == outcome
            && node.read("kube-apiserver.loaded") == outcome
            && agent.rules().first().is_some_and(|rule| rule["state"] == "current")
            && !node
                .read("state/node/kube-system_kube-apiserver/rollbacks.json")
                .contains("\"open\": true")
    });
    assert_whole();
    assert_eq!(
        [node.list("manifests"), node.list("etc")],
        [["kube-apiserver.yaml"], ["policy.yaml"]],
        "{call} {n}"
    );
    if change == outcome {
        assert_eq!(node.starts(API), 2, "{call} {n}");
    }
    killed
}

/// strace's own count is of each thread's calls alone, so its output is counted instead.
fn kill_at(node: &Node, call: &str, n: usize) -> bool {
    let mut strace = Command::new("strace");
    strace.args([
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-e",
        "signal=none",
        "-e",
        &format!("trace={call}"),
        "-o",
    ]);
    strace.arg(node.path("calls")).args([
        "-e",
        &format!("inject={call}:delay_enter=100ms"),
        AFRESH,
    ]);
    let mut strace = Running::start(strace.args(node.arguments()).args(["--once", "--rollback"]));
    let start = format!(" {call}(");
    let mut killed = false;
    while strace.is_running() && !killed {
        let calls = node.read("calls");
        let nth = calls.lines().filter(|line| line.contains(&start)).nth(n - 1);
        // A signal to any of its threads ends the whole process.
        let thread = nth.and_then(|line| Pid::from_raw(line.split(' ').next()?.parse().ok()?));
        killed = thread.is_some_and(|thread| kill_process(thread, Signal::KILL).is_ok());
        thread::sleep(std::time::Duration::from_millis(5));
    }
    strace.wait();
    killed
}

const AT_A_TIME: usize = 6;
