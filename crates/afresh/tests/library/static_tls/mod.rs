//! What the tonic examples are compared with. They are compiled, so that they leave nothing out.
#![allow(dead_code, reason = "only their lines are counted")]

mod client;
mod server;
