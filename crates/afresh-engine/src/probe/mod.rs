//! Probes: is the target ready, and is a version in use?

mod exec;
pub mod metric;
pub mod network;
pub mod notify;
pub mod ports;
pub mod tls;
pub mod workers;

use std::sync::Arc;

use afresh_core::{CertificateFacts, Version};
pub use afresh_rules::Answer;
use afresh_rules::Finding;
use async_trait::async_trait;

use crate::failure::Failure;
use crate::process::Instance;

/// Each call is one attempt, which ends within the probe's own time limit.
#[async_trait(?Send)]
pub trait Ready {
    fn describe(&self) -> String;

    async fn check(&self, process: Option<&Instance>) -> Result<(), Failure>;

    async fn preflight(&self) -> Vec<Finding> {
        Vec::new()
    }
}

/// Each call is one attempt, which ends within the probe's own time limit.
#[async_trait(?Send)]
pub trait Verify {
    fn describe(&self) -> String;

    /// Records the state that a successful reload would change.
    async fn before_reload(&self, _process: Option<&Instance>) {}

    async fn verify(&self, question: &Question) -> Answer;

    fn may_read_files(&self) -> bool {
        false
    }

    /// Whether the probe can tell only that a reload has worked.
    fn needs_reload(&self) -> bool {
        false
    }

    fn needs_certificate(&self) -> bool {
        false
    }

    async fn preflight(&self) -> Vec<Finding> {
        Vec::new()
    }
}

/// Is this version in use?
#[derive(Clone)]
pub struct Question {
    pub version: Arc<Version>,
    /// The version's leaves that are due to be probed.
    pub leaves: Vec<Arc<CertificateFacts>>,
    pub process: Option<Instance>,
}
