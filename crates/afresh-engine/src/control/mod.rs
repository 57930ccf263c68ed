//! The socket in the state directory by which `afresh ctl` reaches a running afresh.
//!
//! Each request and each reply is one line of JSON. The format is private.

mod requests;
mod server;
mod socket;

use std::time::Duration;

use serde::{Deserialize, Serialize};
pub use server::serve;
pub use socket::connect;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub verb: Verb,
    pub rule: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Verb {
    Reload,
    Restart,
    Pause(Option<Duration>),
    Resume,
    Accept,
    /// Write the history out, so that the client can read all of it.
    History,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Line(String),
    /// The last reply to a request.
    End(Result<(), String>),
}
