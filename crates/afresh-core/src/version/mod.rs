//! Decides whether a snapshot is usable, given the last one that was.

#[cfg(feature = "tls")]
mod facts;
mod files;
mod generation;
#[cfg(feature = "tls")]
mod inventory;
mod judge;
mod observation;
#[cfg(feature = "tls")]
mod salvage;
#[cfg(feature = "tls")]
mod succession;

#[cfg(feature = "tls")]
pub use facts::Facts;
pub use generation::Version;
pub(crate) use judge::{Judge, Verdict};
pub use observation::Observation;
