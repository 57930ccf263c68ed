//! Finds the processes that listen, and gives each socket to one master.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use ::procfs::net::TcpState;
use afresh_engine::blocking;
use afresh_engine::deadline::within;
use afresh_engine::failure::Failure;
use afresh_engine::process::procfs;
use afresh_engine::process::sockets::{self, Listener};
use afresh_engine::targets::foreign::table::Entry;
use futures_util::{StreamExt, stream};

use super::progress::Progress;
use super::report::Unseen;

pub struct Server {
    pub pid: u32,
    pub start_ticks: u64,
    /// The name to print. It is not taken from the arguments, where a secret could be mistaken for
    /// a script's name.
    pub name: String,
    pub names: Vec<String>,
    pub listeners: Vec<Listener>,
    /// Every socket that it or a worker holds.
    inodes: HashSet<u64>,
}

/// With no `pids`, all that `/proc` shows.
pub async fn find(
    pids: &[u32],
    progress: &Progress,
) -> Result<(Vec<Server>, Vec<Unseen>), Failure> {
    let mut wanted = if pids.is_empty() { procfs::pids().collect() } else { pids.to_vec() };
    if !pids.is_empty() {
        let given = wanted.clone();
        wanted.extend(blocking::run(move || workers_of(&given)).await);
    }
    wanted.retain(|&pid| pid != std::process::id());
    wanted.sort_unstable();
    wanted.dedup();
    progress.begin("processes", wanted.len());
    let look = async |pid| {
        let holder = within(READ_TIMEOUT, blocking::run(move || Holder::read(pid))).await;
        progress.advance();
        (pid, holder.unwrap_or(Err(ErrorKind::TimedOut.into())))
    };
    let looks: Vec<_> = stream::iter(wanted).map(look).buffered(AT_ONCE).collect().await;

    let (mut holders, mut unseen, mut closed) = (Vec::new(), Vec::new(), 0);
    for (pid, look) in looks {
        match look.map_err(|error| (error.kind(), pids.contains(&pid), error)) {
            Ok(holder) => holders.extend(holder),
            Err((ErrorKind::NotFound, true, _)) => bail!("there is no process {pid}; check --pid"),
            Err((ErrorKind::PermissionDenied, true, _)) => {
                bail!("cannot look into process {pid}; run as root or as its user")
            }
            Err((ErrorKind::NotFound, ..)) => {}
            Err((ErrorKind::PermissionDenied, ..)) => closed += 1,
            Err((.., error)) => unseen.push(Unseen::of(pid, format!("cannot read it: {error}"))),
        }
    }
    if closed > 0 {
        let remedy = match rustix::process::geteuid().is_root() {
            true => "give afresh CAP_SYS_PTRACE",
            false => "run as root",
        };
        let reason = format!("cannot look into {closed} of the processes; {remedy} to see them");
        unseen.push(Unseen { pid: None, process: None, address: None, reason });
    }
    if pids.is_empty() && procfs::state(1).is_none() {
        let reason = "/proc hides the processes of other users; run as root to see them".to_owned();
        unseen.push(Unseen { pid: None, process: None, address: None, reason });
    }
    Ok((group(&holders), unseen))
}

impl Server {
    /// Why a connection to it would do harm, or reach something else.
    pub fn reason_to_avoid(&self) -> Option<&'static str> {
        let is_among = |all: &[&str]| self.names.iter().any(|name| all.contains(&&**name));
        if is_among(LAUNCHERS) {
            Some("a connection may start a service")
        } else if is_among(FORWARDERS) {
            Some("it passes connections on to another process")
        } else if is_among(UNSAFE_TO_PROBE) {
            Some("it speaks no TLS, and would log or act on a connection")
        } else {
            None
        }
    }

    /// For each listener, the ways to reach it that lead to no socket of another process.
    pub fn routes(&self) -> Vec<(Listener, Vec<Listener>)> {
        let foreign = self.foreign_addresses();
        let is_ours = |route: &Listener| {
            let takes = |other: &SocketAddr| {
                *other == route.address
                    || SocketAddr::new(other.ip().to_canonical(), other.port())
                        == route.destination()
            };
            foreign.as_ref().is_some_and(|all| !all.iter().any(takes))
        };
        let routes = |listener: &Listener| {
            // Many containers have no ::1, and their servers listen on :: all the same.
            let is_dual = listener.address.is_ipv6() && listener.address.ip().is_unspecified();
            let by_ipv4 = is_dual.then(|| Listener { address: any_ipv4(listener), ..*listener });
            (*listener, [*listener].into_iter().chain(by_ipv4).filter(is_ours).collect())
        };
        self.listeners.iter().map(routes).collect()
    }

    /// Where other processes listen in its network. With SO_REUSEPORT that can be its own port.
    fn foreign_addresses(&self) -> Option<Vec<SocketAddr>> {
        let process = ::procfs::process::Process::new(self.listeners.first()?.pid as i32).ok()?;
        let table = process.tcp().ok()?.into_iter().chain(process.tcp6().unwrap_or_default());
        let others =
            table.filter(|it| it.state == TcpState::Listen && !self.inodes.contains(&it.inode));
        Some(others.map(|it| it.local_address).collect())
    }
}

