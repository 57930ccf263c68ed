//! What carries a rule out: the driver, targets, probes, the stage and reports.
//!
//! Internal to afresh: it may change in any release.

#[macro_use]
pub mod failure;

pub mod blocking;
pub mod control;
pub mod deadline;
pub mod dns_name;
pub mod drain;
pub mod driver;
pub mod duration;
pub mod environment;
pub mod net;
pub mod options;
pub mod paths;
pub mod permit;
pub mod preset;
pub mod private_file;
pub mod probe;
pub mod process;
pub mod progress;
pub mod reload;
pub mod report;
pub mod settings;
pub mod stage;
pub mod state_file;
pub mod systemd;
pub mod targets;
