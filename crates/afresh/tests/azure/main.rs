//! The Azure credential, against a stand-in for the token endpoint on loopback.
#![cfg(feature = "azure")]

mod binding;
mod caching;
mod example;
mod material;
mod rotation;
mod stand_in;
mod support;
