//! A static pod's manifest, reduced to what afresh needs of it.

use std::collections::BTreeMap;
use std::path::{Component as Part, Path, PathBuf};
use std::time::Duration;

use afresh_engine::dns_name;
use afresh_kube::yaml::{items, text};
use serde_json::Value;

use super::flags::Flags;
use crate::json;
use crate::knowledge::{Component, Release};

/// No `Debug`: a command line may hold a secret.
#[derive(Clone, PartialEq)]
pub struct Manifest {
    pub path: PathBuf,
    pub name: String,
    pub namespace: String,
    /// Empty unless the manifest sets it, in which case no edit gives the pod a new identity.
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
    pub component: Option<Component>,
    pub release: Option<Release>,
    pub host_network: bool,
    /// Whether the kubelet starts the container again however it ended.
    pub restarts_always: bool,
    pub grace: Duration,
    /// The main container as written.
    pub container: Value,
    /// Its command and arguments, with the variables that the manifest defines expanded.
    pub words: Vec<String>,
    pub flags: Flags,
    mounts: Vec<Mount>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub inside: PathBuf,
    /// `None` for a volume that is no `hostPath`.
    pub host: Option<PathBuf>,
    pub read_only: bool,
}

impl Manifest {
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, String> {
        let pod = json::parse_or_yaml(bytes)?;
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let name = text(&metadata["name"]);
        let namespace = Some(text(&metadata["namespace"])).filter(|it| !it.is_empty());
        let namespace = namespace.unwrap_or("default");
        let containers = items(&spec["containers"]);
        ensure!(!pod.is_null(), "it is empty");
        ensure!(pod["kind"] == "Pod", "kind must be Pod");
        for (field, name) in [("name", name), ("namespace", namespace)] {
            ensure!(dns_name::is_valid(name), "metadata.{field} must be a DNS name, in lower case");
        }
        ensure!(!containers.is_empty(), "spec.containers must have an entry");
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
        let words = words_of(container);
        let mut flags = Flags::default();
        for (name, value) in variables(container).filter(|_| component == Some(Component::Etcd)) {
            if let Some(name) = name.strip_prefix("ETCD_") {
                flags.push(&name.to_ascii_lowercase(), value);
            }
        }
        flags.push_words(&unwrap_shell(&words));
        let grace = spec["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
        Ok(Self {
            path: path.to_owned(),
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            uid: text(&metadata["uid"]).to_owned(),
            annotations,
            component,
            release: Release::of_image(text(&container["image"])),
            host_network: spec["hostNetwork"] == true,
            restarts_always: matches!(text(&spec["restartPolicy"]), "" | "Always"),
            grace: Duration::from_secs(grace.min(24 * 3600)),
            mounts: items(&container["volumeMounts"]).iter().map(|m| mount(m, spec)).collect(),
            container: container.clone(),
            words,
            flags,
        })
    }

    /// The name of its rule. The control plane's namespace goes without saying.
    pub fn title(&self) -> String {
        match self.namespace.as_str() {
            "kube-system" => self.name.clone(),
            namespace => format!("{namespace}/{}", self.name),
        }
    }

    /// `path` as the container resolves it, by its text alone.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        let mut absolute = PathBuf::from("/");
        for part in Path::new(text(&self.container["workingDir"])).join(path).components() {
            match part {
                Part::Normal(name) => absolute.push(name),
                Part::ParentDir => _ = absolute.pop(),
                _ => {}
            }
        }
        absolute
    }

    /// The innermost mount that holds an absolute path of the container.
    pub fn mount_of(&self, inside: &Path) -> Option<&Mount> {
        let holders = self.mounts.iter().filter(|mount| inside.starts_with(&mount.inside));
        holders.max_by_key(|mount| mount.inside.components().count())
    }

    /// Where a path of the container is on the host. `None` if it is part of the image.
    pub fn host_path(&self, inside: &Path) -> Option<PathBuf> {
        let mount = self.mount_of(inside)?;
        let rest = inside.strip_prefix(&mount.inside).ok()?;
        Some(mount.host.as_ref()?.components().chain(rest.components()).collect())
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

/// By the program, which may follow a launcher such as `go-runner`, or else by the image.
fn component_of(container: &Value) -> Option<Component> {
    let last_part = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let words = unwrap_shell(&words_of(container));
    let mut programs = words.iter().take_while(|word| !word.starts_with('-'));
    programs.find_map(|word| last_part(word).parse().ok()).or_else(|| {
        let image = last_part(text(&container["image"]).split('@').next()?);
        image.split(':').next()?.parse().ok().filter(|_| items(&container["command"]).is_empty())
    })
}

fn words_of(container: &Value) -> Vec<String> {
    let words = items(&container["command"]).iter().chain(items(&container["args"]));
    let expand = |word: String, (name, value)| {
        if word.len() > LONGEST_WORD { word } else { word.replace(&format!("$({name})"), value) }
    };
    words.map(|word| variables(container).fold(text(word).to_owned(), expand)).collect()
}

fn variables(container: &Value) -> impl Iterator<Item = (&str, &str)> {
    let variables = items(&container["env"]).iter();
    variables.filter_map(|variable| Some((variable["name"].as_str()?, variable["value"].as_str()?)))
}

/// The words of the script in `sh -c SCRIPT`, well enough to find a program and its flags.
fn unwrap_shell(words: &[String]) -> Vec<String> {
    let [shell, option, script, ..] = words else { return words.to_vec() };
    if !(shell.ends_with("sh") && option.starts_with('-') && option.ends_with('c')) {
        return words.to_vec();
    }
    let words = script.split(|c: char| c.is_whitespace() || c == ';');
    words.filter(|it| !matches!(*it, "" | "\\")).map(|word| word.replace(['"', '\''], "")).collect()
}

/// Stops variables that name each other from growing without end.
const LONGEST_WORD: usize = 4096;
