//! `afresh drill` tells good from bad, and leaves nothing behind.

use std::fs;

use afresh_testkit::process::{Running, Signal};
use afresh_testkit::wait_within;

use crate::puppet::PUPPET;
use crate::scene::{Scene, is_gone};

#[test]
fn the_built_in_server_misses_everything_alone_and_nothing_under_afresh() {
    let scene = Scene::bare();
    let (code, report) = drill(&scene, "--timeout 1m");
    assert_eq!(code, Some(0), "{report}");
    let (alone, wrapped) = report.split_once("Under afresh run").unwrap();
    assert_eq!(rows_with(alone, "0 of 3"), 7, "{report}");
    let (table, rollback) = wrapped.split_once("poison: ").unwrap();
    assert_eq!(rows_with(table, "3 of 3"), 7, "{report}");
    assert!(rollback.starts_with("afresh rolled back 3 of 3"), "{report}");
    assert!(rollback.contains("exit status 1") && !alone.contains("rolled back"), "{report}");
    assert!(wrapped.contains("all 21 rotations, and no handshake failed"), "{report}");
    assert!(report.lines().all(|line| line.len() <= 80 && !line.contains('\x1b')), "{report}");
}

#[test]
fn a_server_that_misses_a_rotation_fails() {
    let scene = Scene::bare();
    let (code, report) =
        drill(&scene, &format!("--timeout 50ms -- {PUPPET} server {{dir}} {{port}} dies"));
    assert_eq!(code, Some(1), "{report}");
    assert_eq!(rows_with(&report, "0 of 1"), 6, "{report}");
    assert_eq!(scene.entries("stop").len(), 6);
}

#[test]
fn a_server_that_does_not_start_is_quoted() {
    let scene = Scene::bare();
    let (code, report) =
        drill(&scene, r#"-- sh -c 'printf "no \033[2Jsuch flag"; exit 4' {cert} {port}"#);
    assert_eq!(code, Some(1));
    assert!(report.contains("| no  [2Jsuch flag") && report.contains("code 4"), "{report}");
}

#[test]
fn an_interrupted_drill_ends_even_a_daemon() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let scene = Scene::bare();
        // It never gets ready, and its parent leaves.
        scene.write("sick", "");
        scene.write("daemon", format!("{PUPPET} server \"$@\" dies &"));
        let mut drill = start(&scene, "--timeout 1h -- sh daemon {dir} {port}");
        let daemon = scene.entry("start", 1);
        drill.signal(signal);
        assert_eq!(drill.wait().code(), Some(code));
        assert!(is_gone(&daemon));
        assert_tidy(&scene);
    }
}

#[test]
fn a_client_that_rereads_its_token_passes() {
    let (code, report) = drill_client("always", "1m");
    assert_eq!(code, Some(0), "{report}");
    assert_eq!(rows_with(&report, " yes "), 2, "{report}");
}

#[test]
fn a_client_that_follows_only_once_fails() {
    let (code, report) = drill_client("once", "1s");
    assert_eq!(code, Some(1), "{report}");
    assert!(report.contains("still used the old token after 1s"), "{report}");
}

#[test]
fn a_client_that_needs_a_401_fails() {
    let (code, report) = drill_client("on-401", "200ms");
    assert_eq!(code, Some(1), "{report}");
    assert!(report.contains("only after a 401"), "{report}");
}

#[test]
fn a_watch_stays_open_until_its_token_has_expired() {
    let (code, report) = drill_client("watch-always", "1s");
    assert_eq!((code, rows_with(&report, " yes ")), (Some(0), 2), "{report}");
    assert_eq!(report.matches("0 of   1").count(), 2, "{report}");

    let (code, report) = drill_client("watch-never", "1s");
    assert!(code == Some(1) && report.contains("still used the old token"), "{report}");

    let (code, report) = drill_client("watch-exit", "1s");
    assert!(code == Some(0) && report.contains("held one watch"), "{report}");
}

#[test]
fn a_client_of_which_one_part_never_rereads_fails() {
    for stale in ["never", "watch-never"] {
        let scene = Scene::bare();
        let part = |reread| format!(r#"{PUPPET} client "$@" {reread}"#);
        let of_copy = part(stale).replace("$@", r#"$1" "$2" "copy"#);
        scene.write("client", format!("cp $3 copy; {of_copy} & exec {}", part("always")));
        let (code, report) = drill(&scene, "token --timeout 2s -- sh client {url} {ca} {token}");
        assert!(code == Some(1) && report.contains("but also an old one"), "{stale}: {report}");
    }
}

#[test]
fn a_client_that_asks_nothing_proves_nothing() {
    let scene = Scene::bare();
    let (code, report) =
        drill(&scene, r#"token -- sh -c 'cp "$KUBECONFIG" copy; cp {token} token'"#);
    assert_eq!(code, Some(1));
    assert!(report.contains("before its first request"), "{report}");
    let kubeconfig = fs::read_to_string(scene.path("copy")).unwrap();
    let token = fs::read_to_string(scene.path("token")).unwrap();
    assert!(kubeconfig.contains("tokenFile") && !kubeconfig.contains(&token), "{kubeconfig}");
}

fn drill_client(reread: &str, timeout: &str) -> (Option<i32>, String) {
    let client = format!("{PUPPET} client {{url}} {{ca}} {{token}} {reread}");
    drill(&Scene::bare(), &format!("token --timeout {timeout} -- {client}"))
}

fn drill(scene: &Scene, arguments: &str) -> (Option<i32>, String) {
    let mut drill = start(scene, arguments);
    wait_within(5 * afresh_testkit::PATIENCE, "the drill", || (!drill.is_running()).then_some(()));
    assert_tidy(scene);
    (drill.wait().code(), drill.output())
}

fn start(scene: &Scene, arguments: &str) -> Running {
    fs::create_dir_all(scene.path("tmp")).unwrap();
    scene.spawn(&format!(r#"env TMPDIR="$PWD/tmp" afresh drill {arguments}"#))
}

/// Every program that a drill starts has the temporary directory in its command line.
fn assert_tidy(scene: &Scene) {
    assert_eq!(fs::read_dir(scene.path("tmp")).unwrap().count(), 0);
    let scratch = scene.path("tmp/afresh-drill").into_os_string().into_string().unwrap();
    for process in fs::read_dir("/proc").unwrap() {
        let line = fs::read(process.unwrap().path().join("cmdline")).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        assert!(!line.contains(&scratch), "still running: {line}");
    }
}

fn rows_with(table: &str, cell: &str) -> usize {
    table
        .lines()
        .filter(|line| line.starts_with("  ") && line.contains(&format!("  {cell}")))
        .count()
}
