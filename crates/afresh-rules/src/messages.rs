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
    Observed(usize, Disk),
    /// What the certificates' files of an unusable set hold, where they differ. It follows that.
    Found(usize, Vec<Found>),
    /// For a stage: the valid part of a source, whose flaw is observed next.
    Salvaged(Arc<Revision>),
    /// The candidate was in place while the validator ran.
    Exposed,
    /// The paths lead somewhere else now, so the next observations are first looks.
    Rerooted,
    Started(Process),
    /// There is no process. The reason is a whole phrase: "no process is named nginx".
    Absent(String),
    /// A rule is about to end this process, which is then no crash.
    Dismissed(InstanceId),
    /// A process has ended, with the cause for people. It comes before the next [`Event::Started`].
    Died(Death, String),
    /// Ends an action, unless one of the next two does.
    Done(Result<(), StepError>),
    /// Ends a [`Command::Restart`] with the process that got ready.
    Restarted(InstanceId),
    RolledBack(RollbackResult),
    /// An earlier run of afresh was in the middle of a rollback.
    RollbackUnfinished,
    /// A file of this revision was opened after a reload was asked for. It comes before the
    /// outcome of the reload, or the answer, that it bears on.
    Read(usize, Digest, Reading),
    /// The files of [`Machine::traced_paths`](crate::Machine::traced_paths) are watched from now
    /// on. `None` if they cannot be, or if opens have been missed.
    Tracing(Option<Vec<PathBuf>>),
    /// One of those was opened.
    Opened(PathBuf, Opener),
    Looked,
    Permitted,
    Released,
    Readiness(bool),
    Answered(Vec<Answer>),
    /// Why another rule of the same process has files that a restart must not read.
    Sibling(Option<String>),
    /// What a slow step says of itself.
    Waiting(Option<Wait>),
    /// Replaces the earlier ones. A rule is not `current` before the first.
    Findings(Vec<Finding>),
    /// Why the rollout is halted, if this replica's failure is what halts it.
    Halt(Option<String>),
    /// `None` ends a pause.
    Paused(Option<Pause>),
}

/// An operator's wish that no delivery begins.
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

/// What a look at a set found.
#[derive(Clone, Debug, Default)]
pub enum Disk {
    #[default]
    Unread,
    Valid(Arc<Revision>),
    Invalid(Problem),
    /// We may not read the files, which says nothing about what they hold.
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

/// Names one run of a process, also across afresh's own restarts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceId {
    pub pid: u32,
    /// Clock ticks from boot to the process's start.
    pub start_ticks: u64,
    pub boot_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// Of our reload signal.
    ByReload,
    /// With an error, which may have been about its files.
    ByError,
    /// Of a signal that processes are stopped with.
    Killed,
    /// With success.
    Finished,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepError {
    Failed(String),
    /// It had to wait, and so did nothing: the files may have changed meanwhile.
    Deferred,
    /// afresh lacks descriptors or processes, which is no fault of the target's.
    Shortage(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RollbackResult {
    /// The last good files are back, and a process is ready with them.
    Restored(String),
    Failed(String),
    /// Nothing was done. The reason is absent if nothing was called for.
    Skipped(Option<String>),
}

/// Who may have opened a file. The kernel does not say, so it goes by the time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    ByTarget(PathBuf),
    /// While a reload command ran, which may have read it for ends of its own.
    ByCommand(PathBuf),
    /// The files could not be watched.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opener {
    /// The target, or any other program that afresh does not run.
    Program,
    /// That, or a command of afresh's that ran at the time.
    Unclear,
}

/// What one probe saw.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Every file is in use.
    Match,
    /// Every file has been read since it was written, by a program that is known to take it then.
    Read,
    /// An older revision is in use. This can lead to an action, so never say it in doubt.
    Mismatch(String),
    /// The target read the files and would not have them, so it might not start with them either.
    Refused(String),
    Unknown(String),
    /// It has nothing to add to the other probes.
    Silent,
    /// The last reload has worked as a whole.
    Reloaded,
    /// It has not, or not yet.
    NotReloaded(String),
    /// It would tell of a reload, and this process has been asked for none.
    Idle,
    Served {
        /// For people: "tls://127.0.0.1:443".
        by: String,
        handshakes: Vec<Handshake>,
        /// Why there are no more.
        error: String,
    },
}

/// What a server presented when it was asked for one leaf.
#[derive(Clone, Debug)]
pub struct Handshake {
    pub wanted: Arc<CertificateFacts>,
    pub leaf: CertificateInfo,
    /// What followed the leaf.
    pub chain: Vec<ChainLink>,
    /// The hashes of the names of the CAs, if it asked for a client's certificate.
    pub authorities: Option<Vec<Digest>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// A whole phrase: "waiting for the Lease web, which web-1 holds".
    pub reason: String,
    pub end: WaitEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitEnd {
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
    /// It may work, or may start to.
    Doubtful(String),
    /// It cannot work. `--dry-run` exits 1.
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

/// Each is about the newest revision of its set. At most one action (those up to `RollBack`), one
/// look, one request to the permits and one probe are under way at a time.
#[derive(Clone, Debug)]
pub enum Command {
    Validate(usize),
    /// With the paths in which it differs from the revision in place.
    ValidateCandidate(Digest, Vec<PathBuf>),
    /// Save the record, and then read the files again: one set's, or all that a restart would read.
    Prepare(Option<usize>),
    Reload(usize),
    /// Stop a [`TargetKind::Child`](crate::TargetKind::Child). A `Restart` starts the next.
    Stop(InstanceId),
    /// End this process, if it lives, and wait until a newer process is ready.
    Restart(Option<InstanceId>),
    /// Make the stage so. It fails only if the revision in place is not the one that was asked for,
    /// or if that did not have to move.
    Stage(Layout),
    /// Keep a copy of this revision as the last good one.
    Keep(usize),
    RollBack,
    /// Read all sets again.
    Look,
    Acquire(Need),
    /// Also ends a [`Command::Acquire`] that is under way.
    Release(Outcome),
    CheckReady,
    /// With the leaves to ask for.
    Verify(usize, Vec<Arc<CertificateFacts>>),
    /// Tell the permits. It has no answer, and neither have those below.
    Recovered,
    /// No other child will be started.
    GiveUp,
    /// With the set, if it was about one. A success may have no detail, since the caller knows what it did.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The target is serving.
    Disrupt,
    /// The target is down already: it has no process, or has not been ready since a restart failed.
    Repair,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// No restart was made.
    Unused,
    /// The new process is ready, and no probe shows an old revision.
    Succeeded,
    /// With the reason, which holds no secret.
    Failed(String),
}
