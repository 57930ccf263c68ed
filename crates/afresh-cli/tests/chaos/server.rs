//! A TLS server with a config file. The test binary plays it, started again by [`SERVER`].
//!
//! It does not start on unusable files, and keeps what it has if it finds them at SIGHUP. The file
//! `loaded.PID` holds the certificate and the config that it uses.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, process};

use afresh_testkit::writers::replace;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

/// The start of a command line. It goes on with the milliseconds to wait before each read, and the
/// paths of the certificate, the key and the config.
pub const SERVER: &str = r#""$TESTS" --quiet --nocapture --ignored --exact server::play"#;

#[test]
#[ignore = "not a test: the other starts it as its server"]
fn play() {
    let Some(delay) = env::args().skip_while(|word| word != "server::play").nth(1) else { return };
    let Ok(delay) = delay.parse().map(Duration::from_millis) else { return };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.unwrap().block_on(serve(delay));
}

async fn serve(delay: Duration) {
    let mut hangup = signal(SignalKind::hangup()).unwrap();
    record("start");
    sleep(delay).await;
    let Some(acceptor) = load() else { process::exit(1) };
    let (loaded, in_use) = watch::channel(acceptor);
    let address = format!("127.0.0.1:{}", env::var("PORT").unwrap());
    let listener = TcpListener::bind(address).await.unwrap();
    record("ready");
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = in_use.borrow().accept(stream);
            tokio::spawn(async {
                tokio::io::copy(&mut handshake.await?, &mut tokio::io::sink()).await
            });
        }
    });
    // It does not outlive its directory, even if nobody is left to stop it.
    while Path::new("journal").exists() {
        if tokio::time::timeout(Duration::from_secs(1), hangup.recv()).await.is_ok() {
            record("HUP");
            sleep(delay).await;
            if let Some(acceptor) = load() {
                loaded.send_replace(acceptor);
            }
        }
    }
}

fn load() -> Option<TlsAcceptor> {
    let paths = Vec::from_iter(env::args().rev());
    let [cert, key, config] = [2, 1, 0].map(|n| fs::read_to_string(&paths[n]).unwrap_or_default());
    let Some(acceptor) = acceptor(&cert, &key).filter(|_| !config.contains("poison")) else {
        record("refused");
        return None;
    };
    replace(format!("loaded.{}", process::id()).as_ref(), cert + &config);
    record("loaded");
    Some(acceptor)
}

fn acceptor(cert: &str, key: &str) -> Option<TlsAcceptor> {
    let leaf = CertificateDer::from_pem_slice(cert.as_bytes()).ok()?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok()?;
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![leaf], key);
    Some(Arc::new(config.ok()?).into())
}

fn record(event: &str) {
    let mut journal = File::options().append(true).open("journal").unwrap();
    journal.write_all(format!("{event} {}\n", process::id()).as_bytes()).unwrap();
}
