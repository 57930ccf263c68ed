//! The sockets that a process listens on, and connections to them in its namespaces.

use std::collections::HashSet;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{io, thread};

use procfs::ProcError;
use procfs::net::{TcpNetEntry, TcpState, UnixState};
use procfs::process::{FDTarget, Process};
use rustix::fs::OFlags;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::net::{TcpSocket, TcpStream, UnixStream};

use super::exec_context;
use crate::blocking;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener {
    /// The process that holds the socket.
    pub pid: u32,
    /// The bound address, which may be a wildcard.
    pub address: SocketAddr,
    /// Workers that inherit a socket have the same inode.
    pub inode: u64,
}

/// A listening Unix socket that has a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnixListener {
    pub pid: u32,
    /// As the process sees it.
    pub path: PathBuf,
}

/// The TCP listeners of `pid`, sorted by port. Needs ptrace access: the same user, or root.
pub fn listening(pid: u32) -> io::Result<Vec<Listener>> {
    listening_with(pid, [])
}

/// Like [`listening`], and includes the sockets that only `workers` hold.
pub fn listening_with(
    pid: u32,
    workers: impl IntoIterator<Item = u32>,
) -> io::Result<Vec<Listener>> {
    let mut inodes = socket_inodes(pid)?;
    inodes.extend(workers.into_iter().flat_map(socket_inodes).flatten());
    if inodes.is_empty() {
        return Ok(Vec::new());
    }
    tcp_listeners(pid, |entry| inodes.contains(&entry.inode))
}

/// All TCP listeners of `uid` in our network namespace. For a child that we may not trace.
pub fn listening_as(uid: u32) -> io::Result<Vec<Listener>> {
    tcp_listeners(std::process::id(), |entry| entry.uid == uid)
}

pub fn listening_on_files(pid: u32) -> io::Result<Vec<UnixListener>> {
    let (inodes, process) = (socket_inodes(pid)?, Process::new(pid as i32).map_err(to_io_error)?);
    let own = process.unix().map_err(to_io_error)?.into_iter().filter(|it| {
        let is_stream = i32::from(it.socket_type) == libc::SOCK_STREAM;
        is_stream && it.state == UnixState::UNCONNECTED && inodes.contains(&it.inode)
    });
    let is_abstract = |path: &PathBuf| path.as_os_str().as_encoded_bytes().starts_with(b"@");
    let paths = own.filter_map(|it| it.path).filter(|path| !is_abstract(path));
    Ok(paths.map(|path| UnixListener { pid, path }).collect())
}

/// The inodes of the process's sockets.
fn socket_inodes(pid: u32) -> io::Result<HashSet<u64>> {
    // Root without ptrace access can list the descriptors but not read their links. Fail instead of
    // returning an empty set.
    fs::read_link(format!("/proc/{pid}/cwd"))?;
    let process = Process::new(pid as i32).map_err(to_io_error)?;
    let inode = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
    Ok(process.fd().map_err(to_io_error)?.flatten().filter_map(|it| inode(it.target)).collect())
}

fn tcp_listeners(pid: u32, is_own: impl Fn(&TcpNetEntry) -> bool) -> io::Result<Vec<Listener>> {
    let process = Process::new(pid as i32).map_err(to_io_error)?;
    // A kernel without IPv6 has no second table.
    let table =
        process.tcp().map_err(to_io_error)?.into_iter().chain(process.tcp6().unwrap_or_default());
    let own = table.filter(|it| it.state == TcpState::Listen && is_own(it));
    let mut listeners =
        Vec::from_iter(own.map(|it| Listener { pid, address: it.local_address, inode: it.inode }));
    listeners.sort_by_key(|it| (it.address.port(), it.address.ip(), it.inode));
    Ok(listeners)
}

impl UnixListener {
    pub async fn connect(&self) -> io::Result<UnixStream> {
        let Self { pid, path } = self.clone();
        let file =
            blocking::run(move || exec_context::open_as(pid, &path, OFlags::NOFOLLOW)).await?;
        let stream = UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).await?;
        // The file may have been replaced since the process made it.
        match stream.peer_cred()?.pid() == Some(pid as i32) {
            true => Ok(stream),
            false => Err(io::Error::other("another process has taken over its socket")),
        }
    }
}

impl Listener {
    /// The address to connect to: loopback if the socket is bound to a wildcard.
    pub fn destination(&self) -> SocketAddr {
        let ip: IpAddr = match self.address.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip.to_canonical(),
        };
        (ip, self.address.port()).into()
    }

    /// Needs root if the listener is in another network namespace.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let destination = self.destination();
        let open =
            move || if destination.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        let socket = match other_network(self.pid)? {
            None => open()?,
            // Enter the namespace on a temporary thread. The socket stays in that namespace.
            Some(namespace) => {
                let enter = move || {
                    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
                    open()
                };
                let in_thread = || {
                    let thread = thread::Builder::new().spawn(enter)?;
                    thread.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
                };
                blocking::run(in_thread).await?
            }
        };
        let stream = socket.connect(destination).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

/// The network namespace of a process, unless it is ours.
pub fn other_network(pid: u32) -> io::Result<Option<File>> {
    let namespace = File::open(format!("/proc/{pid}/ns/net"))?;
    let is_ours = namespace.metadata()?.ino() == fs::metadata("/proc/self/ns/net")?.ino();
    Ok((!is_ours).then_some(namespace))
}

fn to_io_error(error: ProcError) -> io::Error {
    match error {
        ProcError::PermissionDenied(_) => io::ErrorKind::PermissionDenied.into(),
        ProcError::NotFound(_) => io::ErrorKind::NotFound.into(),
        ProcError::Io(error, _) => error,
        other => io::Error::other(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listening_socket_is_found_and_a_connected_one_is_not() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
        let found = listening(std::process::id()).unwrap();
        let has = |address| found.iter().any(|it| it.address == address);
        assert!(has(server.local_addr().unwrap()) && !has(client.local_addr().unwrap()));
    }
}
