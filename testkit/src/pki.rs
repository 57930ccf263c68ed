//! Throwaway certificate authorities and the pairs that they issue.

use std::sync::atomic::{AtomicU64, Ordering};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};

/// A certificate authority with a P-256 key.
pub struct Ca {
    /// Its own certificate.
    pub pem: String,
    pub der: Vec<u8>,
    pub issuer: Issuer<'static, KeyPair>,
}

impl Ca {
    pub fn new(name: &str) -> Self {
        let params = authority_params(name);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let cert = params.self_signed(&key).unwrap();
        Self { pem: cert.pem(), der: cert.der().to_vec(), issuer: Issuer::new(params, key) }
    }

    /// An authority below this one.
    pub fn intermediate(&self, name: &str) -> Self {
        self.intermediate_with(authority_params(name))
    }

    /// An authority below this one, as `params` describe.
    pub fn intermediate_with(&self, params: CertificateParams) -> Self {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let cert = params.signed_by(&key, &self.issuer).unwrap();
        Self { pem: cert.pem(), der: cert.der().to_vec(), issuer: Issuer::new(params, key) }
    }

    /// A new pair for `localhost` and `127.0.0.1`.
    pub fn issue(&self) -> Pair {
        self.issue_with(params("localhost", &["localhost", "127.0.0.1"]))
    }

    /// A new P-256 key, and a certificate for it as `params` describe.
    pub fn issue_with(&self, params: CertificateParams) -> Pair {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let cert = params.signed_by(&key, &self.issuer).unwrap();
        Pair { cert: cert.pem(), key: key.serialize_pem(), der: cert.der().to_vec() }
    }
}

/// A certificate and its key, in PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub cert: String,
    pub key: String,
    /// The certificate as a server presents it.
    pub der: Vec<u8>,
}

impl Pair {
    /// A new P-256 key, and a certificate that it signed for itself.
    pub fn self_signed(params: CertificateParams) -> Self {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let cert = params.self_signed(&key).unwrap();
        Self { cert: cert.pem(), key: key.serialize_pem(), der: cert.der().to_vec() }
    }

    /// Appends the certificates of `issuers` to its own.
    pub fn with_chain(mut self, issuers: &[&Ca]) -> Self {
        self.cert.extend(issuers.iter().map(|issuer| issuer.pem.as_str()));
        self
    }
}

/// Parameters for a certificate authority.
pub fn authority_params(name: &str) -> CertificateParams {
    let mut params = params(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// Parameters with a serial number that is unique in this process.
pub fn params(common_name: &str, names: &[&str]) -> CertificateParams {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(SERIAL.fetch_add(1, Ordering::Relaxed).into());
    params
}
