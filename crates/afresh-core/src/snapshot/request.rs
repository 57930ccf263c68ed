//! The parameters of a scan.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// How far to trust what was read before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// Trust that events have reported every change.
    #[default]
    Hinted,
    /// Trust `stat`.
    Stat,
    /// Read every file.
    Content,
    /// Trust nothing, not even that the watches are in place.
    Full,
}

#[derive(Debug, Default)]
pub(crate) struct Request {
    pub depth: Depth,
    /// Real paths to read again, whatever `stat` says.
    pub touched: HashSet<PathBuf>,
    /// A file may have changed and then changed back since the last scan.
    pub may_have_skipped: bool,
    /// Files that are written continuously. They are read without waiting for the writer.
    pub busy_files: Vec<PathBuf>,
}

impl Request {
    pub fn is_busy(&self, real: &Path) -> bool {
        self.busy_files.iter().any(|path| path == real)
    }
}
