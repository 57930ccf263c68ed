//! `afresh ctl`, `--window` and `--on-problem` on a node.

use std::process::Command;

use afresh_testkit::process::{Signal, stdout_of};
use afresh_testkit::wait_until;

use crate::toy_node::{API, Node, poisoned_policy, policy};

#[track_caller]
fn ctl(node: &Node, words: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_afresh"));
    stdout_of(command.arg("ctl").args(words).env("AFRESH_STATE_DIR", node.path("state")))
}

#[test]
fn a_pause_holds_the_agent_and_once_and_an_order_restarts_the_pod() {
    let node = Node::with_api_server();
    let agent = node.agent(&[]);
    agent.process.signal(Signal::HUP);
    ctl(&node, &["pause"]);
    node.write("etc/policy.yaml", policy("None"));
    agent.wait_for(API, "pending", "paused");
    let (code, outcome) = node.once(&[]);
    assert!(code == 1 && outcome["problems"].to_string().contains("paused"), "{outcome}");
    assert_eq!(node.starts(API), 1);

    assert!(ctl(&node, &["restart", API]).contains("restarted"));
    node.wait_until_loaded(API, &policy("None"));
    assert!(ctl(&node, &["history", API]).contains("an operator asks for a restart"));
    assert_eq!(node.starts(API), 2);
}

#[test]
fn a_restart_outside_its_window_goes_ahead_once_it_is_accepted() {
    let node = Node::with_api_server();
    let day = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72);
    let agent = node.agent(&["--window", &day.strftime("%a UTC").to_string()]);
    node.write("etc/policy.yaml", policy("None"));
    assert_eq!(agent.wait_for(API, "pending", "waits for its window")["hold"], "window");
    ctl(&node, &["accept", API]);
    node.wait_until_loaded(API, &policy("None"));
}

#[test]
fn content_that_was_rolled_back_is_tried_again_once_it_is_accepted() {
    let node = Node::with_api_server();
    let record = format!("--on-problem=cat >> {}", node.path("alerts").display());
    let agent = node.agent(&["--rollback", &record]);
    node.write("etc/policy.yaml", poisoned_policy());
    wait_until("the alert", || node.read("alerts").contains(r#""kind":"rolled_back""#));
    node.write("etc/policy.yaml", poisoned_policy());
    agent.wait_for(API, "invalid", "afresh ctl accept");
    let starts = node.starts(API);
    assert!(ctl(&node, &["accept", API]).contains("may be put in place again"));
    wait_until("another try", || node.starts(API) > starts);
}