struct Holder {
    /// The master of this worker, or the process itself.
    master: Entry,
    names: Vec<String>,
    name: String,
    listeners: Vec<Listener>,
}

impl Holder {
    fn read(pid: u32) -> io::Result<Option<Self>> {
        // Kernel threads and zombies hold nothing.
        let Some((mut master, mut names)) = Entry::read_with_names(pid) else {
            return procfs::state(pid).map(|_| None).ok_or(ErrorKind::NotFound.into());
        };
        let listeners = sockets::listening(pid)?;
        if listeners.is_empty() {
            return Ok(None);
        }
        while let Some(parent) = master_of(&master) {
            (master, names) = parent;
        }
        let exe = std::fs::read_link(format!("/proc/{}/exe", master.pid)).unwrap_or_default();
        // Postfix calls its process `master`. The name is too common to trust without checking the
        // path.
        names.retain(|name| name != "master" || exe.iter().any(|part| part == "postfix"));
        let name = procfs::read(master.pid, "comm").unwrap_or_default().trim_end().to_owned();
        let name = if names.iter().any(|it| it == "master") { "postfix".to_owned() } else { name };
        Ok(Some(Self { master, names, name, listeners }))
    }

    fn is_launcher(&self) -> bool {
        self.names.iter().any(|name| LAUNCHERS.contains(&&**name))
    }
}

/// The parent of a worker: a process that was forked, and runs the same program still.
fn master_of(worker: &Entry) -> Option<(Entry, Vec<String>)> {
    let link = |pid, name| std::fs::read_link(format!("/proc/{pid}/{name}")).ok();
    let is_same =
        |name| link(worker.pid, name).is_some_and(|own| Some(own) == link(worker.parent, name));
    let is_worker = worker.only_forked && ["exe", "ns/net", "ns/mnt"].into_iter().all(is_same);
    let parent = Entry::read_with_names(is_worker.then_some(worker.parent)?)?;
    (parent.0.start_ticks <= worker.start_ticks).then_some(parent)
}

/// A master such as HAProxy's leaves the sockets to its workers.
fn workers_of(masters: &[u32]) -> Vec<u32> {
    let children =
        procfs::pids().filter(|&pid| procfs::parent(pid).is_some_and(|it| masters.contains(&it)));
    let entries = children.filter_map(Entry::read_with_names);
    entries.filter(|(entry, _)| master_of(entry).is_some()).map(|(entry, _)| entry.pid).collect()
}

fn group(holders: &[Holder]) -> Vec<Server> {
    // A socket belongs to the oldest process that holds it, unless that is a launcher.
    let mut owners = HashMap::<u64, (&Holder, Listener)>::new();
    let rank = |it: &Holder| (it.is_launcher(), it.master.start_ticks, it.master.pid);
    for holder in holders {
        for &listener in &holder.listeners {
            let owner = owners.entry(listener.inode).or_insert((holder, listener));
            // Prefer the master's listener: its PID is used to enter the network namespace, and a
            // master outlasts its workers.
            if rank(holder) < rank(owner.0)
                || rank(holder) == rank(owner.0) && listener.pid == holder.master.pid
            {
                *owner = (holder, listener);
            }
        }
    }
    let mut servers = BTreeMap::new();
    for (Holder { master, names, name, .. }, listener) in owners.into_values() {
        let server = servers.entry(master.pid).or_insert_with(|| Server {
            pid: master.pid,
            start_ticks: master.start_ticks,
            name: name.clone(),
            names: names.clone(),
            listeners: Vec::new(),
            inodes: HashSet::new(),
        });
        server.listeners.push(listener);
        server.inodes.insert(listener.inode);
    }
    for Server { listeners, .. } in servers.values_mut() {
        listeners.sort_by_key(|it| (it.address.port(), it.address.ip()));
        listeners.dedup_by_key(|it| it.address);
        // Probe a port only once if it listens on all IPv4 and all IPv6 addresses.
        let all: HashSet<_> = listeners.iter().map(|it| it.address).collect();
        listeners.retain(|it| {
            it.address.is_ipv4()
                || !it.address.ip().is_unspecified()
                || !all.contains(&any_ipv4(it))
        });
    }
    servers.into_values().collect()
}

fn any_ipv4(listener: &Listener) -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, listener.address.port()).into()
}

/// Programs that hold sockets for other programs.
const LAUNCHERS: &[&str] = &[
    "systemd",
    "systemd-socket-activate",
    "init",
    "inetd",
    "inetutils-inetd",
    "xinetd",
    "tcpserver",
    "s6-tcpserver",
    "supervisord",
    "afresh",
];
const FORWARDERS: &[&str] = &[
    "docker-proxy",
    "rootlessport",
    "rootlesskit",
    "conmon",
    "slirp4netns",
    "pasta",
    "ssh",
    "sshd-session",
    "systemd-socket-proxyd",
    "kubectl",
];
const UNSAFE_TO_PROBE: &[&str] = &[
    "sshd",
    "dropbear",
    "telnetd",
    "p910nd",
    "lpd",
    "ser2net",
    "gdbserver",
    "nc",
    "nc.openbsd",
    "nc.traditional",
    "netcat",
    "Xorg",
    "Xvnc",
    "Xtigervnc",
    "x11vnc",
    "smbd",
    "rpcbind",
];
const AT_ONCE: usize = 16;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
