//! Internal part of afresh: file watching, snapshots and TLS material.
//!
//! Use the `afresh` crate instead. This one may change in any release.
//!
//! A change travels through the modules in this order, and each imports only those before it:
//!
//! | Module | Job |
//! |---|---|
//! | `disk` | System calls, in our own root or in another process's |
//! | `tls` | Bytes to certificates, keys and pairs |
//! | `snapshot` | All files of a set from one generation, reading only what changed |
//! | `version` | Whether a snapshot is usable, given the last one that was |
//! | `watch` | When to look: file events, the mount table, timers and the threads that do it |

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod burst;
mod digest;
mod disk;
mod glob;
mod problem;
mod snapshot;
mod spec;
pub mod text;
#[cfg(feature = "tls")]
mod tls;
mod version;
mod watch;

pub use self::glob::{Glob, Reach};
pub use burst::Burst;
pub use digest::Digest;
pub use disk::{Access, Permissions, Root};
pub use problem::{Held, Problem};
pub use snapshot::{File, StoredFile, path_order};
pub use spec::{Input, Role, Spec};
#[cfg(feature = "tls")]
pub use tls::{CertificateInfo, ChainLink, Leaf, Material, Pair};
#[cfg(feature = "tls")]
pub use version::{CertificateFacts, CertificateKind, Facts, Found, MaterialSummary};
pub use version::{Observation, Version};
pub use watch::{Watch, read_once, watch};
#[cfg(target_os = "linux")]
pub use {disk::Reads, disk::discount_reads_during, disk::open_as_own, snapshot::watch_reads};
