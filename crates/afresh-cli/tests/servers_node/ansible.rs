//! The shipped playbook, run by ansible-core.

use std::process::Command;

use serde_json::json;

use crate::toy_node::{AFRESH, API, Node, poisoned_policy, policy};

#[test]
#[ignore = "needs ansible-core"]
fn the_handler_restarts_for_a_change_and_fails_the_play_on_a_rollback() {
    let node = Node::with_api_server();
    node.write(
        "inventory",
        "[kube_control_plane]\nlocalhost ansible_connection=local ansible_become=false\n",
    );
    let play = |content: String| {
        node.write("new-policy.yaml", content);
        let variables = json!({
            "ansible_python_interpreter": "{{ ansible_playbook_python }}",
            "audit_policy": node.path("new-policy.yaml"),
            "audit_policy_path": node.path("etc/policy.yaml"),
            "afresh_command": format!("{AFRESH} {} --rollback", node.arguments().join(" ")),
        });
        let program =
            std::env::var("ANSIBLE_PLAYBOOK").unwrap_or_else(|_| "ansible-playbook".to_owned());
        let mut command = Command::new(program);
        command
            .env("LC_ALL", "C.UTF-8")
            .env("ANSIBLE_HOME", node.path("ansible"))
            .env("ANSIBLE_REMOTE_TMP", node.path("ansible"));
        command.arg("-i").arg(node.path("inventory")).args(["-e", &variables.to_string()]);
        let output = command
            .arg(afresh_testkit::lab::repository().join("deploy/ansible/audit-policy.yaml"))
            .output()
            .unwrap();
        (
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    };

    let (succeeded, log) = play(poisoned_policy());
    assert!(!succeeded && log.contains("the last good version is restored"), "{log}");
    assert_eq!(node.read("etc/policy.yaml"), policy("Metadata"));

    let is_rolled_back = || node.once(&[]).1["rules"].to_string().contains(r#""rolled_back""#);
    assert!(is_rolled_back());
    let (succeeded, log) = play(policy("Metadata"));
    assert!(succeeded && !is_rolled_back(), "{log}");

    for _ in 0..2 {
        let (succeeded, log) = play(policy("none"));
        assert!(!succeeded && log.contains("rules[0].level"), "{log}");
    }

    let (succeeded, log) = play(policy("None"));
    assert!(succeeded && log.contains("changed=2"), "{log}");
    assert_eq!(node.read("kube-apiserver.loaded"), policy("None"));

    let starts = node.starts(API);
    let (succeeded, log) = play(policy("None"));
    assert!(succeeded && log.contains("changed=0"), "{log}");
    assert_eq!(node.starts(API), starts);
}
