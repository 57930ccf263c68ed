//! A gRPC client with mutual TLS, whose certificate and CA rotate while it runs.
//!
//!     tonic_client https://localhost:8443 tls.crt tls.key ca.crt
//!
//! It makes one health check for each line on stdin.

use std::error::Error;
use std::process::ExitCode;

use afresh::rustls_023::{ClientBuilder, Identity, Trust};
use tonic::transport::Channel;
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
    let tls = ClientBuilder::new(Trust::watch(ca)?).identity(Identity::watch(cert, key)?);
    let channel = afresh::tonic_014::channel(Channel::builder(url.parse()?), tls)?;
    let mut client = HealthClient::new(channel);

    for _ in std::io::stdin().lines() {
        match client.check(HealthCheckRequest::default()).await {
            Ok(answer) => println!("{}", answer.get_ref().status().as_str_name()),
            Err(status) => println!("error: {status}"),
        }
    }
    Ok(ExitCode::SUCCESS)
}
