//! Probes: is the target ready, is a version fit to deliver, and is it in use?

pub mod exec;
pub mod http;
pub mod notify;
pub mod tcp;
pub mod tls;

use afresh_core::Version;
pub use afresh_rules::Answer;
use async_trait::async_trait;

use crate::failure::Failure;
use crate::process::Instance;
use crate::reload::Change;
use afresh_rules::Finding;

/// Each call is one attempt, which ends within the probe's own time limit.
#[async_trait(?Send)]
pub trait Ready {
    fn describe(&self) -> String;

    async fn check(&self, process: Option<&Instance>) -> Result<(), Failure>;

    async fn preflight(&self) -> Vec<Finding> {
        Vec::new()
    }
}

/// Decides whether a version may be delivered. A refusal is retried with back-off.
#[async_trait(?Send)]
pub trait Validate {
    fn describe(&self) -> String;

    async fn validate(&self, change: &Change) -> Result<(), Failure>;

    async fn preflight(&self) -> Vec<Finding> {
        Vec::new()
    }
}

/// Each call is one attempt, which ends within the probe's own time limit.
#[async_trait(?Send)]
pub trait Verify {
    fn describe(&self) -> String;

    async fn verify(&self, version: &Version, process: Option<&Instance>) -> Answer;

    fn needs_certificate(&self) -> bool {
        false
    }

    async fn preflight(&self) -> Vec<Finding> {
        Vec::new()
    }
}
