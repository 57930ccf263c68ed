//! afresh and the Kubernetes API.
//!
//! Internal to afresh: it may change in any release.

#[macro_use]
extern crate afresh_engine;

mod api;
pub mod events;
pub mod lease;
mod this_pod;
pub mod yaml;

pub use api::{Api, ApiError};
pub use this_pod::ThisPod;
