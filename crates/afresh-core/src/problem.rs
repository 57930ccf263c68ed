//! Why a set is unusable.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use rustix::io::Errno;

use crate::text::about;

/// Why a set is unusable. `Display` is one line: file, cause, remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    path: PathBuf,
    cause: String,
    kind: Kind,
}

impl Problem {
    /// For a caller's own checks.
    pub fn new(path: impl Into<PathBuf>, cause: impl fmt::Display) -> Self {
        Self { path: path.into(), cause: cause.to_string(), kind: Kind::Other }
    }

    /// The file at fault.
    pub fn path(&self) -> Option<&Path> {
        (!self.path.as_os_str().is_empty()).then_some(&self.path)
    }

    /// Not there yet, or an empty directory: worth waiting for at start-up.
    pub fn is_missing(&self) -> bool {
        self.kind == Kind::Missing
    }

    /// A FIFO, a device or a limit: not worth waiting for.
    pub fn is_permanent(&self) -> bool {
        self.kind == Kind::Permanent
    }

    /// We may not read the file.
    pub fn is_permission_denied(&self) -> bool {
        self.kind == Kind::PermissionDenied
    }

    /// This process lacks descriptors or memory, which says nothing about the file.
    pub fn is_shortage(&self) -> bool {
        self.kind == Kind::Shortage
    }

    pub(crate) fn missing(path: &Path, cause: impl fmt::Display) -> Self {
        Self { kind: Kind::Missing, ..Self::new(path, cause) }
    }

    pub(crate) fn permanent(path: &Path, cause: impl fmt::Display) -> Self {
        Self { kind: Kind::Permanent, ..Self::new(path, cause) }
    }

    pub(crate) fn io(path: &Path, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        match error.kind() {
            io::ErrorKind::NotFound => Self::missing(path, "does not exist; check the path"),
            io::ErrorKind::NotADirectory => {
                Self::missing(path, "lies under something that is not a directory; check the path")
            }
            io::ErrorKind::PermissionDenied => Self {
                kind: Kind::PermissionDenied,
                ..Self::new(path, "permission denied; run as a user or group that may read it")
            },
            io::ErrorKind::InvalidFilename | io::ErrorKind::InvalidInput => {
                Self::permanent(path, format_args!("cannot be read: {error}; check the path"))
            }
            _ => {
                let is_shortage = matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)
                );
                let kind = if is_shortage { Kind::Shortage } else { Kind::Other };
                Self { kind, ..Self::new(path, format_args!("cannot be read: {error}")) }
            }
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&about(self.path().unwrap_or(Path::new("\"\"")), &self.cause))
    }
}

impl std::error::Error for Problem {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Missing,
    Permanent,
    PermissionDenied,
    Shortage,
    Other,
}
