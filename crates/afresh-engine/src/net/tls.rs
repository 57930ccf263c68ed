//! TLS connections: verified ones, and those that only look at the server's certificate.

use std::io;
use std::sync::{Arc, LazyLock, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{KeyShareSelection, KeyShareSelector, ResolvesClientCert, Resumption};
use rustls::crypto::SupportedKxGroup;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, NamedGroup, RootCertStore, SignatureScheme,
    WantsVerifier,
};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::recording::RecordingReader;
use super::starttls::{REFUSED, quote, recognise};
use super::{Address, StartTls};

pub type Stream = tokio_rustls::client::TlsStream<TcpStream>;

/// Which servers an `https` URL may lead to.
pub enum Trust<'a> {
    /// Servers whose chain leads to the system's CAs (or `SSL_CERT_FILE`), or to one of these.
    System(&'a [CertificateDer<'static>]),
    /// Any, as with the kubelet's own probes.
    Any,
    Config(Arc<ClientConfig>),
}

/// What a server showed in a handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presented {
    /// The leaf comes first, and is always there.
    pub chain: Vec<CertificateDer<'static>>,
    /// The names of the CAs whose clients it asked for, each in DER with its SEQUENCE header.
    /// `None` if it asked for no client certificate.
    pub client_authorities: Option<Vec<Vec<u8>>>,
    /// The scheme that the server signed with, which shows the type of its key.
    pub scheme: Option<SignatureScheme>,
}

/// What a server presents, even if the handshake then fails.
///
/// `schemes` steers a server that has certificates with several kinds of key. The caller limits
/// the time of the connection and of the handshake itself.
pub async fn handshake(
    address: &Address,
    starttls: Option<StartTls>,
    sni: Option<&str>,
    schemes: Option<Vec<SignatureScheme>>,
) -> io::Result<Presented> {
    // A STARTTLS server logs each plain handshake as an error, and MySQL blocks the host after 100.
    if starttls.is_none()
        && let Some(protocol) = recognise::recall(address)
    {
        match session(address, Some(protocol), sni, None).await {
            Err(error) if error.kind() != REFUSED => recognise::forget(address),
            _ => return Err(io::Error::other(protocol.suggestion())),
        }
    }
    session(address, starttls, sni, schemes).await
}

async fn session(
    address: &Address,
    starttls: Option<StartTls>,
    sni: Option<&str>,
    schemes: Option<Vec<SignatureScheme>>,
) -> io::Result<Presented> {
    let (name, stream) = (sni.unwrap_or(&address.host), address.connect().await?);
    let mut received = Vec::new();
    let failure = match handshake_on(stream, starttls, name, schemes, &mut received).await {
        Ok(presented) => {
            if starttls.is_none() {
                recognise::note_tls(address);
            }
            return Ok(presented);
        }
        Err(failure) => failure,
    };
    let was_known = recognise::recall(address).is_some();
    if starttls.is_none()
        && let Some(protocol) = recognise::protocol(address, &received, &failure).await
    {
        if !was_known {
            tracing::warn!("--verify tls://{address}: {}", protocol.suggestion());
        }
        return Err(io::Error::other(protocol.suggestion()));
    }
    // Fewer bytes may be a record that was cut off.
    if received.len() > 1 && !recognise::is_tls(&received) {
        return Err(io::Error::other(format!("it said {} in place of TLS", quote(&received))));
    }
    Err(failure)
}

/// Makes one handshake on `stream`. `name` is sent as SNI, unless it is an IP address. `received`
/// gets the first bytes of the server's reply to the hello.
pub async fn handshake_on(
    mut stream: TcpStream,
    starttls: Option<StartTls>,
    name: &str,
    schemes: Option<Vec<SignatureScheme>>,
    received: &mut Vec<u8>,
) -> io::Result<Presented> {
    let name = server_name(name)?;
    let verifier = Arc::new(RecordingVerifier { schemes, ..RecordingVerifier::default() });
    let connector = TlsConnector::from(unverified(verifier.clone())?);
    if let Some(protocol) = starttls {
        protocol.begin(&mut stream).await?;
    }
    let (reader, writer) = stream.into_split();
    let stream = tokio::io::join(RecordingReader { reader, first: received }, writer);
    let outcome = Box::pin(async {
        let mut stream = connector.connect(name, stream).await?;
        // A clean shutdown keeps the probe out of the server's error log.
        if let Some(protocol) = starttls {
            protocol.end(&mut stream).await;
        }
        stream.shutdown().await
    })
    .await;
    let Some(chain) = verifier.chain.get().cloned() else {
        return Err(outcome
            .err()
            .unwrap_or_else(|| io::Error::other("it presented no certificate")));
    };
    let client_authorities = verifier.authorities.get().cloned();
    Ok(Presented { chain, client_authorities, scheme: verifier.scheme.get().copied() })
}

