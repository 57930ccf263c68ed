//! How a scan asks to be told of the next change.

use std::path::Path;

use crate::disk::Disk;

/// Receives the places whose change would change a snapshot.
pub(crate) trait WatchRegistrar {
    /// Reports whether the kernel will tell.
    fn watch(&mut self, _disk: &Disk, _path: &Path, _interest: Interest) -> bool {
        false
    }

    fn forget(&mut self, _path: &Path, _interest: Interest) {}

    /// Whether some watch could not be had, so that a full scan is worth making to ask again.
    fn has_gaps(&self) -> bool {
        false
    }

    /// A full scan begins, and will name every place again.
    fn begin(&mut self) {}

    /// A full scan has ended. Places that it did not name no longer matter.
    fn end(&mut self) {}
}

/// Watches nothing.
pub(crate) struct NoWatches;

impl WatchRegistrar for NoWatches {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Interest {
    /// A directory on the way is moved or deleted. What goes on inside it does not matter.
    Ancestor,
    /// A file is written, by whatever name.
    Inode,
    /// Any member of a directory changes.
    Members,
    /// This one entry of its directory changes.
    Name,
}
