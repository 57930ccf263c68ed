//! A file system that does not answer leaves the agent alive, and able to end.

use std::time::{Duration, Instant};

use afresh_testkit::free_port;
use afresh_testkit::process::{Running, Signal, http_get, wait_for_state};

use crate::mounts::Mounts;
use crate::toy_node::{AFRESH, API, Node};

#[test]
#[ignore = "needs root, unshare, nsenter and /dev/fuse"]
fn the_agent_answers_and_ends_while_the_files_of_a_pod_hang() {
    survive_a_hang_of("etc");
}

#[test]
#[ignore = "needs root, unshare, nsenter and /dev/fuse"]
fn the_agent_answers_and_ends_while_the_manifests_hang() {
    survive_a_hang_of("manifests");
}

fn survive_a_hang_of(directory: &str) {
    let (node, mounts, port) = (Node::with_api_server(), Mounts::new(), free_port());
    let mut command = mounts.command(AFRESH);
    command.args(node.arguments()).args(["--rollback", &format!("--status-addr=127.0.0.1:{port}")]);
    let mut agent = Running::start(&mut command);
    wait_for_state(port, "current");

    let _hung = mounts.hang(&node.path(directory));
    // A new process is a reason to look at the files, and so is each poll.
    node.pod(API).kill();
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(6) {
        assert!(http_get(port, "/healthz").is_some(), "the agent does not answer");
        std::thread::sleep(Duration::from_millis(100));
    }
    agent.signal(Signal::TERM);
    assert_eq!(agent.wait().code(), Some(0));
}
