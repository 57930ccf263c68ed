//! All of afresh's `unsafe` code: what happens between `fork` and `exec`, and a few raw calls.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::fs::File;
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, ptr};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_bind_recursive, mount_change,
    move_mount, open_tree,
};
use rustix::process::{
    DumpableBehavior, Gid, Pid, Uid, chdir, chroot, getegid, geteuid, getgroups,
    set_dumpable_behavior,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags, unshare_unsafe};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// What a wrapped program gets from us, beside our environment and standard streams.
pub struct Inheritance<'a> {
    /// These override our own variables. `None` unsets one.
    pub variables: &'a BTreeMap<OsString, Option<OsString>>,
    pub listeners: &'a [TcpListener],
    pub notify_socket: Option<&'a str>,
    /// The service manager's watchdog is on, and the program may feed it.
    pub has_watchdog: bool,
    /// Signals that the program ignores from the start.
    pub ignored: &'a [i32],
    /// The program starts in the foreground of this terminal.
    pub foreground: Option<BorrowedFd<'a>>,
}

/// Starts `argv` as the leader of a new process group, and gives its PID.
pub fn spawn_wrapped(argv: &[OsString], inheritance: &Inheritance<'_>) -> io::Result<u32> {
    let count = inheritance.listeners.len();
    // Sockets that afresh itself inherited stay open, so the child gets them too.
    let has_sockets = count > 0 || is_activated();
    let mut variables: Vec<(OsString, OsString)> = env::vars_os().collect();
    variables.retain(|(name, _)| !inheritance.variables.contains_key(name));
    variables.extend(
        inheritance
            .variables
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?))),
    );
    let mut set = |name: &str, value: Option<String>| {
        variables.retain(|(other, _)| other != name);
        variables.extend(value.map(|value| (name.into(), value.into())));
    };
    if let Some(socket) = inheritance.notify_socket {
        set("NOTIFY_SOCKET", Some(socket.to_owned()));
    }
    if count > 0 {
        set("LISTEN_FDS", Some(count.to_string()));
        set("LISTEN_FDNAMES", None);
    }
    if has_sockets {
        set("LISTEN_PID", None);
        // This names the process too. Without it, only `LISTEN_PID` is checked.
        set("LISTEN_PIDFDID", None);
    }
    if inheritance.has_watchdog {
        set("WATCHDOG_PID", None);
    }
    let named = [(has_sockets, "LISTEN_PID"), (inheritance.has_watchdog, "WATCHDOG_PID")];
    let variables = variables.iter().map(|(name, value)| [&**name, &**value].join(OsStr::new("=")));
    let (arguments, mut environment) =
        (CStringArray::new(argv.iter().cloned())?, CStringArray::new(variables)?);

    // Duplicate the sockets above their final numbers, so that no `dup2` overwrites another.
    let floor = FIRST_SOCKET + count as RawFd;
    let sockets =
        inheritance.listeners.iter().map(|socket| rustix::io::fcntl_dupfd_cloexec(socket, floor));
    let sockets: Vec<OwnedFd> = sockets.collect::<Result<_, _>>()?;
    let terminal = inheritance.foreground.map(|terminal| terminal.as_raw_fd());

    let ignored = inheritance.ignored.to_vec();
    let become_program = move || {
        // Only the child knows its PID, so it completes the environment and calls exec itself.
        let mut entries = [[0u8; 32]; SPARE];
        for ((_, name), entry) in named.iter().filter(|(is_set, _)| *is_set).zip(&mut entries) {
            write!(&mut entry[..], "{name}={}", std::process::id())?;
            environment.fill_spare(entry.as_ptr().cast());
        }
        // SAFETY: the descriptors are open, and both pointer lists end in a null pointer and point
        // into strings that outlive the call.
        unsafe {
            if let Some(terminal) = terminal {
                libc::tcsetpgrp(terminal, libc::getpid());
            }
            libc::signal(libc::SIGTTOU, libc::SIG_DFL);
            for &signal in &ignored {
                libc::signal(signal, libc::SIG_IGN);
            }
            for (place, socket) in (FIRST_SOCKET..).zip(&sockets) {
                if libc::dup2(socket.as_raw_fd(), place) < 0 {
                    return Err(io::Error::last_os_error());
                }
            }
            libc::execvpe(*arguments.as_ptr(), arguments.as_ptr(), environment.as_ptr());
        }
        Err(io::Error::last_os_error())
    };
    let mut command = Command::new(argv.first().ok_or(io::ErrorKind::InvalidInput)?);
    // SAFETY: the closure allocates nothing and takes no lock, so it is sound after a fork.
    unsafe { command.process_group(0).pre_exec(become_program) };
    Ok(command.spawn()?.id())
}

