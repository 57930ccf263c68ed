//! Carries lines to stderr without ever making their writer wait.
//!
//! A wrapped program shares stderr, so it cannot be made non-blocking. A thread does the
//! blocking instead, and lines are dropped and counted while it is far behind.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::stderr;
use tracing::Level;

use super::line::Line;
use crate::options::LogFormat;

#[derive(Default)]
pub struct Sink {
    queue: Mutex<Queue>,
    filled: Condvar,
    drained: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: String,
    dropped: u64,
    writing: bool,
    /// No thread could be started, as under a tight limit on processes.
    has_no_thread: bool,
}

impl Sink {
    pub fn start(&'static self, format: LogFormat) {
        let writer = thread::Builder::new().name("log".to_owned()).stack_size(STACK);
        if writer.spawn(move || self.drain(format)).is_err() {
            self.lock().has_no_thread = true;
        }
    }

    pub fn push(&self, line: &str) {
        let mut queue = self.lock();
        if queue.has_no_thread {
            if is_writable(Some(&Timespec::default())) {
                write(line);
            }
        } else if queue.dropped > 0 || queue.lines.len() + line.len() > BACKLOG {
            queue.dropped += 1;
        } else {
            queue.lines += line;
        }
        drop(queue);
        self.filled.notify_one();
    }

    pub fn flush(&self) {
        let busy = |queue: &mut Queue| queue.writing || !queue.lines.is_empty();
        drop(self.drained.wait_timeout_while(self.lock(), FLUSH_LIMIT, busy));
    }

    fn drain(&self, format: LogFormat) {
        loop {
            let idle = |queue: &mut Queue| queue.lines.is_empty() && queue.dropped == 0;
            let mut queue =
                self.filled.wait_while(self.lock(), idle).unwrap_or_else(PoisonError::into_inner);
            let (lines, dropped) = (mem::take(&mut queue.lines), mem::take(&mut queue.dropped));
            queue.writing = true;
            drop(queue);

            // One write for each line, so that the program's output falls only between lines.
            lines.split_inclusive('\n').for_each(write);
            if dropped > 0 {
                let message = format!("dropped {dropped} log lines, since stderr was not read");
                write(&Line::new(Level::WARN, message).render(format, jiff::Timestamp::now()));
            }
            self.lock().writing = false;
            self.drained.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn write(line: &str) {
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        match rustix::io::write(stderr(), rest) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(Errno::INTR) => {}
            // The wrapped program made the shared stream non-blocking.
            Err(Errno::AGAIN) => _ = is_writable(None),
            // Closed, or on a full disk: there is nobody to tell.
            Ok(0) | Err(_) => return,
        }
    }
}

fn is_writable(timeout: Option<&Timespec>) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(stderr(), PollFlags::OUT)], timeout) == Ok(1)
}

/// Enough for thousands of rules that log at once. Allocated only as it fills.
const BACKLOG: usize = 1024 * 1024;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
const STACK: usize = 128 * 1024;
