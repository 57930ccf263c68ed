//! How a scan registers watches on the paths that it depends on.

use std::path::Path;

use crate::disk::Disk;

/// Registers a watch on each path whose change would affect a snapshot.
pub(crate) trait WatchRegistrar {
    /// Returns whether the watch was added.
    fn watch(&mut self, _disk: &Disk, _path: &Path, _interest: Interest) -> bool {
        false
    }

    fn forget(&mut self, _path: &Path, _interest: Interest) {}

    /// Whether any watch could not be added. A full scan then tries to add it again.
    fn has_gaps(&self) -> bool {
        false
    }

    /// Called before a full scan, which will register every path again.
    fn begin(&mut self) {}

    /// Called after a full scan. Drops the watches that the scan did not register again.
    fn end(&mut self) {}
}

/// Watches nothing.
pub(crate) struct NoWatches;

impl WatchRegistrar for NoWatches {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Interest {
    /// A directory on the path is moved or deleted. Changes inside it are ignored.
    Ancestor,
    /// A file is written, through any of its hard links.
    Inode,
    /// Any member of a directory changes.
    Members,
    /// This one entry of its directory changes.
    Name,
}
