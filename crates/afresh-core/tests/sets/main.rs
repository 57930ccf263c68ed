//! Real files, replaced in real ways, as a sink sees them.

#![cfg(all(feature = "tls", target_os = "linux"))]

mod damage;
mod directories;
mod encodings;
mod isolation;
mod keystores;
mod limits;
mod material;
mod noticing;
mod roots;
mod rotations;
mod soak;
mod staged;
mod succession;
#[path = "../support/mod.rs"]
mod support;
