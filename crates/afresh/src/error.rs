//! The one error type of the crate.

use std::fmt;
use std::path::{Path, PathBuf};

use afresh_core::Problem;
use afresh_core::text::escape;

/// Why files or settings cannot be used.
///
/// It displays as one line, with the file and the cause. It holds no key, token or password,
/// unless a parser of yours put one into its own error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    path: Option<PathBuf>,
    message: String,
}

impl Error {
    /// The class of the error, for a program to act on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The file at fault, if it is one file.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, path: Option<&Path>, cause: impl fmt::Display) -> Self {
        let message = match path {
            Some(path) => format!("{}: {cause}", path.display()),
            None => cause.to_string(),
        };
        Self { kind, path: path.map(Path::to_owned), message }
    }

    /// A fault that cannot be pinned on one of several files.
    pub(crate) fn of_set(kind: ErrorKind, paths: &[PathBuf], cause: impl fmt::Display) -> Self {
        if let [] | [_] = paths {
            return Self::new(kind, paths.first().map(PathBuf::as_path), cause);
        }
        let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        Self::new(kind, None, format_args!("{}: {cause}", names.join(", ")))
    }

    /// Wraps the error that the caller's parser or `derive` function returned for `paths`.
    pub(crate) fn of_callback(paths: &[PathBuf], cause: BoxError) -> Self {
        match cause.downcast::<Self>() {
            Ok(error) => *error,
            Err(cause) => Self::of_set(ErrorKind::Invalid, paths, cause),
        }
    }

    /// The same message, about bytes that are in no file.
    #[cfg(feature = "rustls-023")]
    pub(crate) fn without_path(self) -> Self {
        Self { path: None, ..self }
    }

    /// A file whose contents are unusable.
    pub(crate) fn invalid(path: impl AsRef<Path>, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, Some(path.as_ref()), cause)
    }

    /// `message` names the file already.
    pub(crate) fn not_ready(path: PathBuf, message: String) -> Self {
        Self { kind: ErrorKind::NotReady, path: Some(path), message }
    }

    /// A setting that is missing or cannot work.
    pub(crate) fn config(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, None, cause)
    }

    /// Not `From`, which would put a type of the core crate into the public API.
    pub(crate) fn from_problem(problem: &Problem) -> Self {
        let kind = if problem.is_missing() {
            ErrorKind::NotFound
        } else if problem.is_permission_denied() {
            ErrorKind::PermissionDenied
        } else {
            ErrorKind::Invalid
        };
        Self { kind, path: problem.path().map(Path::to_owned), message: problem.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // File names and parsers' messages may hold line breaks and terminal escapes.
        f.write_str(&escape(self.message.trim_end()))
    }
}

impl std::error::Error for Error {}

/// The classes of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file is not there, or a directory is empty.
    NotFound,
    /// This process may not read a file.
    PermissionDenied,
    /// A file is damaged, does not match another, or was refused by its parser.
    Invalid,
    /// A file cannot be used yet: its certificate starts in the future, or reading it hangs.
    NotReady,
    /// An argument, an environment variable or a setting is missing or cannot work.
    Config,
    /// A request for an Azure token was refused, or got no answer.
    Request,
}

/// What a caller's parser, or a tower service, fails with.
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
