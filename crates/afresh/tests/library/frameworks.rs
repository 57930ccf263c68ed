//! The examples for tonic and axum-server.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use afresh::Live;
use afresh::rustls_023::{ClientBuilder, Trust};
use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::process::Running;
use afresh_testkit::writers::{CERT, KEY, kubelet_publish_pair};
use afresh_testkit::{free_port, wait_until};
use rustls::version::TLS12;
use rustls::{ClientConfig, ClientConnection};
use tonic::Code;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::examples::command;
use crate::support::Dir;
use crate::support::tls::{bundle, plain_client, plain_server};

/// In TLS 1.2 a client learns within the handshake whether it is let in.
fn handshake(port: u16, ca: &Ca, own: Option<&Pair>, alpn: &str) -> Option<ClientConnection> {
    let mut config = ClientConfig::clone(&plain_client(&TLS12, ca, own));
    config.alpn_protocols = vec![alpn.into()];
    let mut tls = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    tls.complete_io(&mut TcpStream::connect(("127.0.0.1", port)).ok()?).ok()?;
    assert_eq!(tls.alpn_protocol(), Some(alpn.as_bytes()));
    Some(tls)
}

/// Passes connections on to `port`. Gives its own port, and how many there have been.
fn counting_relay(port: u16) -> (u16, Arc<AtomicUsize>) {
    let ((listener, own), count) = (afresh_testkit::listener(), Arc::new(AtomicUsize::new(0)));
    let counted = count.clone();
    thread::spawn(move || {
        for near in listener.incoming().map(Result::unwrap) {
            let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            counted.fetch_add(1, Ordering::SeqCst);
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write))
                });
            }
        }
    });
    (own, count)
}

/// Has the client make one call after another, until it is dropped.
struct Calls {
    answers: Arc<Mutex<Vec<String>>>,
    is_over: Arc<AtomicBool>,
}

impl Calls {
    fn start(mut client: Child) -> Self {
        let calls = Self { answers: Arc::default(), is_over: Arc::default() };
        let (answers, is_over) = (calls.answers.clone(), calls.is_over.clone());
        thread::spawn(move || {
            let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
            while !is_over.load(Ordering::SeqCst) {
                writeln!(client.stdin.as_ref().unwrap()).unwrap();
                let answer = lines.next().unwrap().unwrap();
                answers.lock().unwrap().push(answer);
            }
            client.wait()
        });
        calls
    }

    fn some_more_succeed(&self) {
        let count = || self.answers.lock().unwrap().len();
        let before = count();
        wait_until("more calls", || count() > before + 20);
        let mut answers = self.answers.lock().unwrap().clone();
        answers.dedup();
        assert_eq!(answers, ["SERVING"]);
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
    }
}

