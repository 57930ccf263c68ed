//! Reads the events of an inotify instance.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use rustix::fs::inotify::{Event, Reader};

/// Calls `take` for each queued event. The instance must be non-blocking.
pub(crate) fn for_each_event(instance: impl AsFd, mut take: impl FnMut(Event<'_>)) {
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut reader = Reader::new(instance, &mut buffer);
    for count in 0.. {
        if count > MAX_BATCH && reader.is_buffer_empty() {
            break;
        }
        let Ok(event) = reader.next() else { break };
        take(event);
    }
}

/// Larger than the kernel's default queue. The limit keeps a flood of events from holding the
/// caller's lock for ever.
const MAX_BATCH: usize = 20_000;
