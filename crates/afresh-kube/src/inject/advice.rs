//! Warnings about manifests that may not work as their author expects.

use afresh_engine::options::window;
use serde_json::Value;

use super::arguments::Arguments;
use super::request::{Action, Request};
use crate::annotations::{self, ARGS, INJECT, OF_POD, OF_WORKLOAD, RELOAD, ROLL, WINDOW, WRITTEN};
use crate::controller::is_rolled;
use crate::workloads::{ROLLED, Reference, is_followable, is_partial, template_pointer, volume_of};
use crate::yaml::{items, text};

/// Finds annotations that are misspelt or in the wrong place, and so do nothing.
pub fn on_annotations(object: &Value) -> Vec<String> {
    let kind = text(&object["kind"]);
    let template =
        object.pointer(template_pointer(kind)).filter(|it| it["spec"]["containers"].is_array());
    let Some(template) = template else { return Vec::new() };
    let mut warnings = Vec::new();
    for (key, value) in ours(template) {
        warnings.extend(match key {
            _ if OF_WORKLOAD.contains(&key) => Some(format!("{key} does nothing on a pod; put it in the metadata of the Deployment, StatefulSet or DaemonSet")),
            _ if !OF_POD.contains(&key) => Some(unknown(key, &OF_POD)),
            _ if !value.is_string() => Some(format!("{key} has to be a string; put its value in quotes")),
            _ => annotations::get(template, RELOAD).is_none().then(|| format!("{key} does nothing without a value in {RELOAD}")),
        });
    }
    for (key, value) in ours(object).filter(|_| kind != "Pod") {
        let value = text(value).trim();
        warnings.extend(match key {
            _ if OF_POD.contains(&key) => {
                (annotations::get(template, key) != Some(value)).then(|| {
                    format!(
                        "{key} does nothing on a {kind}; put it in the metadata of the pod template"
                    )
                })
            }
            _ if !OF_WORKLOAD.contains(&key) => Some(unknown(key, &OF_WORKLOAD)),
            _ if ROLLED.iter().all(|it| it.name != kind) => {
                Some(format!("{key} does nothing on a {kind}, which has no rollouts"))
            }
            ROLL => (value != "paused" && annotations::flag(value).is_none())
                .then(|| format!("{ROLL} has to be \"true\", \"false\" or \"paused\"")),
            _ => value
                .split(';')
                .find_map(|it| window::parse(it.trim()).err())
                .map(|cause| format!("{WINDOW}: {cause}")),
        });
    }
    warnings
}

/// Warnings for a workload or pod that afresh can be injected into.
pub fn on_request(
    object: &Value,
    template: &Value,
    request: &Request,
    arguments: &Arguments,
) -> Vec<String> {
    // A rollout delivers the changes that a reload cannot, so rolled workloads need fewer warnings.
    let is_rolled = is_rolled(object, false);
    let spec = &template["spec"];
    let (container, mut warnings) = (&spec["containers"][request.index], Vec::new());
    let remedy = format!("put {ROLL}: \"true\" on the workload");
    for mount in items(&container["volumeMounts"]).iter().filter(|_| !is_rolled) {
        let (volume, path) = (volume_of(spec, mount), text(&mount["mountPath"]));
        let references = Reference::of_volume(volume);
        if is_partial(mount) && !references.is_empty() {
            warnings.push(format!("{path} is a subPath mount, which never changes; mount the whole volume, or {remedy}"));
        } else if !is_followable(volume)
            && references
                .iter()
                .any(|it| it.name != "kube-root-ca.crt" && it.name != "openshift-service-ca.crt")
        {
            warnings.push(format!("{path} is not followed, as it also holds a token or pod fields; give those a volume of their own"));
        }
    }
    if let Some(first) = Reference::of_environment(container).first().filter(|_| !is_rolled) {
        let (kind, name) = (first.kind.name, first.name);
        warnings.push(format!(
            "no reload changes variables, such as those from the {kind} {name}; {remedy}"
        ));
    }
    if request.is_wrapper && arguments.drains && !container["livenessProbe"].is_null() {
        warnings.push(
            "the livenessProbe goes on during a wrapper's restart, and no startupProbe covers that; \
             see that it allows for a whole stop and start"
                .to_owned(),
        );
    }
    if arguments.drains && object["spec"]["replicas"] == 1 {
        warnings.push(format!(
            "with one replica each restart is an outage; add a replica, or {remedy} instead"
        ));
    }
    let is_mariadb = matches!(request.action, Action::Preset(preset) if preset.name == "mariadb");
    if is_mariadb && !request.is_wrapper && !request.has("--exec") {
        warnings.push(format!("a sidecar reaches MariaDB's socket only on a shared volume; otherwise set {INJECT}: wrapper, or {ARGS}: --exec=CMD"));
    }
    warnings
}

fn ours(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = object["metadata"]["annotations"].as_object().into_iter().flatten();
    // Also match keys with a domain, such as `afresh.io/reload`, which is an easy mistake.
    let is_ours = |key: &str| key.starts_with("afresh/") || key.starts_with("afresh.");
    let all = all.map(|(key, value)| (key.as_str(), value));
    all.filter(move |(key, _)| is_ours(key) && !WRITTEN.contains(key))
}

fn unknown(key: &str, known: &[&str]) -> String {
    format!("afresh knows no annotation {key}; here it reads {}", known.join(", "))
}
