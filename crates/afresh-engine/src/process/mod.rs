//! Processes: starting them, reaping them, and holding on to those that others started.
//!
//! Modules import only from lower layers: `sys` (all `unsafe` code) and the modules with no imports
//! here, then `reaper`, `terminal` and `exec_context`, then `instance`, `group` and `impersonated`,
//! and `hook` and `orphans` on top. They import each other by path, not through these re-exports.

mod candidate;
mod command_line;
pub mod exec_context;
mod group;
pub mod hook;
mod impersonated;
mod instance;
pub mod mountinfo;
pub mod orphans;
pub mod procfs;
pub mod reaper;
pub mod requests;
pub mod shortage;
mod signal;
mod signal_stream;
pub mod sockets;
mod sys;
pub mod terminal;

pub use afresh_rules::InstanceId;
pub use candidate::Candidate;
pub use command_line::CommandLine;
pub use exec_context::ExecContext;
pub use group::Group;
pub use impersonated::ImpersonatedCommand;
pub use instance::Instance;
pub use signal::Signal;
pub use signal_stream::Signals;
pub use sys::{
    Inheritance, View, inherited_listener, is_ignored, kill, spawn_wrapped,
    use_built_in_name_lookup,
};
