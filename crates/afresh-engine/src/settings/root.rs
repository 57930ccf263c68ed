//! Reads files as another process sees them, and trusts nothing that it finds there.
//!
//! Paths are walked by hand. That keeps links inside the root on any kernel, opens no device, and
//! shows when each link on the way was changed.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;
use zeroize::Zeroizing;

/// A root directory, and the remaining budget for reading in it.
pub struct Root {
    directory: File,
    steps_left: Cell<u64>,
    bytes_left: Cell<u64>,
}

/// A file or directory that was found, and not opened for reading.
pub struct Node {
    handle: File,
    pub metadata: Metadata,
    /// When the file, or a link or directory on the way to it, last changed.
    pub changed: SystemTime,
}

impl Root {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let directory = handle(CWD, path.as_ref().as_os_str(), OFlags::DIRECTORY)?;
        Ok(Self { directory, steps_left: MOST_STEPS.into(), bytes_left: MOST_BYTES.into() })
    }

    pub fn find(&self, path: &Path) -> io::Result<Node> {
        let mut ahead: Vec<OsString> = steps(path).collect();
        let mut behind: Vec<File> = Vec::new();
        let (mut changed, mut links) = (SystemTime::UNIX_EPOCH, 0);
        while let Some(step) = ahead.pop() {
            spend(&self.steps_left, 1)?;
            if step == ".." {
                behind.pop();
                continue;
            }
            let next = handle(behind.last().unwrap_or(&self.directory), &step, OFlags::NOFOLLOW)?;
            let metadata = next.metadata()?;
            // A new entry sets both times of a directory. A rename of the directory sets only one.
            if !metadata.is_dir() || metadata.modified()? != change_time(&metadata) {
                changed = changed.max(change_time(&metadata));
            }
            links += usize::from(metadata.is_symlink());
            if links > MOST_LINKS || behind.len() > DEEPEST {
                return Err(Errno::LOOP.into());
            }
            if !metadata.is_symlink() {
                behind.push(next);
                continue;
            }
            let target = OsString::from_vec(readlinkat(&next, "", Vec::new())?.into_bytes());
            if Path::new(&target).is_absolute() {
                behind.clear();
            }
            ahead.extend(steps(target.as_ref()));
        }
        let handle = behind.pop().map_or_else(|| self.directory.try_clone(), Ok)?;
        Ok(Node { metadata: handle.metadata()?, handle, changed })
    }

    /// The file may hold a key or a password, so the bytes are wiped after use.
    pub fn read(&self, node: &Node) -> io::Result<Zeroizing<Vec<u8>>> {
        let size = node.metadata.len();
        if !node.metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        } else if size > LARGEST {
            return Err(ErrorKind::FileTooLarge.into());
        }
        spend(&self.bytes_left, size)?;
        let mut bytes = Zeroizing::new(Vec::with_capacity(size as usize));
        // Skip files of size 0 such as /proc/kmsg, where a read would block or consume data.
        if size > 0 {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(node.reachable(), flags, Mode::empty())?);
            file.take(size).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// The paths in a directory, sorted, without hidden files.
    pub fn list(&self, directory: &Path) -> Vec<PathBuf> {
        let entries = self.find(directory).and_then(|node| node.reachable().read_dir());
        let names = entries.into_iter().flatten().map_while(Result::ok).map(|it| it.file_name());
        let names = names.take_while(|_| spend(&self.steps_left, 1).is_ok());
        let shown = names.filter(|name| !name.as_bytes().starts_with(b"."));
        let mut paths = Vec::from_iter(shown.map(|name| directory.join(name)));
        paths.sort();
        paths
    }

    /// The paths that a pattern stands for. One with no wildcard stands for itself.
    pub fn expand(&self, pattern: &Path) -> Vec<PathBuf> {
        let is_wild = |text: &&str| text.contains(['*', '?', '[']);
        if pattern.to_str().filter(is_wild).is_none() || self.find(pattern).is_ok() {
            return vec![pattern.to_owned()];
        }
        let mut paths = vec![PathBuf::new()];
        for part in pattern {
            let wild = part.to_str().filter(is_wild);
            match wild.and_then(|part| glob::Pattern::new(part).ok()) {
                None => paths.iter_mut().for_each(|path| path.push(part)),
                Some(wild) => {
                    paths = paths.iter().flat_map(|path| self.list(path)).collect();
                    paths.retain(|it| {
                        it.file_name().is_some_and(|it| wild.matches_path(it.as_ref()))
                    });
                }
            }
        }
        paths
    }

    /// `path` without `.` and `..`, unless a link gives that another meaning.
    pub fn tidy(&self, path: &Path) -> PathBuf {
        let mut tidy = PathBuf::new();
        for part in path.components() {
            match part {
                Component::ParentDir => _ = tidy.pop(),
                part => tidy.push(part),
            }
        }
        let identity = |path| self.find(path).map(|node| node.identity()).ok();
        if tidy == path || identity(&tidy) == identity(path) { tidy } else { path.to_owned() }
    }

    /// Whether something was left unread because of the limits.
    pub fn is_exhausted(&self) -> bool {
        self.steps_left.get() == 0 || self.bytes_left.get() == 0
    }
}

impl Node {
    pub fn identity(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }

    /// A path to this same file, even if it has been renamed or replaced.
    fn reachable(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }
}

/// As `tls.crt.bak`, `tls-old.crt`, `site.conf.dpkg-dist`, `tls.crt.20260101` or `site.conf~`.
pub fn is_backup(path: &Path) -> bool {
    const MARKS: [&str; 13] = [
        "bak", "backup", "old", "orig", "save", "prev", "previous", "tmp", "dpkg", "ucf", "rpmnew",
        "rpmsave", "disabled",
    ];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_marked = name.split(['.', '-', '_']).skip(1).collect::<Vec<_>>();
    let is_marked = is_marked.iter().rev().take(2).any(|part| MARKS.contains(part));
    let is_dated = name.rsplit_once('.').is_some_and(|(stem, last)| {
        last.starts_with(|c: char| c.is_ascii_digit())
            && [".pem", ".crt", ".key", ".conf", ".cfg"].iter().any(|end| stem.ends_with(end))
    });
    is_marked || is_dated || name.ends_with('~')
}

/// In reverse, to be popped.
fn steps(path: &Path) -> impl Iterator<Item = OsString> {
    let real = path.components().filter(|it| !matches!(it, Component::RootDir | Component::CurDir));
    real.rev().map(|it| it.as_os_str().to_owned())
}

fn handle(directory: impl AsFd, name: &OsStr, flags: OFlags) -> io::Result<File> {
    Ok(openat(directory, name, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The ctime. Unlike the mtime, `cp -p` and `touch` cannot set it back.
fn change_time(metadata: &Metadata) -> SystemTime {
    let since = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    SystemTime::UNIX_EPOCH + since
}

fn spend(left: &Cell<u64>, cost: u64) -> io::Result<()> {
    let before = left.replace(left.get().saturating_sub(cost));
    if before < cost { Err(ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
}

const LARGEST: u64 = 4 << 20;
const MOST_BYTES: u64 = 64 << 20;
/// Parts of paths and entries of directories: enough for some thousands of virtual hosts.
const MOST_STEPS: u64 = 200_000;
const MOST_LINKS: usize = 40;
const DEEPEST: usize = 64;
