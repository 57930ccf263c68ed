//! Certificates, keys and revocation lists, in the formats that people really have.

mod asn1;
mod ber;
mod certificate;
mod cipher;
mod derive;
mod encrypted;
mod flaw;
mod format;
mod java_stream;
mod jks;
mod key;
mod keystore;
mod layout;
mod material;
mod pair;
mod parser;
mod passwords;
mod pem;
mod pkcs12;
mod pkcs12_mac;
mod pkcs7;
mod proc_type;
mod public_key;
mod recognise;
mod revocation;
mod scheme;

pub use certificate::CertificateInfo;
pub(crate) use certificate::{Certificate, date};
pub(crate) use flaw::Flaw;
pub use material::Material;
pub(crate) use pair::Keyring;
pub use pair::Pair;
pub(crate) use parser::Parsed;
pub(crate) use recognise::looks_like_material;
pub(crate) use revocation::latest_editions;
