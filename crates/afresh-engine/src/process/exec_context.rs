//! The user, namespaces and environment of a process, so that a command can impersonate it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::thread::{CapabilitySet, capabilities};

use super::procfs::Status;
use super::sys::{Identity, Namespaces};

pub struct ExecContext {
    pub user: User,
    pub namespaces: Arc<Namespaces>,
    /// As a path in its mount namespace.
    pub root: PathBuf,
    /// The working directory. This and `executable` are paths as the process sees them.
    pub directory: PathBuf,
    pub executable: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
    /// The path at which afresh can open `root`.
    root_link: PathBuf,
}

#[derive(PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub capabilities: CapabilitySet,
}

impl ExecContext {
    /// Needs ptrace access to the process. The error completes a sentence that starts "process N".
    pub fn of(pid: u32) -> Result<Self, String> {
        let closed = |error: io::Error| {
            match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "may not be read by afresh, which has to run as its user, or as root with CAP_SYS_PTRACE"
                    .to_owned()
            }
            _ => format!("cannot be read in /proc: {error}"),
        }
        };
        let link = |name| fs::read_link(format!("/proc/{pid}/{name}")).map_err(closed);
        let mut user = User::of(pid).ok_or("has exited")?;
        let starter = unprivileged_starter(pid).map_err(closed)?;
        let root = link("root")?;
        let inside = |path: PathBuf| {
            // After an upgrade, the path leads to the new version.
            let bytes = path.as_os_str().as_bytes();
            let path = Path::new(OsStr::from_bytes(bytes.strip_suffix(DELETED).unwrap_or(bytes)));
            Path::new("/").join(path.strip_prefix(&root).unwrap_or(path))
        };
        let (directory, executable) = (inside(link("cwd")?), inside(link("exe")?));
        let variables = variables(&fs::read(format!("/proc/{pid}/environ")).map_err(closed)?);
        let mut namespaces = other_namespaces(pid).map_err(closed)?;
        // A `setuid` or `exec` meanwhile could pair one program's rights with another's executable.
        let is_same = User::of(pid).as_ref() == Some(&user)
            && unprivileged_starter(pid).ok() == Some(starter);
        ensure!(is_same, "was just changing its user or its program");
        // Whoever started a set-user-ID program chose its name, its arguments and its environment.
        if let Some(starter) = starter {
            ensure!(starter == (user.uid, user.gid), "is a set-user-ID or set-group-ID program");
            user.capabilities = CapabilitySet::empty();
        }
        if !capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::SYS_ADMIN)) {
            ensure!(
                namespaces.mounts.is_none() && namespaces.users.is_none(),
                "has its own mounts, which afresh can enter only as root with CAP_SYS_ADMIN"
            );
            namespaces = Namespaces::default();
        }
        let root_link = format!("/proc/{pid}/root").into();
        Ok(Self {
            user,
            namespaces: namespaces.into(),
            root,
            directory,
            executable,
            variables,
            root_link,
        })
    }

    /// The context that `program` would have if afresh started it.
    pub fn of_command(program: &OsStr) -> Option<Self> {
        let mut own = Self::of(std::process::id()).ok()?;
        own.executable = PathBuf::new();
        own.executable = own.find(program)?;
        Some(own)
    }

    /// Whether a path may name a different file for the process than for afresh.
    pub fn has_own_mounts_or_root(&self) -> bool {
        self.namespaces.mounts.is_some() || self.root != Path::new("/")
    }

    pub(super) fn identity(&self) -> Identity<'_> {
        let Self { user, root, directory, namespaces, .. } = self;
        let User { uid, gid, ref groups, capabilities } = *user;
        Identity { uid, gid, groups, capabilities, root, directory, namespaces: namespaces.clone() }
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
    }

    /// A program beside its executable, on its `PATH`, or in a usual place. This blocks.
    pub fn find(&self, program: &OsStr) -> Option<PathBuf> {
        if program.as_bytes().contains(&b'/') {
            return Some(self.directory.join(program)).filter(|path| self.has(path));
        }
        let path = std::env::split_paths(self.variable("PATH").unwrap_or_default());
        let beside = self.executable.parent().map(Path::to_owned);
        let places = path.chain(beside).chain(USUAL_PLACES.map(PathBuf::from));
        let places = places.filter(|place| place.is_absolute());
        places.map(|place| place.join(program)).find(|path| self.has(path))
    }

    /// Whether `path` exists for the process. This blocks.
    pub fn has(&self, path: &Path) -> bool {
        open_below(&self.root_link, &self.directory.join(path), OFlags::empty()).is_ok()
    }
}

