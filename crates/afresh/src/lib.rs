#![doc = include_str!("../README.md")]
//!
//! # How it works
//!
//! Everything that rotates is a [`Live`] value. A background thread learns of a change, reads all
//! files of the value as they were at one moment, and parses them. Only a success is published.
//! Readers never wait for any of that, and no async runtime is involved.
//!
//! The library logs through [`tracing`]: at `info` for a new version, at `warn` once files have
//! been unusable for two seconds, and at `error` when a certificate in use expires. A [`Status`]
//! shows the same. The library never exits the process.

#![forbid(unsafe_code)]
#![deny(missing_docs, missing_debug_implementations)]

#[cfg(feature = "azure")]
pub mod azure;
#[cfg(any(feature = "kube-5", feature = "tower"))]
mod bearer;
mod changed;
mod error;
mod graph;
#[cfg(feature = "kube-5")]
pub mod kube_5;
mod live;
#[cfg(any(feature = "kube-5", feature = "rustls-023"))]
mod provider;
#[cfg(feature = "rustls-023")]
pub mod rustls_023;
mod status;
mod sync;
mod token;
#[cfg(feature = "tonic-014")]
pub mod tonic_014;
#[cfg(feature = "tower")]
pub mod tower;

pub use changed::Changed;
pub use error::{Error, ErrorKind};
pub use live::{Files, Live, Ref, Setter, Snapshot, Subscription};
pub use status::{Certificate, Monitor, Status};
pub use token::Token;

/// Compiles the examples in the manual.
#[cfg(all(doctest, feature = "kube-5", feature = "tonic-014", feature = "tower"))]
#[doc = include_str!("../MANUAL.md")]
mod manual {}
