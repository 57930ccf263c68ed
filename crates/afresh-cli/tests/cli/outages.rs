//! afresh starts no process on files that it knows to be bad, or has not had checked.

use std::time::Duration;

use afresh_testkit::process::{Running, Signal};
use afresh_testkit::wait_until;

use crate::reader::{READY, kill, send};
use crate::scene::{Scene, give_it_a_chance, is_dead};

#[test]
fn the_next_child_waits_for_files_that_broke_during_the_stop() {
    let scene = Scene::with_reader();
    let mut afresh = break_the_pair_during_a_stop(&scene, "");
    // Long enough to tell a wait for the files from a short pause.
    std::thread::sleep(Duration::from_secs(6));
    assert_eq!(scene.story(), "start read ready stop");
    scene.wait_for_read(&scene.rotate().cert);
    scene.wait_for_rest();
    assert!(afresh.is_running());
}

#[test]
fn files_that_stay_broken_after_the_stop_end_run_at_the_start_timeout() {
    let scene = Scene::with_reader();
    let mut afresh = break_the_pair_during_a_stop(&scene, "--start-timeout 3s");
    wait_until("the end, or a child", || !afresh.is_running() || scene.entries("start").len() > 1);
    assert_eq!(scene.story(), "start read ready stop");
    assert_eq!(afresh.wait().code(), Some(1));
}

#[test]
fn a_version_that_arrives_during_the_stop_is_validated() {
    let scene = Scene::with_reader();
    scene.write("check", "! grep -q poison conf/app || { echo refused >> journal; exit 1; }");
    let _afresh = scene.start("afresh run -f conf $QUICK --validate 'sh check' -- sh reader");
    scene.entry("ready", 1);
    scene.hold("stop");
    scene.write("conf/app", "two");
    let old = scene.entry("stop", 1);
    scene.write("conf/app", "poison");
    scene.release("stop");
    wait_until("a verdict, or a child", || {
        is_dead(&old) && (scene.story().contains("refused") || scene.entries("start").len() > 1)
    });
    give_it_a_chance();
    assert_eq!(scene.entries("read"), ["one"]);

    scene.write("conf/app", "three");
    scene.wait_for_read("three");
    scene.wait_for_rest();
}

#[test]
fn a_child_that_died_of_half_a_rotation_is_started_on_the_whole_one() {
    let scene = Scene::with_reader();
    let mut afresh =
        scene.start(&format!("afresh run $PAIR $QUICK {READY} -- sh reader tls/tls.crt"));
    scene.entry("ready", 1);
    scene.hold("read");
    scene.rotate();
    scene.entry("start", 2);
    scene.write("tls/tls.crt", "poison");
    scene.release("read");
    scene.entry("crash", 1);
    give_it_a_chance();
    assert!(afresh.is_running());
    scene.wait_for_read(&scene.rotate().cert);
    scene.wait_for_rest();
    assert_eq!(scene.entries("crash").len(), 1);
}

#[test]
fn a_child_that_died_of_a_version_that_has_gone_is_started_again() {
    let scene = Scene::with_reader();
    let mut afresh = scene.start(&format!("afresh run -f conf $QUICK {READY} -- sh reader"));
    scene.entry("ready", 1);
    scene.hold("crash");
    scene.write("conf/app", "poison");
    scene.wait_for_read("poison");
    scene.write("conf/app", "two");
    scene.release("crash");
    wait_until("the next child", || {
        assert!(afresh.is_running(), "afresh has exited");
        scene.entries("ready").len() == 2
    });
    assert_eq!(scene.entries("read"), ["one", "poison", "two"]);
}

#[test]
fn a_child_that_refuses_stable_files_ends_run() {
    let scene = Scene::with_reader();
    let mut afresh = scene.start(&format!("afresh run -f conf {READY} -- sh reader"));
    scene.entry("ready", 1);
    scene.write("conf/app", "poison");
    assert_eq!(afresh.wait().code(), Some(9));
    assert_eq!(scene.entries("crash").len(), 1);
}

#[test]
fn no_second_child_is_started_beside_that_of_a_killed_afresh() {
    let scene = Scene::with_reader();
    let line = "afresh run -f conf $QUICK --signal HUP --state-dir state -- sh reader";
    let first = scene.start(line);
    let orphan = scene.entry("ready", 1);
    scene.wait_for_record();
    kill(first);

    let mut second = scene.spawn(line);
    wait_until("the end, or a child", || !second.is_running() || scene.entries("start").len() > 1);
    assert_eq!(scene.story(), "start read ready");
    assert_eq!(second.wait().code(), Some(1));

    send(&orphan, Signal::TERM);
    wait_until("the orphan's end", || is_dead(&orphan));
    let _third = scene.start(line);
    scene.entry("ready", 2);
}

