//! Decides whether a snapshot is usable, given the last one that was.

#[cfg(feature = "tls")]
mod facts;
mod files;
#[cfg(feature = "tls")]
mod found;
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
pub use facts::{CertificateFacts, CertificateKind, Facts};
#[cfg(feature = "tls")]
pub use found::Found;
pub use generation::Version;
pub(crate) use judge::{Judge, Verdict};
pub use observation::Observation;
