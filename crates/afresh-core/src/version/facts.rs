//! What is known of one file of TLS material, its secrets apart.

use std::time::SystemTime;

/// The public facts of one file of TLS material.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    /// When its leaf is valid. For a bundle, from its first start to its last end.
    pub validity: Option<(SystemTime, SystemTime)>,
    /// It holds CAs, and is no mere copy of a pair's chain, as certbot's `chain.pem` is.
    pub is_trust: bool,
}
