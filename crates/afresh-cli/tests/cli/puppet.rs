//! Programs that `sh` cannot play. The test binary plays them, started again by [`PUPPET`].

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

/// The start of a command line. The test harness takes the words after it for filters.
pub const PUPPET: &str = r#""$TESTS" --quiet --nocapture --ignored --exact puppet::play"#;

#[test]
#[ignore = "not a test: other tests start it as their server, client or terminal"]
fn play() {
    let words: Vec<String> = env::args().skip_while(|word| word != "puppet::play").collect();
    match words.iter().skip(1).map(String::as_str).collect::<Vec<_>>()[..] {
        ["server", dir, port, on_hangup] => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(server(Path::new(dir), port, on_hangup));
        }
        ["client", url, ca, token, reread] => client(url, ca, token, reread),
        ["terminal", device, line] => terminal(device, line),
        _ => {}
    }
}

/// A TLS server that reads its pair at the start. On SIGHUP it `reloads`, `swallows` or `dies`.
///
/// With the port `stdin` it takes that as its socket. While the file `sick` exists it does not
/// get ready, and if the file `doomed` exists it exits at once. It also reads the files that
/// `at-start` and `at-reload` list. With the file `chain` it serves one, and with the file `clients`
/// it asks for a certificate of the CAs in the file that is named there.
async fn server(dir: &Path, port: &str, on_hangup: &str) {
    let mut stop = signal(SignalKind::terminate()).unwrap();
    let kind = if on_hangup == "dies" { SignalKind::user_defined2() } else { SignalKind::hangup() };
    let mut hangup = signal(kind).unwrap();
    read_listed("at-start");
    let mut acceptor = load(dir).unwrap();
    let doomed = Path::new("doomed").exists();
    record("start");
    if doomed {
        process::exit(9);
    }
    while Path::new("sick").exists() {
        if tokio::time::timeout(Duration::from_millis(10), stop.recv()).await.is_ok() {
            return record("stop");
        }
    }
    let listener = match port {
        "stdin" => io::stdin().as_fd().try_clone_to_owned().unwrap().into(),
        port => TcpListener::bind(format!("127.0.0.1:{port}")).unwrap(),
    };
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    record("ready");
    sd_notify::notify(&[sd_notify::NotifyState::Ready]).unwrap();

    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = stop.recv() => break,
            _ = hangup.recv() => {
                read_listed("at-reload");
                if on_hangup == "reloads" {
                    acceptor = load(dir).unwrap_or(acceptor);
                }
                record("HUP");
            }
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => {
                let handshake = acceptor.accept(accepted.unwrap().0);
                connections.spawn(async {
                    tokio::io::copy(&mut handshake.await?, &mut tokio::io::sink()).await
                });
            }
        }
    }
    connections.join_all().await;
    record("stop");
}

fn read_listed(list: &str) {
    let list = fs::read_to_string(list).unwrap_or_default();
    list.split_whitespace().for_each(|path| drop(fs::read(path)));
}

fn load(dir: &Path) -> Option<TlsAcceptor> {
    let certificates = |path: &Path| Some(CertificateDer::pem_file_iter(path).ok()?.flatten());
    let length = if Path::new("chain").exists() { usize::MAX } else { 1 };
    let chain = certificates(&dir.join("tls.crt"))?.take(length).collect();
    let key = PrivateKeyDer::from_pem_file(dir.join("tls.key")).ok()?;
    let provider = Arc::new(default_provider());
    let clients = match fs::read_to_string("clients") {
        Ok(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path.as_ref())?);
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            verifier.allow_unauthenticated().build().ok()?
        }
        Err(_) => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key);
    Some(Arc::new(config.ok()?).into())
}

/// Calls an API for ever. It re-reads its token `always`, `never`, `on-401`, or until it has
/// changed `once`. With `watch-` before that, each call is a watch; `watch-exit` makes only one.
fn client(url: &str, ca: &str, token_file: &str, reread: &str) {
    let (path, reread) = match reread.strip_prefix("watch-") {
        Some(reread) => ("/api/v1/pods?watch=true", reread),
        None => ("/version", reread),
    };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let config = Arc::new(config);
    let first = fs::read_to_string(token_file).unwrap();
    let mut token = first.clone();
    loop {
        let tls = ClientConnection::new(config.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
        let tcp = TcpStream::connect(url.strip_prefix("https://").unwrap()).unwrap();
        let mut stream = StreamOwned::new(tls, tcp);
        write!(stream, "GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
        let mut status_line = [0; 12];
        stream.read_exact(&mut status_line).unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
        thread::sleep(Duration::from_millis(30));
        let due = match reread {
            "exit" => return,
            "always" => true,
            "once" => token == first,
            "on-401" => status_line.ends_with(b"401"),
            _ => false,
        };
        if due {
            token = fs::read_to_string(token_file).unwrap_or(token);
        }
    }
}

/// Becomes a shell in a new session, on the terminal `device`.
fn terminal(device: &str, line: &str) {
    use rustix::process::{getpgid, getppid, ioctl_tiocsctty, setpgid, setsid};
    // The leader of a process group may not start a session.
    setpgid(None, Some(getpgid(getppid()).unwrap())).unwrap();
    setsid().unwrap();
    let device = File::options().read(true).write(true).open(device).unwrap();
    ioctl_tiocsctty(&device).unwrap();
    let copy = || device.try_clone().unwrap();
    let mut shell = Command::new("sh");
    panic!("{}", shell.args(["-c", line]).stdin(copy()).stdout(copy()).stderr(copy()).exec());
}

fn record(event: &str) {
    let mut journal = File::options().append(true).open("journal").unwrap();
    journal.write_all(format!("{event} {}\n", process::id()).as_bytes()).unwrap();
}
