//! How each notice reads, in the log and in a Kubernetes Event.

use std::path::PathBuf;

use afresh_rules::status::{Action, ActionResult, ActionStatus, Notice};

pub struct Wording {
    pub message: String,
    pub severity: Severity,
    /// The reason of its Event, if it deserves one.
    #[cfg_attr(not(feature = "kube"), expect(dead_code))]
    pub event: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Info,
    Warning,
    Error,
}

impl From<Notice> for Wording {
    fn from(notice: Notice) -> Self {
        use Severity::{Error, Info, Warning};
        let (severity, event, message) = match notice {
            Notice::Changed { paths } => {
                (Info, Some("FilesChanged"), format!("new version on disk{}", listing(&paths)))
            }
            Notice::Invalid { reason } => (
                Warning,
                Some("FilesInvalid"),
                format!("the files on disk are invalid and will not be delivered: {reason}"),
            ),
            Notice::Acted(ActionStatus { action, result, detail, .. }) => {
                let (severity, event, headline) = of_action(action, result);
                let message = match result {
                    _ if detail.is_empty() => headline.to_owned(),
                    ActionResult::Success => format!("{headline} ({detail})"),
                    ActionResult::Failure => format!("{headline}: {detail}"),
                };
                (severity, event, message)
            }
            Notice::Verified => {
                (Info, Some("Verified"), "verified: the newest version is in use".to_owned())
            }
            Notice::Stale { reason } => {
                (Warning, Some("Stale"), format!("the newest version is not in use: {reason}"))
            }
            Notice::Waiting { reason } => (Info, None, reason),
            Notice::Halted { reason } => (Error, Some("RolloutHalted"), reason),
            Notice::Warning { text } => (Warning, Some("Doubtful"), text),
            Notice::Broken { text } => (Error, Some("Misconfigured"), text),
        };
        Self { message, severity, event }
    }
}

fn of_action(
    action: Action,
    result: ActionResult,
) -> (Severity, Option<&'static str>, &'static str) {
    use ActionResult::{Failure, Success};
    use Severity::{Error, Info, Warning};
    match (action, result) {
        (Action::Validate, Success) => (Info, None, "validation passed"),
        (Action::Validate, Failure) => (Warning, Some("ValidationFailed"), "validation failed"),
        // Only a probe can say that the program did reload.
        (Action::Reload, Success) => (Info, Some("Reloaded"), "asked for a reload"),
        (Action::Reload, Failure) => (Warning, Some("ReloadFailed"), "reload failed"),
        (Action::Restart, Success) => (Info, Some("Restarted"), "restarted"),
        (Action::Restart, Failure) => (Error, Some("RestartFailed"), "restart failed"),
        (Action::Rollback, Success) => (Warning, Some("RolledBack"), "rolled back"),
        (Action::Rollback, Failure) => (Error, Some("RollbackFailed"), "rollback failed"),
    }
}

/// The first few, since a set may have 100,000.
fn listing(paths: &[PathBuf]) -> String {
    let mut text = String::new();
    for (index, path) in paths.iter().take(MOST_PATHS).enumerate() {
        text += if index == 0 { ": " } else { ", " };
        text += &path.to_string_lossy();
    }
    if paths.len() > MOST_PATHS {
        text += &format!(" and {} more", paths.len() - MOST_PATHS);
    }
    text
}

const MOST_PATHS: usize = 4;
