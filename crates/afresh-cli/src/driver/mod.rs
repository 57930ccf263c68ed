//! Runs rules: feeds each one's machine with what happens, and carries out what it decides.

mod engine;
mod files;
mod handle;
#[cfg(feature = "kube")]
mod inspect;
mod plan;
mod publish;
mod reads;
mod siblings;
pub mod store;
mod task;
mod work;

pub use engine::{Engine, shutdown_requested};
pub use handle::RuleHandle;
#[cfg(feature = "kube")]
pub use inspect::inspect;
pub use plan::{FileSet, Rule};

fn now() -> afresh_rules::Time {
    afresh_rules::Time { instant: std::time::Instant::now(), wall: std::time::SystemTime::now() }
}
