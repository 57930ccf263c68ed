//! What is known of one file of TLS material, its secrets apart.

use std::time::SystemTime;

use super::inventory::Holding;
use crate::tls::Material;

/// The public facts of one file of TLS material.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    /// How it is written.
    pub form: Form,
    /// When its leaf is valid. For a bundle, from its first start to its last end.
    pub validity: Option<(SystemTime, SystemTime)>,
    /// It holds CAs, and is no mere copy of a pair's chain, as certbot's `chain.pem` is.
    pub is_trust: bool,
}

/// How a file of TLS material is written. afresh accepts forms that a stricter program may not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Form {
    /// Such as `PEM (PKCS#8 key)`. State directories hold it, so its wording has to stay.
    pub format: String,
    /// Its chain, if it has one, starts with the leaf and goes up.
    pub in_order: bool,
}

impl Form {
    pub(super) fn of(material: &Material, holding: &Holding) -> Self {
        Self { format: material.format.to_string(), in_order: !holding.is_out_of_order }
    }

    /// What a program that accepted `older` may refuse.
    pub fn changes_since(&self, older: &Self) -> impl Iterator<Item = String> + use<> {
        let format = (self.format != older.format)
            .then(|| format!("is now {}, and was {}", self.format, older.format));
        let order = (older.in_order && !self.in_order)
            .then(|| "no longer has its chain in order, leaf first".to_owned());
        format.into_iter().chain(order)
    }
}
