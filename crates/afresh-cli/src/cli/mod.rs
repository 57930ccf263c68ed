//! The command line and the config file, parsed and checked.

pub mod config;
mod conflicts;
pub mod errors;
pub mod options;
pub mod values;
mod window;
