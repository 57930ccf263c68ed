//! What a pod template's annotations ask for.

use afresh_engine::options::values::reload_signal;
use afresh_engine::preset::Preset;
use afresh_engine::process::Signal;
use serde_json::Value;

use crate::annotations::{self, ARGS, CONTAINER, INJECT, RELOAD, STAGE};
use crate::workloads::{is_followable, is_partial, volume_of};
use crate::yaml::{items, text};

pub struct Request {
    pub action: Action,
    pub is_wrapper: bool,
    pub is_staged: bool,
    /// The index of the program's container.
    pub index: usize,
    pub name: String,
    pub volumes: Vec<Volume>,
    /// The words of `afresh/args`.
    pub words: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Preset(&'static Preset),
    Signal(Signal),
    Restart,
}

/// A volume that afresh follows.
pub struct Volume {
    pub name: String,
    /// The first path at which the container mounts the volume.
    pub path: String,
}

impl Request {
    pub fn read(template: &Value) -> Result<Self, String> {
        let (get, spec) = (|key| annotations::get(template, key), &template["spec"]);
        let action = action(get(RELOAD).unwrap_or_default())?;
        let is_wrapper = match get(INJECT) {
            None | Some("sidecar") => false,
            Some("wrapper") => true,
            Some(_) => bail!("{INJECT} has to be sidecar or wrapper"),
        };
        let is_staged = get(STAGE).map_or(Some(true), annotations::flag);
        let is_staged =
            is_staged.ok_or_else(|| format!("{STAGE} has to be \"true\" or \"false\""))?;
        let words = shlex::split(get(ARGS).unwrap_or_default());
        let words = words.ok_or_else(|| format!("{ARGS} has an open quote; close it"))?;
        let index = choose_container(template)?;
        let container = &spec["containers"][index];
        let (name, volumes) = (text(&container["name"]).to_owned(), volumes(spec, container));

        ensure!(
            !volumes.is_empty(),
            "the container {name} mounts no whole volume of Secrets and ConfigMaps alone; for env, \
             envFrom, subPath and mixed projections, put afresh/roll: \"true\" on the workload"
        );
        let is_windows = spec["os"]["name"] == "windows"
            || spec["nodeSelector"]["kubernetes.io/os"] == "windows";
        ensure!(!is_windows, "it runs only on Linux; put afresh/roll: \"true\" on the workload");
        ensure!(
            is_wrapper || spec["hostPID"] != true,
            "with hostPID a sidecar cannot tell its pod's processes; set {INJECT}: wrapper"
        );
        ensure!(
            !is_wrapper || !items(&container["command"]).is_empty(),
            "a wrapper cannot see the command in an image; give the container {name} a `command`"
        );
        Ok(Self { action, is_wrapper, is_staged, index, name, volumes, words })
    }

    /// Whether `afresh/args` has this flag.
    pub fn has(&self, flag: &str) -> bool {
        self.words.iter().any(|word| word.split('=').next() == Some(flag))
    }
}

fn action(value: &str) -> Result<Action, String> {
    let lower = value.to_ascii_lowercase();
    let given = value.parse::<Signal>().ok();
    let ends =
        ["TERM", "INT", "QUIT", "ABRT", "KILL"].iter().any(|name| name.parse().ok() == given);
    ensure!(!ends, "{RELOAD}: that signal would stop every replica at once; give restart");
    let named = (lower == "restart").then_some(Action::Restart);
    let action = named.or(Preset::named(&lower).map(Action::Preset));
    action.or(reload_signal(value).ok().map(Action::Signal)).ok_or_else(|| {
        let presets = Vec::from_iter(Preset::names()).join(", ");
        format!("{RELOAD} has to be restart, a signal such as HUP, or one of {presets}")
    })
}

/// Other webhooks add containers too, so the first container need not be the program's.
fn choose_container(template: &Value) -> Result<usize, String> {
    let spec = &template["spec"];
    let all = items(&spec["containers"]);
    let position = |name: &str| all.iter().position(|container| container["name"] == name);
    if let Some(name) = annotations::get(template, CONTAINER) {
        return position(name)
            .ok_or_else(|| format!("{CONTAINER} names none of `containers`; correct it"));
    }
    let readers = Vec::from_iter((0..all.len()).filter(|&it| !volumes(spec, &all[it]).is_empty()));
    let default = annotations::get(template, "kubectl.kubernetes.io/default-container");
    match readers[..] {
        [] if !all.is_empty() => Ok(0),
        [only] => Ok(only),
        _ => default.and_then(position).ok_or_else(|| {
            format!("it is not clear which container to reload; name it in {CONTAINER}")
        }),
    }
}

fn volumes(spec: &Value, container: &Value) -> Vec<Volume> {
    let mut found = Vec::<Volume>::new();
    for mount in items(&container["volumeMounts"]) {
        let name = text(&mount["name"]);
        let is_new = found.iter().all(|volume| volume.name != name);
        if is_new && !is_partial(mount) && is_followable(volume_of(spec, mount)) {
            // The runtime resolves a relative path against the root.
            let path = format!("/{}", text(&mount["mountPath"]).trim_start_matches('/'));
            found.push(Volume { name: name.to_owned(), path });
        }
    }
    found
}
