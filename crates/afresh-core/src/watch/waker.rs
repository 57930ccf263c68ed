//! Interrupts the thread that waits for events.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

pub(super) fn wake() {
    if let Some((writer, _)) = &*SOCKETS {
        // If the buffer is full, a wake-up is already pending.
        let _ = (&*writer).write(&[0]);
    }
}

pub(super) fn reset() {
    if let Some((_, reader)) = &*SOCKETS {
        let _ = (&*reader).read(&mut [0; 256]);
    }
}

/// Readable from [`wake`] until [`reset`]. `None` if the socket pair could not be created.
pub(super) fn descriptor() -> Option<BorrowedFd<'static>> {
    SOCKETS.as_ref().map(|(_, reader)| reader.as_fd())
}

static SOCKETS: LazyLock<Option<(UnixStream, UnixStream)>> = LazyLock::new(|| {
    let (writer, reader) = UnixStream::pair().ok()?;
    writer.set_nonblocking(true).and(reader.set_nonblocking(true)).ok()?;
    Some((writer, reader))
});
