//! `afresh file-watcher-watchdog`, called as pod specs call the original.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use afresh_testkit::process::Signal;
use afresh_testkit::wait_until;

use crate::scene::Scene;

#[test]
fn the_original_flags_stop_the_process_and_announce_each_new_one() {
    let scene = Scene::new();
    let mut afresh = scene.launch(&[
        "file-watcher-watchdog",
        "--namespace=somewhere",
        "--kubeconfig=",
        "--pid-file=",
        &format!("--process-name={}", scene.name),
        &format!("--files={},{}", scene.path("absent").display(), scene.path("config").display()),
        "--interval=500000us",
        "--termination-grace-period",
        "1m0s",
        "--ready-file=ready",
        "-v=4",
        "--alsologtostderr",
        "--stderrthreshold=INFO",
        "--log_dir",
        "unused",
    ]);
    afresh.wait_for_output("no process is named");
    assert!(!scene.path("ready").exists());

    let mut server = scene.server();
    wait_until("the ready file", || scene.path("ready").exists());
    scene.change("v1");
    assert_eq!(server.wait().signal(), Some(Signal::TERM.as_raw()));

    fs::remove_file(scene.path("ready")).unwrap();
    let _successor = scene.server();
    wait_until("the ready file again", || scene.path("ready").exists());
    afresh.signal(Signal::TERM);
    assert_eq!(afresh.wait().code(), Some(0));
}

#[test]
fn a_file_that_appears_is_a_change() {
    let scene = Scene::new();
    let mut server = scene.server();
    let files = format!("--files={}", scene.path("later").display());
    // The pid file is missing, so the name counts.
    let _afresh = scene.afresh(&[
        "file-watcher-watchdog",
        "--pid-file=pid",
        "--process-name",
        &scene.name,
        &files,
    ]);
    fs::write(scene.path("later"), "").unwrap();
    assert_eq!(server.wait().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn the_pid_file_wins_over_the_name() {
    let scene = Scene::new();
    let (mut other, mut chosen) = (scene.server(), scene.server());
    fs::write(scene.path("pid"), chosen.pid().to_string()).unwrap();
    let files = format!("--files={}", scene.path("config").display());
    let _afresh = scene.afresh(&[
        "file-watcher-watchdog",
        "--pid-file=pid",
        "--process-name",
        &scene.name,
        &files,
    ]);
    scene.change("v1");
    assert_eq!(chosen.wait().signal(), Some(Signal::TERM.as_raw()));
    assert!(other.is_running());
}

#[test]
fn the_name_does_not_count_while_the_pid_file_cannot_be_read() {
    let scene = Scene::new();
    let server = scene.server();
    std::os::unix::fs::symlink("pid", scene.path("pid")).unwrap();
    let files = format!("--files={}", scene.path("config").display());
    let afresh = scene.launch(&[
        "file-watcher-watchdog",
        "--pid-file=pid",
        "--process-name",
        &scene.name,
        &files,
    ]);
    afresh.wait_for_mention("cannot read the pid file");
    fs::remove_file(scene.path("pid")).unwrap();
    afresh.wait_for_target(server.pid());
}

#[test]
fn files_and_a_target_are_required() {
    let scene = Scene::new();
    for (flag, remedy) in [("--files=/x", "--process-name"), ("--pid-file=pid", "--files")] {
        let (code, output) = scene.outcome(&["file-watcher-watchdog", flag]);
        assert!(code == 2 && output.contains(remedy), "{code}: {output}");
    }
}
