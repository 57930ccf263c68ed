//! afresh and the Kubernetes API.
//!
//! [`lease`] and [`events`] serve a rule in a pod. [`inject`] adds such a rule to a pod template,
//! for `afresh inject` and for the webhook of the [`controller`]. [`fleet`] collects the status of
//! all such rules.
//!
//! Internal to afresh: it may change in any release.

#[macro_use]
extern crate afresh_engine;

mod annotations;
mod api;
pub mod controller;
pub mod events;
pub mod fleet;
pub mod inject;
pub mod lease;
mod this_pod;
mod webhook;
mod workloads;
pub mod yaml;

pub use api::{Api, ApiError};
pub use this_pod::ThisPod;
