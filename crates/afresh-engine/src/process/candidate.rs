//! What a validator is told about a staged revision.

use std::path::PathBuf;

use super::sys::View;

/// A staged revision that a validator is to judge.
#[derive(Clone)]
pub struct Candidate {
    pub directory: PathBuf,
    pub view: Option<View>,
    pub stage: PathBuf,
    /// The paths at which the target has the stage.
    pub places: Vec<PathBuf>,
}
