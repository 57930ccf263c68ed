//! Loading takes time, and a process may hold anything that was on disk meanwhile.

use std::fs;
use std::time::{Duration, SystemTime};

use afresh_testkit::pki::{self, Pair};
use afresh_testkit::process::{Running, Signal};
use afresh_testkit::writers::{replace_pair, repoint};

use crate::reader::{READY, freeze, is_at_rest, kill};
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_version_that_came_and_went_during_a_start_is_replaced() {
    flip_during_a_start(valid, Afresh::Awake);
}

#[test]
fn garbage_that_came_and_went_during_a_start_is_replaced() {
    flip_during_a_start(garbage, Afresh::Awake);
}

#[test]
fn an_early_certificate_that_came_and_went_during_a_start_is_replaced() {
    flip_during_a_start(early, Afresh::Awake);
}

#[test]
fn a_flip_during_a_start_counts_though_afresh_was_frozen() {
    flip_during_a_start(valid, Afresh::Frozen);
}

#[test]
fn a_version_that_came_and_went_just_after_a_signal_is_replaced() {
    flip_after_a_signal(valid, Afresh::Awake);
}

#[test]
fn garbage_that_came_and_went_just_after_a_signal_is_replaced() {
    flip_after_a_signal(garbage, Afresh::Awake);
}

#[test]
fn an_early_certificate_that_came_and_went_just_after_a_signal_is_replaced() {
    flip_after_a_signal(early, Afresh::Awake);
}

#[test]
fn a_flip_just_after_a_signal_counts_though_afresh_was_frozen() {
    flip_after_a_signal(valid, Afresh::Frozen);
}

#[test]
fn a_flip_in_the_first_moment_counts_with_no_readiness_probe() {
    let scene = Scene::with_reader();
    scene.write("next", "two");
    scene.write(
        "racer",
        r#"[ -e next ] || exec sh reader
           cp conf/app kept; mv next conf/app; text=$(cat conf/app); mv kept conf/app
           echo "read $text" >> journal; exec sh app"#,
    );
    let _afresh = scene.spawn("afresh run -f conf -- sh racer");
    scene.entry("read", 2);
    assert_eq!(scene.entries("read"), ["two", "one"]);
}

#[test]
fn a_flip_around_a_restart_while_afresh_was_down_is_mended() {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    drop(watch(&scene));
    scene.write("conf/app", "two");
    scene.crash_server();
    scene.write_later("conf/app", "one");
    let _afresh = scene.spawn(WATCH);
    scene.wait_for_read("one");
    scene.wait_for_rest();
}

#[test]
fn a_directory_of_old_files_that_arrived_while_afresh_was_down_is_delivered() {
    let scene = Scene::with_reader();
    scene.write("next/app", "two");
    let _supervisor = scene.supervise("sh reader");
    kill(watch(&scene));
    restart_and_swap_directories(&scene);
    let _afresh = scene.spawn(WATCH);
    scene.wait_for_read("two");
}

#[test]
fn such_a_directory_is_delivered_though_a_later_write_hides_its_move() {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    kill(watch(&scene));
    scene.write("next/app", "two");
    give_it_a_chance();
    restart_and_swap_directories(&scene);
    give_it_a_chance();
    scene.write("conf/.stamp", "");
    scene.remove("conf/.stamp");
    let _afresh = scene.spawn(WATCH);
    scene.wait_for_read("two");
}

#[test]
fn a_chmod_while_afresh_was_down_is_no_change() {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    kill(watch(&scene));
    scene.crash_server();
    give_it_a_chance();
    assert_eq!(scene.finish("chmod 600 conf/app").0, Some(0));
    let _afresh = watch(&scene);
    give_it_a_chance();
    assert_eq!(scene.story(), "start read ready start read ready");
}

#[test]
fn a_directory_of_old_files_that_arrived_while_afresh_was_frozen_is_delivered() {
    let scene = Scene::with_reader();
    scene.write("next/app", "two");
    let _supervisor = scene.supervise("sh reader");
    let afresh = watch(&scene);
    freeze(&afresh);
    restart_and_swap_directories(&scene);
    afresh.signal(Signal::CONT);
    scene.wait_for_read("two");
}

#[test]
fn a_new_link_to_the_same_files_while_afresh_was_down_is_no_change() {
    let scene = Scene::with_reader();
    fs::rename(scene.path("conf"), scene.path("release")).unwrap();
    repoint(&scene.path("conf"), "release");
    let _supervisor = scene.supervise("sh reader");
    drop(watch(&scene));
    // By then the server has finished loading.
    std::thread::sleep(Duration::from_millis(600));
    repoint(&scene.path("conf"), "release");
    let _afresh = watch(&scene);
    give_it_a_chance();
    assert_eq!(scene.story(), "start read ready");
}