#[test]
fn tonic_loses_no_call_through_a_change_of_ca_and_of_both_certificates() {
    let (old, new, port) = (Ca::new("old"), Ca::new("new"), free_port());
    let [of_server, of_client] = [Dir::new(), Dir::new()];
    for dir in [&of_server, &of_client] {
        kubelet_publish_pair(dir.path(), &old.issue());
        dir.put("ca.crt", &old.pem);
    }
    let address = format!("127.0.0.1:{port}");
    let _server =
        Running::start(command("tonic_server", &of_server).args([&address, CERT, KEY, "ca.crt"]));
    let admits =
        |server: &Ca, own: &Ca| handshake(port, server, Some(&own.issue()), "h2").is_some();
    wait_until("the server", || admits(&old, &old));
    assert!(!admits(&old, &new) && handshake(port, &old, None, "h2").is_none());

    let (relay, connections) = counting_relay(port);
    let mut client = command("tonic_client", &of_client);
    client.args([&format!("https://127.0.0.1:{relay}"), CERT, KEY, "ca.crt"]);
    let calls = Calls::start(client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let reconnects = |count| {
        wait_until("a new connection", || connections.load(Ordering::SeqCst) >= count);
        calls.some_more_succeed();
        assert_eq!(connections.load(Ordering::SeqCst), count);
    };
    reconnects(1);

    of_server.put("ca.crt", bundle(&[&old, &new]));
    wait_until("the server to trust both", || admits(&old, &new));
    of_client.put("ca.crt", bundle(&[&old, &new]));
    reconnects(2);

    kubelet_publish_pair(of_server.path(), &new.issue());
    wait_until("the server's new certificate", || admits(&new, &old));
    kubelet_publish_pair(of_client.path(), &new.issue());
    reconnects(3);

    // The last connection can only be made with the new certificate at both ends.
    of_server.put("ca.crt", &new.pem);
    wait_until("the server to drop the old CA", || !admits(&new, &old));
    of_client.put("ca.crt", &new.pem);
    reconnects(4);
}

#[test]
fn tonic_takes_at_most_five_lines_more_than_with_static_tls() {
    let lines = |source: &str| {
        let lines = source.lines().map(str::trim);
        lines.filter(|line| !line.is_empty() && !line.starts_with("//")).count()
    };
    for (rotating, fixed) in [
        (include_str!("../../examples/tonic_client.rs"), include_str!("static_tls/client.rs")),
        (include_str!("../../examples/tonic_server.rs"), include_str!("static_tls/server.rs")),
    ] {
        assert!(lines(rotating) <= lines(fixed) + 5, "{} and {}", lines(rotating), lines(fixed));
    }
}

#[tokio::test]
async fn axum_server_speaks_both_protocols_and_rotates() {
    let (ca, dir, port) = (Ca::new("ca"), Dir::new(), free_port());
    kubelet_publish_pair(dir.path(), &ca.issue());
    let address = format!("127.0.0.1:{port}");
    let _server = Running::start(command("axum_server", &dir).args([&address, CERT, KEY]));
    wait_until("the server", || handshake(port, &ca, None, "h2").is_some());

    let next = ca.issue();
    kubelet_publish_pair(dir.path(), &next);
    wait_until("the new certificate", || {
        *handshake(port, &ca, None, "http/1.1").unwrap().peer_certificates().unwrap()[0] == next.der
    });
    let tls = ClientConfig::clone(&plain_client(&TLS12, &ca, None));
    let https = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
    let client = client.build::<_, String>(https.enable_http2().build());
    let response = client.get(format!("https://{address}/status").parse().unwrap()).await.unwrap();
    assert_eq!(response.version(), http::Version::HTTP_2);
    let body = http_body_util::BodyExt::collect(response).await.unwrap().to_bytes();
    let fingerprint = afresh_core::Digest::of(&next.der).expose_hex();
    assert!(str::from_utf8(&body).unwrap().contains(&fingerprint), "{body:?}");
}

#[tokio::test]
async fn the_channel_fails_as_tonics_own_does() {
    let ca = Ca::new("ca");
    let call = async |url: String| {
        let endpoint = Endpoint::from_shared(url).unwrap().timeout(Duration::from_millis(500));
        let tls = ClientBuilder::new(Live::fixed(Trust::from_bytes(&ca.pem).unwrap()));
        let mut client = HealthClient::new(afresh::tonic_014::channel(endpoint, tls)?);
        Ok::<_, afresh::Error>(
            client.check(HealthCheckRequest::default()).await.unwrap_err().code(),
        )
    };
    let nobody = format!("127.0.0.1:{}", free_port());
    assert_eq!(call(format!("https://{nobody}")).await, Ok(Code::Unavailable));
    assert!(call(format!("http://{nobody}")).await.unwrap_err().to_string().contains("https://"));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let acceptor = tokio_rustls::TlsAcceptor::from(plain_server(&ca.issue(), &[]));
    let silent = async { acceptor.accept(listener.accept().await.unwrap().0).await };
    assert_eq!(tokio::join!(call(url), silent).0, Ok(Code::Cancelled));
}
