//! The TCP ports that a process listens on, and connections to them in its network namespace.

use std::collections::HashSet;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::{io, thread};

use procfs::ProcError;
use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::net::{TcpSocket, TcpStream};

use crate::blocking;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener {
    /// The process that holds the socket.
    pub pid: u32,
    /// As it is bound, so it may be a wildcard.
    pub address: SocketAddr,
    /// Workers that inherit a socket share this.
    pub inode: u64,
}

/// Sorted by port. It takes the right to trace the process: its user, or root.
pub fn listening(pid: u32) -> io::Result<Vec<Listener>> {
    let process = Process::new(pid as i32).map_err(plain)?;
    let inode = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
    let descriptors = process.fd().map_err(plain)?.flatten();
    let held: HashSet<u64> = descriptors.filter_map(|it| inode(it.target)).collect();
    if held.is_empty() {
        return Ok(Vec::new());
    }
    // A kernel without IPv6 has no second table.
    let table = process.tcp().map_err(plain)?.into_iter().chain(process.tcp6().unwrap_or_default());
    let own = table.filter(|it| it.state == TcpState::Listen && held.contains(&it.inode));
    let mut listeners =
        Vec::from_iter(own.map(|it| Listener { pid, address: it.local_address, inode: it.inode }));
    listeners.sort_by_key(|it| (it.address.port(), it.address.ip()));
    Ok(listeners)
}

impl Listener {
    /// Loopback stands in for a wildcard.
    pub fn destination(&self) -> SocketAddr {
        let ip: IpAddr = match self.address.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip.to_canonical(),
        };
        (ip, self.address.port()).into()
    }

    /// Entering another network namespace takes root.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let destination = self.destination();
        let open =
            move || if destination.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        let socket = match other_network(self.pid)? {
            None => open()?,
            // A socket stays in the namespace of the thread that made it, which then ends.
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

fn plain(error: ProcError) -> io::Error {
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
