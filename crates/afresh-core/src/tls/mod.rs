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

pub use certificate::CertificateInfo;
pub(crate) use certificate::{Certificate, date};
pub(crate) use flaw::Flaw;
pub use material::Material;
pub(crate) use pair::Keyring;
pub use pair::Pair;
pub(crate) use recognise::looks_like_material;
pub(crate) use revocation::latest_editions;
