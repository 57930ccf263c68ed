//! Accepts connections, and limits how many are open at once.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local, yield_now};
use tokio::time::sleep;

use crate::failure::Failure;
use crate::process::shortage;

/// Returns the listener and its bound address. `flag` is the flag that gave `address`.
pub fn bind(flag: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), Failure> {
    let bind = || -> io::Result<_> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok((TcpListener::from_std(listener)?, address))
    };
    bind().map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "choose a port above 1023",
            ErrorKind::AddrInUse => "choose another port",
            _ => "give an address of this machine",
        };
        failure!("{flag} {address}: cannot listen: {error}; {remedy}")
    })
}

/// Runs `serve` on each connection, on `most` at a time.
pub async fn accept<F: Future<Output = ()> + 'static>(
    listener: TcpListener,
    most: usize,
    serve: impl Fn(TcpStream) -> F,
) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely, and trying again at once would spin.
            open.drain(..).for_each(|connection| connection.abort());
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // Drop the oldest. Refusing the newest would let idle clients make a liveness probe fail.
        let kept = if shortage::is_near_descriptor_limit(&stream) { 0 } else { most - 1 };
        open.drain(..open.len().saturating_sub(kept)).for_each(|connection| connection.abort());
        open.push_back(spawn_local(serve(stream)));
        yield_now().await;
    }
}
