//! Why a set is unusable.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use rustix::io::Errno;

use crate::digest::Digest;
use crate::text::about;
#[cfg(feature = "tls")]
use crate::version::Found;

/// Why a set is unusable. `Display` is one line: file, cause, remedy.
#[derive(Clone, Debug)]
pub struct Problem {
    path: PathBuf,
    cause: String,
    kind: Kind,
    /// For `Observation::found`.
    #[cfg(feature = "tls")]
    pub(crate) found: Option<Arc<[Found]>>,
}

/// A replacement that waits for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    /// Of the first file.
    pub path: PathBuf,
    /// With the remedy.
    pub cause: String,
    /// A hash of each file's path and contents.
    pub files: Vec<Digest>,
    /// When a certificate in use expires, which ends the hold.
    pub until: Option<SystemTime>,
}

impl From<Held> for Problem {
    fn from(held: Held) -> Self {
        let problem = Self::new(&held.path, &held.cause);
        Self { kind: Kind::Suspicion(held.into()), ..problem }
    }
}

impl Problem {
    /// For a caller's own checks.
    pub fn new(path: impl Into<PathBuf>, cause: impl fmt::Display) -> Self {
        Self {
            path: path.into(),
            cause: cause.to_string(),
            kind: Kind::Other,
            #[cfg(feature = "tls")]
            found: None,
        }
    }

    /// The file at fault.
    pub fn path(&self) -> Option<&Path> {
        (!self.path.as_os_str().is_empty()).then_some(&self.path)
    }

    /// Not there yet, or an empty directory: worth waiting for at start-up.
    pub fn is_missing(&self) -> bool {
        self.kind == Kind::Missing
    }

    /// The path is a FIFO or a device, or a limit was exceeded. Waiting will not help.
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

    /// The files are sound, but clients would probably refuse them. Only with `Spec::holds`.
    pub fn is_suspicion(&self) -> bool {
        self.held().is_some()
    }

    /// What is held, if [`Self::is_suspicion`].
    pub fn held(&self) -> Option<&Held> {
        if let Kind::Suspicion(held) = &self.kind { Some(held) } else { None }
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

impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.cause, &self.kind) == (&other.path, &other.cause, &other.kind)
    }
}

impl Eq for Problem {}

impl std::error::Error for Problem {}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Missing,
    Permanent,
    PermissionDenied,
    Shortage,
    Suspicion(Arc<Held>),
    Other,
}