impl User {
    /// Needs no privilege.
    pub fn of(pid: u32) -> Option<Self> {
        let status = Status::read(pid)?;
        Some(Self {
            uid: *status.ids("Uid")?.get(EFFECTIVE)?,
            gid: *status.ids("Gid")?.get(EFFECTIVE)?,
            groups: status.ids("Groups")?,
            capabilities: CapabilitySet::from_bits_retain(status.mask("CapEff")?),
        })
    }
}

fn other_namespaces(pid: u32) -> io::Result<Namespaces> {
    let other = |kind| {
        // A kernel may be built without some kind.
        let Ok(own) = fs::metadata(format!("/proc/self/ns/{kind}")) else { return Ok(None) };
        let namespace = File::open(format!("/proc/{pid}/ns/{kind}"))?;
        io::Result::Ok((namespace.metadata()?.ino() != own.ino()).then_some(namespace))
    };
    let others = [other("net")?, other("ipc")?, other("uts")?].into_iter().flatten().collect();
    Ok(Namespaces { mounts: other("mnt")?, pids: other("pid")?, users: other("user")?, others })
}

/// Opens an `O_PATH` handle on a file as `pid` sees it. Links cannot escape its root. This blocks.
pub fn open_as(pid: u32, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let root = PathBuf::from(format!("/proc/{pid}/root"));
    // For a process in a chroot, both links give paths in our own root.
    let directory = fs::read_link(format!("/proc/{pid}/cwd"))?;
    let directory = directory.strip_prefix(fs::read_link(&root)?).unwrap_or(&directory);
    open_below(&root, &Path::new("/").join(directory).join(path), flags)
}

fn open_below(root: &Path, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let handle = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(root, handle, Mode::empty())?;
    match rustix::fs::openat2(&root, path, handle | flags, Mode::empty(), ResolveFlags::IN_ROOT) {
        // Before Linux 5.6 this is safe only in our own root.
        Err(rustix::io::Errno::NOSYS) if is_own_root(&root) => {
            Ok(rustix::fs::open(path, handle | flags, Mode::empty())?)
        }
        other => Ok(other?),
    }
}

fn is_own_root(root: &OwnedFd) -> bool {
    let identity = |it: rustix::fs::Stat| (it.st_dev, it.st_ino);
    rustix::fs::fstat(root).map(identity) == rustix::fs::stat("/").map(identity)
}

/// The real user and group that started the process, if the `exec` raised its privileges.
fn unprivileged_starter(pid: u32) -> io::Result<Option<(u32, u32)>> {
    let vector = fs::read(format!("/proc/{pid}/auxv"))?;
    let word = |bytes: &[u8]| libc::c_ulong::from_ne_bytes(bytes.try_into().unwrap_or_default());
    let words = Vec::from_iter(vector.chunks_exact(size_of::<libc::c_ulong>()).map(word));
    let value = |key| words.chunks_exact(2).find(|it| it[0] == key).map(|it| it[1] as u32);
    match (value(libc::AT_SECURE), value(libc::AT_UID).zip(value(libc::AT_GID))) {
        (Some(secure), Some(starter)) => Ok((secure != 0).then_some(starter)),
        // For example a 32-bit program, read by a 64-bit afresh.
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Skips malformed entries: a process that sets its title overwrites part of this block.
fn variables(block: &[u8]) -> Vec<(OsString, OsString)> {
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        let is_name = !name.is_empty() && !name.contains(&b' ');
        is_name.then(|| (OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    block.split(|&byte| byte == 0).filter_map(variable).collect()
}

const EFFECTIVE: usize = 1;
const DELETED: &[u8] = b" (deleted)";
const USUAL_PLACES: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
