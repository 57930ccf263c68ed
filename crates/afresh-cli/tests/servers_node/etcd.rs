//! Real etcd members with TLS, each on a toy node of its own.

use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::{io, thread};

use afresh_node::discovery::Flags;
use afresh_node::knowledge::Kind;
use afresh_node::validate;
use afresh_testkit::pki::Ca;
use afresh_testkit::process::Running;
use afresh_testkit::{free_port, listener, wait_until};

use crate::lab_program;
use crate::toy_node::Node;

/// `front` gives the port that a member advertises, for the one on which it listens.
fn cluster(size: usize, ca: &Ca, front: fn(u16) -> u16) -> Vec<Node> {
    let peers = Vec::from_iter((0..size).map(|_| format!("https://127.0.0.1:{}", free_port())));
    let all =
        Vec::from_iter(peers.iter().enumerate().map(|(n, url)| format!("m{n}={url}"))).join(",");
    let member = |(n, peer): (usize, &String)| {
        let (mut node, pair) = (Node::new(), ca.issue());
        node.write("etc/ca.crt", &ca.pem);
        node.write("etc/tls.crt", pair.cert);
        node.write("etc/tls.key", pair.key);
        let (port, etc) = (free_port(), node.path("etc"));
        let [client, advertised] = [port, front(port)].map(|it| format!("https://127.0.0.1:{it}"));
        let mut command = format!(
            "{} --name=m{n} --data-dir={} --initial-cluster={all} --listen-metrics-urls=http://127.0.0.1:{} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --listen-client-urls={client} --advertise-client-urls={advertised}",
            lab_program("etcd"),
            node.path("data").display(),
            free_port(),
        );
        for side in ["--", "--peer-"] {
            let etc = etc.display();
            command += &format!(
                " {side}cert-file={etc}/tls.crt {side}key-file={etc}/tls.key {side}trusted-ca-file={etc}/ca.crt {side}client-cert-auth=true"
            );
        }
        node.image_tag = "3.4.16";
        node.start("etcd", &Vec::from_iter(command.split_whitespace()), "");
        node
    };
    peers.iter().enumerate().map(member).collect()
}

/// Stands in for `--listen-client-http-urls`, which this etcd lacks. It passes on only the
/// handshakes that offer HTTP/2, as gRPC's do.
fn grpc_only(member: u16) -> u16 {
    let (listener, port) = listener();
    let relay = move |client: TcpStream| {
        let mut hello = [0; 4096];
        let length = client.peek(&mut hello).ok()?;
        hello[..length].windows(5).find(|it| it == b"\0\x03\x02h2")?;
        let server = TcpStream::connect(("127.0.0.1", member)).ok()?;
        let copy = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        };
        thread::scope(|scope| {
            scope.spawn(|| copy(&client, &server));
            copy(&server, &client);
        });
        Some(())
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || relay(client))))
    });
    port
}

#[test]
#[ignore = "needs etcd"]
fn a_member_is_restarted_only_while_the_others_make_a_quorum() {
    waits_for_the_quorum(|port| port);
}

#[test]
#[ignore = "needs etcd"]
fn members_that_serve_only_grpc_count_for_the_quorum() {
    waits_for_the_quorum(grpc_only);
}

fn waits_for_the_quorum(front: fn(u16) -> u16) {
    let ca = Ca::new("ca");
    let nodes = cluster(3, &ca, front);
    let agent = nodes[0].agent(&["--restart-for=ca"]);
    let (member, other) = (nodes[0].pod("etcd"), nodes[1].pod("etcd"));
    let before = member.pid();
    other.held.store(true, Ordering::Relaxed);
    other.kill();

    nodes[0].write("etc/ca.crt", ca.pem.clone() + &Ca::new("next").pem);
    agent.wait_for("etcd", "pending", "it takes 2 members, and 1 of the others are healthy");
    assert_eq!(member.pid(), before);
    other.held.store(false, Ordering::Relaxed);
    wait_until("the restart", || member.pid() != before);
    agent.wait_for("etcd", "current", "");
}

#[test]
#[ignore = "needs etcd"]
fn the_only_member_reloads_its_pair_and_is_restarted_for_a_new_ca() {
    let ca = Ca::new("ca");
    let node = cluster(1, &ca, |port| port).remove(0);
    let (agent, before) = (node.agent(&["--restart-for=ca"]), node.pod("etcd").pid());
    afresh_testkit::writers::write_pair(&node.path("etc"), &ca.issue());
    agent.process.wait_for_output("tls.crt");
    let (code, outcome) = node.once(&[]);
    assert_eq!(
        (code, outcome["rules"][0]["state"].as_str(), node.pod("etcd").pid()),
        (0, Some("current"), before)
    );

    // No certificate on disk is trusted by the running member now.
    let next = Ca::new("next");
    afresh_testkit::writers::write_pair(&node.path("etc"), &next.issue());
    node.write("etc/ca.crt", next.pem);
    wait_until("the restart", || node.pod("etcd").pid() != before);
    agent.wait_for("etcd", "current", "");
}

#[test]
#[ignore = "needs etcd"]
fn variables_get_the_same_verdict_as_from_etcd() {
    for (is_good, text) in [
        (true, "HEARTBEAT_INTERVAL=250 ELECTION_TIMEOUT=1250 PRE_VOTE=True MAX_WALS= UNKNOWN=1"),
        (true, "QUOTA_BACKEND_BYTES=0x80000000 GRPC_KEEPALIVE_TIMEOUT=1m"),
        (false, "HEARTBEAT_INTERVAL=250 ELECTION_TIMEOUT=1249"),
        (false, "HEARTBEAT_INTERVAL=100ms"),
        (false, "QUOTA_BACKEND_BYTES=8GB"),
        (false, "CLIENT_CERT_AUTH=yes"),
        (false, "GRPC_KEEPALIVE_TIMEOUT=20"),
        (false, "LISTEN_METRICS_URLS=127.0.0.1:1"),
        (false, "LISTEN_METRICS_URLS=http://127.0.0.1"),
        (false, "LISTEN_METRICS_URLS=http://127.0.0.1:1/metrics"),
    ] {
        let lines = Vec::from_iter(text.split(' ').map(|line| format!("ETCD_{line}")));
        let kind = Kind::Environment { is_optional: false };
        let ours = validate::check(kind, &[lines.join("\n").as_bytes()], None, &Flags::default());

        let (data, mut command) = (tempfile::tempdir().unwrap(), Command::new(lab_program("etcd")));
        command.current_dir(&data).envs(lines.iter().filter_map(|line| line.split_once('=')));
        for flag in ["listen-peer-urls", "listen-client-urls", "advertise-client-urls"] {
            command.arg(format!("--{flag}=http://127.0.0.1:{}", free_port()));
        }
        let mut etcd = Running::start(&mut command);
        let starts = |etcd: &Running| etcd.output().contains("starting server");
        wait_until("etcd's verdict", || starts(&etcd) || !etcd.is_running());
        assert_eq!((ours.is_ok(), starts(&etcd)), (is_good, is_good), "{text}: {ours:?}");
    }
}
