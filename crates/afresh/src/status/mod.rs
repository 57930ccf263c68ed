//! The status of live values and clients.

mod certificate;
mod expiry;
mod health;
mod monitor;
mod report;

#[cfg(any(feature = "azure", feature = "kube-5"))]
pub(crate) use certificate::Bundle;
pub use certificate::Certificate;
pub(crate) use health::{Dependent, Health};
pub use monitor::Monitor;
pub use report::Status;
