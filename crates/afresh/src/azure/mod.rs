//! A Microsoft Entra ID credential that follows its certificate or token file.
//!
//! The Azure SDKs fix a certificate when the credential is built. A [`Credential`] is built once,
//! given to any SDK client, and signs with whatever the file holds when a token is needed.
//!
//! ```no_run
//! use azure_core::credentials::TokenCredential;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let credential = afresh::azure::Credential::from_env()?;
//! let token = credential.get_token(&["https://management.azure.com/.default"], None).await?;
//! # Ok(())
//! # }
//! ```
//!
//! A new certificate often reaches the disk before Entra knows it. While Entra refuses it, the
//! credential signs with one that it replaced, and keeps trying the new one.
//! [`Credential::status`] says which is in use.
//!
//! Tokens are cached for each set of scopes, and concurrent callers share one request. Five minutes
//! before a token expires, or at Entra's `refresh_in`, one caller refreshes it while the others get
//! the cached one. If that fails, the cached token is returned for as long as it is valid.
//! After a `Retry-After`, no request is sent for any scope until then, or for an hour at most.
//!
//! Requests do not go through `azure_identity`'s `ClientAssertionCredential`. Its version 1.0 sends
//! the same assertion at every retry, and fails a call whose cached token is still valid.
//!
//! Token requests need a Tokio runtime. This module is tested against a stand-in for the token
//! endpoint. It has not been run against the live service.

mod authority;
mod builder;
mod cache;
mod credential;
mod endpoint;
mod environment;
mod keyring;
mod proxy;
mod reply;
mod signer;
mod source;
mod status;
mod timer;
mod transport;

pub use builder::Builder;
pub use credential::Credential;
pub use status::{Certificate, Status};
