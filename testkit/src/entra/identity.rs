//! Client certificates with RSA keys.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rcgen::{CertificateParams, KeyPair};

use crate::pki::{Ca, params};

#[derive(Clone)]
pub struct Identity {
    pub cert: String,
    pub key: String,
    pub der: Vec<u8>,
}

impl Identity {
    pub fn new(name: &str) -> Self {
        Self::issued(params(name, &[]), &Ca::new("client CA"))
    }

    pub fn issued(params: CertificateParams, ca: &Ca) -> Self {
        let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        let cert = params.signed_by(&key, &ca.issuer).unwrap();
        Self { cert: cert.pem(), key: key.serialize_pem(), der: cert.der().to_vec() }
    }

    /// The key and the certificate in one file.
    pub fn pem(&self) -> String {
        format!("{}{}", self.key, self.cert)
    }

    pub fn thumbprint(&self) -> String {
        thumbprint(&self.der)
    }
}

pub fn thumbprint(der: &[u8]) -> String {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, der).as_ref().iter().map(|b| format!("{b:02X}")).collect()
}
