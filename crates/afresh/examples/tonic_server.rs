//! A gRPC server with mutual TLS, whose certificate and client CA rotate while it runs.
//!
//!     tonic_server 127.0.0.1:8443 tls.crt tls.key ca.crt

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;

use afresh::rustls_023::{Identity, ServerBuilder, Trust};
use tls_listener::{TlsListener, rustls::TlsAcceptor};
use tonic::transport::Server;

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [address, cert, key, ca] = &args[..] else {
        eprintln!("usage: tonic_server ADDR CERT KEY CLIENT_CA");
        return ExitCode::from(2);
    };
    run(address, cert, key, ca).await.unwrap_or_else(|error| {
        eprintln!("tonic_server: {error}");
        ExitCode::FAILURE
    })
}

async fn run(address: &str, cert: &str, key: &str, ca: &str) -> Result<ExitCode, Box<dyn Error>> {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let tls = ServerBuilder::new(Identity::watch(cert, key)?);
    let mut tls = tls.require_client_auth(Trust::watch(ca)?).build()?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let tcp = tokio::net::TcpListener::bind(address).await?;
    // Accepted connections inherit it. Without it a call can take 40 ms.
    socket2::SockRef::from(&tcp).set_tcp_nodelay(true)?;
    let incoming = TlsListener::new(TlsAcceptor::from(Arc::new(tls)), tcp).connections();
    Server::builder().add_service(health).serve_with_incoming(incoming).await?;
    Ok(ExitCode::SUCCESS)
}