/// Mounts that only one command sees.
#[derive(Clone)]
pub struct View {
    /// Each directory, and where it appears.
    pub binds: Vec<(PathBuf, PathBuf)>,
    /// Also enter a user namespace, in which the command keeps its user and group.
    pub needs_user_namespace: bool,
}

impl View {
    /// The errno of a spawn that could not set up its view. `exec` never returns this one.
    pub const UNAVAILABLE: i32 = libc::EPROTONOSUPPORT;

    pub fn apply_to(&self, command: &mut Command) -> io::Result<()> {
        let text = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
        let binds = self.binds.iter().map(|(from, to)| Ok((text(from)?, text(to)?)));
        let binds = binds.collect::<io::Result<Vec<_>>>()?;
        let directory = env::current_dir().ok().and_then(|it| text(&it).ok());
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        let maps = [
            (c"/proc/self/setgroups", "deny".to_owned()),
            (c"/proc/self/uid_map", format!("{user} {user} 1")),
            (c"/proc/self/gid_map", format!("{group} {group} 1")),
        ];
        let (flags, maps) = match self.needs_user_namespace {
            true => (UnshareFlags::NEWNS | UnshareFlags::NEWUSER, maps.to_vec()),
            false => (UnshareFlags::NEWNS, Vec::new()),
        };
        let enter = move || -> rustix::io::Result<()> {
            // SAFETY: the flags do not include `CLONE_FILES`, so no thread loses its descriptors.
            unsafe { unshare_unsafe(flags) }?;
            for (file, line) in &maps {
                let file =
                    rustix::fs::open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
                rustix::io::write(file, line.as_bytes())?;
            }
            // Otherwise the mounts would propagate out of the namespace.
            mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
            binds.iter().try_for_each(|(from, to)| mount_bind_recursive(&**from, &**to))?;
            // The working directory may have been mounted over.
            let _ = directory.as_deref().map(chdir);
            Ok(())
        };
        let enter = move || enter().map_err(|_| io::Error::from_raw_os_error(Self::UNAVAILABLE));
        // SAFETY: the closure allocates nothing and takes no lock, so it is sound after a fork.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }
}

/// The namespaces of a process that differ from afresh's own.
#[derive(Default)]
pub struct Namespaces {
    pub mounts: Option<File>,
    pub pids: Option<File>,
    pub users: Option<File>,
    pub others: Vec<File>,
}

/// The credentials, directories and namespaces that [`impersonate`] gives a command.
pub(super) struct Identity<'a> {
    pub uid: u32,
    pub gid: u32,
    pub groups: &'a [u32],
    pub capabilities: CapabilitySet,
    pub root: &'a Path,
    pub directory: &'a Path,
    pub namespaces: Arc<Namespaces>,
}

/// Makes `command` run with `identity`. The caller has to enter the PID namespace.
///
/// Each of `binds` is a directory of ours, and where it appears in a copy of the target's mounts.
/// With `has_view`, any failure is reported as [`View::UNAVAILABLE`].
pub(super) fn impersonate(
    command: &mut Command,
    identity: Identity<'_>,
    binds: &[(&Path, &Path)],
    has_view: bool,
) -> io::Result<()> {
    let text = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
    let binds = binds.iter().map(|(from, to)| Ok((text(from)?, text(to)?, None)));
    let mut binds = binds.collect::<io::Result<Vec<(_, _, Option<OwnedFd>)>>>()?;
    let (root, directory) = (text(identity.root)?, text(identity.directory)?);
    let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
    let groups = Vec::from_iter(identity.groups.iter().copied().map(Gid::from_raw));
    // Only root can change groups. Any other user already has the rights of the same user.
    let is_same =
        uid == geteuid() && (!uid.is_root() || (gid, &groups) == (getegid(), &getgroups()?));
    let wanted = identity.capabilities & NEEDED_BY_VALIDATORS;
    let namespaces = identity.namespaces;

    let mut enter = move || -> rustix::io::Result<()> {
        let join = |it: &File| thread::move_into_link_name_space(it.as_fd(), None);
        // Until the exec this is a copy of afresh, with its keys.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let terminal = rustix::fs::open(c"/dev/tty", flags, Mode::empty());
        // SAFETY: neither call touches memory, and no descriptor is closed before the exec.
        unsafe {
            // The command must not type into our terminal, or use a socket that we inherited.
            if let Ok(terminal) = &terminal {
                libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY);
            }
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
        }
        for (from, _, tree) in &mut binds {
            let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
            *tree = Some(open_tree(CWD, &**from, flags | OpenTreeFlags::AT_RECURSIVE)?);
        }
        namespaces.others.iter().chain(&namespaces.mounts).try_for_each(join)?;
        if !binds.is_empty() {
            // SAFETY: the flags do not include `CLONE_FILES`, so no thread loses its descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
            mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        }
        if root.as_bytes() != b"/" {
            chroot(&*root)?;
        }
        for (_, to, tree) in &binds {
            let (tree, flags) = (tree.as_ref(), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH);
            tree.map(|tree| move_mount(tree, c"", CWD, &**to, flags)).transpose()?;
        }
        chdir(c"/")?;
        if !is_same {
            thread::set_keep_capabilities(true)?;
            thread::set_thread_groups(&groups)?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
        }
        let keep = |set| {
            let sets = CapabilitySets { effective: set, permitted: set, inheritable: set };
            thread::set_capabilities(None, sets)
        };
        if let Some(users) = &namespaces.users {
            let own = thread::capabilities(None)?;
            thread::set_capabilities(None, CapabilitySets { effective: own.permitted, ..own })?;
            join(users)?;
        }
        let kept = wanted & thread::capabilities(None)?.permitted;
        keep(kept)?;
        for capability in kept.iter() {
            // If this fails, a check that needs the capability fails with its own message.
            let _ = thread::configure_capability_in_ambient_set(capability, true);
        }
        // This also keeps root from getting all capabilities back at the exec.
        thread::set_no_new_privs(true)?;
        // A server may have been started in a directory that its user cannot enter.
        let _ = chdir(&*directory);
        Ok(())
    };
    let to_io_error = move |error: rustix::io::Errno| match has_view {
        true => io::Error::from_raw_os_error(View::UNAVAILABLE),
        false => error.into(),
    };
    // SAFETY: the closure allocates nothing and takes no lock, so it is sound after a fork.
    unsafe { command.pre_exec(move || enter().map_err(to_io_error)) };
    Ok(())
}

