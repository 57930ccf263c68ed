//! When a pod is restarted, and when it is left alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering;

use afresh_testkit::pki::Ca;
use afresh_testkit::process::Signal;
use afresh_testkit::wait_until;
use serde_json::json;

use crate::toy_node::{API, Node, kubeconfig, poisoned_policy, policy};

const MANIFEST: &str = "manifests/kube-apiserver.yaml";
const SCHEDULER: &str = "kube-scheduler";

fn add_scheduler(node: &mut Node) {
    node.write("etc/scheduler.conf", kubeconfig("token: one"));
    node.start_toy(SCHEDULER, "scheduler.conf", &["--kubeconfig=/etc/k/scheduler.conf"]);
}

#[test]
fn a_change_gives_one_restart_and_a_minimal_edit() {
    let node = Node::with_api_server();
    let (agent, before) = (node.agent(&[]), node.read(MANIFEST));
    node.write("etc/policy.yaml", policy("None"));
    node.wait_until_loaded(API, &policy("None"));
    agent.wait_for(API, "current", "");

    assert_eq!(
        node.read("events"),
        "start kube-apiserver\nstop kube-apiserver\nstart kube-apiserver\n"
    );
    let after = node.read(MANIFEST);
    let kept: Vec<&str> = after
        .lines()
        .filter(|line| !line.contains("annotations:") && !line.contains("afresh/replaces:"))
        .collect();
    assert_eq!(kept, Vec::from_iter(before.lines()));
    assert_ne!(after, before);
    assert_eq!(fs::metadata(node.path(MANIFEST)).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(node.list("manifests"), ["kube-apiserver.yaml"]);
}

#[test]
fn files_that_change_together_restart_each_pod_once_and_in_turn() {
    let mut node = Node::new();
    node.write("etc/policy.yaml", policy("Metadata"));
    node.write("etc/tokens.csv", "a,b,c\n");
    node.start_toy(
        API,
        "policy.yaml",
        &["--audit-policy-file=/etc/k/policy.yaml", "--token-auth-file=/etc/k/tokens.csv"],
    );
    add_scheduler(&mut node);
    node.write("etc/policy.yaml", policy("None"));
    node.write("etc/tokens.csv", "d,e,f\n");
    node.write("etc/scheduler.conf", kubeconfig("token: two"));
    node.write("events", "");

    let (code, outcome) = node.once(&[]);
    assert_eq!(
        (code, &outcome["changed"], &outcome["restarted"]),
        (0, &json!(true), &json!([API, SCHEDULER]))
    );
    let turn = |pod| format!("stop {pod}\nstart {pod}\n");
    let events = node.read("events");
    assert!(
        events == turn(API) + &turn(SCHEDULER) || events == turn(SCHEDULER) + &turn(API),
        "{events}"
    );

    node.write("etc/policy.yaml", policy("None"));
    let (code, outcome) = node.once(&[]);
    assert_eq!((code, &outcome["changed"], node.read("events")), (0, &json!(false), events));
}

#[test]
fn no_secret_of_a_kubeconfig_is_in_the_log_or_the_status() {
    let mut node = Node::new();
    add_scheduler(&mut node);
    let mut output = String::new();
    for (user, expected) in [
        ("token: planted-valid", 0),
        ("token: planted: twice", 1),
        ("token: [planted]", 1),
        ("token: *planted", 1),
        ("client-certificate-data: planted!, client-key-data: planted!", 1),
    ] {
        node.write("etc/scheduler.conf", kubeconfig(user));
        let run = node.afresh(&["--once", "--json"]).env("AFRESH_LOG", "trace").output().unwrap();
        output += &String::from_utf8_lossy(&[run.stdout, run.stderr].concat());
        output += &node.dry_run(&[]).1.join("\n");
        assert_eq!(run.status.code(), Some(expected), "{user}: {output}");
    }
    assert!(!output.contains("planted"), "{output}");
}

#[test]
fn an_invalid_file_restarts_nothing_until_it_is_mended() {
    let node = Node::with_api_server();
    let agent = node.agent(&[]);
    node.write("etc/policy.yaml", policy("Everything"));
    agent.wait_for(API, "invalid", "rules[0].level must be one of");
    let (code, outcome) = node.once(&[]);
    assert_eq!((code, &outcome["changed"], node.starts(API)), (1, &json!(false), 1));

    node.write("etc/policy.yaml", policy("None"));
    node.wait_until_loaded(API, &policy("None"));
}

#[test]
fn a_file_that_a_config_comes_to_name_is_checked_and_followed() {
    let mut node = Node::new();
    let admission = |plugins| {
        format!(
            "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins: [{plugins}]\n"
        )
    };
    node.write("etc/admission.yaml", admission(""));
    node.start_toy(
        API,
        "admission.yaml",
        &["--admission-control-config-file=/etc/k/admission.yaml"],
    );
    let agent = node.agent(&[]);
    let naming = admission("{name: PodSecurity, path: security.yaml}");
    node.write("etc/admission.yaml", &naming);
    agent.wait_for(API, "invalid", "security.yaml");
    assert_eq!(node.starts(API), 1);

    let head =
        "apiVersion: pod-security.admission.config.k8s.io/v1\nkind: PodSecurityConfiguration";
    node.write("etc/security.yaml", format!("{head}\ndefaults: {{enforce: baselin}}\n"));
    agent.wait_for(API, "invalid", "defaults.enforce must be one of");
    node.write("etc/security.yaml", format!("{head}\ndefaults: {{}}\n"));
    node.wait_until_loaded(API, &naming);
    agent.wait_for(API, "current", "");
    node.write("etc/security.yaml", format!("{head}\nexemptions: {{}}\n"));
    wait_until("a restart for the named file", || node.starts(API) == 3);
}

#[test]
fn a_new_ca_is_only_reported_and_no_other_restart_takes_it_along() {
    let mut node = Node::new();
    node.write("etc/policy.yaml", policy("Metadata"));
    node.write("etc/ca.crt", Ca::new("old").pem);
    node.start_toy(
        API,
        "policy.yaml",
        &["--audit-policy-file=/etc/k/policy.yaml", "--etcd-cafile=/etc/k/ca.crt"],
    );
    let agent = node.agent(&[]);
    node.write("etc/ca.crt", Ca::new("new").pem);
    agent.wait_for(API, "stale", "--restart-for ca");
    node.write("etc/policy.yaml", policy("None"));
    agent.process.wait_for_output("any restart would put that into use");
    drop(agent);
    assert_eq!((node.once(&[]).0, node.starts(API)), (1, 1));

    assert_eq!((node.once(&["--restart-for=ca"]).0, node.starts(API)), (0, 2));
}

#[test]
fn the_pause_file_holds_a_restart_and_someone_elses_makes_it_needless() {
    let node = Node::with_api_server();
    let (agent, manifest) = (node.agent(&[]), node.read(MANIFEST));
    node.write("state/pause", "");
    node.write("etc/policy.yaml", policy("None"));
    agent.wait_for(API, "pending", "paused by");
    node.pod(API).kill();
    node.wait_until_loaded(API, &policy("None"));
    fs::remove_file(node.path("state/pause")).unwrap();
    agent.wait_for(API, "current", "");
    assert_eq!((node.starts(API), node.read(MANIFEST)), (2, manifest));
}

#[test]
fn an_installer_that_replaces_the_manifest_is_left_to_it() {
    let node = Node::with_api_server();
    let agent = node.agent(&[]);
    let theirs = node.read(MANIFEST) + "  priority: 1\n";
    afresh_testkit::writers::replace(&node.path(MANIFEST), &theirs);
    node.write("etc/policy.yaml", policy("None"));
    agent.wait_for(API, "pending", "waiting for the kubelet to act on a change");
    node.pod(API).kill();
    agent.wait_for(API, "current", "");
    assert_eq!((node.starts(API), node.read(MANIFEST)), (2, theirs));
}

#[test]
fn the_agent_and_once_make_one_restart_between_them() {
    let node = Node::with_api_server();
    let agent = node.agent(&[]);
    node.write("etc/policy.yaml", policy("None"));
    assert_eq!(node.once(&[]).0, 0);
    assert_eq!(node.read("kube-apiserver.loaded"), policy("None"));
    agent.wait_for(API, "current", "");
    assert_eq!(node.starts(API), 2);
}

#[test]
fn a_shadowed_manifest_is_not_edited() {
    let mut node = Node::with_api_server();
    node.write("manifests/kube-apiserver.yaml.bak", node.read(MANIFEST));
    // The copy is older than the process, as one that was forgotten would be.
    add_scheduler(&mut node);
    node.pod(API).kill();
    wait_until("a new process", || node.starts(API) == 2);
    let (agent, manifest) = (node.agent(&[]), node.read(MANIFEST));
    node.write("etc/policy.yaml", policy("None"));
    node.wait_until_loaded(API, &policy("None"));
    agent.process.wait_for_output("shadows");
    assert_eq!(
        [node.read(MANIFEST), node.read("manifests/kube-apiserver.yaml.bak")],
        [manifest.clone(), manifest]
    );
}

#[test]
fn pods_come_and_go_with_their_manifests() {
    let mut node = Node::with_api_server();
    let agent = node.agent(&[]);
    add_scheduler(&mut node);
    agent.wait_for(SCHEDULER, "current", "");
    fs::remove_file(node.path(MANIFEST)).unwrap();
    wait_until("the rule to go", || agent.rules().len() == 1);
}

#[test]
fn a_failed_restart_holds_the_other_pods_until_it_is_repaired() {
    let mut node = Node::with_api_server();
    add_scheduler(&mut node);
    let agent = node.agent(&[]);
    node.write("etc/policy.yaml", poisoned_policy());
    agent.wait_for(API, "stale", "keeps exiting");
    assert_eq!(node.read("etc/policy.yaml"), poisoned_policy());
    node.write("etc/scheduler.conf", kubeconfig("token: two"));
    agent.wait_for(SCHEDULER, "pending", "to recover from its failed restart");

    // In a long back-off, only a new manifest starts the pod.
    node.pod(API).held.store(true, Ordering::Relaxed);
    let manifest = node.read(MANIFEST);
    node.write("etc/policy.yaml", policy("None"));
    wait_until("an edit that ends the back-off", || node.read(MANIFEST) != manifest);
    node.pod(API).held.store(false, Ordering::Relaxed);
    node.wait_until_loaded(SCHEDULER, &kubeconfig("token: two"));
    agent.wait_for(API, "current", "");
}

#[test]
fn the_next_start_finishes_a_restart_that_was_cut_short() {
    let node = Node::with_api_server();
    let mut command = node.afresh(&["--catch-up"]);
    node.write("etc/policy.yaml", policy("None"));
    let agent = afresh_testkit::process::Running::start(&mut command);
    wait_until("the stop", || node.read("events").contains("stop"));
    agent.signal(Signal::KILL);

    let agent = node.start_agent(&[]);
    node.wait_until_loaded(API, &policy("None"));
    agent.wait_for(API, "current", "");
    assert_eq!(node.starts(API), 2);
}

#[test]
fn a_config_that_names_a_file_outside_the_volumes_holds_the_restart() {
    let mut node = Node::new();
    node.write("etc/hook.conf", kubeconfig("token: a"));
    node.start_toy(API, "hook.conf", &["--authorization-webhook-config-file=/etc/k/hook.conf"]);
    let agent = node.agent(&[]);
    node.write("etc/hook.conf", kubeconfig("tokenFile: /not/mounted"));
    agent.wait_for(API, "pending", "/not/mounted, which its container does not have");
    assert_eq!(node.starts(API), 1);
}

#[test]
fn a_read_by_another_afresh_is_not_taken_for_the_components() {
    let (mut node, ca) = (Node::new(), Ca::new("ca"));
    node.write("etc/unnamed", "");
    afresh_testkit::writers::write_pair(&node.path("etc"), &ca.issue());
    let flags =
        ["--kubelet-client-certificate=/etc/k/tls.crt", "--kubelet-client-key=/etc/k/tls.key"];
    node.start_toy(API, "unnamed", &flags);
    let (agent, pair) = (node.agent(&[]), ca.issue());
    node.write("etc/tls.crt", pair.cert);
    node.write("etc/tls.key", pair.key);
    agent.wait_for(API, "unverified", "has not seen that read");
    assert_eq!(node.dry_run(&[]).0, 0);
    // These take long enough for the agent to look again.
    assert_eq!([(); 3].map(|()| node.once(&[]).0), [0; 3]);
    assert_eq!(agent.rules()[0]["state"], "unverified");
    assert!(!node.read("etc/tls.crt").is_empty() && !node.read("etc/tls.key").is_empty());
    agent.wait_for(API, "current", "");
}

#[test]
fn etcd_is_not_restarted_onto_another_data_directory() {
    let mut node = Node::new();
    let config = |name: &str| format!("data-dir: {}\n", node.path("etc").join(name).display());
    let (right, wrong) = (config("data"), config("dtaa"));
    node.write("etc/data/member/db", "");
    node.write("etc/etcd.yaml", &right);
    node.start_toy("etcd", "etcd.yaml", &["--config-file=/etc/k/etcd.yaml"]);
    let agent = node.agent(&[]);
    node.write("etc/etcd.yaml", wrong);
    agent.wait_for("etcd", "pending", "could start with none");
    node.write("etc/etcd.yaml", right + "force-new-cluster: true\n");
    agent.wait_for("etcd", "pending", "would drop the other members");
    assert_eq!(node.starts("etcd"), 1);
}

#[test]
fn a_pod_that_names_no_file_has_a_rule_that_works() {
    let mut node = Node::new();
    node.write("etc/unnamed", "");
    node.start_toy("kube-scheduler", "unnamed", &[]);
    let agent = node.start_agent(&[]);
    agent.wait_for("kube-scheduler", "unverified", "it has no files");
    wait_until("its process to be found", || agent.rules()[0]["pid"].is_u64());
    drop(agent);
    assert_eq!(node.once(&[]).0, 0);
}

#[test]
fn a_broken_manifest_keeps_its_rule_and_fails_a_single_run() {
    let node = Node::with_api_server();
    node.write_manifest("etcd", &["etcd"], "");
    let agent = node.start_agent(&[]);
    wait_until("both rules", || agent.rules().len() == 2);
    node.write("manifests/etcd.yaml", "kind: Pod\nmetadata: {name: etcd");
    wait_until("the note", || {
        agent.rules().iter().any(|rule| rule["notes"].to_string().contains("cannot run its pod"))
    });
    let (code, outcome) = node.once(&[]);
    assert!(code == 1 && outcome["problems"].to_string().contains("etcd.yaml"), "{outcome}");
    assert_eq!(node.dry_run(&[]).0, 1);
}

#[test]
fn a_failed_restart_holds_the_other_pods_in_the_next_run_too() {
    let mut node = Node::with_api_server();
    node.write("etc/labels.yaml", "a: b");
    node.start_toy(
        "kube-scheduler",
        "labels.yaml",
        &["--allow-metric-labels-manifest=/etc/k/labels.yaml"],
    );
    assert_eq!(node.once(&[]).0, 0);
    node.write("etc/policy.yaml", poisoned_policy());
    assert_eq!(node.once(&[]).0, 1);
    node.write("etc/labels.yaml", "a: c");
    let (_, outcome) = node.once(&[]);
    assert!(outcome["problems"].to_string().contains("to recover"), "{outcome}");
    assert_eq!(node.starts("kube-scheduler"), 1);
}
