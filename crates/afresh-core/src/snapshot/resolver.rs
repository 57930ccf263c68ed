//! Resolves paths one component at a time, and remembers each component (a hop).

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::names::KUBELET_LINK;
use super::registrar::{Interest, WatchRegistrar};
use crate::disk::{Disk, Permissions, Stamp};

pub(super) const MAX_HOPS: u8 = 40;

/// Caches every directory, symlink and file that a scan resolves. Each is examined once, so two
/// paths through one symlink see the same target.
#[derive(Default)]
pub(super) struct PathResolver {
    hops: HashMap<PathBuf, Result<Hop, Errno>>,
}

impl PathResolver {
    /// Follows `path` from the directory `from`, as the kernel would.
    pub fn resolve(
        &mut self,
        disk: &Disk,
        registrar: &mut dyn WatchRegistrar,
        from: &ResolvedPath,
        path: &Path,
    ) -> Result<(ResolvedPath, Stamp), Errno> {
        if path.as_os_str().is_empty() {
            return Err(Errno::NOENT);
        }
        let mut resolved = from.clone();
        self.walk(disk, registrar, &mut resolved, path, &mut 0)?;
        let stamp = self.visit(disk, registrar, &resolved.real)?.stamp;
        Ok((resolved, stamp))
    }

    pub fn has_visited(&self, real: &Path) -> bool {
        self.hops.contains_key(real)
    }

    /// The permissions of a file and its ancestors. The path must have been resolved already.
    pub fn permissions(&self, disk: &Disk, real: &Path, stamp: Stamp) -> Permissions {
        let directories = real.ancestors().skip(1).filter_map(|directory| {
            let stamp = self.hops.get(directory)?.as_ref().ok()?.stamp;
            (stamp.access.mode & 0o011 != 0o011).then(|| disk.access(directory, stamp))
        });
        Permissions { file: disk.access(real, stamp), directories: directories.collect() }
    }

    /// The first hop that has changed since it was resolved. Writes to a file that `is_busy` are
    /// ignored.
    pub fn moved(&self, disk: &Disk, is_busy: impl Fn(&Path) -> bool) -> Option<&Path> {
        let is_unmodified = |real: &Path, hop: &Result<Hop, Errno>| match (hop, disk.stat(real)) {
            (Ok(Hop { stamp, target: Some(target) }), Ok(now)) => {
                *stamp == now && disk.read_link(real).as_ref() == Ok(target)
            }
            (Ok(Hop { stamp, .. }), Ok(now)) => {
                *stamp == now
                    || (stamp.identity, stamp.kind) == (now.identity, now.kind)
                        && (now.kind != FileType::RegularFile || is_busy(real))
            }
            (Err(before), Err(now)) => *before == now,
            (Err(_), Ok(now)) => now.kind == FileType::Symlink && disk.read_link(real).is_err(),
            (Ok(_), Err(_)) => false,
        };
        self.hops
            .iter()
            .find(|(real, hop)| !is_unmodified(real, hop))
            .map(|(real, _)| real.as_path())
    }

    /// Whether resolving again would give the same paths and times. Hops that `skips` accepts are
    /// not examined.
    pub fn is_unchanged(&self, disk: &Disk, skips: impl Fn(&Path, FileType) -> bool) -> bool {
        self.hops.iter().all(|(real, hop)| match hop {
            Err(errno) => disk.stat(real) == Err(*errno),
            Ok(hop) if skips(real, hop.stamp.kind) => true,
            Ok(Hop { stamp, target }) => {
                disk.stat(real).is_ok_and(|now| now == *stamp || now.only_members_differ(stamp))
                    && (target.is_none() || disk.read_link(real).ok() == *target)
            }
        })
    }

    fn walk(
        &mut self,
        disk: &Disk,
        registrar: &mut dyn WatchRegistrar,
        resolved: &mut ResolvedPath,
        path: &Path,
        links: &mut u8,
    ) -> Result<(), Errno> {
        for component in path.components() {
            match component {
                Component::RootDir => resolved.real = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::ParentDir if resolved.real.file_name().is_some() => {
                    _ = resolved.real.pop()
                }
                Component::ParentDir if resolved.real.is_relative() => resolved.real.push(".."),
                Component::ParentDir => {}
                Component::Normal(name) => {
                    let parent = self.hops.get(&resolved.real).and_then(|hop| hop.as_ref().ok());
                    let parent = parent.map(|hop| hop.stamp);
                    resolved.real.push(name);
                    let Hop { stamp, target } = self.visit(disk, registrar, &resolved.real)?;
                    if let Some(moved) = stamp.moved_into(parent.as_ref()) {
                        resolved.relinked = resolved.relinked.max(moved);
                    }
                    let Some(target) = target else { continue };
                    *links += 1;
                    if *links > MAX_HOPS {
                        return Err(Errno::LOOP);
                    }
                    resolved.real.pop();
                    resolved.relinked = resolved.relinked.max(stamp.modified());
                    resolved.is_committed |= name == KUBELET_LINK;
                    self.walk(disk, registrar, resolved, &target, links)?;
                }
            }
        }
        Ok(())
    }

    /// Examines and watches one hop. [`PathResolver::moved`] catches a change between the two
    /// steps.
    fn visit(
        &mut self,
        disk: &Disk,
        registrar: &mut dyn WatchRegistrar,
        real: &Path,
    ) -> Result<Hop, Errno> {
        if let Some(hop) = self.hops.get(real) {
            return hop.clone();
        }
        let hop = disk.stat(real).and_then(|stamp| {
            let is_link = stamp.kind == FileType::Symlink;
            Ok(Hop { stamp, target: is_link.then(|| disk.read_link(real)).transpose()? })
        });
        // Watching a directory itself, and not its parent, keeps a busy /tmp from waking us.
        let is_directory = matches!(&hop, Ok(hop) if hop.stamp.kind == FileType::Directory);
        if !(is_directory && registrar.watch(disk, real, Interest::Ancestor)) {
            registrar.watch(disk, real, Interest::Name);
        }
        self.hops.insert(real.to_owned(), hop.clone());
        hop
    }
}

/// A path with its symlinks resolved.
#[derive(Clone)]
pub(super) struct ResolvedPath {
    /// Free of symlinks.
    pub real: PathBuf,
    /// The latest time that a symlink on the path was created, or a directory on it renamed.
    pub relinked: SystemTime,
    /// The path goes through the kubelet's `..data` symlink.
    pub is_committed: bool,
}

impl ResolvedPath {
    pub fn top() -> Self {
        Self { real: ".".into(), relinked: SystemTime::UNIX_EPOCH, is_committed: false }
    }

    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        Self { real: self.real.join(name), ..*self }
    }
}

#[derive(Clone)]
struct Hop {
    stamp: Stamp,
    target: Option<PathBuf>,
}