/// The first socket of `LISTEN_FDS`, if it was meant for this process. Only the first call gets it.
pub fn inherited_listener() -> Option<TcpListener> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    // SAFETY: by the protocol the descriptor is open and ours, and `TAKEN` leaves it one owner.
    (is_activated() && !TAKEN.swap(true, Ordering::Relaxed))
        .then(|| unsafe { TcpListener::from_raw_fd(FIRST_SOCKET) })
}

/// Sends any signal, a real-time one too, to a child that has not been reaped.
pub fn kill(child: u32, signal: i32) {
    if let Ok(pid @ 1..) = i32::try_from(child) {
        // SAFETY: the call touches no memory.
        unsafe { libc::kill(pid, signal) };
    }
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// A static glibc would load the name service modules of whatever image it runs in, and crash in
/// those that were built for another release. Call it before any other thread starts.
pub fn use_built_in_name_lookup() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> i32;
        }
        for (database, services) in
            [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")]
        {
            // SAFETY: both are C strings, and no lookup is under way.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}

pub(super) fn raw_pid(pid: u32) -> io::Result<Pid> {
    Ok(i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?)
}

pub(super) fn await_readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays the same open descriptor until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// The wait status of a process that its parent has reaped. Kernels before 6.15 do not keep it.
pub(super) fn reaped_status(pidfd: &OwnedFd) -> Option<i32> {
    let wanted = u64::from(libc::PIDFD_INFO_EXIT);
    // SAFETY: all zeros are a valid `pidfd_info`, and the call writes no more than its size.
    unsafe {
        let mut info: libc::pidfd_info = std::mem::zeroed();
        info.mask = wanted;
        let result = libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info);
        (result == 0 && info.mask & wanted != 0).then_some(info.exit_code)
    }
}

pub(super) fn ignore_background_writes() {
    // SAFETY: ignoring a signal runs none of our code.
    unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
}

fn is_activated() -> bool {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    number("LISTEN_PID") == Some(std::process::id()) && number("LISTEN_FDS") > Some(0)
}

/// A list for `exec`, with room for [`SPARE`] more entries.
struct CStringArray {
    pointers: Vec<*const c_char>,
    owned: Vec<CString>,
}

impl CStringArray {
    fn new(strings: impl Iterator<Item = OsString>) -> io::Result<Self> {
        let owned = strings.map(|string| CString::new(string.into_encoded_bytes()));
        let owned: Vec<CString> = owned.collect::<Result<_, _>>()?;
        let pointers =
            owned.iter().map(|string| string.as_ptr()).chain([ptr::null(); SPARE + 1]).collect();
        Ok(Self { pointers, owned })
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }

    fn fill_spare(&mut self, entry: *const c_char) {
        let spare = &mut self.pointers[self.owned.len()..][..SPARE];
        spare.iter_mut().filter(|place| place.is_null()).take(1).for_each(|place| *place = entry);
    }
}

// SAFETY: the pointers lead into `owned`, which moves with them and is never changed.
unsafe impl Send for CStringArray {}
// SAFETY: as above.
unsafe impl Sync for CStringArray {}

const SPARE: usize = 2;
const FIRST_SOCKET: RawFd = 3;
/// Other capabilities, such as MKNOD, are safe only under the container's cgroup and seccomp
/// filter.
const NEEDED_BY_VALIDATORS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::NET_BIND_SERVICE);
