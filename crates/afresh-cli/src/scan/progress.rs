//! A line on the terminal that counts the work, and is gone at the end.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};

pub struct Progress {
    is_shown: bool,
    /// What is counted, how many are done, and of how many.
    count: Cell<(&'static str, usize, usize)>,
}

impl Progress {
    pub fn new() -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|it| it == "dumb");
        Self { is_shown: io::stderr().is_terminal() && !is_dumb, count: Cell::default() }
    }

    pub fn begin(&self, what: &'static str, total: usize) {
        self.show((what, 0, total));
    }

    pub fn advance(&self) {
        let (what, done, total) = self.count.get();
        self.show((what, done + 1, total));
    }

    fn show(&self, count @ (what, done, total): (&'static str, usize, usize)) {
        self.count.set(count);
        self.replace_line(&format!("scanning {what}: {done} of {total}"));
    }

    fn replace_line(&self, text: &str) {
        if self.is_shown {
            let _ = io::stderr().write_all(format!("\r{text}\x1b[K").as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.replace_line("");
    }
}
