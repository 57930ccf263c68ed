//! The kinds of object that hold a pod template, and what a template takes from Secrets and
//! ConfigMaps.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use crate::yaml::{items, text};

/// A collection of the API.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    /// Its group and version.
    pub api: &'static str,
    pub plural: &'static str,
}

pub const POD: &Kind = &Kind { name: "Pod", api: "v1", plural: "pods" };
pub const SECRET: &Kind = &Kind { name: "Secret", api: "v1", plural: "secrets" };
pub const CONFIG_MAP: &Kind = &Kind { name: "ConfigMap", api: "v1", plural: "configmaps" };
/// The kinds that have rollouts.
pub const ROLLED: [&Kind; 3] = [
    &Kind { name: "Deployment", api: "apps/v1", plural: "deployments" },
    &Kind { name: "StatefulSet", api: "apps/v1", plural: "statefulsets" },
    &Kind { name: "DaemonSet", api: "apps/v1", plural: "daemonsets" },
];

impl Kind {
    /// The collection's URL path, in one namespace or across the cluster.
    pub fn collection(&self, namespace: Option<&str>) -> String {
        let root = if self.api.contains('/') { "apis" } else { "api" };
        let scope = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        format!("/{root}/{}/{scope}{}", self.api, self.plural)
    }
}

/// Names one object. The objects of a namespace sort together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub namespace: String,
    pub kind: &'static Kind,
    pub name: String,
}

impl Id {
    pub fn of(kind: &'static Kind, object: &Value) -> Self {
        let [namespace, name] =
            ["namespace", "name"].map(|it| text(&object["metadata"][it]).into());
        Self { namespace, kind, name }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.collection(Some(&self.namespace)), self.name)
    }

    /// As kubectl takes it: `secret/tls`.
    pub fn short(&self) -> String {
        format!("{}/{}", self.kind.name.to_lowercase(), self.name)
    }

    /// `shop/deployment/web`, which is a workload's name as a rule of the controller.
    pub fn full(&self) -> String {
        format!("{}/{}", self.namespace, self.short())
    }

    /// The entries of `map` in this namespace.
    pub fn in_same_namespace<'a, T>(
        &'a self,
        map: &'a BTreeMap<Self, T>,
    ) -> impl Iterator<Item = (&'a Self, &'a T)> {
        const FIRST: &Kind = &Kind { name: "", api: "", plural: "" };
        let first = Self { namespace: self.namespace.clone(), kind: FIRST, name: String::new() };
        map.range(first..).take_while(|(id, _)| id.namespace == self.namespace)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind.name, self.name)
    }
}

/// Where an object of this kind has its pod template, as a JSON pointer.
pub fn template_pointer(kind: &str) -> &'static str {
    match kind {
        "Pod" => "",
        "PodTemplate" => "/template",
        "CronJob" => "/spec/jobTemplate/spec/template",
        _ => "/spec/template",
    }
}

/// The kind and name of a pod's workload, or of the pod itself if it has no controller.
pub fn owner(pod: &Value) -> (&str, &str) {
    let metadata = &pod["metadata"];
    let owner = items(&metadata["ownerReferences"]).iter().find(|it| it["controller"] == true);
    let Some(owner) = owner else {
        let prefix = text(&metadata["generateName"]).trim_end_matches(['-', '.']);
        return ("Pod", metadata["name"].as_str().filter(|it| !it.is_empty()).unwrap_or(prefix));
    };
    let (kind, name) = (text(&owner["kind"]), text(&owner["name"]));
    let revision =
        metadata["labels"]["pod-template-hash"].as_str().filter(|_| kind == "ReplicaSet");
    let deployment = revision.and_then(|revision| name.strip_suffix(revision)?.strip_suffix('-'));
    deployment.map_or((kind, name), |name| ("Deployment", name))
}

/// All containers, including init containers.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["containers"]).iter().chain(items(&spec["initContainers"]))
}

/// One mention of a Secret or a ConfigMap.
pub struct Reference<'a> {
    pub kind: &'static Kind,
    pub name: &'a str,
    /// The keys that are used. `None` for all.
    pub keys: Option<BTreeSet<&'a str>>,
    /// The container does not start without the object and those keys.
    pub is_required: bool,
}

impl<'a> Reference<'a> {
    fn new(kind: &'static Kind, source: &'a Value) -> Option<Self> {
        let name = source["secretName"].as_str().or(source["name"].as_str())?;
        let listed = items(&source["items"]).iter().chain([source]);
        let keys = BTreeSet::from_iter(listed.filter_map(|it| it["key"].as_str()));
        let keys = Some(keys).filter(|keys| !keys.is_empty());
        Some(Self { kind, name, keys, is_required: source["optional"] != true })
    }

    pub fn of_volume(volume: &'a Value) -> Vec<Self> {
        let sources = items(&volume["projected"]["sources"]).iter().chain([volume]);
        sources.flat_map(|it| Self::either(&it["secret"], &it["configMap"])).collect()
    }

    /// The references in `env` and `envFrom`.
    pub fn of_environment(container: &'a Value) -> Vec<Self> {
        let single = items(&container["env"]).iter().map(|it| &it["valueFrom"]);
        let single =
            single.flat_map(|it| Self::either(&it["secretKeyRef"], &it["configMapKeyRef"]));
        let whole = items(&container["envFrom"]).iter();
        single
            .chain(whole.flat_map(|it| Self::either(&it["secretRef"], &it["configMapRef"])))
            .collect()
    }

    fn either(secret: &'a Value, config_map: &'a Value) -> impl Iterator<Item = Self> {
        Self::new(SECRET, secret).into_iter().chain(Self::new(CONFIG_MAP, config_map))
    }

    pub fn id(&self, namespace: &str) -> Id {
        Id { namespace: namespace.to_owned(), kind: self.kind, name: self.name.to_owned() }
    }
}

/// The volume of a `volumeMounts` entry.
pub fn volume_of<'a>(spec: &'a Value, mount: &Value) -> &'a Value {
    let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
    volume.unwrap_or(&Value::Null)
}

/// Whether this is a subPath mount, which the kubelet never updates.
pub fn is_partial(mount: &Value) -> bool {
    !text(&mount["subPath"]).is_empty() || !text(&mount["subPathExpr"]).is_empty()
}

/// Whether all the volume's files come from Secrets and ConfigMaps. Not so for the API token's
/// volume.
pub fn is_followable(volume: &Value) -> bool {
    let count = Reference::of_volume(volume).len();
    count > 0 && count >= items(&volume["projected"]["sources"]).len()
}
