//! A client that makes TLS handshakes continuously, and records the certificates that it gets.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use afresh_engine::failure::Failure;
use afresh_engine::net::{Address, Trust, tls};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Builder;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

/// Runs until it is dropped. Dropping closes its connections, which a stopping server may be
/// waiting for. It has its own thread, so that it keeps connecting while files are written.
pub struct Traffic {
    tally: watch::Receiver<Tally>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// The counts begin with the first handshake that succeeds.
#[derive(Clone, Default)]
pub struct Tally {
    pub handshakes: usize,
    pub failed: usize,
    pub first_error: Option<String>,
    /// Why the latest handshake failed, if it did.
    pub failing: Option<String>,
    pub streak: Option<Streak>,
}

/// The latest certificate, and the run of successful handshakes that showed no other.
#[derive(Clone)]
pub struct Streak {
    pub leaf: Leaf,
    pub since: Instant,
    pub length: usize,
}

impl Traffic {
    pub fn start(client: Arc<ClientConfig>, port: u16) -> Result<Self, Failure> {
        let cannot_start = |error| failure!("cannot start the drill's client: {error}");
        let (sender, tally) = watch::channel(Tally::default());
        let (stop, stopped) = oneshot::channel();
        let runtime = Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
        runtime.spawn(keep_connecting(client, port, sender));
        let thread = thread::Builder::new().spawn(move || _ = runtime.block_on(stopped));
        Ok(Self { tally, running: Some((stop, thread.map_err(cannot_start)?)) })
    }

    pub fn tally(&self) -> Tally {
        self.tally.borrow().clone()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Tally {
    fn record(&mut self, attempt: Result<&Leaf, &io::Error>) {
        self.failing = attempt.err().map(describe);
        match (attempt, &mut self.streak) {
            (Err(_), None) => return,
            (Err(error), Some(_)) => {
                self.failed += 1;
                self.first_error.get_or_insert_with(|| describe(error));
            }
            (Ok(leaf), Some(streak)) if streak.leaf == *leaf => streak.length += 1,
            (Ok(leaf), streak) => {
                *streak = Some(Streak { leaf: leaf.clone(), since: Instant::now(), length: 1 });
            }
        }
        self.handshakes += 1;
    }
}

async fn keep_connecting(client: Arc<ClientConfig>, port: u16, tally: watch::Sender<Tally>) {
    loop {
        let attempt = timeout(HANDSHAKE_TIMEOUT, connect(client.clone(), port)).await;
        let attempt = attempt.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        tally.send_modify(|tally| tally.record(attempt.as_ref().map(|(_, leaf)| leaf)));
        if let Ok((stream, _)) = attempt {
            tokio::spawn(timeout(CLOSE_TIMEOUT, close_cleanly(stream)));
        }
        sleep(PAUSE).await;
    }
}

async fn connect(client: Arc<ClientConfig>, port: u16) -> io::Result<(tls::Stream, Leaf)> {
    let tcp = Address { host: "127.0.0.1".to_owned(), port }.connect().await?;
    let stream = tls::connect(tcp, "localhost", Trust::Config(client)).await?;
    let leaf = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());
    Ok((stream, leaf.ok_or_else(|| io::Error::other("no certificate"))?))
}

/// Closing with session tickets unread would reset the connection, which servers log as an error.
async fn close_cleanly(mut stream: tls::Stream) -> io::Result<u64> {
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "connection closed".to_owned(),
        kind if error.raw_os_error().is_some() => kind.to_string(),
        _ => error.to_string(),
    }
}

type Leaf = CertificateDer<'static>;

const PAUSE: Duration = Duration::from_millis(4);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
