//! Finds watched files on a `subPath` mount, which the kubelet never updates.
//!
//! Any other mount of a single file gets a warning when the file is read.

use std::collections::HashMap;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use afresh_engine::blocking::Call;
use afresh_engine::process::mountinfo::{self, Mount};
use afresh_rules::Finding;
use rustix::fs::{Mode, OFlags, ResolveFlags};

/// A repeatable search. It keeps each path's blocking call, which may hang.
#[derive(Default)]
pub struct Search(HashMap<PathBuf, Call<Option<PathBuf>>>);

impl Search {
    /// Checks `paths` in the mount table of `pid`, or in our own.
    pub async fn findings(
        &mut self,
        paths: impl Iterator<Item = &Path>,
        pid: Option<u32>,
    ) -> Vec<Finding> {
        let mounts = mountinfo::read(pid);
        // Most machines have no `subPath` mount. Then no path needs to be resolved.
        if mounts.iter().all(|mount| sub_path(mount).is_none()) {
            return Vec::new();
        }
        let mut findings = Vec::new();
        for path in paths {
            // The mount table is open to everyone, even where the files are not.
            let real = self.follow(path, pid).await.or_else(|| match pid {
                Some(_) => Some(Path::new("/").join(path)),
                None => std::path::absolute(path).ok(),
            });
            for mount in real.iter().flat_map(|path| affecting(path, &mounts)) {
                findings.extend(finding(mount).filter(|finding| !findings.contains(finding)));
            }
        }
        findings
    }

    /// `path` with no symlink in it. Its file system may hang.
    async fn follow(&mut self, path: &Path, pid: Option<u32>) -> Option<PathBuf> {
        let asked = path.to_owned();
        let work = move || match pid {
            Some(pid) => resolve_in(&format!("/proc/{pid}/root"), &asked),
            None => fs::canonicalize(asked).ok(),
        };
        self.0.entry(path.to_owned()).or_default().run(c"real-path", RESOLVE_TIMEOUT, work).await?
    }
}

/// The mount that `path` is on, and the mounts below it. Of several at one mount point, only the
/// last is visible.
fn affecting<'a>(path: &Path, mounts: &'a [Mount]) -> Vec<&'a Mount> {
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.point));
    let mut found = Vec::from_iter(above.max_by_key(|mount| mount.point.as_os_str().len()));
    for mount in mounts.iter().rev().filter(|mount| mount.point.starts_with(path)) {
        if found.iter().all(|seen| seen.point != mount.point) {
            found.push(mount);
        }
    }
    found
}

fn finding(mount: &Mount) -> Option<Finding> {
    Some(Finding::Broken(format!(
        "{} is a subPath mount, which the kubelet never updates; remove `subPath: {}` from \
             its volumeMounts entry, and mount the whole volume as a directory",
        mount.point.display(),
        sub_path(mount)?.display()
    )))
}

/// The part below one of the kubelet's generations, `..2026_01_31_12_00_00.123456789`.
fn sub_path(mount: &Mount) -> Option<&Path> {
    let mut rest = mount.source.components();
    rest.find(|part| {
        let stamp = part.as_os_str().to_str().and_then(|name| name.strip_prefix(".."));
        stamp.is_some_and(|stamp| {
            stamp.matches('_').count() == 5 && stamp.starts_with(|c: char| c.is_ascii_digit())
        })
    })?;
    Some(rest.as_path())
}

/// `path` with no symlink left in it, as a process with this root would name it.
fn resolve_in(root: &str, path: &Path) -> Option<PathBuf> {
    // Nothing is opened for reading, so a FIFO or a device is harmless.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(root, flags, Mode::empty()).ok()?;
    let file =
        rustix::fs::openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
    // The links show a chroot's files under its directory, so strip that prefix.
    Some(Path::new("/").join(path_of(&file)?.strip_prefix(path_of(&root)?).ok()?))
}

fn path_of(fd: &OwnedFd) -> Option<PathBuf> {
    let link = fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).ok()?;
    let undeleted = link.to_str().and_then(|link| link.strip_suffix(" (deleted)"));
    Some(undeleted.map_or_else(|| link.clone(), PathBuf::from))
}

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = r"1 0 0:50 / / rw - overlay overlay rw
2 1 0:51 / /etc/whole ro - tmpfs tmpfs rw
3 1 0:52 /..2026_01_31_12_00_00.12345/tls.crt//deleted /etc/tls/tls.crt ro - tmpfs tmpfs rw
4 1 8:1 /pods/1/volumes/kubernetes.io~configmap/c/..2026_01_31_12_00_00.6/a/b /my\040app ro - ext4 sda rw
5 4 0:53 / /my\040app/covered ro - tmpfs tmpfs rw
6 1 8:1 /pods/1/etc-hosts /etc/hosts rw - ext4 sda rw
";

    fn check(path: &str) -> Vec<Finding> {
        let mounts = mountinfo::parse(TABLE.as_bytes());
        affecting(Path::new(path), &mounts).into_iter().filter_map(finding).collect()
    }

    #[test]
    fn a_sub_path_is_found_at_above_and_below_a_path() {
        for (path, line) in [
            ("/etc/tls/tls.crt", "`subPath: tls.crt`"),
            ("/etc/tls", "`subPath: tls.crt`"),
            ("/my app/inner.conf", "`subPath: a/b`"),
        ] {
            let found = check(path);
            assert!(matches!(&found[..], [Finding::Broken(it)] if it.contains(line)), "{found:?}");
        }
    }

    #[test]
    fn other_mounts_pass() {
        for path in
            ["/etc/whole/..2026_01_31_12_00_00.1/x", "/my app/covered/x", "/etc/hosts", "/etc/tl"]
        {
            assert_eq!(check(path), [], "{path}");
        }
    }
}
