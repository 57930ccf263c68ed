//! Permits: what a rule must hold before it restarts its target.

pub use afresh_rules::{Need, Outcome};
use async_trait::async_trait;
use tokio::sync::watch;

use crate::progress::Progress;

/// A rule takes its permits in order, and gives them back in reverse.
#[async_trait(?Send)]
pub trait Permit {
    /// Waits, for as long as it takes, until the restart may begin, and says why it waits.
    ///
    /// The future is dropped if the restart is no longer needed, and `release` follows.
    async fn acquire(&self, need: Need, progress: &Progress);

    /// Releases the permit. May be called with nothing held: after a dropped `acquire`, or when
    /// afresh finishes a restart that an earlier afresh began. The rule does not act until this
    /// returns, so a permit that cannot be released quickly should retry in its own task.
    async fn release(&self, outcome: Outcome);

    /// The target is ready, has the newest valid files, and no probe says otherwise. Called the
    /// first time that holds after afresh starts, and the first time after a failed restart.
    async fn recovered(&self) {}

    /// Why the other replicas are halted, for as long as this replica's failure is the cause.
    fn halt(&self) -> Option<watch::Receiver<Option<String>>> {
        None
    }

    /// Whether the permit still has an update to send.
    fn is_busy(&self) -> bool {
        false
    }

    /// A new valid version is on disk.
    fn files_changed(&self) {}
}
