//! What the machine knows of a rule's configuration.

use std::path::PathBuf;
use std::time::Duration;

use afresh_core::Digest;

use crate::RestartWindow;

#[derive(Clone, Debug)]
pub struct RuleConfig {
    pub target: TargetKind,
    pub pacing: Pacing,
    /// How long the target may be absent.
    pub start_timeout: Duration,
    /// How long a process has to stay ready before its revision counts as good.
    pub min_healthy: Duration,
    pub before_expiry: Duration,
    /// A restart waits until one of these is open. With none, a restart may begin at any time.
    pub windows: Vec<RestartWindow>,
    pub has_ready: bool,
    /// Restarts need permits, so other replicas or services wait for their outcome.
    pub has_permits: bool,
    /// The record is stored, so it has to be saved before each action.
    pub has_store: bool,
    /// With no record, files that are newer than the process count as a change.
    pub catch_up: bool,
    /// The last good files are restored if the target keeps exiting.
    pub rolls_back: bool,
    /// Seeds the random delay of the splay.
    pub seed: u64,
}

/// Who starts the target's process, and how it is restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    None,
    /// Someone else starts the process.
    Followed,
    /// Someone else starts the process, and a restart is useful even while none is running.
    Repairable,
    /// afresh stops its child, and then starts a new one.
    Child,
    /// afresh stops its child and exits, so it cannot count the restarts that follow.
    OnlyChild,
    /// afresh starts a new child, and stops the old one once the new one is ready.
    OverlappingChild,
}

impl TargetKind {
    pub fn is_child(self) -> bool {
        matches!(self, Self::Child | Self::OnlyChild | Self::OverlappingChild)
    }
}

#[derive(Clone, Debug)]
pub struct SetConfig {
    /// Unique in the rule, and stable across afresh's restarts.
    pub name: String,
    /// A hash of the list of paths. A record that was saved for another list does not apply.
    pub inputs: Digest,
    pub load_mode: LoadMode,
    /// The target may be restarted: to deliver a change, or as the fallback if a reload fails.
    pub restart: bool,
    /// Files and directories that only a restart delivers, whatever `load_mode` and `restart` say.
    pub start_only: Vec<PathBuf>,
    /// Set if only an operator may restart the target for these files. The text tells them how.
    pub withheld: Option<String>,
    pub validate: bool,
    /// Validate every revision, the first too, and not only before an action.
    pub validate_always: bool,
    pub verify: bool,
    /// How long probes may show an old revision after a delivery.
    pub verify_timeout: Duration,
    /// afresh knows that the program reads exactly these files, and never goes back to older ones.
    pub is_known: bool,
    /// A copy of the last good revision is kept.
    pub keeps_copy: bool,
}

/// How the target comes to read a set's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadMode {
    AtStart,
    OnReload,
    ByItself,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pacing {
    pub reload_settle: Duration,
    pub restart_settle: Duration,
    /// From the end of one reload to the start of the next.
    pub reload_interval: Duration,
    /// From the end of one restart to the start of the next.
    pub restart_interval: Duration,
    pub splay: Duration,
}

impl Pacing {
    /// An explicit `settle` or `min_interval` applies to both reloads and restarts.
    pub fn new(settle: Option<Duration>, min_interval: Option<Duration>, splay: Duration) -> Self {
        Self {
            reload_settle: settle.unwrap_or(Duration::from_millis(100)),
            restart_settle: settle.unwrap_or(Duration::from_secs(1)),
            reload_interval: min_interval.unwrap_or(Duration::from_secs(1)),
            restart_interval: min_interval.unwrap_or(Duration::from_secs(10)),
            splay,
        }
    }
}
