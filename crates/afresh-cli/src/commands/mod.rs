//! The commands. `run` and `watch` only build rules, and hand them to the driver.

mod assemble;
pub mod check;
mod cluster;
pub mod ctl;
#[cfg(feature = "kube")]
pub mod inject;
pub mod install;
pub mod manual;
mod mounts;
mod preflight;
mod requirements;
pub mod run;
mod state_dir;
pub mod status;
pub mod watch;
pub mod watchdog;
