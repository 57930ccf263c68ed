//! A static pod's manifest, reduced to what afresh needs of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use afresh_kube::yaml::{items, text};
use serde_json::Value;

use super::command::{self, base_name};
use super::endpoints::Probe;
use super::flags::Flags;
use super::program::{Mount, Program};
use crate::knowledge::{Component, Release};
use crate::{json, validate};

/// No `Debug`: a command line may hold a secret.
#[derive(Clone, PartialEq)]
pub struct Manifest {
    pub path: PathBuf,
    pub name: String,
    pub namespace: String,
    /// Empty unless the manifest sets it. With a fixed UID, editing the manifest does not create a
    /// new pod.
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
    /// Whether the kubelet starts the container again however it ended.
    pub restarts_always: bool,
    pub grace: Duration,
    /// The main container as written.
    pub container: Value,
    /// Its command and arguments, with the variables that the manifest defines expanded.
    pub words: Vec<String>,
    /// The command line without any launcher or shell.
    pub inner_words: Vec<String>,
    pub program: Program,
    /// The `hostPath` paths and their `type`, which the kubelet checks before it starts the pod.
    pub host_paths: Vec<(PathBuf, String)>,
    pub warnings: Vec<String>,
}

impl Manifest {
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, String> {
        let pod = json::parse_or_yaml(bytes)?;
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let name = text(&metadata["name"]);
        let namespace = Some(text(&metadata["namespace"])).filter(|it| !it.is_empty());
        let namespace = namespace.unwrap_or("default");
        let containers = items(&spec["containers"]);
        // The kubelet's release is unknown here, and usually equals the control plane's.
        let of_kubernetes = |it: &&Value| component_of(it).is_some_and(|it| it != Component::Etcd);
        let image = containers.iter().find(of_kubernetes).map_or("", |it| text(&it["image"]));
        let warnings = validate::pod::check(&pod, Release::of_image(image))?;
        let entries = metadata["annotations"].as_object().into_iter().flatten();
        let annotations =
            BTreeMap::from_iter(entries.map(|(key, it)| (key.clone(), text(it).into())));
        let preferred: Option<&String> = annotations.get("kubectl.kubernetes.io/default-container");
        let container = (containers.iter().find(|container| component_of(container).is_some()))
            .or_else(|| {
                containers.iter().find(|it| preferred.is_some_and(|name| it["name"] == **name))
            })
            .unwrap_or(&containers[0]);
        let component = component_of(container);
        let (words, inner_words) = (words_of(container), inner_command(container).1);
        let mut flags = Flags::default();
        for (name, value) in variables(container).filter(|_| component == Some(Component::Etcd)) {
            flags.push_etcd_variable(name, value);
        }
        flags.push_words(&inner_words);
        let host_network = spec["hostNetwork"] == true;
        let program = Program {
            component,
            release: Release::of_image(text(&container["image"])),
            flags,
            host_network,
            // Without the host network, only the kubelet knows the pod's address.
            probe: Probe::of(container).filter(|_| host_network),
            node_address: None,
            working_directory: text(&container["workingDir"]).into(),
            mounts: items(&container["volumeMounts"]).iter().map(|it| mount(it, spec)).collect(),
        };
        let host_paths = items(&spec["volumes"]).iter().map(|volume| &volume["hostPath"]);
        let host_paths = host_paths.map(|it| (text(&it["path"]).into(), text(&it["type"]).into()));
        let grace = spec["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
        Ok(Self {
            path: path.to_owned(),
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            uid: text(&metadata["uid"]).to_owned(),
            annotations,
            restarts_always: matches!(text(&spec["restartPolicy"]), "" | "Always"),
            grace: Duration::from_secs(grace.min(24 * 3600)),
            container: container.clone(),
            words,
            inner_words,
            program,
            host_paths: host_paths.collect(),
            warnings: warnings.iter().map(|it| format!("{}: {it}", path.display())).collect(),
        })
    }

    /// The name of the pod's rule. The namespace is omitted for `kube-system`.
    pub fn title(&self) -> String {
        match self.namespace.as_str() {
            "kube-system" => self.name.clone(),
            namespace => format!("{namespace}/{}", self.name),
        }
    }
}

fn mount(mount: &Value, spec: &Value) -> Mount {
    let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
    let host = volume.and_then(|volume| volume["hostPath"]["path"].as_str());
    let host = host.filter(|_| text(&mount["subPathExpr"]).is_empty());
    Mount {
        inside: Path::new("/").join(text(&mount["mountPath"])),
        host: host.map(|host| Path::new(host).join(text(&mount["subPath"])).components().collect()),
        read_only: mount["readOnly"] == true,
    }
}

/// Identifies the component by its command, or else by its image.
fn component_of(container: &Value) -> Option<Component> {
    inner_command(container).0.or_else(|| {
        let image = base_name(text(&container["image"]).split('@').next()?);
        let component =
            image.split(':').next()?.parse().ok().filter(|it| *it != Component::Kubelet);
        component.filter(|_| items(&container["command"]).is_empty())
    })
}

fn inner_command(container: &Value) -> (Option<Component>, Vec<String>) {
    let words = words_of(container);
    let (component, inner) = command::unwrap(&words);
    // A word that is not in the original command comes from a script, so expand it as the shell
    // would.
    let expand = |word: String| match words.contains(&word) {
        true => word,
        false => expand(command::with_braces(&word), container, |name| format!("${{{name}}}")),
    };
    (component, inner.into_iter().map(expand).collect())
}

fn words_of(container: &Value) -> Vec<String> {
    let words = items(&container["command"]).iter().chain(items(&container["args"]));
    words
        .map(|word| expand(text(word).to_owned(), container, |name| format!("$({name})")))
        .collect()
}

/// `spelling` gives the text that stands for a variable.
fn expand(word: String, container: &Value, spelling: impl Fn(&str) -> String) -> String {
    variables(container).fold(word, |word, (name, value)| {
        if word.len() > LONGEST_WORD { word } else { word.replace(&spelling(name), value) }
    })
}

fn variables(container: &Value) -> impl Iterator<Item = (&str, &str)> {
    let variables = items(&container["env"]).iter();
    variables.filter_map(|variable| Some((variable["name"].as_str()?, variable["value"].as_str()?)))
}

/// Stops variables that name each other from growing without end.
const LONGEST_WORD: usize = 4096;
