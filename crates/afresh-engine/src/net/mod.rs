//! A small HTTP and TLS client, for reloads and probes. It follows no redirect and uses no proxy.

mod http;
mod overheard;
pub mod prometheus;
pub mod starttls;
pub mod tls;
mod url;

pub use starttls::StartTls;
pub use tls::Trust;
pub use url::{Address, Url, redact};

pub use self::http::{Stream, get_on, request, status_of};
