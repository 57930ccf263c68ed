//! A rule's status. The field names are those of `/status`.

use std::path::PathBuf;

use afresh_core::{CertificateFacts, CertificateInfo, CertificateKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{AsRefStr, VariantArray};

use crate::Finding;
use crate::time::timestamp;

/// The document at `/status`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overview<R = RuleStatus> {
    /// The version of afresh.
    pub version: String,
    /// Every rule has read its files once.
    pub ready: bool,
    pub rules: Vec<R>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleStatus {
    pub name: String,
    pub state: State,
    /// Why it is in this state. `current` needs no reason.
    pub reason: Option<String>,
    /// When it entered this state.
    pub since: Timestamp,
    /// When the wait ends or the next attempt is made, if that is known.
    pub until: Option<Timestamp>,
    /// Since when the version in use has been behind the newest valid one.
    pub behind_since: Option<Timestamp>,
    /// A failed restart, here or on another replica, holds the rollout up.
    pub halted: bool,
    pub target: Option<String>,
    pub pid: Option<u32>,
    pub certificates: Vec<CertificateStatus>,
    pub last_action: Option<ActionStatus>,
    /// Warnings that change no state.
    pub notes: Vec<String>,
    /// An older afresh sends neither this field nor the ones below.
    #[serde(default)]
    pub problems: Vec<Problem>,
    /// Unproven files come first.
    #[serde(default)]
    pub files: Vec<FileStatus>,
    #[serde(default)]
    pub files_omitted: usize,
    /// One of [`Self::HOLDS`], unless a newer afresh has sent it.
    #[serde(default)]
    pub hold: Option<String>,
}

impl RuleStatus {
    /// The rule is paused, whether or not a change waits.
    pub const PAUSE: &str = "pause";
    /// A restart waits for its window.
    pub const WINDOW: &str = "window";
    pub const HOLDS: [&str; 2] = [Self::PAUSE, Self::WINDOW];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStatus {
    pub path: String,
    /// The evidence that the process holds what is on disk. `None` if it does not, or may not.
    pub evidence: Option<String>,
}

/// What a person should look at, whatever the state. A rule has each kind once at most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// One of the constants, unless a newer afresh has sent it.
    pub kind: String,
    pub message: String,
    pub since: Timestamp,
}

impl Problem {
    pub const EXPIRED: &str = "expired";
    pub const DOWN: &str = "down";
    pub const MISCONFIGURED: &str = "misconfigured";
    pub const ROLLED_BACK: &str = "rolled_back";
    pub const HALTED: &str = "halted";
    pub const STUCK: &str = "stuck";
    pub const EXPIRING: &str = "expiring";
    pub const HELD: &str = "held";
    pub const SUSPICIOUS: &str = "suspicious";
    pub const KINDS: [&str; 9] = [
        Self::EXPIRED,
        Self::DOWN,
        Self::MISCONFIGURED,
        Self::ROLLED_BACK,
        Self::HALTED,
        Self::STUCK,
        Self::EXPIRING,
        Self::HELD,
        Self::SUSPICIOUS,
    ];

    /// Whether it is more than an early warning.
    pub fn is_failure(&self) -> bool {
        !matches!(&*self.kind, Self::EXPIRING | Self::HELD | Self::SUSPICIOUS)
    }
}

/// In order of urgency: a rule is in the most urgent state of its sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(AsRefStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Current,
    Unverified,
    #[default]
    Pending,
    Stale,
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertificateStatus {
    pub path: String,
    /// The certificate on disk, even while the set is unusable.
    pub disk: Option<Certificate>,
    /// What a probe saw or, if none can tell, what was last delivered.
    pub in_use: Option<Certificate>,
    /// Whether a probe saw `in_use`.
    pub verified: bool,
    /// `verified`, or there is other evidence that the process has loaded `in_use`.
    #[serde(default)]
    pub proven: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub subject: String,
    pub serial: String,
    /// SHA-256 of the certificate, or of all those of a bundle. They are public.
    pub fingerprint: String,
    /// For a bundle, this field, `subject` and `serial` describe the certificate that expires last.
    pub not_after: Timestamp,
    /// How many certificates a bundle has.
    #[serde(default)]
    pub count: Option<usize>,
}

impl From<&CertificateInfo> for Certificate {
    fn from(info: &CertificateInfo) -> Self {
        Self {
            subject: info.subject.clone(),
            serial: info.serial.clone(),
            fingerprint: info.fingerprint.clone(),
            not_after: timestamp(info.not_after),
            count: None,
        }
    }
}

impl From<&CertificateFacts> for Certificate {
    fn from(facts: &CertificateFacts) -> Self {
        let count = match facts.kind {
            CertificateKind::Bundle { count, .. } => Some(count),
            CertificateKind::Leaf { .. } => None,
        };
        Self { count, ..Self::from(&facts.info) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActionStatus {
    pub action: Action,
    pub result: ActionResult,
    pub at: Timestamp,
    /// What was done, or why it failed.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(AsRefStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Validate,
    Reload,
    Restart,
    Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(AsRefStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum ActionResult {
    Success,
    Failure,
}

/// Something that happened to a rule, for the log, the counters and Kubernetes Events.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// A new valid version is on disk.
    Changed(Vec<PathBuf>),
    /// The files have been unusable for 2 s, or the cause has changed since.
    Invalid(String),
    Acted(ActionStatus),
    /// Probes now show the newest version in use.
    Verified,
    Stale(String),
    /// A slow step has a new reason to wait.
    Waiting(String),
    Halted(String),
    /// A warning from the preflight checks, or about the files' contents.
    Warning(String),
    /// The preflight found something that cannot work.
    Broken(String),
    /// What an operator has asked for.
    Ordered(String),
}

impl From<&Finding> for Notice {
    fn from(finding: &Finding) -> Self {
        match finding.clone() {
            Finding::Doubtful(text) | Finding::RolledBack(text) => Self::Warning(text),
            Finding::Broken(text) => Self::Broken(text),
        }
    }
}
