//! What the kubelet's traces on the node tell, with no API and no runtime socket.

use std::fs;
use std::path::{Path, PathBuf};

use afresh_engine::process::procfs;
use afresh_kube::yaml::text;

use crate::discovery::Manifest;

/// A container of some pod, as the kubelet names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pod_uid: String,
    name: String,
}

impl Container {
    /// By the file that the kubelet mounts in every container for its termination message.
    pub fn of_process(pid: u32) -> Option<Self> {
        procfs::read(pid, "mountinfo")?.lines().find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            let (source, target) = (fields.next()?, fields.next()?);
            let parts = Vec::from_iter(source.split('/'));
            let [.., "pods", uid, "containers", name, _] = parts[..] else {
                return None;
            };
            // A container that mounts the kubelet's directory sees the files of others under it.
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

    /// Where its logs are: `0.log` for its first run, and so on.
    pub fn logs(&self) -> Option<PathBuf> {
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

const POD_LOGS: &str = "/var/log/pods";
