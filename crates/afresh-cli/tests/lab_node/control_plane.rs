//! The lab's own control plane, with the agent's defaults: the Lease is in the server that restarts.
//!
//! These run in each shape of the lab, and on each release.

use afresh_testkit::lab;
use afresh_testkit::pki::Ca;
use serde_json::Value;

use crate::agent::{Afterwards, Agent, has_problem, patiently, policy, says, the_lab, write};

pub const API: &str = "kube-apiserver";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

/// In this order, the agent has ended before its state is removed.
pub fn start(flags: &[&str]) -> (Afterwards, Agent) {
    let own = ["--state-dir=/var/lib/afresh-lab-node", "--lease=lab-node"];
    let (text, path) = (policy("Metadata"), file_of("audit-policy-file"));
    let restore = format!(
        "printf '{text}' | cmp -s - {path} || printf '{text}' >{path}; rm -rf /var/lib/afresh-lab-node; \
         kubectl -n kube-system delete lease lab-node --ignore-not-found >/dev/null"
    );
    (Afterwards(restore), Agent::start(&[&own, flags].concat()))
}

fn file_of(flag: &str) -> String {
    lab::sh(&format!("sed -n 's/.*--{flag}=//p' {MANIFEST}")).trim().to_owned()
}

/// Whether a request that is made now shows in the audit log.
fn is_audited() -> bool {
    let mark = format!("audit-probe-{}", fastrand::u64(..));
    lab::kubectl(&["get", "configmap", &mark, "--ignore-not-found"]);
    // The request is logged when it is received, before it is answered.
    lab::sh(&format!("grep -rc {mark} /var/log/kubernetes || true"))
        .lines()
        .any(|line| !line.ends_with(":0"))
}

fn evidence<'a>(rule: &'a Value, path: &str) -> Option<&'a str> {
    rule["files"].as_array()?.iter().find(|file| file["path"] == path)?["evidence"].as_str()
}

#[test]
#[ignore = "needs the lab"]
fn the_audit_policy_takes_effect_unless_it_is_invalid() {
    let _lab = the_lab();
    let ((_afterwards, agent), path) = (start(&[]), file_of("audit-policy-file"));
    let first = agent.wait_until_well(API, None);
    assert!(is_audited());

    write(&path, &policy("Everything"));
    let invalid = agent.wait_for(API, "invalid", |rule| {
        rule["state"] == "invalid" && says(rule, "rules[0].level")
    });
    assert_eq!(invalid["pid"], first);
    assert!(is_audited());

    write(&path, &policy("None"));
    let second = agent.wait_until_well(API, Some(first));
    assert!(!is_audited());

    write(&path, &policy("Metadata"));
    let third = agent.wait_until_well(API, Some(second));
    assert!(is_audited());
    // The second restart in ten minutes would meet the kubelet's back-off, so it makes a new pod.
    // A second edit has that one started at once.
    let mark = lab::sh(&format!("grep afresh/replaces {MANIFEST}"));
    assert!(mark.contains(&format!("\"{second}-")) && mark.ends_with("-2\"\n"), "{mark}");
    assert_eq!(agent.process.output().matches("took the Lease").count(), 2);

    // As at a reboot, the server meets a file that afresh has refused.
    write(&path, &policy("Everything"));
    agent.wait_for(API, "invalid", |rule| rule["state"] == "invalid");
    lab::sh(&format!("kill -KILL {third}"));
    let logs = "/var/log/pods/kube-system_kube-apiserver-kube-lab_";
    agent.wait_for(API, "down, with the log that tells why", |rule| {
        has_problem(rule, "down", logs) && {
            let (_, log) =
                rule["problems"][0]["message"].as_str().unwrap().split_once(logs).unwrap();
            lab::sh(&format!("cat {logs}{log} || true")).contains("Everything")
        }
    });
    write(&path, &policy("Metadata"));
    agent.wait_until_well(API, Some(third));
}

#[test]
#[ignore = "needs the lab"]
fn renewed_certificates_restart_only_the_pods_that_do_not_reload_them() {
    let _lab = the_lab();
    let (_afterwards, agent) = start(&[]);
    let has_etcd_pod = lab::sh("ls /etc/kubernetes/manifests").contains("etcd");
    let etcd = if has_etcd_pod { "etcd" } else { "etcd.service" };
    let [api, etcd, manager, scheduler] = [API, etcd, "kube-controller-manager", "kube-scheduler"]
        .map(|pod| (pod, agent.wait_until_well(pod, None)));
    let path = file_of("tls-cert-file");
    let served = || {
        let rule = agent.rule(API);
        let mut certificates = rule["certificates"].as_array().into_iter().flatten();
        let serving = certificates.find(|certificate| certificate["path"] == path)?;
        (serving["verified"] == true && serving["in_use"] == serving["disk"])
            .then(|| serving["in_use"].clone())
    };
    let old = patiently("the serving certificate", served);

    lab::sh("kubeadm certs renew all --config /etc/kubernetes/kubeadm.yaml");
    patiently("the renewed certificate", || served().filter(|new| *new != old));
    for (pod, pid) in [manager, scheduler] {
        agent.wait_until_well(pod, Some(pid));
    }
    for (pod, pid) in [api, etcd] {
        assert_eq!(agent.wait_until_well(pod, None), pid, "{pod}");
    }
    assert_eq!(agent.process.output().matches("took the Lease").count(), 2);
    let fingerprint = "openssl x509 -noout -fingerprint";
    assert_eq!(
        lab::sh(&format!(
            "openssl s_client -connect 127.0.0.1:6443 </dev/null 2>/dev/null | {fingerprint}"
        )),
        lab::sh(&format!("{fingerprint} <{path}")),
    );

    // The server reads its certificate for kubelets at a handshake, or else every five minutes.
    // An exec always gets a connection of its own, even if the command is not found.
    patiently("proof of every file", || {
        lab::try_kubectl(&["exec", "-n=kube-system", "kube-apiserver-kube-lab", "--", "true"]);
        (agent.rule(API)["state"] == "current").then_some(())
    });
    for flag in ["proxy-client-cert-file", "kubelet-client-certificate"] {
        assert_eq!(evidence(&agent.rule(API), &file_of(flag)), Some("read"), "{flag}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_new_client_ca_is_proved_by_the_names_that_the_server_asks_for() {
    let _lab = the_lab();
    let ((_afterwards, agent), path) = (start(&[]), file_of("requestheader-client-ca-file"));
    let pid = agent.wait_until_well(API, None);
    write(&path, &(lab::sh(&format!("cat {path}")) + &Ca::new("next").pem));
    let rule = agent.wait_for(API, "the proof", |rule| evidence(rule, &path) == Some("probed"));
    assert_eq!(rule["pid"], pid);
}
