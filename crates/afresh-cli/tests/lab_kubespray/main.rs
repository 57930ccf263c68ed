//! `afresh node` in a lab of kubespray's shape, which `KUBE_LAB_SHAPE=kubespray` starts.

#![cfg(feature = "kube")]

#[path = "../lab_node/agent.rs"]
mod agent;
#[path = "../lab_node/control_plane.rs"]
mod control_plane;

use afresh_testkit::lab;
use afresh_testkit::process::stdout_of;

use crate::agent::{Afterwards, patiently, says, the_lab, write};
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
        ("s/- command:/- comand:/", "has no command and no args"),
        ("s,path: /etc/ssl/certs,path: /gone,; s/DirectoryOrCreate/Directory/", "/gone is not of"),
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
fn a_manifest_gets_the_same_verdict_as_from_the_kubelet() {
    let _lab = the_lab();
    let _afterwards = Afterwards("rm -f /etc/kubernetes/manifests/trial-*".to_owned());
    let good = "apiVersion: v1\nkind: Pod\nmetadata: {name: NAME, annotations: {afresh/enabled: 'true'}}\n\
        spec:\n  terminationGracePeriodSeconds: 0\n  volumes: [{name: a, hostPath: {path: /tmp}}]\n  containers:\n  \
        - {name: c, image: localhost/busybox, imagePullPolicy: Never, command: [sleep, '600'],\n     \
        ports: [{containerPort: 80}], volumeMounts: [{name: a, mountPath: /a}]}\n";
    let cases = [
        (true, "", ""),
        (true, "ports:", "prots:"),
        (false, "apiVersion: v1", "apiVersion: v2"),
        (false, "image:", "imag:"),
        (false, "name: c", "nam: c"),
        (false, "80", "'80'"),
        (false, "'600'", "600"),
        (false, "a, mountPath", "b, mountPath"),
        (false, "mountPath", "mountpath"),
        (false, "/tmp}}", "/tmp}}, {name: a}"),
        (false, "/a}", "/a}, {name: a, mountPath: /a}"),
    ];
    for (n, (is_good, from, to)) in cases.into_iter().enumerate() {
        let name = format!("trial-{n}x");
        write("/run/trial/pod", &good.replacen(from, to, 1).replace("NAME", &name));
        let mut afresh = lab::command(env!("CARGO_BIN_EXE_afresh"));
        let ours = afresh.args(["node", "--dry-run", "--manifests=/run/trial"]).output().unwrap();
        lab::sh(&format!(
            "cp /run/trial/pod /etc/kubernetes/.pod; mv /etc/kubernetes/.pod /etc/kubernetes/manifests/{name}"
        ));
        let theirs = patiently("the kubelet's verdict", || {
            let lines = lab::sh(&format!("grep {name} $KUBE_LAB_DIR/logs/kubelet.log || true"));
            let is_taken = lines.contains("SyncLoop ADD");
            (is_taken || lines.contains("invalid pod") || lines.contains("parse as pod"))
                .then_some(is_taken)
        });
        assert_eq!((ours.status.success(), theirs), (is_good, is_good), "{to}: {ours:?}");
    }
}

#[test]
#[ignore = "needs the lab in kubespray's shape"]
fn what_a_unit_would_start_with_is_checked() {
    let _lab = the_lab();
    // Only this run sees the edit. A file that was put back would be newer than its process, and
    // leave the unit unverified for the next test.
    let verdict = |file: &str, edit: &str, flags: &str| {
        let afresh = env!("CARGO_BIN_EXE_afresh");
        lab::sh(&format!(
            "mkdir -p /run/drop-ins; sed '{edit}' {file} >/run/edited; unshare --mount sh -c \
             'mount --bind /run/edited {file} && {afresh} node --dry-run {flags}; echo exit code $?'"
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
        ("/etc/kubernetes/kubelet-config.yaml", "s/v1beta1/v1/", "apiVersion must be"),
        (kubelet, "s/kubelet-config.yaml/gone.yaml/", "gone.yaml: does not exist"),
    ] {
        let refusal = verdict(file, edit, "--restart-units=etcd,kubelet");
        assert!(refusal.contains(cause) && refusal.contains("exit code 1"), "{refusal}");
        let warning = verdict(file, edit, "");
        assert!(warning.contains(cause) && warning.contains("exit code 0"), "{warning}");
    }
    for edit in ["s,lib/etcd,lib/ectd,", "s/ETCD_DATA_DIR/ETCD_DATADIR/"] {
        let hold = verdict(etcd, edit, "--restart-units=etcd");
        assert!(hold.contains("would be held") && hold.contains("could start with none"), "{hold}");
    }
    let empty =
        verdict(kubelet, "s,--node-ip,--config-dir=/run/drop-ins &,", "--restart-units=kubelet");
    assert!(empty.contains("/run/drop-ins") && empty.contains("exit code 0"), "{empty}");
}

#[test]
#[ignore = "needs the lab in kubespray's shape"]
fn stale_units_are_reported_and_restarted_in_turn_once_that_is_allowed() {
    let _lab = the_lab();
    let (_afterwards, agent) = start(&[]);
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
    let (_afterwards, agent) = start(&["--restart-units=etcd,kubelet"]);
    let [etcd, _] = pids.map(|(unit, pid)| agent.wait_until_well(unit, Some(pid)));
    assert!(lab::sh(&format!("cat /proc/{etcd}/environ")).contains("ETCD_LISTEN_METRICS_URLS"));
    let config = lab::kubectl(&["get", "--raw", "/api/v1/nodes/kube-lab/proxy/configz"]);
    assert!(config.contains(r#""maxPods":99"#), "{config}");
    assert_eq!(agent.process.output().matches("took the Lease").count(), 2);
    assert_eq!(agent.wait_until_well(API, None), api_server);
}
