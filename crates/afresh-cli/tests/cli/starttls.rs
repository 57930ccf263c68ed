//! `--verify tls://...?starttls=`, against small servers that play each protocol's part.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use afresh_engine::net::tls::{Presented, handshake};
use afresh_engine::net::{Address, StartTls};
use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::{listener, wait_until};
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use self::Turn::{Hear, Say};
use crate::scene::Scene;

#[test]
fn each_protocol_proves_a_renewal_and_takes_its_leave() {
    for (name, script, farewell) in PROTOCOLS {
        let scene = Scene::new();
        let server = Server::start(script, &scene.first);
        let probe = format!("tls://127.0.0.1:{}?sni=a.test&starttls={name}", server.port);
        let line = format!("afresh watch $PAIR $QUICK --exec 'sh hook' --verify '{probe}'");
        let _afresh = scene.start(&line);
        let pair = scene.rotate();
        scene.wait_for_hook(&pair);
        server.serve(&pair);
        scene.wait_for_status(name, |rule| {
            rule["state"] == "current" && rule["certificates"][0]["verified"] == true
        });
        wait_until("a farewell", || {
            let sessions = server.sessions.lock().unwrap();
            sessions.iter().any(|(sni, said)| sni == "a.test" && said.ends_with(farewell))
        });
    }
}

#[test]
fn a_plain_handshake_suggests_the_protocol() {
    for (name, script, _) in PROTOCOLS {
        let scene = Scene::new();
        let server = Server::start(script, &scene.first);
        let flags = format!("--timeout 2s --verify tls://127.0.0.1:{}", server.port);
        let _afresh = scene.spawn(&format!("afresh watch $PAIR $QUICK --exec true {flags}"));
        let advice = format!("which needs ?starttls={name}");
        scene.wait_for_status(&advice, |rule| rule["reason"].to_string().contains(&advice));
    }
}

#[test]
fn parameters_come_in_any_order_and_once() {
    let scene = Scene::new();
    let line = |query| {
        format!("afresh watch $PAIR --exec true --verify \"tls://127.0.0.1:$PORT?{query}\"")
    };
    drop(scene.start(&line("starttls=smtp&sni=a.test")));
    for (query, remedy) in [
        ("starttls=ftp", "postgres, mysql, smtp, imap, pop3 or ldap"),
        ("starttls=smtp&starttls=imap", "joined by &"),
        ("starttls=smtp&port=25", "joined by &"),
        ("starttls", "starttls=PROTOCOL"),
        ("sni=a.test?starttls=smtp", "a DNS name"),
    ] {
        let (code, output) = scene.finish(&line(query));
        assert!(code == Some(2) && output.contains(remedy), "{query}: {output}");
    }
}

