//! `--drain` and `/serving`, with a test in the kubelet's place. The lab has the real one.

use std::io::{Read, Write};
use std::net::TcpStream;

use afresh_testkit::wait_until;

use crate::scene::{Scene, give_it_a_chance};

const RUN: &str =
    "afresh run --file app.conf --ready 'exec:test -e ready && touch seen' --min-healthy 0s";
/// It takes longer to start than the half second for which any process counts as loading.
const PROGRAM: &str = "sh -c 'rm -f seen; sleep 0.6; sh hook; exec sleep 600'";

#[test]
fn the_program_is_stopped_only_once_the_kubelet_has_been_refused() {
    let scene = started();
    let _afresh = scene.start(&format!("{RUN} --drain 0s -- {PROGRAM}"));
    make_ready(&scene, 1);
    assert!(ask(&scene, "/serving", KUBELET));

    scene.write("app.conf", "two");
    wait_until("the drain", || !ask(&scene, "/serving", "curl"));
    scene.remove("ready");
    for _ in 0..3 {
        give_it_a_chance();
        assert_eq!(scene.entries("hook").len(), 1);
        assert!(!ask(&scene, "/serving", KUBELET));
    }
    scene.entry("hook", 2);
    give_it_a_chance();
    assert!(!ask(&scene, "/serving", KUBELET) && ask(&scene, "/readyz", KUBELET));
    make_ready(&scene, 2);
    wait_until("the program to be back in service", || ask(&scene, "/serving", KUBELET));
}

#[test]
fn a_restart_that_is_called_off_ends_the_drain() {
    let scene = started();
    let _afresh = scene.start(&format!("{RUN} --drain 10m -- {PROGRAM}"));
    make_ready(&scene, 1);
    scene.write("app.conf", "two");
    let rule =
        scene.wait_for_status("the drain", |rule| rule["reason"].to_string().contains("--drain"));
    assert!(rule["until"].is_string() && !ask(&scene, "/serving", "curl"));
    scene.write("app.conf", "one");
    wait_until("the program to be back in service", || ask(&scene, "/serving", "curl"));
    assert_eq!(scene.entries("hook").len(), 1);
}

fn started() -> Scene {
    let scene = Scene::new();
    scene.write("app.conf", "one");
    scene
}

fn make_ready(scene: &Scene, start: usize) {
    scene.entry("hook", start);
    scene.write("ready", "");
    wait_until("the probe", || scene.path("seen").exists());
    give_it_a_chance();
}

/// Whether it answers with success.
fn ask(scene: &Scene, path: &str, agent: &str) -> bool {
    let mut stream = TcpStream::connect(("127.0.0.1", scene.status_port)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nUser-Agent: {agent}\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer.starts_with("HTTP/1.1 200")
}

const KUBELET: &str = "kube-probe/1.34";