#[test]
fn a_restart_waits_while_another_rule_of_the_target_has_invalid_files() {
    let scene = Scene::with_reader();
    let other = "cert = 'tls/tls.crt'\nkey = 'tls/tls.key'";
    hold_for_another_rule(&scene, other, "tls/tls.crt", &scene.first.cert);
}

#[test]
fn a_restart_waits_while_the_validator_of_another_rule_of_the_target_refuses() {
    let scene = Scene::with_reader();
    scene.write("extra", "fine");
    let other = "file = 'extra'\nvalidate = '! grep -q poison extra'";
    hold_for_another_rule(&scene, other, "extra", "mended");
}

#[test]
fn a_restart_waits_while_the_target_refuses_the_files_of_another_rule() {
    let scene = Scene::with_reader();
    let reader = std::fs::read_to_string(scene.path("reader")).unwrap();
    scene.write("reader", reader.replace("trap reload HUP", "trap 'cat extra >/dev/null' HUP"));
    scene.write("extra", "one");
    let other = "file = 'extra'\ntimeout = '1s'\n\
                 verify = 'exec:test -e unwilling && test ! -e willing && exit 1; exit 2'";
    let _running = share_the_server(&scene, other);
    scene.write("extra", "two");
    scene.write("unwilling", "");
    scene.wait_for_rule("the-other", "stale");
    assert_held_until(&scene, "willing", "");
}

#[test]
fn a_restart_waits_for_the_validator_of_files_that_changed_before_afresh_started() {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    give_it_a_chance();
    scene.write("extra", "poison");
    let _afresh =
        watch_with_two_rules(&scene, "file = 'extra'\nvalidate = '! grep -q poison extra'");
    assert_held_until(&scene, "extra", "mended");
}

#[test]
fn the_restarts_of_one_rule_are_no_crashes_to_another() {
    let scene = Scene::with_reader();
    let _running = share_the_server(&scene, "file = 'tls'");
    for number in 2..=5 {
        scene.write("conf/app", number.to_string());
        scene.wait_for_rest_with(&scene.entry("ready", number));
    }
    assert_eq!(scene.wait_for_rule("the-other", "unverified")["problems"], serde_json::json!([]));
}

fn break_the_pair_during_a_stop(scene: &Scene, flags: &str) -> Running {
    let afresh = scene.start(&format!("afresh run $PAIR $QUICK {flags} -- sh reader tls/tls.crt"));
    scene.entry("ready", 1);
    scene.hold("stop");
    scene.rotate();
    scene.entry("stop", 1);
    scene.write("tls/tls.crt", "garbage");
    scene.release("stop");
    afresh
}

/// The rule `the-other` has the keys `other`, and follows `file`.
fn hold_for_another_rule(scene: &Scene, other: &str, file: &str, mended: &str) {
    let _running = share_the_server(scene, other);
    scene.write(file, "poison");
    scene.wait_for_rule("the-other", "invalid");
    assert_held_until(scene, file, mended);
}

fn share_the_server(scene: &Scene, other: &str) -> (Running, Running) {
    let supervisor = scene.supervise("sh reader");
    let afresh = watch_with_two_rules(scene, other);
    scene.wait_for_rule("the-other", "unverified");
    (afresh, supervisor)
}

fn watch_with_two_rules(scene: &Scene, other: &str) -> Running {
    let common = "[[rule]]\npid-file = 'pid'\nsettle = '10ms'\nmin-interval = '0s'";
    scene.write(
        "afresh.toml",
        format!(
            "{common}\nname = 'app'\nfile = 'conf'\nrestart = true\n\
             {common}\nname = 'the-other'\nsignal = 'HUP'\n{other}\n"
        ),
    );
    let afresh = scene.spawn("afresh watch --config afresh.toml");
    scene.wait_for_rest_with(&scene.entry("ready", 1));
    afresh
}

fn assert_held_until(scene: &Scene, file: &str, mended: &str) {
    scene.write("conf/app", "two");
    scene.wait_for_status("the hold", |rule| {
        assert_eq!(scene.entries("stop").len(), 0);
        rule["state"] == "pending" && rule["reason"].to_string().contains("the-other")
    });
    give_it_a_chance();
    assert_eq!(scene.entries("stop").len(), 0);

    scene.write(file, mended);
    scene.wait_for_rest_with(&scene.entry("ready", 2));
    scene.wait_for_read("two");
}
