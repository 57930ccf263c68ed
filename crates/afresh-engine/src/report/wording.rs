//! How each notice reads, in the log and in a Kubernetes Event.

use std::path::PathBuf;

use afresh_rules::status::{Action, ActionResult, ActionStatus, Notice};
use tracing::Level;

pub struct NoticeText {
    pub message: String,
    pub level: Level,
    /// The reason of its Event, if it deserves one.
    pub event: Option<&'static str>,
}

impl From<Notice> for NoticeText {
    fn from(notice: Notice) -> Self {
        let (level, event, message) = match notice {
            Notice::Changed(paths) => (Level::INFO, Some("FilesChanged"), new_version(&paths)),
            Notice::Invalid(reason) => (
                Level::WARN,
                Some("FilesInvalid"),
                format!("the files on disk are invalid and will not be delivered: {reason}"),
            ),
            Notice::Acted(ActionStatus { action, result, detail, .. }) => {
                let (level, event, headline) = of_action(action, result);
                let message = match result {
                    _ if detail.is_empty() => headline.to_owned(),
                    ActionResult::Success => format!("{headline} ({detail})"),
                    ActionResult::Failure => format!("{headline}: {detail}"),
                };
                (level, event, message)
            }
            Notice::Verified => {
                (Level::INFO, Some("Verified"), "verified: the newest version is in use".to_owned())
            }
            Notice::Stale(reason) => {
                (Level::WARN, Some("Stale"), format!("the newest version is not in use: {reason}"))
            }
            Notice::Waiting(reason) => (Level::INFO, None, reason),
            Notice::Halted(reason) => (Level::ERROR, Some("RolloutHalted"), reason),
            Notice::Warning(text) => (Level::WARN, Some("Doubtful"), text),
            Notice::Broken(text) => (Level::ERROR, Some("Misconfigured"), text),
            Notice::Ordered(text) => (Level::INFO, Some("Ordered"), text),
        };
        Self { message, level, event }
    }
}

fn of_action(action: Action, result: ActionResult) -> (Level, Option<&'static str>, &'static str) {
    use ActionResult::{Failure, Success};
    match (action, result) {
        (Action::Validate, Success) => (Level::INFO, None, "validation passed"),
        (Action::Validate, Failure) => (Level::WARN, Some("ValidationFailed"), "validation failed"),
        // Only a probe can say that the program did reload.
        (Action::Reload, Success) => (Level::INFO, Some("Reloaded"), "asked for a reload"),
        (Action::Reload, Failure) => (Level::WARN, Some("ReloadFailed"), "reload failed"),
        (Action::Restart, Success) => (Level::INFO, Some("Restarted"), "restarted"),
        (Action::Restart, Failure) => (Level::ERROR, Some("RestartFailed"), "restart failed"),
        (Action::Rollback, Success) => (Level::WARN, Some("RolledBack"), "rolled back"),
        (Action::Rollback, Failure) => (Level::ERROR, Some("RollbackFailed"), "rollback failed"),
    }
}

/// Lists only the first few paths, since a set may have 100,000.
fn new_version(paths: &[PathBuf]) -> String {
    let first: Vec<_> = paths.iter().take(MOST_PATHS).map(|path| path.to_string_lossy()).collect();
    match paths.len() {
        0 => "new version on disk".to_owned(),
        1..=MOST_PATHS => format!("new version on disk: {}", first.join(", ")),
        all => format!("new version on disk: {} and {} more", first.join(", "), all - MOST_PATHS),
    }
}

const MOST_PATHS: usize = 4;
