//! The changes to a pod template.
//!
//! The sidecar runs from the program's image, with its user, variables and mounts, so that it may
//! signal the program and has its tools. Each followed volume moves below [`SOURCES`]. In its old
//! place comes a directory of links into the one stage, so all volumes switch together.

use std::path::Path;

use serde_json::{Value, json};

use super::arguments::{Arguments, POD_IP};
use super::request::Request;
use super::{BINARY, HOME, PORT_NAME, SIDECAR, SOURCES, STAGE, STATE, Settings};
use crate::annotations::{CONTAINER, INJECTED};
use crate::workloads::{containers, is_partial};
use crate::yaml::{items, text};

/// Checks that the names and paths afresh needs are free, and that the fields it edits have the
/// right types.
pub fn check_conflicts(template: &Value, request: &Request) -> Result<(), String> {
    let (spec, container) = (&template["spec"], &template["spec"]["containers"][request.index]);
    for name in containers(spec).map(|it| text(&it["name"])) {
        ensure!(
            ![SIDECAR, INSTALLER].contains(&name),
            "afresh needs the container name {name}; rename yours"
        );
    }
    for name in items(&spec["volumes"]).iter().map(|it| text(&it["name"])) {
        ensure!(
            !name.starts_with(VOLUME_PREFIX),
            "afresh needs the volume name {name}; rename yours"
        );
    }
    for path in items(&container["volumeMounts"]).iter().map(|it| text(&it["mountPath"])) {
        ensure!(
            !Path::new(path).starts_with(HOME),
            "afresh needs the path {HOME}; mount {path} elsewhere"
        );
    }
    let lists = [&spec["initContainers"], &container["env"], &container["ports"]];
    let labels = &template["metadata"]["labels"];
    ensure!(
        lists.iter().all(|it| it.is_null() || it.is_array())
            && (labels.is_null() || labels.is_object()),
        "the template is not valid; check its labels, initContainers, env and ports"
    );
    Ok(())
}

pub fn apply(template: &mut Value, request: &Request, arguments: &Arguments, settings: &Settings) {
    template["metadata"]["labels"][INJECTED] = "true".into();
    template["metadata"]["annotations"][CONTAINER] = request.name.clone().into();
    let spec = &mut template["spec"];
    let mut program = spec["containers"][request.index].take();
    let resources = settings.resources.clone().unwrap_or_else(|| resources(spec, &program));
    let mut installer = installer(&program, settings, &resources);
    let mut volumes = vec![in_memory(HOME_VOLUME)];
    let sources =
        request.volumes.iter().map(|it| mount(&it.name, &format!("{SOURCES}/{}", it.name), true));
    let sources = Vec::from_iter(sources);
    if request.is_staged {
        volumes.extend(move_to_stage(&mut program, request));
        // The links point to the sources while the stage is empty.
        append(&mut program["volumeMounts"], sources.clone());
    }

    let mut host = if request.is_wrapper { program.clone() } else { sidecar(&program, resources) };
    for mount in host["volumeMounts"].as_array_mut().into_iter().flatten() {
        if text(&mount["name"]).starts_with(VOLUME_PREFIX) {
            mount["readOnly"] = false.into();
        }
    }
    append(&mut host["volumeMounts"], [mount(HOME_VOLUME, HOME, false)]);
    append(&mut host["volumeMounts"], sources.into_iter().filter(|_| !request.is_staged));
    let has_token = items(&host["volumeMounts"]).iter().any(|it| it["mountPath"] == TOKEN_PATH);
    if arguments.uses_api && !has_token {
        append(&mut host["volumeMounts"], [mount(TOKEN_VOLUME, TOKEN_PATH, true)]);
        volumes.push(token_volume());
    }
    run_afresh(&mut host, arguments, request.is_wrapper);

    let port = arguments.status_port;
    let serving = arguments.drains.then(|| serving_probe(port));
    let added = if request.is_wrapper {
        program = host;
        if let Some(probe) = serving {
            // A container can have only one readiness probe. The program keeps its own, so the
            // installer stays running to carry ours.
            installer["args"] = json!(["install", HOME, "--stay"]);
            installer["restartPolicy"] = "Always".into();
            installer["startupProbe"] = startup_probe(&["--version"]);
            installer["readinessProbe"] = probe;
        }
        vec![installer]
    } else {
        spec["shareProcessNamespace"] = true.into();
        // The program starts once the stage is filled.
        host["startupProbe"] = startup_probe(&["status", "--started"]);
        serving.into_iter().for_each(|probe| host["readinessProbe"] = probe);
        vec![installer, host]
    };
    spec["containers"][request.index] = program;
    append(&mut spec["initContainers"], added);
    append(&mut spec["volumes"], volumes);
}

/// Replaces the program's mounts with links into the stage. Returns the volumes to add.
fn move_to_stage(program: &mut Value, request: &Request) -> Vec<Value> {
    let links = |index| format!("{VOLUME_PREFIX}links-{index}");
    for old in program["volumeMounts"].as_array_mut().into_iter().flatten() {
        let index = request.volumes.iter().position(|volume| old["name"] == volume.name);
        if let Some(index) = index.filter(|_| !is_partial(old)) {
            *old = mount(&links(index), text(&old["mountPath"]), true);
        }
    }
    append(&mut program["volumeMounts"], [mount(STAGE_VOLUME, STAGE, true)]);
    let names = (0..request.volumes.len()).map(links).chain([STAGE_VOLUME.to_owned()]);
    names.map(|name| in_memory(&name)).collect()
}

