//! The built-in server. Like most, it reads its certificate once, when it starts.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use afresh_engine::failure::Failure;
use afresh_engine::systemd::{self, Phase};
use rustls::crypto::aws_lc_rs::sign::any_ecdsa_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::drill::authority;

#[derive(clap::Args, Debug)]
pub struct Args {
    cert: PathBuf,
    key: PathBuf,
    /// Used unless a socket is passed in `LISTEN_FDS`.
    port: u16,
}

pub async fn serve(args: &Args) -> Result<(), Failure> {
    let key = read(&args.key)?;
    let acceptor = authority::acceptor(&read(&args.cert)?, &key)?;
    // Imitate an old server, with a limit that no check of the files could detect.
    let is_ecdsa =
        PrivateKeyDer::from_pem_slice(key.as_bytes()).is_ok_and(|it| any_ecdsa_type(&it).is_ok());
    ensure!(is_ecdsa, "this server takes only ECDSA keys");
    accept_until_stopped(acceptor, args.port)
        .await
        .map_err(|error| failure!("cannot serve on port {}: {error}", args.port))
}

async fn accept_until_stopped(acceptor: TlsAcceptor, port: u16) -> io::Result<()> {
    let listener = match afresh_engine::process::inherited_listener() {
        Some(listener) => listener,
        None => std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?,
    };
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let mut stop = signal(SignalKind::terminate())?;
    systemd::manager().inspect(|manager| manager.enter(Phase::Ready));

    let mut connections = JoinSet::new();
    loop {
        let (tcp, _) = tokio::select! {
            biased;
            _ = stop.recv() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted?,
        };
        let handshake = acceptor.accept(tcp);
        connections.spawn(timeout(CONNECTION_TIMEOUT, async {
            let mut stream = handshake.await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            stream.shutdown().await
        }));
    }
    // Finish the accepted connections. Those still queued on the socket are left to the next
    // process.
    while connections.join_next().await.is_some() {}
    Ok(())
}

fn read(path: &Path) -> Result<String, Failure> {
    fs::read_to_string(path).map_err(|error| failure!("{}: {error}", path.display()))
}

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