#[tokio::test]
async fn the_chain_and_the_client_authorities_are_seen_though_the_handshake_fails() {
    let (ca, clients) = (Ca::new("server"), Ca::new("clients"));
    let pair = ca.issue();
    let server = Server::start(&[], &pair);
    assert_eq!(server.ask(None).await.unwrap().client_authorities, None);
    for version in [&TLS12, &TLS13] {
        // Not the group that the probe sends a key share for.
        let mut provider = default_provider();
        provider.kx_groups = vec![kx_group::SECP384R1];
        let provider = Arc::new(provider);
        let mut roots = RootCertStore::empty();
        roots.add(clients.der.clone().into()).unwrap();
        let name = roots.subjects()[0].as_ref().to_vec();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let chain = vec![pair.der.clone().into(), ca.der.clone().into()];
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(chain.clone(), key(&pair));
        *server.config.lock().unwrap() = Some(config.unwrap().into());
        assert_eq!(name[0], 0x30);
        let scheme = Some(rustls::SignatureScheme::ECDSA_NISTP256_SHA256);
        let expected = Presented { chain, client_authorities: Some(vec![name]), scheme };
        assert_eq!(server.ask(None).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_server_that_drops_connections_is_asked_once_and_a_known_tls_server_never() {
    let pair = Ca::new("server").issue();
    for was_up in [false, true] {
        let server = Server::start(&[], &pair);
        if was_up {
            server.ask(None).await.unwrap();
        }
        *server.config.lock().unwrap() = None;
        for _ in 0..3 {
            let error = server.ask(None).await.unwrap_err();
            assert!(!error.to_string().contains("starttls"), "{error}");
        }
        let expected = if was_up { 1 + 3 } else { 3 + 2 };
        wait_until("every connection", || *server.connections.lock().unwrap() >= expected);
        assert_eq!(*server.connections.lock().unwrap(), expected);
    }
}

#[tokio::test]
async fn a_server_that_needs_starttls_gets_one_plain_handshake() {
    for (name, script, _) in PROTOCOLS {
        let server = Server::start(script, &Ca::new("server").issue());
        for _ in 0..3 {
            let error = server.ask(None).await.unwrap_err().to_string();
            assert!(error.ends_with(&format!("?starttls={name}")), "{error}");
        }
        wait_until("two proper sessions", || server.sessions.lock().unwrap().len() == 2);
    }
}

#[tokio::test]
async fn other_words_in_place_of_tls_are_quoted() {
    let script = &[Hear(b"\x16"), Say(b"HTTP/1.1 400 Bad Request\r\n"), Hear(b"\x03")];
    let server = Server::start(script, &Ca::new("server").issue());
    let error = server.ask(None).await.unwrap_err().to_string();
    assert_eq!(error, "it said \"HTTP/1.1 400 Bad Request\" in place of TLS");
}

#[tokio::test]
async fn waiting_for_a_greeting_from_a_tls_port_says_so() {
    let server = Server::start(&[], &Ca::new("server").issue());
    let error = server.ask(Some(StartTls::Smtp)).await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert!(error.to_string().contains("needs no starttls"), "{error}");
}

enum Turn {
    Say(&'static [u8]),
    /// The server hangs up on anything else.
    Hear(&'static [u8]),
}

/// Each with what comes before TLS, and the last bytes of a polite client.
const PROTOCOLS: [(&str, &[Turn], &[u8]); 6] = [
    ("postgres", &[Hear(b"\0\0\0\x08\x04\xd2\x16\x2f"), Say(b"S")], b""),
    (
        "mysql",
        &[
            Say(b"\x14\0\0\0\x0a8.4\0\x01\0\0\0nonce678\0\xff\xff"),
            Hear(b"\x20\0\0\x01\x01\x8a\x08\0\0\0\0\x01\x21"),
            Hear(&[0; 23]),
        ],
        b"afresh_probe\0\0mysql_native_password\0",
    ),
    (
        "smtp",
        &[
            Say(b"220 mail.test ESMTP\r\n"),
            Hear(b"EHLO [127.0.0.1]\r\n"),
            Say(b"250-mail.test\r\n250 STARTTLS\r\n"),
            Hear(b"STARTTLS\r\n"),
            Say(b"220 go ahead\r\n"),
        ],
        b"QUIT\r\n",
    ),
    ("imap", &[Say(b"* OK hi\r\n"), Hear(b"a STARTTLS\r\n"), Say(b"a OK\r\n")], b"b LOGOUT\r\n"),
    ("pop3", &[Say(b"+OK hi\r\n"), Hear(b"STLS\r\n"), Say(b"+OK\r\n")], b"QUIT\r\n"),
    (
        "ldap",
        &[
            Hear(b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037"),
            Say(b"\x30\x0c\x02\x01\x01\x78\x07\x0a\x01\x00\x04\x00\x04\x00"),
        ],
        b"\x30\x05\x02\x01\x02\x42\x00",
    ),
];

#[derive(Default)]
struct Server {
    port: u16,
    /// With none, it drops every connection.
    config: Mutex<Option<Arc<ServerConfig>>>,
    connections: Mutex<usize>,
    /// The name that each client asked for, and what it sent before its `close_notify`.
    sessions: Mutex<Vec<(String, Vec<u8>)>>,
    ended: AtomicBool,
}

/// Dropping it ends the server.
struct Started(Arc<Server>);

impl Server {
    fn start(script: &'static [Turn], pair: &Pair) -> Started {
        let (listener, port) = listener();
        let server = Arc::new(Self { port, ..Self::default() });
        server.serve(pair);
        let started = Started(server.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !server.ended.load(Ordering::SeqCst)) {
                *server.connections.lock().unwrap() += 1;
                let server = server.clone();
                std::thread::spawn(move || server.talk(script, stream?));
            }
        });
        started
    }

    fn serve(&self, pair: &Pair) {
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![pair.der.clone().into()], key(pair));
        let mut config = config.unwrap();
        // Tickets that a client never reads would turn its close into a reset.
        config.send_tls13_tickets = 0;
        *self.config.lock().unwrap() = Some(config.into());
    }

    fn talk(&self, script: &[Turn], mut stream: TcpStream) -> io::Result<()> {
        let Some(config) = self.config.lock().unwrap().clone() else { return Ok(()) };
        for turn in script {
            match turn {
                Say(bytes) => stream.write_all(bytes)?,
                Hear(bytes) => {
                    for &expected in *bytes {
                        let mut heard = [0];
                        stream.read_exact(&mut heard)?;
                        if heard != [expected] {
                            return Ok(());
                        }
                    }
                }
            }
        }
        let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), stream);
        let mut said = Vec::new();
        stream.read_to_end(&mut said)?;
        let sni = stream.conn.server_name().unwrap_or_default().to_owned();
        self.sessions.lock().unwrap().push((sni, said));
        Ok(())
    }

    async fn ask(&self, starttls: Option<StartTls>) -> io::Result<Presented> {
        let address = Address { host: "127.0.0.1".to_owned(), port: self.port };
        handshake(&address, starttls, None, None).await
    }
}

impl std::ops::Deref for Started {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.ended.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn key(pair: &Pair) -> PrivateKeyDer<'static> {
    PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap()
}
