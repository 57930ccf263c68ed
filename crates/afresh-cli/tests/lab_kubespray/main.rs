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

    let verdict = lab::sh(&format!(
        "mkdir -p /run/staging; sed s/apiserver-audit-policy.yaml/missing.yaml/ \
         /etc/kubernetes/manifests/{API}.yaml >/run/staging/{API}.yaml; \
         ! {afresh} node --dry-run --manifests /run/staging"
    ));
    assert!(verdict.contains("missing.yaml") && !verdict.contains(".service"), "{verdict}");
}

#[test]
#[ignore = "needs the lab in kubespray's shape"]
fn stale_units_are_reported_and_restarted_in_turn_once_that_is_allowed() {
    let _lab = the_lab();
    let (agent, _afterwards) = start(&[]);
    let pids = [ETCD, KUBELET].map(|unit| (unit, agent.wait_until_well(unit, None)));
    let api_server = agent.wait_until_well(API, None);
    lab::sh(
        "echo ETCD_SNAPSHOT_COUNT=5000 >>/etc/etcd.env; \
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
    assert!(lab::sh(&format!("cat /proc/{etcd}/environ")).contains("ETCD_SNAPSHOT_COUNT=5000"));
    let config = lab::kubectl(&["get", "--raw", "/api/v1/nodes/kube-lab/proxy/configz"]);
    assert!(config.contains(r#""maxPods":99"#), "{config}");
    assert_eq!(agent.process.output().matches("took the Lease").count(), 2);
    assert_eq!(agent.wait_until_well(API, None), api_server);
}
