//! Tells the service manager that afresh is ready, as `sd_notify` does.

use std::ffi::OsStr;
use std::io;
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub fn notify_ready() {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty()) else {
        return;
    };
    if let Err(error) = send(&socket, b"READY=1\n") {
        tracing::warn!("cannot report readiness to NOTIFY_SOCKET {}: {error}", socket.display());
    }
}

fn send(name: &OsStr, message: &[u8]) -> io::Result<usize> {
    let address = match name.as_encoded_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(name),
    }?;
    let socket = UnixDatagram::unbound()?;
    // A manager that is behind may take a moment; one that never reads must not stop the rules.
    socket.set_write_timeout(Some(std::time::Duration::from_secs(1)))?;
    socket.send_to_addr(message, &address)
}
