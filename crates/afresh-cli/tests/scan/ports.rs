//! What a scan sends, and where.

use std::net::{SocketAddr, TcpListener, TcpStream};

use afresh_testkit::pki::{Pair, params};
use afresh_testkit::wait_until;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde_json::json;

use crate::server::Manner::{Hangs, LatePop3, Says, Tls};
use crate::server::Server;
use crate::{Scene, report, scan};

#[test]
fn each_name_and_each_type_of_key_is_asked_for() {
    let scene = Scene::new();
    let site = |name| scene.ca.issue_with(params(name, &[name]));
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let cert = params("b.test", &["b.test"]).signed_by(&key, &scene.ca.issuer).unwrap();
    let twin = Pair { cert: cert.pem(), key: key.serialize_pem(), der: cert.der().to_vec() };
    let pairs = [("a", site("a.test")), ("b", site("b.test")), ("twin", twin)];
    let pairs = pairs.map(|(name, pair)| scene.install(name, pair));
    let server = scene.start("app", &["a.crt", "b.crt", "twin.crt"], Tls(pairs.into()));
    scene.install("b", site("b.test"));

    let report = report(&[&server]);
    let rows = report["certificates"].as_array().unwrap().iter();
    let found = Vec::from_iter(rows.map(|row| json!([row["state"], row["file"]])));
    let expected = [("current", "a.crt"), ("stale", "b.crt"), ("current", "twin.crt")];
    assert_eq!(found, expected.map(|(state, name)| json!([state, scene.path(name)])), "{report}");
}

#[test]
fn a_certificate_that_no_port_shows_is_mentioned() {
    let scene = Scene::new();
    let pair = scene.install("a", scene.ca.issue());
    scene.install("b", scene.ca.issue_with(params("b.test", &["b.test"])));
    scene.write("nginx.conf", "ssl_certificate a.crt; ssl_certificate b.crt;");
    let server = scene.start("nginx", &["-c", "nginx.conf"], Tls(vec![pair]));
    let reason = report(&[&server])["unseen"][0]["reason"].to_string();
    assert!(reason.contains("no port served") && reason.contains("b.crt"), "{reason}");
}

#[test]
fn a_port_that_greets_in_another_protocol_is_sent_nothing() {
    let scene = Scene::new();
    // A program that is known to greet is given all the time that a busy machine needs.
    let server = scene.start("mysqld", &["--no-defaults"], Says("SSH-2.0-test\r\n"));
    assert_eq!(report(&[&server]), json!({"certificates": [], "unseen": []}));
    wait_until("the visit to end", || !server.visits.lock().unwrap().is_empty());
    assert_eq!(*server.visits.lock().unwrap(), [b""]);
}

#[test]
fn a_late_greeting_still_tells_the_protocol() {
    let scene = Scene::new();
    let server = scene.start("app", &["tls.crt"], LatePop3(scene.install("tls", scene.ca.issue())));
    let rules = scan(&[&server], &["--rules"]).stdout;
    assert!(rules.contains(&format!(":{}?starttls=pop3", server.port)), "{rules}");
    assert!(scene.dry_run(&rules).contains("compare the certificate"));
}

#[test]
fn delicate_programs_and_ports_that_a_config_calls_plain_get_no_connection() {
    let scene = Scene::new();
    let sshd = scene.start("sshd", &[], Says(""));
    let haproxy = scene.start("haproxy", &["-f", "haproxy.cfg"], Says(""));
    scene.write("haproxy.cfg", format!("listen db\n bind :{}\n", haproxy.port));
    let report = report(&[&sshd, &haproxy]);
    assert_eq!(report["certificates"], json!([]));
    assert_eq!(report["unseen"].as_array().unwrap().len(), 1);
    assert_eq!(report["unseen"][0]["process"], "sshd");
    for server in [sshd, haproxy] {
        // A visit of the scan would have ended before this one.
        std::io::Write::write_all(
            &mut TcpStream::connect(("127.0.0.1", server.port)).unwrap(),
            b"test",
        )
        .unwrap();
        wait_until("the test's visit", || {
            server.visits.lock().unwrap().contains(&b"test".to_vec())
        });
        assert_eq!(server.visits.lock().unwrap().len(), 1);
    }
}

#[test]
fn a_port_that_waits_for_more_is_plain_and_those_that_hang_are_mentioned() {
    let scene = Scene::new();
    let mut servers = Vec::from_iter((0..20).map(|_| scene.start("app", &[], Hangs)));
    servers.push(scene.start("app", &[], Says("")));
    let report = report(&Vec::from_iter(&servers));
    assert_eq!(report["certificates"], json!([]));
    let unseen = report["unseen"].as_array().unwrap();
    assert!(unseen.iter().all(|it| it["reason"] == "it did not answer in 4 s"), "{report:#}");
    assert_eq!(unseen.len(), 20);
}

#[test]
fn an_address_that_another_process_shares_is_not_asked() {
    let shared = |port| {
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)
                .unwrap();
        net::sockopt::set_socket_reuseport(&socket, true).unwrap();
        net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], port))).unwrap();
        net::listen(&socket, 8).unwrap();
        TcpListener::from(socket)
    };
    let scene = Scene::new();
    let manner = Tls(vec![scene.ca.issue()]);
    let server = Server::on(shared(0), scene.directory.path(), "app", &[], manner);
    let _other = shared(server.port);
    let report = report(&[&server]);
    assert_eq!(report["certificates"], json!([]));
    assert!(report["unseen"][0]["reason"].to_string().contains("another process"), "{report:#}");
}
