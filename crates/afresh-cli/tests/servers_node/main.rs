//! `afresh node` against real programs, outside the lab: kube-apiserver, etcd, strace and Ansible.

#![cfg(feature = "kube")]

mod ansible;
mod bench;
mod crashes;
mod etcd;
mod hung_mounts;
#[path = "../mounts/mod.rs"]
mod mounts;
#[path = "../toy_node/mod.rs"]
mod toy_node;
mod typos;
mod verdicts;

/// A program that `tools/kube-lab install` provides.
fn lab_program(name: &str) -> String {
    let directory =
        std::env::var("KUBE_LAB_BIN").unwrap_or_else(|_| "/opt/kube-lab/bin".to_owned());
    format!("{directory}/{name}")
}
