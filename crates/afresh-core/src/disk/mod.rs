//! System calls on real paths: ones whose symlinks the caller has already resolved.

mod access;
#[cfg(target_os = "linux")]
mod events;
#[cfg(target_os = "linux")]
mod reads;
mod root;
mod stamp;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Result;

pub use access::{Access, Permissions};
#[cfg(target_os = "linux")]
pub(crate) use events::for_each_event;
#[cfg(target_os = "linux")]
pub use reads::{Reads, discount_reads_during, open_as_own};
pub use root::Root;
pub(crate) use stamp::Stamp;

/// The file system as one set sees it.
#[derive(Clone)]
pub(crate) struct Disk {
    root: Option<Root>,
    start: PathBuf,
}

impl Disk {
    pub fn new(root: Option<Root>) -> Self {
        // Resolve the working directory now, so that a later `chdir` has no effect. Fall back on
        // "." if its absolute path is not accessible to us.
        let start = match root {
            Some(_) => "/".into(),
            None => std::env::current_dir().ok().filter(|dir| dir.exists()).unwrap_or(".".into()),
        };
        Self { root, start }
    }

    /// Where relative paths begin.
    pub fn start(&self) -> &Path {
        &self.start
    }

    pub fn root(&self) -> Option<&Root> {
        self.root.as_ref()
    }

    pub fn stat(&self, path: &Path) -> Result<Stamp> {
        let follow = self.root.is_none() && is_magic_link(path);
        let flags = if follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let (base, path) = self.locate(path);
        rustix::fs::statat(base, path, flags).map(Stamp::from)
    }

    pub fn read_link(&self, path: &Path) -> Result<PathBuf> {
        let (base, path) = self.locate(path);
        let target = rustix::fs::readlinkat(base, path, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// The names in a directory that `wanted` accepts, sorted. Stops after `limit` of them.
    pub fn list(
        &self,
        path: &Path,
        wanted: fn(&OsStr) -> bool,
        limit: usize,
    ) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.open_with(path, OFlags::DIRECTORY)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if wanted(name) {
                names.push(name.to_owned());
            }
            if names.len() == limit {
                break;
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Does not block, even if a FIFO has just taken the file's place.
    ///
    /// `expected` is what a `stat` has found there.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn open(&self, path: &Path, expected: Stamp) -> Result<(fs::File, Stamp)> {
        let open = || self.open_with(path, OFlags::NONBLOCK | OFlags::NOCTTY);
        #[cfg(target_os = "linux")]
        let open = || reads::as_own(expected.identity, open);
        let file = open()?;
        let stamp = Stamp::from(rustix::fs::fstat(&file)?);
        // A truncation is visible before its event is queued. This seek waits for the inode's lock,
        // so that the event is in the queue by the time the caller checks for writers.
        #[cfg(target_os = "linux")]
        if stamp.size == 0 && rustix::fs::seek(&file, rustix::fs::SeekFrom::Data(0)).is_ok() {
            rustix::fs::seek(&file, rustix::fs::SeekFrom::Start(0))?;
        }
        Ok((file.into(), stamp))
    }

    /// Whether something is mounted on exactly this path. Kernels before 5.8 do not tell.
    #[cfg(target_os = "linux")]
    pub fn is_mount_point(&self, path: &Path) -> bool {
        use rustix::fs::{StatxAttributes, StatxFlags, statx};
        let (base, path) = self.locate(path);
        statx(base, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
            .is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn is_mount_point(&self, _path: &Path) -> bool {
        false
    }

    /// The file's mode and owners. With an ACL, the group bits are a mask and may overstate the
    /// group's rights, so they are limited to the rights of others.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn access(&self, path: &Path, stamp: Stamp) -> Access {
        let access = stamp.access;
        #[cfg(target_os = "linux")]
        if access.mode >> 3 & !access.mode & 0o7 != 0
            && rustix::fs::getxattr(
                &*self.reachable(path),
                "system.posix_acl_access",
                &mut [0u8; 0],
            )
            .is_ok()
        {
            return Access { mode: access.mode & (0o707 | access.mode << 3 & 0o070), ..access };
        }
        access
    }

    /// The path for a system call that takes no directory descriptor.
    #[cfg(target_os = "linux")]
    pub fn reachable<'a>(&self, path: &'a Path) -> std::borrow::Cow<'a, Path> {
        use std::os::fd::AsRawFd;
        if self.root.is_none() {
            return path.into();
        }
        let (base, path) = self.locate(path);
        Path::new(&format!("/proc/self/fd/{}", base.as_raw_fd())).join(path).into()
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let (base, path) = self.locate(path);
        let flags = flags | OFlags::RDONLY | OFlags::CLOEXEC;
        // The root's owner could swap a directory for a symlink that leads out into our own files.
        #[cfg(target_os = "linux")]
        if self.root.is_some() {
            use rustix::fs::{ResolveFlags, openat2};
            use rustix::io::Errno;
            match openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
                // An old kernel, or a seccomp profile from before the call existed.
                Err(Errno::NOSYS | Errno::PERM) => {}
                result => return result,
            }
        }
        rustix::fs::openat(base, path, flags, Mode::empty())
    }

    fn locate<'a>(&self, path: &'a Path) -> (BorrowedFd<'_>, &'a Path) {
        let Some(root) = &self.root else { return (CWD, path) };
        let inside = path.strip_prefix("/").unwrap_or(path);
        let inside = if inside.as_os_str().is_empty() { Path::new(".") } else { inside };
        (root.directory.as_fd(), inside)
    }
}

/// Whether `path` is a `/proc` magic link. Only the kernel can follow these: `readlink` does not
/// give a usable target.
fn is_magic_link(path: &Path) -> bool {
    let Some(rest) = path.as_os_str().as_bytes().strip_prefix(b"/proc/") else { return false };
    let parts: Vec<&[u8]> = rest.split(|&byte| byte == b'/').collect();
    matches!(parts[..], [_, b"root" | b"cwd"] | [_, b"fd", _])
}
