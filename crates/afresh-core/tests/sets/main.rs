//! Real files, replaced in real ways, as a sink sees them.

#![cfg(all(feature = "tls", target_os = "linux"))]

mod chains;
mod damage;
mod directories;
mod encodings;
mod facts;
mod globs;
mod holds;
mod isolation;
mod keystores;
mod large;
mod limits;
mod material;
mod namings;
mod noticing;
mod requirements;
mod roots;
mod rotations;
mod secret;
mod soak;
mod staged;
mod succession;
#[path = "../support/mod.rs"]
mod support;
mod suspicions;
