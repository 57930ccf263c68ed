//! Reads the kubelet's state from its files on the node, without the API or the runtime's socket.

use std::fs;
use std::path::{Path, PathBuf};

use afresh_engine::process::mountinfo;
use afresh_kube::yaml::text;

use super::processes;
use crate::discovery::Manifest;

/// A container of some pod, as the kubelet names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pod_uid: String,
    name: String,
}

impl Container {
    /// Identifies the container by the termination-message file that the kubelet mounts in each
    /// one.
    pub fn of_process(pid: u32) -> Option<Self> {
        mountinfo::read(Some(pid)).iter().find_map(|mount| {
            let (source, target) = (mount.source.to_str()?, mount.point.to_str()?);
            let parts = Vec::from_iter(source.split('/'));
            let [.., "pods", uid, "containers", name, _] = parts[..] else {
                return None;
            };
            // Skip other containers' files, which show if this container mounts the kubelet's
            // directory.
            (!target.contains("/pods/")).then(|| Self { pod_uid: uid.into(), name: name.into() })
        })
    }

    /// Pods from the API have UUIDs, and static pods a plain hash, unless the manifest says otherwise.
    pub fn may_be(&self, manifest: &Manifest) -> bool {
        let uid = &manifest.uid;
        let uid_fits =
            if uid.is_empty() { !self.pod_uid.contains('-') } else { self.pod_uid == *uid };
        uid_fits && self.name == text(&manifest.container["name"])
    }

    /// Whether the kubelet keeps its logs under the name of this very pod.
    pub fn is(&self, manifest: &Manifest, node: &str) -> bool {
        let pod = format!("{}_{}-{node}_{}", manifest.namespace, manifest.name, self.pod_uid);
        self.may_be(manifest) && Path::new(POD_LOGS).join(pod).is_dir()
    }

    /// The pod's cgroup. Removing it is the kubelet's last step in ending a pod.
    pub fn pod_cgroup(&self) -> Option<PathBuf> {
        // Go through the kubelet's root: inside a pod, afresh sees only its own cgroup.
        let root = PathBuf::from(format!("/proc/{}/root/sys/fs/cgroup", processes::kubelet()?));
        let mut parents = vec![root.join("pids"), root];
        let uid = format!("pod{}", self.pod_uid);
        while let Some(parent) = parents.pop() {
            for child in fs::read_dir(parent).into_iter().flatten().flatten() {
                let name = child.file_name().to_string_lossy().into_owned();
                let name = name.trim_end_matches(".slice").rsplit('-').next().unwrap_or_default();
                if name == uid {
                    return Some(child.path());
                } else if matches!(name, "kubelet" | "kubepods" | "burstable" | "besteffort") {
                    parents.push(child.path());
                }
            }
        }
        None
    }

    /// Where its logs are: `0.log` for its first run, and so on.
    fn logs(&self) -> Option<PathBuf> {
        let suffix = format!("_{}", self.pod_uid);
        let mut pods = fs::read_dir(POD_LOGS).ok()?.flatten();
        let pod = pods.find(|pod| pod.file_name().to_string_lossy().ends_with(&suffix))?;
        Some(pod.path().join(&self.name))
    }

    /// How often the kubelet has started it again.
    pub fn restarts(&self) -> Option<u32> {
        let logs = fs::read_dir(self.logs()?).ok()?.flatten();
        logs.filter_map(|log| log.file_name().to_str()?.split_once(".log")?.0.parse().ok()).max()
    }
}

/// The log of the last run of a pod's container, whichever pod of that name it was in.
///
/// `known` is used to find the log if the kubelet and afresh have different names for the node.
pub fn last_log(manifest: &Manifest, node: &str, known: Option<&Container>) -> Option<PathBuf> {
    let prefix = format!("{}_{}-{node}_", manifest.namespace, manifest.name);
    let pods = fs::read_dir(POD_LOGS).ok()?.flatten();
    let pods = pods.filter(|pod| pod.file_name().to_string_lossy().starts_with(&prefix));
    let directories = pods.map(|pod| pod.path().join(text(&manifest.container["name"])));
    let directories = directories.chain(known.and_then(Container::logs));
    let logs = directories.flat_map(fs::read_dir).flatten().flatten().map(|log| log.path());
    let logs = logs.filter(|log| log.extension().is_some_and(|it| it == "log"));
    logs.max_by_key(|log| log.metadata().and_then(|it| it.modified()).ok())
}

const POD_LOGS: &str = "/var/log/pods";
