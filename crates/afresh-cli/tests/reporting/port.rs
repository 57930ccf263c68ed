use std::io::{Read, Write};
use std::net::TcpStream;

use afresh_testkit::{PATIENCE, listener};

use super::*;

#[test]
fn it_is_read_only_and_refuses_what_is_oversized_or_no_request() {
    let site = Site::new();
    let _afresh = site.start(&mut site.copier());
    let of_kib =
        |size: usize| format!("GET /status HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(size << 10));
    for (request, status) in [
        ("GET /healthz?verbose HTTP/1.1\r\n\r\n", "200"),
        ("HEAD /metrics HTTP/1.1\r\n\r\n", "200"),
        ("GET /other HTTP/1.1\r\n\r\n", "404"),
        ("POST /status HTTP/1.1\r\nContent-Length: 999999999999\r\n\r\n", "405"),
        ("\u{16}\u{3}\u{1}\r\n\r\n", "400"),
        (&of_kib(15), "200"),
        (&of_kib(17), "431"),
        (&of_kib(1024), "431"),
    ] {
        let mut stream = connect(&site);
        // The server may hang up on the rest.
        let _ = stream.write_all(request.as_bytes());
        let mut head = [0; 12];
        stream.read_exact(&mut head).unwrap();
        assert_eq!(&head[9..], status.as_bytes(), "{request:.40}");
    }
    site.deliver("1");
}

#[test]
fn many_slow_clients_shut_nobody_out_and_are_let_go() {
    let site = Site::new();
    let afresh = site.start(&mut site.copier());
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", afresh.pid())).unwrap().count();
    let before = descriptors();
    let mut idlers: Vec<_> = (0..120).map(|_| connect(&site)).collect();
    for idler in &mut idlers {
        let _ = idler.write_all(b"GET /status HT");
    }
    assert_eq!(http_get(site.port, "/healthz").as_deref(), Some("ok\n"));
    assert!(descriptors() <= before + 40);
    site.deliver("1");
    assert_eq!(idlers.last_mut().unwrap().read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_port_in_use_is_an_error_but_not_for_a_dry_run() {
    let (_taken, port) = listener();
    let site = Site { port, ..Site::new() };
    let output = site.copier().output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains(&site.address()) && message.contains("another port"), "{message}");
    assert!(site.copier().arg("--dry-run").output().unwrap().status.success());
}

fn connect(site: &Site) -> TcpStream {
    let stream = TcpStream::connect(site.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}
