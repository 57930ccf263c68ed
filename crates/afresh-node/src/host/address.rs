//! The node's address, as the kubelet chooses it.

use std::net::{IpAddr, UdpSocket};

use afresh_engine::process::procfs;

use super::processes;
use crate::discovery::Flags;

/// The kubelet's `--node-ip`, or else the address on the default route.
pub fn of_node() -> Option<IpAddr> {
    let line =
        processes::kubelet().and_then(|pid| procfs::read(pid, "cmdline")).unwrap_or_default();
    let mut flags = Flags::default();
    flags.push_words(&Vec::from_iter(line.split('\0').map(str::to_owned)));
    let given = flags.value("node-ip").and_then(|list| list.split(',').next()?.parse().ok());
    given.filter(|it: &IpAddr| !it.is_unspecified()).or_else(on_default_route)
}

fn on_default_route() -> Option<IpAddr> {
    let routes = ::procfs::net::route().ok()?.into_iter().filter(|it| it.mask.is_unspecified());
    let gateway = routes.min_by_key(|route| route.metrics)?.gateway;
    // Connecting a UDP socket sends nothing, but makes the kernel choose the source address.
    let socket = UdpSocket::bind("0.0.0.0:0").ok()?;
    socket.connect((gateway, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
