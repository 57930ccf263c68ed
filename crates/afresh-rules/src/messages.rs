//! What goes into the machine, and what comes out. Sets are named by their index.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use afresh_core::{CertificateFacts, CertificateInfo, ChainLink, Digest, Found, Problem};
use serde::{Deserialize, Serialize};

use crate::status::{Action, Notice};
use crate::{Layout, Revision};

#[derive(Clone, Debug)]
pub enum Event {
    /// The result of reading a set's files.
    Observed(usize, Disk),
    /// The certificates of an unusable set that differ from its newest valid revision. Sent after
    /// the [`Event::Observed`] that reported the set as unusable.
    Found(usize, Vec<Found>),
    /// Only with a stage: the valid part of a partly broken source. The [`Event::Observed`] that
    /// reports the broken part comes next.
    PartlyValid(Arc<Revision>),
    /// The candidate was in place while the validator ran, so the target may have read it.
    CandidateExposed,
    /// The paths now resolve under another root. The next observations count as first reads.
    RootChanged,
    Started(Process),
    /// There is no process. The reason is a whole phrase: "no process is named nginx".
    Absent(String),
    /// A rule is about to stop this process, so its exit must not count as a crash.
    ExitExpected(InstanceId),
    /// A process has ended. The text is the cause, for users. Sent before the next
    /// [`Event::Started`].
    Died(ExitKind, String),
    /// Ends the action under way, except where [`Event::Restarted`] or [`Event::RolledBack`] does.
    Done(Result<(), StepError>),
    /// Ends a [`Command::Restart`] with the process that got ready.
    Restarted(InstanceId),
    RolledBack(RollbackResult),
    /// An earlier run of afresh was in the middle of a rollback.
    RollbackUnfinished,
    /// A file of this set and revision was opened after a reload was requested. Sent before the
    /// reload's outcome, or the probe's answer, that the read affects.
    Read(usize, Digest, ReadBy),
    /// The files of [`Machine::traced_paths`](crate::Machine::traced_paths) are watched from now
    /// on. `None` if they cannot be, or if opens have been missed.
    Tracing(Option<Vec<PathBuf>>),
    /// One of the traced files was opened.
    Opened(PathBuf, Opener),
    /// Ends a [`Command::Look`].
    Looked,
    /// Ends a [`Command::Acquire`]: the permits are held.
    Permitted,
    /// Ends a [`Command::Release`].
    Released,
    /// Answers a [`Command::CheckReady`].
    Readiness(bool),
    /// Answers a [`Command::Verify`], with one entry for each probe.
    Answered(Vec<Answer>),
    /// Another rule of the same process has files that a restart must not load, for this reason.
    /// `None` once that is over.
    Sibling(Option<String>),
    /// What a slow step is waiting for. `None` once the wait is over.
    Waiting(Option<Wait>),
    /// Replaces all earlier findings. A rule is not `current` until it has had this event once.
    Findings(Vec<Finding>),
    /// Why the rollout is halted, if this replica's failure is what halts it.
    Halt(Option<String>),
    /// `None` ends a pause.
    Paused(Option<Pause>),
}

/// A pause by an operator: no delivery begins while it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    pub until: Option<SystemTime>,
}

/// An action that an operator asks for, whether or not a file has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Reload,
    Restart,
}

/// The result of reading a set's files.
#[derive(Clone, Debug, Default)]
pub enum Disk {
    #[default]
    Unread,
    Valid(Arc<Revision>),
    Invalid(Problem),
    /// afresh may not read the files, so their contents are unknown.
    Unreadable(String),
    NotReady {
        reason: String,
        until: Option<Instant>,
    },
}

impl Disk {
    /// Why the files wait for an operator, though they are well-formed.
    pub fn suspicion(&self) -> Option<&Problem> {
        if let Self::Invalid(problem) = self {
            Some(problem).filter(|it| it.is_suspicion())
        } else {
            None
        }
    }

