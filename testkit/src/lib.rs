//! Helpers that the tests of all afresh crates share. Every helper panics on failure.

pub mod docs;
pub mod entra;
pub mod example;
pub mod lab;
pub mod logs;
pub mod pki;
pub mod process;
pub mod tls;
pub mod writers;

use std::net::TcpListener;
use std::time::{Duration, Instant};

/// Waits up to [`PATIENCE`] for `condition` to hold.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits up to [`PATIENCE`] for `attempt` to give a value.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, attempt)
}

/// Waits up to `limit` for `attempt` to give a value.
#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        let waited = started.elapsed();
        assert!(waited < limit, "timed out waiting for {what}");
        std::thread::sleep(
            (waited / 10).clamp(Duration::from_millis(2), Duration::from_millis(500)),
        );
    }
}

/// A loopback port that is free now, and that this process has not handed out before.
///
/// It lies below the ephemeral range, so no outgoing connection takes it before its server does.
pub fn free_port() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering};
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id().wrapping_mul(211) + NEXT.fetch_add(1, Ordering::Relaxed);
        let port = 12_000 + (offset % 20_000) as u16;
        // A connection attempt leaves no listening socket for a concurrent fork to inherit.
        if std::net::TcpStream::connect(("127.0.0.1", port)).is_err() {
            return port;
        }
    }
}

/// A listener on a loopback port that the kernel chose, and that port.
pub fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Long enough for a busy machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
