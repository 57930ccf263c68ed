//! What a look at a set found.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

#[cfg(feature = "tls")]
use super::found::Found;
use super::generation::Version;
use crate::problem::Problem;
use crate::text::about;

/// What a look at a set found.
#[derive(Clone, Debug)]
pub enum Observation {
    /// The set is usable.
    Valid(Arc<Version>),
    /// The set is unusable.
    Invalid(Problem),
    /// Too early to tell: a writer is at work, a certificate is not valid yet, a removal waits,
    /// or a read hangs.
    NotReady {
        /// The file that is waited for.
        path: PathBuf,
        /// One line for a person.
        reason: String,
        /// When the wait ends by itself, if known.
        until: Option<SystemTime>,
        /// For [`Observation::found`].
        #[cfg(feature = "tls")]
        found: Option<Arc<[Found]>>,
    },
}

impl Observation {
    /// For an unusable set: each file that differs from the last good version, or every file if
    /// there is none, provided that it holds or held certificates. Sorted by path.
    ///
    /// For a version with a [flaw](Version::flaw), those of the flaw. Empty while a writer is at
    /// work or a read hangs.
    #[cfg(feature = "tls")]
    pub fn found(&self) -> &[Found] {
        match self {
            Self::Valid(version) => version.flaw().map_or(&[], Self::found),
            Self::Invalid(Problem { found, .. }) | Self::NotReady { found, .. } => {
                found.as_deref().unwrap_or_default()
            }
        }
    }

    #[cfg(feature = "tls")]
    pub(super) fn with_found(mut self, files: Vec<Found>) -> Self {
        if let Self::Invalid(Problem { found, .. }) | Self::NotReady { found, .. } = &mut self {
            *found = Some(files.into());
        }
        self
    }

    pub(crate) fn not_ready(
        path: &Path,
        why: impl fmt::Display,
        until: Option<SystemTime>,
    ) -> Self {
        Self::NotReady {
            path: path.to_owned(),
            reason: about(path, why),
            until,
            #[cfg(feature = "tls")]
            found: None,
        }
    }

    pub(crate) fn unsteady(path: &Path) -> Self {
        Self::not_ready(path, "keeps changing while it is read", None)
    }

    /// The file that keeps a set from being usable.
    #[cfg(feature = "tls")]
    pub(super) fn faulty_path(&self) -> Option<&Path> {
        match self {
            Self::Valid(_) => None,
            Self::Invalid(problem) => problem.path().filter(|_| !problem.is_shortage()),
            Self::NotReady { path, .. } => Some(path),
        }
    }

    pub(crate) fn is_equivalent(&self, other: &Self) -> bool {
        #[cfg(feature = "tls")]
        if !std::ptr::eq(self.found(), other.found()) && self.found() != other.found() {
            return false;
        }
        match (self, other) {
            (Self::Valid(a), Self::Valid(b)) => {
                let facts = |it: &Version| (it.digest(), it.permissions_digest(), it.modified());
                let has_same_flaw = || match (a.flaw(), b.flaw()) {
                    (Some(a), Some(b)) => a.is_equivalent(b),
                    (a, b) => a.is_none() && b.is_none(),
                };
                Arc::ptr_eq(a, b) || (facts(a) == facts(b) && has_same_flaw())
            }
            (Self::Invalid(a), Self::Invalid(b)) => a == b,
            (
                Self::NotReady { reason: a, until: x, .. },
                Self::NotReady { reason: b, until: y, .. },
            ) => (a, x) == (b, y),
            _ => false,
        }
    }
}

impl From<Problem> for Observation {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem)
    }
}