#[test]
fn a_process_that_started_after_a_change_that_was_noticed_late_is_left_alone() {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader tls/tls.crt");
    let afresh = scene.start("afresh watch $PAIR $QUICK --pid-file pid --restart");
    scene.wait_for_rest_with(&scene.entry("ready", 1));
    let first = scene.wait_for_state("unverified")["certificates"][0]["disk"].clone();
    freeze(&afresh);
    scene.rotate();
    // The new process has to be clearly younger than the files, and older than afresh's first look.
    std::thread::sleep(Duration::from_secs(2));
    scene.crash_server();
    give_it_a_chance();
    afresh.signal(Signal::CONT);
    scene.wait_for_status("rest on the new pair", |rule| {
        rule["certificates"][0]["disk"] != first && is_at_rest(rule)
    });
    give_it_a_chance();
    assert_eq!(scene.story(), "start read ready start read ready");
}

#[test]
fn a_start_script_that_writes_the_same_files_anew_does_not_end_run_with_exit() {
    let scene = Scene::with_reader();
    scene.write(
        "starter",
        "for _ in 1 2 3; do cp conf/app copy; mv copy conf/app; done; . ./reader",
    );
    scene.hold("ready");
    let mut afresh = scene.spawn(&format!(
        r#"afresh run -f conf $QUICK --exit {READY} -- sh -c 'kill -STOP $PPID; . ./starter'"#
    ));
    scene.entry("read", 1);
    afresh.signal(Signal::CONT);
    scene.release("ready");
    scene.wait_for_rest_with(&scene.entry("ready", 1));
    give_it_a_chance();
    assert_eq!(scene.story(), "start read ready");
    scene.write("conf/app", "two");
    assert_eq!(afresh.wait().code(), Some(75));
}

fn flip_during_a_start(detour: fn(&Scene) -> Pair, mode: Afresh) {
    let scene = Scene::with_reader();
    let afresh = scene.start(&format!("afresh run $PAIR $QUICK {READY} -- sh reader tls/tls.crt"));
    scene.entry("ready", 1);
    scene.hold("read");
    scene.hold("ready");
    let wanted = scene.rotate();
    scene.entry("start", 2);
    flip(&scene, &afresh, &detour(&scene), &wanted, mode);
    scene.release("ready");
    afresh.wait_for_output("changed while the process was loading");
    scene.wait_for_read(&wanted.cert);
    scene.wait_for_rest();
}

fn flip_after_a_signal(detour: fn(&Scene) -> Pair, mode: Afresh) {
    let scene = Scene::with_reader();
    let afresh = scene.start("afresh run $PAIR $QUICK --signal HUP -- sh reader tls/tls.crt");
    scene.entry("ready", 1);
    scene.hold("read");
    let detour = detour(&scene);
    let wanted = scene.rotate();
    scene.entry("HUP", 1);
    flip(&scene, &afresh, &detour, &wanted, mode);
    scene.wait_for_read(&wanted.cert);
    scene.wait_for_rest();
}

/// Lets the server, which is held before its `read`, find `detour`. Then puts `wanted` back.
fn flip(scene: &Scene, afresh: &Running, detour: &Pair, wanted: &Pair, mode: Afresh) {
    if mode == Afresh::Frozen {
        freeze(afresh);
    }
    replace_pair(&scene.path("tls"), detour);
    scene.release("read");
    scene.wait_for_read(&detour.cert);
    replace_pair(&scene.path("tls"), wanted);
    if mode == Afresh::Frozen {
        afresh.signal(Signal::CONT);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Afresh {
    Awake,
    Frozen,
}

fn valid(scene: &Scene) -> Pair {
    scene.ca.issue()
}

fn garbage(scene: &Scene) -> Pair {
    Pair { cert: "garbage".to_owned(), ..scene.ca.issue() }
}

fn early(scene: &Scene) -> Pair {
    let mut params = pki::params("localhost", &["localhost"]);
    params.not_before = (SystemTime::now() + Duration::from_secs(24 * 3600)).into();
    scene.ca.issue_with(params)
}

/// The server starts again on `conf`. Only then does `next`, whose file is older, take its place.
fn restart_and_swap_directories(scene: &Scene) {
    scene.crash_server();
    give_it_a_chance();
    fs::rename(scene.path("conf"), scene.path("previous")).unwrap();
    fs::rename(scene.path("next"), scene.path("conf")).unwrap();
}

#[track_caller]
fn watch(scene: &Scene) -> Running {
    let afresh = scene.start(WATCH);
    scene.wait_for_rest_with(&scene.entries("ready").pop().unwrap());
    scene.wait_for_record();
    afresh
}

const WATCH: &str = "afresh watch -f conf $QUICK --pid-file pid --restart --state-dir state";
