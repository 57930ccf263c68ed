//! Targets: the process that a rule keeps current, followed from one run of it to the next.

pub mod child;
pub mod foreign;
mod restart;

use std::sync::Arc;

use afresh_core::Version;
use afresh_rules::Finding;
use afresh_rules::{ExitKind, InstanceId, RollbackResult, TargetKind};
use async_trait::async_trait;
pub use restart::Restart;
use tokio::sync::watch;

use crate::failure::Failure;
use crate::process::{Instance, reaper};
use crate::progress::Progress;

#[async_trait(?Send)]
pub trait Target {
    /// For people: "the process named nginx". Rules with the same text act one at a time.
    fn describe(&self) -> String;

    fn kind(&self) -> TargetKind;

    /// Follows the process for as long as the target lives.
    fn presence(&self) -> watch::Receiver<Presence>;

    /// Ends `restart.old`, and returns once a newer process is ready.
    ///
    /// It may be called again for the same `old` after afresh's own restart, so it stops no process
    /// but that one.
    async fn restart(&self, restart: &Restart) -> Result<Instance, Failure>;

    /// For a child: ends `old`, and starts nothing.
    async fn stop(&self, _old: &InstanceId) {}

    /// For a child: the last one has ended, and there will be no other.
    fn give_up(&self) {}

    /// Where the target's log is. Overrides [`Instance::log_hint`].
    fn log_hint(&self) -> Option<String> {
        None
    }

    /// Why the followed process may be the wrong one. Checked just before an action.
    fn ambiguity(&self) -> Option<String> {
        None
    }

    /// If so, any user of the machine could start a process that matches.
    fn is_selected_by_name(&self) -> bool {
        false
    }

    /// Whether the target was selected by its container. afresh's own may have the same image.
    fn is_in_other_container(&self) -> bool {
        false
    }

    fn preflight(&self) -> Vec<Finding> {
        Vec::new()
    }
}

/// A way back to the files with which a target last worked. The rule says when.
#[async_trait(?Send)]
pub trait Rollback {
    /// Copies are kept either way, so that turning it on needs no lead time.
    fn is_enabled(&self) -> bool;

    /// Keeps a copy of the last good version of a set.
    async fn keep(&self, version: Arc<Version>);

    async fn is_unfinished(&self) -> bool;

    /// Allows another try of the files that were rolled back. Returns whether there were any.
    async fn accept_rejected(&self) -> bool;

    /// Restores the copies, and waits until a process is ready with them.
    async fn roll_back(&self, progress: &Progress) -> RollbackResult;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    /// With the reason as a whole phrase: "no process is named nginx".
    Absent(String),
    /// A child has exited by itself, and the rule decides whether to start another. Or a followed
    /// process started and exited between two looks.
    Died(String, ExitKind),
    Running(Instance),
}

impl Presence {
    pub fn process(&self) -> Option<&Instance> {
        match self {
            Self::Running(process) => Some(process),
            Self::Absent(_) | Self::Died(..) => None,
        }
    }
}

/// How a process has ended, and the cause for people.
pub fn ending(process: &Instance, log_hint: Option<String>) -> (ExitKind, String) {
    let status = process.exit_status();
    let death = match status {
        None => ExitKind::Unknown,
        Some(status) if status.success() => ExitKind::Finished,
        Some(status) if reaper::was_stopped_by_signal(status) => ExitKind::Killed,
        Some(_) => ExitKind::ByError,
    };
    let how = status.map_or_else(|| "has exited".to_owned(), reaper::describe);
    (
        death,
        format!(
            "process {} {how}; {}",
            process.pid(),
            log_hint.unwrap_or_else(|| process.log_hint())
        ),
    )
}
