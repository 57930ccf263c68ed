//! The user's own commands: as probes, as the validator, and as a reload.

use afresh_rules::Finding;
use async_trait::async_trait;

use super::{Answer, Question, Ready, Verify};
use crate::failure::Failure;
use crate::process::hook::{self, Hook};
use crate::process::{Instance, procfs, reaper};
use crate::reload::{Change, Step};

#[async_trait(?Send)]
impl Ready for Hook {
    fn describe(&self) -> String {
        format!("{} exits with 0", self.line)
    }

    async fn check(&self, process: Option<&Instance>) -> Result<(), Failure> {
        match self.run_probe(process).await? {
            status if status.success() => Ok(()),
            status => Err(self.failure(&reaper::describe(status))),
        }
    }

    async fn preflight(&self) -> Vec<Finding> {
        self.findings().await
    }
}

#[async_trait(?Send)]
impl Step for Hook {
    fn describe(&self) -> String {
        format!("run {}", self.line)
    }

    /// `nginx -s reload` and `systemctl reload nginx` fail when nginx's own code refuses a file.
    fn is_other_program(&self, change: &Change) -> bool {
        let name = change.process.as_ref().and_then(|it| procfs::read(it.pid(), "comm"));
        !name.is_some_and(|name| self.line.names(name.trim_end()))
    }

    fn reads_candidate_variable(&self) -> bool {
        self.line.mentions(hook::CANDIDATE)
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let Change { paths, process, candidate, variables, .. } = change;
        self.run_action(paths, process.as_ref(), candidate.clone(), variables.clone()).await
    }

    async fn preflight(&self) -> Vec<Finding> {
        self.findings().await
    }
}

#[async_trait(?Send)]
impl Verify for Hook {
    fn describe(&self) -> String {
        format!("run {}", self.line)
    }

    fn may_read_files(&self) -> bool {
        true
    }

    async fn verify(&self, question: &Question) -> Answer {
        let says = |what: &str| self.failure(what).to_string();
        match self.run_probe(question.process.as_ref()).await {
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
        self.findings().await
    }
}
