//! TLS servers and clients whose certificates and trust rotate, for rustls 0.23.
//!
//! An [`Identity`] and a [`Trust`] follow their files. [`ServerBuilder`] and [`ClientBuilder`]
//! make ordinary rustls configs of them, which consult the current values in every handshake.
//! Build a config once, and give it to tokio-rustls, hyper, axum or reqwest.
//!
//! ```no_run
//! use afresh::rustls_023::{Identity, ServerBuilder, Trust};
//!
//! let mut config = ServerBuilder::new(Identity::watch("tls.crt", "tls.key")?)
//!     .require_client_auth(Trust::watch("clients-ca.crt")?)
//!     .build()?;
//! config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
//! # Ok::<(), afresh::Error>(())
//! ```
//!
//! A change applies to new handshakes. Open connections stay as they are: a server decides when
//! to close them, and a client retires its pool with [`ClientBuilder::build_pooled`].

mod bytes;
mod client;
mod files;
mod identity;
mod pooled;
mod server;
mod sessions;
mod trust;
mod verifier;

pub use bytes::{IdentityBytes, TrustBytes};
pub use client::ClientBuilder;
pub use files::{IdentityFiles, TrustFiles};
pub use identity::Identity;
pub use pooled::Pooled;
pub use server::ServerBuilder;
pub use trust::Trust;
