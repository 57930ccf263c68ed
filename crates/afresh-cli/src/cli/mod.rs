//! The config file, and the command line's errors.

pub mod config;
pub mod errors;