fn sidecar(program: &Value, resources: Value) -> Value {
    let mut sidecar = json!({"name": SIDECAR, "restartPolicy": "Always", "resources": resources});
    let shared = [
        "image",
        "imagePullPolicy",
        "securityContext",
        "workingDir",
        "env",
        "envFrom",
        "volumeMounts",
    ];
    copy(program, &mut sidecar, &shared);
    sidecar
}

fn run_afresh(host: &mut Value, arguments: &Arguments, is_wrapper: bool) {
    let words = arguments.words.iter().map(|word| word.as_str().into());
    let mut command = Vec::<Value>::from_iter([BINARY.into()].into_iter().chain(words));
    if is_wrapper {
        command.push("--".into());
        command.extend(items(&host["command"]).iter().cloned());
    }
    host["command"] = command.into();
    let port = arguments.status_port;
    // As variables, they also serve `afresh status` and `afresh ctl` under `kubectl exec`.
    for (name, value) in
        [("AFRESH_STATUS_ADDR", format!(":{port}")), ("AFRESH_STATE_DIR", STATE.into())]
    {
        host["env"].as_array_mut().into_iter().for_each(|all| all.retain(|it| it["name"] != name));
        append(&mut host["env"], [json!({"name": name, "value": value})]);
    }
    if arguments.words.iter().any(|word| word.contains(POD_IP)) {
        let source = json!({"fieldRef": {"fieldPath": "status.podIP"}});
        append(&mut host["env"], [json!({"name": POD_IP, "valueFrom": source})]);
    }
    append(&mut host["ports"], [json!({"name": PORT_NAME, "containerPort": port})]);
}

fn installer(program: &Value, settings: &Settings, resources: &Value) -> Value {
    let mut context = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    // Run as the program's user, so that any policy that admits the program admits the installer
    // too.
    let user = ["runAsUser", "runAsGroup", "runAsNonRoot", "seccompProfile"];
    copy(&program["securityContext"], &mut context, &user);
    json!({
        "name": INSTALLER,
        "image": settings.image,
        "args": ["install", HOME],
        "resources": resources,
        "securityContext": context,
        "volumeMounts": [mount(HOME_VOLUME, HOME, false)],
    })
}

/// Declares the same kinds of resources as the program, so that the pod keeps its QoS class and
/// satisfies quotas.
fn resources(spec: &Value, program: &Value) -> Value {
    let (declared, mut ours) = (&program["resources"], json!({}));
    let is_fixed = |name| {
        let (request, limit) = (&declared["requests"][name], &declared["limits"][name]);
        !limit.is_null() && (request.is_null() || request == limit)
    };
    let is_guaranteed = is_fixed("cpu") && is_fixed("memory");
    // Declare none if the pod has pod-level resources, which leave no room for more.
    for (name, request, limit) in RESOURCES.into_iter().filter(|_| spec["resources"].is_null()) {
        let has_limit = !declared["limits"][name].is_null();
        if has_limit {
            ours["limits"][name] = limit.into();
        }
        if has_limit || !declared["requests"][name].is_null() {
            ours["requests"][name] = if is_guaranteed { limit } else { request }.into();
        }
    }
    ours
}

/// The token volume that the API server adds unless the service account opts out.
fn token_volume() -> Value {
    json!({"name": TOKEN_VOLUME, "projected": {"sources": [
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]}})
}

/// An exec probe, since a service mesh routes HTTP probes through its proxy, which may start only
/// after this probe passes.
fn startup_probe(words: &[&str]) -> Value {
    let command = [&[BINARY], words].concat();
    json!({"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 120})
}

fn serving_probe(port: u16) -> Value {
    json!({
        "httpGet": {"path": "/serving", "port": port},
        "periodSeconds": 1,
        // A sidecar that is short of CPU must not take its pod out of service.
        "timeoutSeconds": 10,
        "failureThreshold": 1,
    })
}

fn mount(volume: &str, path: &str, is_read_only: bool) -> Value {
    json!({"name": volume, "mountPath": path, "readOnly": is_read_only})
}

/// Keys stay off the node's disk, as they do in a Secret's volume.
fn in_memory(name: &str) -> Value {
    json!({"name": name, "emptyDir": {"medium": "Memory"}})
}

fn copy(from: &Value, to: &mut Value, keys: &[&str]) {
    keys.iter().filter(|key| !from[key].is_null()).for_each(|key| to[key] = from[key].clone());
}

fn append(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    *list = items(list).iter().cloned().chain(more).collect();
}

const INSTALLER: &str = "afresh-install";
/// The name prefix of every volume that injection adds.
const VOLUME_PREFIX: &str = "afresh-own-";
const HOME_VOLUME: &str = "afresh-own-home";
const STAGE_VOLUME: &str = "afresh-own-stage";
const TOKEN_VOLUME: &str = "afresh-own-token";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Resource name, request and limit.
const RESOURCES: [(&str, &str, &str); 2] = [("cpu", "10m", "100m"), ("memory", "32Mi", "128Mi")];
