//! Whether a component has read a group's files since they were written.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::Duration;

use afresh_core::Reads;
use afresh_engine::blocking;
use tokio::time::sleep;

/// Must exist before the write, since a component may read the file again within milliseconds.
#[derive(Default)]
pub struct ReadWatch(RefCell<Option<Rc<RefCell<Reads>>>>);

impl ReadWatch {
    /// Watches what the paths lead to now, and says whether each has been opened since its last write.
    pub async fn were_read(&self, mut paths: Vec<PathBuf>) -> bool {
        paths.dedup();
        let count = paths.len();
        // A file's read history lasts only while some watch covers it, so create the new watch
        // before dropping the old one.
        let reads = blocking::run_with_timeout(move || afresh_core::watch_reads(paths, None)).await;
        let Some(reads) = reads.flatten() else { return false };
        let were_read = reads.since_last_write().len() == count;
        match &mut *self.0.borrow_mut() {
            Some(shared) => drop(shared.replace(reads)),
            unused => {
                let shared = unused.insert(Rc::new(reads.into()));
                tokio::task::spawn_local(drain_events(Rc::downgrade(shared)));
            }
        }
        were_read
    }
}

/// Keeps the kernel's queue from overflowing in the months between two renewals.
async fn drain_events(reads: Weak<RefCell<Reads>>) {
    while reads.upgrade().map(|reads| reads.borrow_mut().take()).is_some() {
        sleep(Duration::from_secs(10)).await;
    }
}
