//! Internal part of afresh: every decision of a rule, with no I/O and no clock.
//!
//! Use the `afresh` crate instead. This one may change in any release.
//!
//! The caller passes each [`Event`] to [`Machine::handle`], calls [`Machine::advance`], and carries
//! out the [`Command`]s that it returns. It repeats this at the next event or at the returned
//! deadline.
//!
//! | Module | Answers |
//! |---|---|
//! | `revision` | What did a set's files hold at one moment? |
//! | `set` | What was on disk when, what has the process loaded, and what do the probes say? |
//! | `stage` | Which revisions does the stage hold, and is the one in place on trial? |
//! | `machine` | What is to be done next, and what is the rule's status? |
//! | `window` | When may a restart begin? |
//! | `record` | What has to outlast afresh's own restart? |

#![forbid(unsafe_code)]

mod config;
mod machine;
mod messages;
mod record;
mod revision;
mod set;
mod stage;
pub mod status;
mod time;
mod window;

pub use config::{LoadMode, Pacing, RuleConfig, SetConfig, TargetKind};
pub use machine::{Activity, InUse, Machine, Severity};
pub use messages::*;
pub use record::Record;
pub use revision::{Facts, File, Revision};
pub use stage::{Blame, Confidence, Kept, Layout, Rejection};
pub use time::{Time, expiring_from, timestamp};
pub use window::RestartWindow;
