//! Processes: starting them, reaping them, and holding on to those that others started.

mod caught;
mod command_line;
mod group;
pub mod hook;
mod instance;
pub mod mountinfo;
pub mod procfs;
pub mod reaper;
pub mod requests;
pub mod shortage;
mod signal;
pub mod sockets;
mod stand_in;
pub mod strays;
pub mod surroundings;
mod sys;
pub mod terminal;

pub use afresh_rules::InstanceId;
pub use caught::Signals;
pub use command_line::CommandLine;
pub use group::Group;
pub use instance::Instance;
pub use signal::Signal;
pub use stand_in::StandIn;
pub use surroundings::Surroundings;
pub use sys::{
    Inheritance, View, inherited_listener, is_ignored, kill, spawn_wrapped,
    use_built_in_name_lookup,
};
