//! The mount tables that sets live in. A mount changes what a path means and raises no file event.

use std::fs;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};

use super::mailbox::lock;
use super::waker;
use crate::disk::Disk;

/// Keeps a mount table among [`tables`] until dropped.
pub(super) struct MountTable(Option<Arc<OwnedFd>>);

impl MountTable {
    pub fn of(disk: &Disk) -> Self {
        let mut known = lock(&KNOWN);
        let table = disk.root().and_then(|root| root.mounts.clone()).or_else(|| {
            let own = known.own.upgrade();
            let own = own.or_else(|| Some(Arc::new(fs::File::open(OWN).ok()?.into())))?;
            known.own = Arc::downgrade(&own);
            Some(own)
        });
        if let Some(table) = table.as_ref().map(Arc::downgrade)
            && !known.all.iter().any(|other| other.ptr_eq(&table))
        {
            known.all.push(table);
            waker::wake();
        }
        Self(table)
    }
}

impl Drop for MountTable {
    fn drop(&mut self) {
        // The waiting thread has a reference too, which keeps a dead container's mounts alive.
        if self.0.take().is_some() {
            waker::wake();
        }
    }
}

/// The mount tables to poll. Each raises `POLLPRI` once per change, and need not be read.
pub(super) fn tables() -> Vec<Arc<OwnedFd>> {
    let mut known = lock(&KNOWN);
    known.all.retain(|table| table.strong_count() > 0);
    known.all.iter().filter_map(Weak::upgrade).collect()
}

struct Known {
    own: Weak<OwnedFd>,
    all: Vec<Weak<OwnedFd>>,
}

static KNOWN: Mutex<Known> = Mutex::new(Known { own: Weak::new(), all: Vec::new() });

const OWN: &str = "/proc/self/mountinfo";
