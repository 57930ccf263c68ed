//! Reloads by the user's command.

use async_trait::async_trait;

use super::{Change, Reload};
use crate::failure::Failure;
use crate::process::hook::Hook;
use afresh_rules::Finding;

pub struct ExecReload(pub Hook);

#[async_trait(?Send)]
impl Reload for ExecReload {
    fn describe(&self) -> String {
        format!("run {}", self.0.line)
    }

    async fn reload(&self, change: &Change) -> Result<(), Failure> {
        self.0.perform(&change.paths, change.process.as_ref()).await
    }

    async fn preflight(&self) -> Vec<Finding> {
        self.0.preflight().await
    }
}
