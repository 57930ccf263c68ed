//! The status at one moment.

use std::time::SystemTime;

use super::certificate::Certificate;
use crate::Error;

/// The state of a [`Live`](crate::Live), or of a client that is made of several. It holds no
/// secret, unless a function of yours put one into its error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// 1 at first, and one more for each new value. A client counts the new values of all its
    /// inputs, also those that it could not use.
    pub version: u64,
    /// When that version was loaded.
    pub loaded_at: SystemTime,
    /// Why the newest input is not in use. The last good value is.
    pub error: Option<Error>,
    /// Since when there has been an error without a break, whatever its cause.
    pub failing_since: Option<SystemTime>,
    /// The certificates and CA bundles in use.
    pub certificates: Vec<Certificate>,
}

impl Status {
    /// There is no error, and no certificate in use has expired.
    pub fn is_ok(&self) -> bool {
        self.error.is_none() && !self.certificates.iter().any(Certificate::is_expired)
    }
}
