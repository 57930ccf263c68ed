//! `afresh node` in a lab of kubespray's shape, which `KUBE_LAB_SHAPE=kubespray` starts.

#![cfg(feature = "kube")]

#[path = "../lab_node/agent.rs"]
mod agent;
#[path = "../lab_node/control_plane.rs"]
mod control_plane;

use afresh_testkit::lab;
use afresh_testkit::process::stdout_of;

use crate::agent::{says, the_lab};
use crate::control_plane::{API, start};

const ETCD: &str = "etcd.service";
const KUBELET: &str = "kubelet.service";

#[test]
#[ignore = "needs the lab in kubespray's shape"]
fn the_files_of_units_are_listed_and_a_staged_manifest_is_checked_alone() {
    let _lab = the_lab();
    let afresh = env!("CARGO_BIN_EXE_afresh");
    let table = stdout_of(lab::command(afresh).args(["node", "--dry-run"]));
    let rows = Vec::from_iter(table.lines().map(|it| Vec::from_iter(it.split_whitespace())));
    for (service, file) in [
        (ETCD, "/etc/etcd.env"),
        (ETCD, "/etc/ssl/etcd/ssl/member-kube-lab.pem"),
        (KUBELET, "/etc/kubernetes/kubelet-config.yaml"),
        (KUBELET, "/var/lib/kubelet/pki/kubelet.crt"),
        (API, "/etc/ssl/etcd/ssl/node-kube-lab.pem"),
        ("kube-scheduler", "/etc/kubernetes/scheduler.conf"),
    ] {
        let count = rows.iter().filter(|row| row.starts_with(&[service, file])).count();
        assert_eq!(count, 1, "{service} {file}\n{table}");
    }

    for (edit, expected) in [
        ("", "exit code 0"),
        ("s/apiserver-audit-policy.yaml/missing.yaml/", "missing.yaml: does not exist"),
        ("/mountPath/s/audit-policy/other/", "policy.yaml, which its container does not have"),
    ] {
        let verdict = lab::sh(&format!(
            "mkdir -p /run/staging; sed '{edit}' /etc/kubernetes/manifests/{API}.yaml >/run/staging/a; \
             set +e; {afresh} node --dry-run --manifests /run/staging; echo exit code $?"
        ));
        assert!(verdict.contains(expected) && !verdict.contains(".service"), "{verdict}");
        assert_eq!(verdict.contains("exit code 0"), edit.is_empty(), "{verdict}");
    }
}

#[test]
#[ignore = "needs the lab in kubespray's shape"]
fn what_a_unit_would_start_with_is_checked() {
    let _lab = the_lab();
    let verdict = |file: &str, edit: &str, flags: &str| {
        lab::sh(&format!(
            "mkdir -p /run/drop-ins; cp -p {file} /run/saved; sed -i '{edit}' {file}; set +e; \
             {} node --dry-run {flags}; echo exit code $?; cp -p /run/saved {file}",
            env!("CARGO_BIN_EXE_afresh")
        ))
    };
    let (etcd, kubelet) = ("/etc/etcd.env", "/etc/kubernetes/kubelet.env");
    for (file, edit, cause) in [
        (
            etcd,
            "$a ETCD_HEARTBEAT_INTERVAL=100ms",
            "ETCD_HEARTBEAT_INTERVAL must be a whole number",
        ),
        (etcd, "s/ca.pem/gone.pem/", "gone.pem: does not exist"),
        (kubelet, "s/kubelet-config.yaml/gone.yaml/", "gone.yaml: does not exist"),
    ] {
        let refusal = verdict(file, edit, "--restart-units=etcd,kubelet");
        assert!(refusal.contains(cause) && refusal.contains("exit code 1"), "{refusal}");
        let warning = verdict(file, edit, "");
        assert!(warning.contains(cause) && warning.contains("exit code 0"), "{warning}");
    }
    let empty =
        verdict(kubelet, "s,--node-ip,--config-dir=/run/drop-ins &,", "--restart-units=kubelet");
    assert!(empty.contains("/run/drop-ins") && empty.contains("exit code 0"), "{empty}");
}

#[test]
#[ignore = "needs the lab in kubespray's shape"]
fn stale_units_are_reported_and_restarted_in_turn_once_that_is_allowed() {
    let _lab = the_lab();
    let (agent, _afterwards) = start(&[]);
    let pids = [ETCD, KUBELET].map(|unit| (unit, agent.wait_until_well(unit, None)));
    let api_server = agent.wait_until_well(API, None);
    lab::sh(
        "echo ETCD_LISTEN_METRICS_URLS=http://127.0.0.1:2381 >>/etc/etcd.env; \
         echo 'maxPods: 99' >>/etc/kubernetes/kubelet-config.yaml",
    );
    for (unit, pid) in pids {
        let stale = agent.wait_for(unit, "stale", |rule| {
            rule["state"] == "stale" && says(rule, "--restart-units")
        });
        assert_eq!(stale["pid"], pid);
    }

    drop(agent);
    let (agent, _afterwards) = start(&["--restart-units=etcd,kubelet"]);
    let [etcd, _] = pids.map(|(unit, pid)| agent.wait_until_well(unit, Some(pid)));
    assert!(lab::sh(&format!("cat /proc/{etcd}/environ")).contains("ETCD_LISTEN_METRICS_URLS"));
    let config = lab::kubectl(&["get", "--raw", "/api/v1/nodes/kube-lab/proxy/configz"]);
    assert!(config.contains(r#""maxPods":99"#), "{config}");
    assert_eq!(agent.process.output().matches("took the Lease").count(), 2);
    assert_eq!(agent.wait_until_well(API, None), api_server);
}
