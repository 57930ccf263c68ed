//! The agent says when it has gone back, and when it has lost a record.

use std::process::Command;

use afresh_testkit::process::{Running, rule_status, wait_for_state};
use afresh_testkit::{free_port, wait_until};

use crate::toy_node::{AFRESH, API, Node, poisoned_policy, policy};

#[test]
fn a_rollback_is_a_problem_though_the_pod_is_current() {
    let node = Node::with_api_server();
    let port = free_port();
    let address = format!("127.0.0.1:{port}");
    let _agent = Running::start(&mut node.afresh(&["--rollback", "--status-addr", &address]));
    wait_for_state(port, "current");
    node.write("etc/policy.yaml", poisoned_policy());
    wait_until("the problem", || {
        rule_status(port).is_some_and(|rule| {
            let mut problems = rule["problems"].as_array().into_iter().flatten();
            rule["state"] == "current" && problems.any(|problem| problem["kind"] == "rolled_back")
        })
    });
    node.wait_until_loaded(API, &policy("Metadata"));
    let status = Command::new(AFRESH).args(["status", &address]).output().unwrap();
    let table = String::from_utf8_lossy(&status.stdout);
    assert!(status.status.code() == Some(1) && table.contains("rolled_back"), "{table}");
}

#[test]
fn a_rollback_is_no_problem_once_the_restored_file_is_put_in_place_again() {
    let node = Node::with_api_server();
    let agent = node.agent(&["--rollback"]);
    let problems = || agent.wait_for(API, "current", "")["problems"].to_string();
    node.write("etc/policy.yaml", poisoned_policy());
    agent.process.wait_for_output("the last good version is restored");
    wait_until("the problem", || problems().contains("rolled_back"));
    let starts = node.starts(API);
    node.write("etc/policy.yaml", policy("Metadata"));
    wait_until("its end", || !problems().contains("rolled_back"));
    assert_eq!(node.starts(API), starts);
}

#[test]
fn a_pod_that_cannot_start_on_an_invalid_file_is_down() {
    let node = Node::with_api_server();
    let agent = node.agent(&[]);
    node.write("etc/policy.yaml", policy("poison"));
    agent.wait_for(API, "invalid", "level");
    node.pod(API).kill();
    wait_until("the problem", || agent.rules()[0]["problems"][0]["kind"] == "down");
    let (code, outcome) = node.once(&[]);
    assert!(code == 1 && outcome["problems"].to_string().contains("is down"), "{outcome}");
}

#[test]
fn a_damaged_good_copy_is_set_aside_with_a_warning() {
    damage("good.json");
}

#[test]
fn a_damaged_list_of_rollbacks_is_set_aside_with_a_warning() {
    damage("rollbacks.json");
}

fn damage(name: &str) {
    let node = Node::with_api_server();
    assert_eq!(node.once(&[]).0, 0);
    let record = format!("state/node/kube-system_kube-apiserver/{name}");
    node.write(&record, "{\"format\": 1, \"cut");
    let agent = node.agent(&["--rollback"]);
    wait_until("the record to be set aside, with a warning", || {
        let output = agent.process.output();
        node.read(&format!("{record}.unreadable")) == "{\"format\": 1, \"cut"
            && output.lines().any(|line| line.contains("WARN") && line.contains(name))
    });
}
