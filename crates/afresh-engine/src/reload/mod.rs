//! Reloads: ways to ask a running process to read its files again.

pub mod signal;
pub mod url;

use std::path::PathBuf;
use std::sync::Arc;

use afresh_core::Version;
use afresh_rules::{Finding, Revision};
use async_trait::async_trait;

use crate::environment::Variables;
use crate::failure::Failure;
pub use crate::process::Candidate;
use crate::process::Instance;
use crate::progress::Progress;

/// A new version of one set of files, on its way to a target.
#[derive(Clone)]
pub struct Change {
    pub version: Arc<Version>,
    /// The files that differ from those in use: all of them, if that is not known.
    pub paths: Vec<PathBuf>,
    pub in_use: Option<Arc<Revision>>,
    pub process: Option<Instance>,
    pub candidate: Option<Candidate>,
    /// For a validator: the variables that `--env-file` would give the next child.
    pub variables: Variables,
}

/// A reload, or the validator that decides whether there is one.
#[async_trait(?Send)]
pub trait Step {
    /// For people: "send SIGHUP".
    fn describe(&self) -> String;

    /// Waits until the target can take the request. Returns whether it had to wait.
    async fn hold(&self, _change: &Change, _progress: &Progress) -> bool {
        false
    }

    /// Whether it runs another program than the target's, which may read the files too.
    fn is_other_program(&self, _change: &Change) -> bool {
        false
    }

    /// Whether it looks for a staged revision in `AFRESH_CANDIDATE`.
    fn reads_candidate_variable(&self) -> bool {
        false
    }

    /// Whether this is a check that runs outside the target's container, where files may be
    /// missing.
    fn runs_in_other_container(&self) -> bool {
        false
    }

    /// The result to use when such a check refuses the revision in use too.
    fn without_check(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// A reload's success means that the request was made and not refused. It proves nothing.
    async fn perform(&self, change: &Change) -> Result<(), Failure>;

    async fn preflight(&self) -> Vec<Finding> {
        Vec::new()
    }
}
