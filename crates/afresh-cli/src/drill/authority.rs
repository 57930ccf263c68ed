//! The throwaway certificate authority of a drill, and TLS settings around it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use afresh_engine::failure::Failure;
use afresh_engine::net::tls;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, SignatureAlgorithm,
};
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

/// Its key never leaves memory.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self, Failure> {
        let (mut params, key) = draft("afresh drill CA", &[], &rcgen::PKCS_ECDSA_P256_SHA256)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        CertifiedIssuer::self_signed(params, key).map(Self).map_err(cannot_issue)
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A new key, and a certificate for `localhost` and `127.0.0.1`.
    pub fn issue(&self) -> Result<Pair, Failure> {
        self.issue_for(&rcgen::PKCS_ECDSA_P256_SHA256)
    }

    /// Like `issue`, with a type of key that the built-in server cannot use.
    pub fn issue_poison(&self) -> Result<Pair, Failure> {
        self.issue_for(&rcgen::PKCS_ED25519)
    }

    fn issue_for(&self, algorithm: &'static SignatureAlgorithm) -> Result<Pair, Failure> {
        let (mut params, key) = draft("localhost", &["localhost", "127.0.0.1"], algorithm)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Strict verifiers, such as Python's, insist on it.
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.0).map_err(cannot_issue)?;
        let leaf = certificate.der().clone();
        Ok(Pair { cert: certificate.pem(), key: key.serialize_pem(), leaf })
    }

    /// A client that trusts this authority alone.
    pub fn client(&self) -> Result<Arc<ClientConfig>, Failure> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).map_err(unusable)?;
        let mut config =
            tls::builder().map_err(unusable)?.with_root_certificates(roots).with_no_client_auth();
        // A resumed session would report the certificate of an earlier handshake.
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }
}

/// A certificate and its key, in PEM.
pub struct Pair {
    pub cert: String,
    pub key: String,
    pub leaf: CertificateDer<'static>,
}

/// A server that presents `cert`.
pub fn acceptor(cert: &str, key: &str) -> Result<TlsAcceptor, Failure> {
    let chain = CertificateDer::pem_slice_iter(cert.as_bytes()).collect::<Result<_, _>>();
    let chain = chain.map_err(|_| unusable("the certificate is not PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| unusable("the key is not PEM"))?;
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(unusable)?;
    Ok(Arc::new(config).into())
}

fn draft(
    common_name: &str,
    names: &[&str],
    algorithm: &'static SignatureAlgorithm,
) -> Result<(CertificateParams, KeyPair), Failure> {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
    let mut params = CertificateParams::new(names).map_err(cannot_issue)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + 90 * DAY).into();
    Ok((params, KeyPair::generate_for(algorithm).map_err(cannot_issue)?))
}

fn cannot_issue(error: rcgen::Error) -> Failure {
    failure!("cannot make a certificate: {error}")
}

fn unusable(cause: impl std::fmt::Display) -> Failure {
    failure!("cannot set TLS up: {cause}")
}
