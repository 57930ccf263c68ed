//! The example `tonic_server` with tonic's own TLS, which reads its files once.

use std::error::Error;
use std::fs;
use std::process::ExitCode;

use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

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
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(fs::read(cert)?, fs::read(key)?))
        .client_ca_root(Certificate::from_pem(fs::read(ca)?));
    Server::builder().tls_config(tls)?.add_service(health).serve(address.parse()?).await?;
    Ok(ExitCode::SUCCESS)
}