    /// Why the files cannot be delivered.
    pub fn flaw(&self) -> Option<String> {
        match self {
            Self::Valid(_) => None,
            Self::Unread => Some("reading the files".to_owned()),
            Self::Invalid(problem) => Some(problem.to_string()),
            Self::Unreadable(reason) | Self::NotReady { reason, .. } => Some(reason.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub id: InstanceId,
    pub started: Instant,
}

/// Identifies one run of a process, also across afresh's own restarts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceId {
    pub pid: u32,
    /// Clock ticks from boot to the process's start.
    pub start_ticks: u64,
    pub boot_id: String,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitKind {
    /// afresh's reload signal killed it.
    ByReload,
    /// It exited with an error, which its files may have caused.
    ByError,
    /// It was killed by one of the signals that are used to stop processes.
    Killed,
    /// It exited successfully.
    Finished,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepError {
    Failed(String),
    /// The step had to wait, and did not run, because the files may have changed meanwhile.
    Deferred,
    /// afresh has run out of descriptors or processes. This is not the target's failure.
    Shortage(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RollbackResult {
    /// The last good files are back, and a process is ready with them.
    Restored(String),
    Failed(String),
    /// Nothing was done. Holds the reason, or `None` if no rollback was needed.
    Skipped(Option<String>),
}

/// Who probably opened a file. The kernel does not say, so this is inferred from the timing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadBy {
    Target(PathBuf),
    /// Opened while a reload command ran, so the reader may have been that command.
    Command(PathBuf),
    /// The files could not be watched.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opener {
    /// The target, or any other program that afresh does not run.
    Program,
    /// Either such a program, or a command that afresh was running at the time.
    Unclear,
}

/// What one probe saw.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Every file is in use.
    Match,
    /// Every file has been read since it was written, by a program that is known to use a file once
    /// it has read it.
    Read,
    /// An older revision is in use. This can cause an action, so a probe that is unsure must not
    /// give this answer.
    Mismatch(String),
    /// The target read the files and rejected them, so it might not start with them either.
    Refused(String),
    Unknown(String),
    /// The probe has nothing to add to the other probes.
    Silent,
    /// The last reload has worked as a whole.
    Reloaded,
    /// The last reload has not worked, or not yet.
    NotReloaded(String),
    /// The probe judges reloads, and this process has not been asked to reload.
    Idle,
    /// The result of a TLS probe's handshakes.
    Served {
        /// The probe's name, for messages: "tls://127.0.0.1:443".
        by: String,
        handshakes: Vec<Handshake>,
        /// Why there are no further handshakes.
        error: String,
    },
}

/// What a server presented when it was asked for one leaf.
#[derive(Clone, Debug)]
pub struct Handshake {
    pub wanted: Arc<CertificateFacts>,
    pub leaf: CertificateInfo,
    /// The certificates that the server sent after the leaf.
    pub chain: Vec<ChainLink>,
    /// Hashes of the CA names that the server accepts, if it asked for a client certificate.
    pub authorities: Option<Vec<Digest>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// A whole phrase: "waiting for the Lease web, which web-1 holds".
    pub reason: String,
    pub end: WaitEnd,
}

/// What ends a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitEnd {
    /// The wait ends without help, at this time if that is known.
    ByItself(Option<Instant>),
    ByOperator,
    /// A hold that ends at this time, unless an operator ends it before.
    ByClock(SystemTime),
    /// A halted rollout: by a failed replica's recovery, or by an operator.
    ByRecovery,
}

/// What was found out about a rule's set-up, with its remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The set-up is suspect, but may work now or later.
    Doubtful(String),
    /// The set-up cannot work. `--dry-run` exits 1.
    Broken(String),
    /// Files that a rollback restored are still in place.
    RolledBack(String),
}

impl Finding {
    pub fn is_broken(&self) -> bool {
        matches!(self, Self::Broken(_))
    }

    pub fn text(&self) -> &str {
        let (Self::Doubtful(text) | Self::Broken(text) | Self::RolledBack(text)) = self;
        text
    }
}

/// Work for the caller. A command that names a set refers to the set's newest revision. At most one
/// action (`Validate` to `RollBack`), one look, one permit request and one probe are under way at a
/// time.
#[derive(Clone, Debug)]
pub enum Command {
    Validate(usize),
    /// Validate the stage's candidate. The paths are those that differ from the revision in place.
    ValidateCandidate(Digest, Vec<PathBuf>),
    /// Save the record, and then read the files again: one set's, or all that a restart would read.
    Prepare(Option<usize>),
    Reload(usize),
    /// Stop a [`TargetKind::Child`](crate::TargetKind::Child). A `Restart` starts the next.
    Stop(InstanceId),
    /// End this process, if it lives, and wait until a newer process is ready.
    Restart(Option<InstanceId>),
    /// Make the stage directory match this layout. Report a failure only if the requested revision
    /// did not get into place, or if the layout did not change which revision is in place.
    Stage(Layout),
    /// Keep a copy of this revision as the last good one.
    Keep(usize),
    RollBack,
    /// Read all sets again.
    Look,
    /// Get the permits for a restart.
    Acquire(Need),
    /// Give the permits back. Also cancels a [`Command::Acquire`] that is under way.
    Release(Outcome),
    CheckReady,
    /// Run a set's probes, and ask servers for these leaves.
    Verify(usize, Vec<Arc<CertificateFacts>>),
    /// Tell the permits that the target is healthy again. No event answers this command or the ones
    /// below.
    Recovered,
    /// No other child will be started.
    GiveUp,
    /// Report an action's result, with its set if it had one. `Ok(None)` leaves the description to
    /// the caller, which knows what it did.
    Acted(Action, Option<usize>, Result<Option<String>, String>),
    Notify(Notice),
    /// The [`Order`] has been carried out, or never will be.
    OrderEnded(Result<(), String>),
}

/// The result of [`Machine::advance`](crate::Machine::advance).
#[derive(Debug)]
pub struct Step {
    pub commands: Vec<Command>,
    pub deadline: Option<Instant>,
}

/// Why a restart asks for permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The target is serving.
    Disrupt,
    /// The target is down already: it has no process, or has not been ready since a restart failed.
    Repair,
}

/// How a restart went, as reported to the permits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// No restart was made.
    Unused,
    /// The new process is ready, and no probe shows an old revision.
    Succeeded,
    /// With the reason, which holds no secret.
    Failed(String),
}
