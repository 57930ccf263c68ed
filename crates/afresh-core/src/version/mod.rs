//! Decides whether a snapshot is usable, given the last one that was.
//!
//! `scope` picks the files that a change can affect. `inventory` pairs and lists them, and
//! `replacements` compares them with what they replace. The first look has every file in its scope.

#[cfg(feature = "tls")]
mod chains;
mod chunks;
mod clock;
#[cfg(feature = "tls")]
mod dates;
#[cfg(all(test, feature = "tls"))]
mod equivalence;
#[cfg(feature = "tls")]
mod facts;
mod files;
#[cfg(feature = "tls")]
mod found;
mod generation;
#[cfg(feature = "tls")]
mod holds;
#[cfg(feature = "tls")]
mod inventory;
mod judge;
#[cfg(feature = "tls")]
mod listing;
mod notes;
mod observation;
#[cfg(feature = "tls")]
mod outline;
#[cfg(feature = "tls")]
mod pairing;
#[cfg(feature = "tls")]
mod partial;
#[cfg(feature = "tls")]
mod removals;
#[cfg(feature = "tls")]
mod replacements;
#[cfg(feature = "tls")]
mod requirements;
#[cfg(feature = "tls")]
mod review;
mod running_hash;
mod scope;
#[cfg(feature = "tls")]
mod stems;
#[cfg(feature = "tls")]
mod succession;
#[cfg(feature = "tls")]
mod suspicions;
#[cfg(feature = "tls")]
mod ties;
#[cfg(feature = "tls")]
mod trust;
mod wholeness;

#[cfg(feature = "tls")]
pub use facts::{CertificateFacts, CertificateKind, Facts};
#[cfg(feature = "tls")]
pub use found::Found;
pub use generation::Version;
pub(crate) use judge::{Judge, Verdict};
pub use observation::Observation;
#[cfg(feature = "tls")]
pub use outline::MaterialSummary;
