//! An HTTPS server on axum-server, with HTTP/2 and HTTP/1.1, whose certificate rotates.
//!
//!     axum_server 127.0.0.1:8443 tls.crt tls.key
//!
//! `/status` shows the certificate in use, and what is wrong with the files if anything is.

use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use afresh::rustls_023::{Identity, ServerBuilder};
use axum::routing::get;
use axum_server::tls_rustls::RustlsConfig;

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [address, cert, key] = &args[..] else {
        eprintln!("usage: axum_server ADDR CERT KEY");
        return ExitCode::from(2);
    };
    run(address, cert, key).await.unwrap_or_else(|error| {
        eprintln!("axum_server: {error}");
        ExitCode::FAILURE
    })
}

async fn run(address: &str, cert: &str, key: &str) -> Result<ExitCode, Box<dyn Error>> {
    let identity = Identity::watch(cert, key)?;
    let mut tls = ServerBuilder::new(identity.clone()).build()?;
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

    let status = get(async move || format!("{:#?}\n", identity.status()));
    let app = axum::Router::new().route("/status", status).fallback(async || "hello\n");
    let tls = RustlsConfig::from_config(Arc::new(tls));
    let server = axum_server::bind_rustls(address.parse::<SocketAddr>()?, tls);
    server.serve(app.into_make_service()).await?;
    Ok(ExitCode::SUCCESS)
}
