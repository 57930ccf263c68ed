//! The user's own commands: as probes, as the validator, and as a reload.

use afresh_core::Version;
use afresh_rules::Finding;
use async_trait::async_trait;

use super::{Answer, Ready, Verify};
use crate::failure::Failure;
use crate::process::hook::Hook;
use crate::process::{Instance, reaper};
use crate::reload::{Change, Step};

pub struct Exec(pub Hook);

#[async_trait(?Send)]
impl Ready for Exec {
    fn describe(&self) -> String {
        format!("{} exits with 0", self.0.line)
    }

    async fn check(&self, process: Option<&Instance>) -> Result<(), Failure> {
        match self.0.ask(process).await? {
            status if status.success() => Ok(()),
            status => Err(self.0.failure(&reaper::describe(status))),
        }
    }

    async fn preflight(&self) -> Vec<Finding> {
        self.0.preflight().await
    }
}

#[async_trait(?Send)]
impl Step for Exec {
    fn describe(&self) -> String {
        format!("run {}", self.0.line)
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        self.0.perform(&change.paths, change.process.as_ref()).await
    }

    async fn preflight(&self) -> Vec<Finding> {
        self.0.preflight().await
    }
}

#[async_trait(?Send)]
impl Verify for Exec {
    fn describe(&self) -> String {
        format!("run {}", self.0.line)
    }

    async fn verify(&self, _version: &Version, process: Option<&Instance>) -> Answer {
        let says = |what: &str| self.0.failure(what).to_string();
        match self.0.ask(process).await {
            Ok(status) if status.success() => Answer::Match,
            Ok(status) if status.code() == Some(1) => {
                Answer::Mismatch(says("says that an old version is in use"))
            }
            Ok(status) => Answer::Unknown(says(&format!(
                "{}, which means neither a match (0) nor a mismatch (1)",
                reaper::describe(status)
            ))),
            Err(failure) => Answer::Unknown(failure.to_string()),
        }
    }

    async fn preflight(&self) -> Vec<Finding> {
        self.0.preflight().await
    }
}
