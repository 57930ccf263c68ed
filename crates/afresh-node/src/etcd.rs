//! Requests to etcd, with the credentials of this node's member.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use afresh_engine::net::{self, Stream, Trust, Url};
use afresh_engine::{blocking, deadline};
use bytes::Bytes;
use http::{Method, Request};
use rustls::{ClientConfig, RootCertStore};

use crate::contents::read_file;
use crate::discovery::Program;
use crate::discovery::endpoints::{self, Endpoint};
use crate::validate::pem;

/// Which certificate to present. The server certificate is not always valid for clients, and the
/// peer CA is not always trusted.
#[derive(Clone, Copy)]
pub enum Identity {
    Client,
    Peer,
}

pub async fn get(program: &Program, url: &str, identity: Identity) -> Result<Bytes, String> {
    let is_own = Endpoint::of_url(url) == endpoints::etcd_http(program);
    let config = tls_config(program, identity, is_own).await;
    let trust = config.map_or(Trust::Any, |config| Trust::Config(config.into()));
    let url: Url = url.parse().map_err(|_| "etcd has a URL that is not HTTP".to_owned())?;
    let response =
        net::request(Method::GET, &url, trust, TIMEOUT).await.map_err(|it| it.to_string())?;
    ensure!(response.status().is_success(), "{url} answered {}", response.status());
    Ok(response.into_body())
}

pub async fn check_health(program: &Program, url: &str) -> Result<(), String> {
    let Err(cause) = get(program, url, Identity::Client).await else { return Ok(()) };
    ensure!(url.starts_with("https"), "{cause}");
    get(program, url, Identity::Peer).await.map(drop).map_err(|_| cause)
}

/// Reads a key through the quorum, as `etcdctl endpoint health` does.
pub async fn check_by_grpc(program: &Program, url: &str) -> Result<(), String> {
    let endpoint = Endpoint::of_url(url).ok_or("etcd has a URL that is not HTTP")?;
    for identity in [Identity::Client, Identity::Peer] {
        let config = tls_config(program, identity, false).await;
        let status = deadline::within(TIMEOUT, Box::pin(read_a_key(&endpoint, config))).await;
        // Status 7, permission denied, also shows a quorum: it is sent only after the members have
        // agreed.
        if matches!(status, Some(Ok(status)) if status == "0" || status == "7") {
            return Ok(());
        }
    }
    bail!("{url} reads no key by gRPC")
}

/// Returns the gRPC status.
async fn read_a_key(
    endpoint: &Endpoint,
    config: Option<ClientConfig>,
) -> Result<String, Box<dyn Error>> {
    let stream = endpoint.address.connect().await?;
    let stream: Box<dyn Stream> = match endpoint.tls {
        true => {
            let mut config = config.map_or_else(|| net::tls::trusting_any(None), Ok)?;
            config.alpn_protocols = vec![b"h2".to_vec()];
            let trust = Trust::Config(Arc::new(config));
            Box::new(net::tls::connect(stream, &endpoint.address.host, trust).await?)
        }
        false => Box::new(stream),
    };
    let (client, connection) = h2::client::handshake(stream).await?;
    let call = async {
        let request = Request::post(format!("{endpoint}/etcdserverpb.KV/Range"));
        let request = request.header("content-type", "application/grpc").header("te", "trailers");
        let (response, mut body) = client.ready().await?.send_request(request.body(())?, false)?;
        body.send_data(Bytes::from_static(RANGE_REQUEST), true)?;
        let (head, mut body) = response.await?.into_parts();
        while body.data().await.transpose()?.is_some() {}
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        Ok(trailers.get("grpc-status").ok_or("it is no gRPC")?.to_str()?.to_owned())
    };
    tokio::select! {
        biased;
        status = call => status,
        Err(error) = connection => Err(error.into()),
    }
}

/// With `is_own`, the server's certificate is not verified, as in the kubelet's probes.
async fn tls_config(program: &Program, identity: Identity, is_own: bool) -> Option<ClientConfig> {
    let program = program.clone();
    let build = move || {
        let read = |flag: &str| read_file(&program.file_of(flag)?).ok();
        let pair = |of: &str| read(&format!("{of}cert-file")).zip(read(&format!("{of}key-file")));
        let (cert, key) = match identity {
            Identity::Client => pair("client-").or_else(|| pair("")),
            Identity::Peer => pair("peer-client-").or_else(|| pair("peer-")),
        }?;
        let (chain, key) = (pem::certificates(&cert), pem::private_key(&key)?);
        if is_own {
            return net::tls::trusting_any(Some((chain, key))).ok();
        }
        let mut roots = RootCertStore::empty();
        for bundle in ["trusted-ca-file", "peer-trusted-ca-file"].into_iter().filter_map(read) {
            roots.add_parsable_certificates(pem::certificates(&bundle));
        }
        let roots = Some(roots).filter(|roots| !roots.is_empty())?;
        let config = net::tls::builder().ok()?.with_root_certificates(roots);
        config.with_client_auth_cert(chain, key).ok()
    };
    blocking::run(build).await
}

/// Uncompressed, ten bytes long: the key `health`, and `count_only`.
const RANGE_REQUEST: &[u8] = b"\0\0\0\0\x0a\x0a\x06health\x48\x01";
const TIMEOUT: Duration = Duration::from_secs(5);
