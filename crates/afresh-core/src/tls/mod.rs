//! Certificates, keys and revocation lists, in the formats that people really have.

mod asn1;
mod certificate;
mod encrypted;
mod flaw;
mod format;
mod key;
mod layout;
mod material;
mod pair;
mod pem;
mod public_key;
mod recognise;
mod revocation;

pub(crate) use certificate::{Certificate, date};
pub use certificate::{CertificateInfo, ChainLink};
pub(crate) use flaw::Flaw;
pub use material::Material;
pub use pair::Pair;
pub(crate) use pair::{Keyring, chain_of};
pub(crate) use recognise::looks_like_material;
pub(crate) use revocation::latest_editions;
