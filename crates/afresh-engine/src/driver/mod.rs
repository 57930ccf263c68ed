//! Runs rules: feeds each one's machine with what happens, and carries out what it decides.

mod engine;
mod files;
mod handle;
mod inspect;
mod pauses;
mod plan;
mod publish;
mod reads;
mod siblings;
pub mod store;
mod task;
mod work;

pub use engine::Engine;
pub use handle::RuleHandle;
pub use inspect::inspect;
pub use plan::{FileSet, Rule};

pub fn now() -> afresh_rules::Time {
    afresh_rules::Time { instant: std::time::Instant::now(), wall: std::time::SystemTime::now() }
}