pub async fn connect(stream: TcpStream, name: &str, trust: Trust<'_>) -> io::Result<Stream> {
    let config = match trust {
        Trust::Config(config) => config,
        Trust::Any => unverified(Arc::default())?,
        Trust::System(more) => {
            // Read each time: these files rotate too.
            let system = crate::blocking::run(rustls_native_certs::load_native_certs).await;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(system.certs.into_iter().chain(more.iter().cloned()));
            Arc::new(builder()?.with_root_certificates(roots).with_no_client_auth())
        }
    };
    TlsConnector::from(config).connect(server_name(name)?, stream).await
}

/// Connects with a client certificate. Does not verify the server, which its socket identifies.
pub async fn connect_as(stream: TcpStream, name: &str, own: CertifiedKey) -> io::Result<Stream> {
    let mut config = Arc::unwrap_or_clone(unverified(Arc::default())?);
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(own));
    connect(stream, name, Trust::Config(Arc::new(config))).await
}

/// Does not verify the server, which its socket identifies. `own` is the client's chain and key.
pub fn trusting_any(
    own: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
) -> io::Result<ClientConfig> {
    let mut config = Arc::unwrap_or_clone(unverified(Arc::default())?);
    if let Some((chain, key)) = own {
        let own = CertifiedKey::from_der(chain, key, config.crypto_provider());
        let own = SingleCertAndKey::from(own.map_err(io::Error::other)?);
        config.client_auth_cert_resolver = Arc::new(own);
    }
    Ok(config)
}

fn server_name(name: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned()).map_err(io::Error::other)
}

fn unverified(verifier: Arc<RecordingVerifier>) -> io::Result<Arc<ClientConfig>> {
    static TEMPLATE: LazyLock<Result<ClientConfig, rustls::Error>> = LazyLock::new(|| {
        let mut provider = default_provider();
        // In TLS 1.2 most servers take the first group, and the others cost several times as much.
        provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        config.kx_selector = &OneKeyShare;
        Ok(config)
    });
    let mut config = TEMPLATE.clone().map_err(io::Error::other)?;
    config.dangerous().set_certificate_verifier(verifier.clone());
    config.client_auth_cert_resolver = verifier;
    Ok(Arc::new(config))
}

pub fn builder() -> io::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)
}

/// Makes only the cheapest key share. A server that wants another group asks for it.
#[derive(Debug)]
struct OneKeyShare;

impl KeyShareSelector for OneKeyShare {
    fn select_key_shares(
        &self,
        _hint: Option<usize>,
        groups: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        let cheapest = groups.iter().position(|group| group.name() == NamedGroup::X25519);
        KeyShareSelection::new().with(cheapest.unwrap_or_default())
    }
}

/// Accepts any server, and keeps what it presents.
#[derive(Debug, Default)]
struct RecordingVerifier {
    chain: OnceLock<Vec<CertificateDer<'static>>>,
    authorities: OnceLock<Vec<Vec<u8>>>,
    scheme: OnceLock<SignatureScheme>,
    schemes: Option<Vec<SignatureScheme>>,
}

impl ServerCertVerifier for RecordingVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let chain = std::iter::once(leaf).chain(intermediates);
        self.chain.get_or_init(|| chain.map(|it| it.clone().into_owned()).collect());
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.scheme.get_or_init(|| signature.scheme);
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.scheme.get_or_init(|| signature.scheme);
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone().unwrap_or_else(all_schemes)
    }
}

impl ResolvesClientCert for RecordingVerifier {
    fn resolve(&self, names: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.authorities.get_or_init(|| names.iter().map(|name| name.to_vec()).collect());
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

pub fn all_schemes() -> Vec<SignatureScheme> {
    default_provider().signature_verification_algorithms.supported_schemes()
}
