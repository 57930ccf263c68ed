//! Job control: the wrapped program has a process group of its own, which needs the terminal.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::process::{Signal, getpgrp, getpid, kill_process};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::sys::{self, raw_pid};

/// Our controlling terminal.
pub struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        // While the child has the terminal we are a background job, which still logs to it.
        sys::ignore_background_writes();
        Some(Self(terminal))
    }

    pub fn is_ours(&self) -> bool {
        tcgetpgrp(&self.0) == Ok(getpgrp())
    }

    /// Brings a child's group to the foreground, if we are there.
    pub fn give(&self, child: u32) {
        if let (true, Ok(child)) = (self.is_ours(), raw_pid(child)) {
            let _ = tcsetpgrp(&self.0, child);
        }
    }

    /// Undoes [`Terminal::give`].
    pub fn take_back(&self, child: u32) {
        if tcgetpgrp(&self.0).ok() == raw_pid(child).ok() {
            let _ = tcsetpgrp(&self.0, getpgrp());
        }
    }

    /// Stops afresh as Ctrl-Z would, until the shell resumes it. Without a shell, the kernel
    /// discards the signal.
    pub fn suspend(&self) {
        let _ = kill_process(getpid(), Signal::TSTP);
    }
}

impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
