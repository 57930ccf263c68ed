//! TLS connections: verified ones, and those that only look at the server's certificate.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme,
    WantsVerifier,
};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Address;

pub type Stream = tokio_rustls::client::TlsStream<TcpStream>;

/// Which servers an `https` URL may lead to.
pub enum Trust<'a> {
    /// Those that the system's CAs (or `SSL_CERT_FILE`) or these vouch for.
    System(&'a [CertificateDer<'static>]),
    /// Any, as with the kubelet's own probes.
    Any,
    Config(Arc<ClientConfig>),
}

/// The leaf that a server presents, even if the handshake then fails.
///
/// `schemes` steers a server that has certificates with several kinds of key.
pub async fn served_leaf(
    address: &Address,
    sni: Option<&str>,
    schemes: Option<Vec<SignatureScheme>>,
) -> io::Result<CertificateDer<'static>> {
    let onlooker = Arc::new(Onlooker { leaf: OnceLock::new(), schemes });
    let trust = Trust::Config(unverified(onlooker.clone())?);
    let handshake =
        Box::pin(connect(address.connect().await?, sni.unwrap_or(&address.host), trust)).await;
    let failure = match handshake {
        Ok(mut stream) => {
            // A proper goodbye keeps the probe out of the server's error log.
            let _ = stream.shutdown().await;
            io::Error::other("it presented no certificate")
        }
        Err(error) => error,
    };
    onlooker.leaf.get().cloned().ok_or(failure)
}

pub async fn connect(stream: TcpStream, name: &str, trust: Trust<'_>) -> io::Result<Stream> {
    let config = match trust {
        Trust::Config(config) => config,
        Trust::Any => unverified(Arc::new(Onlooker { leaf: OnceLock::new(), schemes: None }))?,
        Trust::System(more) => {
            // Read each time: these files rotate too.
            let system = crate::blocking::run(rustls_native_certs::load_native_certs).await;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(system.certs.into_iter().chain(more.iter().cloned()));
            Arc::new(builder()?.with_root_certificates(roots).with_no_client_auth())
        }
    };
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(config).connect(name, stream).await
}

fn unverified(onlooker: Arc<Onlooker>) -> io::Result<Arc<ClientConfig>> {
    let mut config =
        builder()?.dangerous().with_custom_certificate_verifier(onlooker).with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

pub fn builder() -> io::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)
}

/// Accepts any server, and keeps its leaf.
#[derive(Debug)]
struct Onlooker {
    leaf: OnceLock<CertificateDer<'static>>,
    schemes: Option<Vec<SignatureScheme>>,
}

impl ServerCertVerifier for Onlooker {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.leaf.get_or_init(|| leaf.clone().into_owned());
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone().unwrap_or_else(all_schemes)
    }
}

pub fn all_schemes() -> Vec<SignatureScheme> {
    default_provider().signature_verification_algorithms.supported_schemes()
}
