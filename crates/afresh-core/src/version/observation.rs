//! What a look at a set found.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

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
    },
}

impl Observation {
    pub(crate) fn not_ready(
        path: &Path,
        why: impl fmt::Display,
        until: Option<SystemTime>,
    ) -> Self {
        Self::NotReady { path: path.to_owned(), reason: about(path, why), until }
    }

    pub(crate) fn unsteady(path: &Path) -> Self {
        Self::not_ready(path, "keeps changing while it is read", None)
    }

    /// The file that keeps a set from being usable.
    #[cfg(feature = "tls")]
    pub(super) fn culprit(&self) -> Option<&Path> {
        match self {
            Self::Valid(_) => None,
            Self::Invalid(problem) => problem.path().filter(|_| !problem.is_shortage()),
            Self::NotReady { path, .. } => Some(path),
        }
    }

    pub(crate) fn says_the_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Valid(a), Self::Valid(b)) => {
                let facts = |it: &Version| (it.digest(), it.permissions_digest(), it.modified());
                let has_same_flaw = || match (a.flaw(), b.flaw()) {
                    (Some(a), Some(b)) => a.says_the_same(b),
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
