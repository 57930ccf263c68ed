//! Detects that afresh has run out of descriptors or processes, so that the target is not blamed.

use std::os::fd::AsFd;
use std::{io, thread};

use crate::failure::Failure;

/// Fails if afresh lacks the resources to start a process.
pub fn check() -> Result<(), Failure> {
    let pipes: io::Result<Vec<_>> = (0..SPARE_DESCRIPTORS / 2).map(|_| io::pipe()).collect();
    let thread = pipes.and_then(|_| thread::Builder::new().spawn(|| {}));
    thread.map(|thread| _ = thread.join()).or_else(|error| of(&error).map_or(Ok(()), Err))
}

pub fn of(error: &io::Error) -> Option<Failure> {
    let remedy = match error.raw_os_error()? {
        libc::EMFILE | libc::ENFILE => "raise its limit on open files",
        libc::EAGAIN | libc::ENOMEM => "raise its limits on processes and memory",
        _ => return None,
    };
    Some(Failure::shortage(format!("afresh itself cannot act for now: {error}; {remedy}")))
}

/// Whether `new` is so close to the descriptor limit that the rules may need the rest.
pub fn is_near_descriptor_limit(new: &impl AsFd) -> bool {
    // A new descriptor has the lowest number that was free.
    let number = std::os::fd::AsRawFd::as_raw_fd(&new.as_fd()) as u64;
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.is_some_and(|limit| number + 3 * SPARE_DESCRIPTORS >= limit)
}

const SPARE_DESCRIPTORS: u64 = 8;
