//! The example `tonic_client` with tonic's own TLS, which reads its files once.

use std::error::Error;
use std::fs;
use std::process::ExitCode;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [url, cert, key, ca] = &args[..] else {
        eprintln!("usage: tonic_client URL CERT KEY CA");
        return ExitCode::from(2);
    };
    run(url, cert, key, ca).await.unwrap_or_else(|error| {
        eprintln!("tonic_client: {error}");
        ExitCode::FAILURE
    })
}

async fn run(url: &str, cert: &str, key: &str, ca: &str) -> Result<ExitCode, Box<dyn Error>> {
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(fs::read(ca)?))
        .identity(Identity::from_pem(fs::read(cert)?, fs::read(key)?));
    let channel = Channel::builder(url.parse()?).tls_config(tls)?.connect_lazy();
    let mut client = HealthClient::new(channel);

    for _ in std::io::stdin().lines() {
        match client.check(HealthCheckRequest::default()).await {
            Ok(answer) => println!("{}", answer.get_ref().status().as_str_name()),
            Err(status) => println!("error: {status}"),
        }
    }
    Ok(ExitCode::SUCCESS)
}
