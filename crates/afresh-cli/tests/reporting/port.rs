use std::io::{BufRead, BufReader, Read, Write};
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
    let end = idlers.last_mut().unwrap().read(&mut [0]).unwrap_err();
    assert_eq!(end.kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn a_long_page_comes_whole_in_chunks_and_a_short_one_with_its_length() {
    let (site, count) = (Site::new(), 300);
    let rule = |n| format!("[[rule]]\nname = 'rule-{n:03}'\nfile = 'app.conf'\n");
    let head = |site: &Site, path| {
        let mut stream = connect(site);
        write!(stream, "GET {path} HTTP/1.1\r\n\r\n").unwrap();
        let lines = BufReader::new(stream).lines().map(Result::unwrap);
        String::from_iter(lines.take_while(|line| !line.is_empty()))
    };
    fs::write(site.path("all.toml"), String::from_iter((0..count).map(rule))).unwrap();
    let _many = site.start(&mut site.afresh(&["watch", "--config", "all.toml"]));
    let alone = Site::new();
    let _one = alone.start(&mut alone.copier());
    for path in ["/status", "/metrics"] {
        assert!(head(&site, path).contains("transfer-encoding: chunked"));
        assert!(head(&alone, path).contains("content-length: "));
    }

    let metrics = http_get(site.port, "/metrics").unwrap();
    assert_eq!(metrics.matches("\nafresh_stale_seconds{").count(), count);
    let json = site.afresh(&["status", "--json"]).output().unwrap().stdout;
    let status: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let names = status["rules"].as_array().unwrap().iter().map(|it| it["name"].clone());
    assert!(names.eq((0..count).map(|n| format!("rule-{n:03}"))));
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
