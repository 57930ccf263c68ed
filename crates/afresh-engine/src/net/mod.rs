//! Listening, and a small HTTP and TLS client for reloads and probes.
//!
//! The client follows no redirect and uses no proxy.

mod http;
pub mod listener;
pub mod prometheus;
mod recording;
pub mod starttls;
pub mod tls;
mod url;

pub use starttls::StartTls;
pub use tls::Trust;
pub use url::{Address, Url, redact};

pub use self::http::{Stream, get_on, request, status_of};
