//! Config files that replace flags: etcd's and the kubelet's.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use afresh_kube::yaml::{self, text};
use serde_json::Value;

use super::flags::Flags;
use super::program::Program;
use crate::contents::read_file;
use crate::knowledge::{Component, is_drop_in};

/// Merges the config's settings into the flags. While the config is broken, keeps the flags of
/// `previous`.
pub fn apply(program: &mut Program, previous: Option<&Program>) {
    let flag = match program.component {
        Some(Component::Etcd) => "config-file",
        Some(Component::Kubelet) => "config",
        _ => return,
    };
    let Some(path) = program.flags.value(flag).map(str::to_owned) else { return };
    let config = program.file_of(flag).and_then(|host| yaml::parse(&read_file(&host).ok()?).ok());
    program.flags = match (config.filter(Value::is_object), previous) {
        (Some(config), _) if flag == "config" => of_kubelet(config, program, &path),
        (Some(config), _) => of_etcd(&config, &path),
        (None, Some(previous)) if previous.flags.value(flag) == Some(&path) => {
            previous.flags.clone()
        }
        (None, _) => return,
    };
}

/// etcd ignores every other flag once it has a config file, whose keys are mostly named as flags.
fn of_etcd(config: &Value, path: &str) -> Flags {
    let mut flags = Flags::default();
    let sections = [
        ("", config),
        ("", &config["client-transport-security"]),
        ("peer-", &config["peer-transport-security"]),
    ];
    for (prefix, section) in sections {
        let entries = section.as_object().into_iter().flatten();
        for (key, value) in entries.filter(|(_, value)| value.is_string() || **value == true) {
            flags.push(&format!("{prefix}{key}"), value.as_str().unwrap_or("true"));
        }
    }
    flags.push("config-file", path);
    flags
}

/// The command line overrides the drop-ins, which override the config.
fn of_kubelet(config: Value, program: &Program, path: &str) -> Flags {
    let mut flags = Flags::default();
    let entries = program.file_of("config-dir").into_iter().flat_map(fs::read_dir).flatten();
    let paths =
        BTreeSet::from_iter(entries.flatten().map(|it| it.path()).filter(|it| is_drop_in(it)));
    let drop_ins = paths.iter().filter_map(|path| yaml::parse(&read_file(path).ok()?).ok());
    for config in [config].into_iter().chain(drop_ins) {
        push_kubelet_settings(&mut flags, &config, path);
    }
    program.flags.iter().for_each(|(flag, value)| flags.push(flag, value));
    // With no pair configured and no certificate rotation, the kubelet uses a self-signed pair.
    if flags.value("tls-cert-file").is_none() && !flags.is_true("rotate-server-certificates") {
        let directory = kubelet_certificates(&flags).to_owned();
        flags.push("tls-cert-file", &format!("{directory}/kubelet.crt"));
        flags.push("tls-private-key-file", &format!("{directory}/kubelet.key"));
    }
    flags
}

/// Relative paths resolve in the directory of the main config, which is at `path`.
fn push_kubelet_settings(flags: &mut Flags, config: &Value, path: &str) {
    for (flag, value) in [
        ("tls-cert-file", &config["tlsCertFile"]),
        ("tls-private-key-file", &config["tlsPrivateKeyFile"]),
        ("client-ca-file", &config["authentication"]["x509"]["clientCAFile"]),
        ("pod-manifest-path", &config["staticPodPath"]),
    ] {
        if !text(value).is_empty() {
            flags.push(flag, &Path::new(path).with_file_name(text(value)).to_string_lossy());
        }
    }
    for (flag, field) in [
        ("address", "address"),
        ("port", "port"),
        ("healthz-bind-address", "healthzBindAddress"),
        ("healthz-port", "healthzPort"),
        ("rotate-certificates", "rotateCertificates"),
        ("rotate-server-certificates", "serverTLSBootstrap"),
    ] {
        match &config[field] {
            Value::Null => {}
            Value::String(value) => flags.push(flag, value),
            value => flags.push(flag, &value.to_string()),
        }
    }
}

/// The client certificate that the kubelet renews, and then uses without reading it.
pub fn renewed_by_kubelet(flags: &Flags) -> Option<String> {
    let path = format!("{}/kubelet-client-current.pem", kubelet_certificates(flags));
    flags.is_true("rotate-certificates").then_some(path)
}

fn kubelet_certificates(flags: &Flags) -> &str {
    flags.value("cert-dir").unwrap_or("/var/lib/kubelet/pki")
}
