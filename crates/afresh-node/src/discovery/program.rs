//! A program as its manifest or its unit describes it: its flags, and how it sees the host.

use std::net::IpAddr;
use std::path::{Component as Part, Path, PathBuf};

use super::endpoints::Probe;
use super::flags::Flags;
use crate::knowledge::{Component, Release};

/// No `Debug`: a flag may hold a secret.
#[derive(Clone, Default, PartialEq)]
pub struct Program {
    pub component: Option<Component>,
    pub release: Option<Release>,
    pub flags: Flags,
    pub host_network: bool,
    /// The first of the container's probes that afresh can run too.
    pub probe: Option<Probe>,
    /// Where the kubelet sends a probe that names no host.
    pub node_address: Option<IpAddr>,
    pub working_directory: PathBuf,
    pub mounts: Vec<Mount>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub inside: PathBuf,
    /// `None` for a volume that is no `hostPath`.
    pub host: Option<PathBuf>,
    pub read_only: bool,
}

impl Program {
    /// Resolves `path` against the program's working directory, without following symlinks.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        let mut absolute = PathBuf::from("/");
        for part in self.working_directory.join(path).components() {
            match part {
                Part::Normal(name) => absolute.push(name),
                Part::ParentDir => _ = absolute.pop(),
                _ => {}
            }
        }
        absolute
    }

    /// The innermost mount that contains `inside`, an absolute path in the container.
    pub fn mount_of(&self, inside: &Path) -> Option<&Mount> {
        let holders = self.mounts.iter().filter(|mount| inside.starts_with(&mount.inside));
        holders.max_by_key(|mount| mount.inside.components().count())
    }

    /// Maps a path in the container to the host. `None` if it is in no `hostPath` volume.
    pub fn host_path(&self, inside: &Path) -> Option<PathBuf> {
        let mount = self.mount_of(inside)?;
        let rest = inside.strip_prefix(&mount.inside).ok()?;
        Some(mount.host.as_ref()?.components().chain(rest.components()).collect())
    }

    /// Where the file that a flag names is on the host.
    pub fn file_of(&self, flag: &str) -> Option<PathBuf> {
        self.host_path(&self.absolute(self.flags.value(flag)?))
    }
}
