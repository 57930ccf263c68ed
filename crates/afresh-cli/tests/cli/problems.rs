//! What a person should look at shows in `/status`, in the metrics and in `afresh status`.

use std::time::{Duration, SystemTime};

use afresh_testkit::pki;
use afresh_testkit::process::{Running, Signal};
use afresh_testkit::writers::write_pair;
use serde_json::json;

use crate::reader::{problem, send};
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_certificate_that_expires_in_use_is_a_problem_until_it_is_replaced() {
    let scene = scene_with_a_leaf(90 * DAY, Duration::from_secs(4));
    let _afresh = scene.start("afresh run $PAIR $QUICK --signal HUP -- sh app HUP");
    scene.wait_for_problem("expired", 1);
    scene.rotate();
    scene.entry("HUP", 1);
    assert_no_problem(&scene);
}

#[test]
fn an_expired_certificate_that_is_still_in_use_is_a_problem_after_afresh_restarts() {
    let scene = scene_with_a_leaf(90 * DAY, Duration::from_secs(4));
    let line = "afresh watch $PAIR $QUICK --exec false --state-dir state";
    let afresh = scene.start(line);
    scene.rotate();
    scene.wait_for_problem("expired", 1);
    drop(afresh);
    let _afresh = scene.spawn(line);
    scene.wait_for_state("stale");
    let rule = scene.wait_for_problem("expired", 1);
    assert!(rule["problems"].to_string().contains("a newer one is on disk"), "{rule}");
}

#[test]
fn a_certificate_near_its_end_is_a_problem_until_a_newer_one_is_on_disk() {
    let scene = scene_with_a_leaf(90 * DAY, 2 * DAY);
    let _afresh = scene.start("afresh watch $PAIR $QUICK --exec false");
    scene.wait_for_problem("expiring", 0);
    scene.rotate();
    scene.wait_for_status("the warning to end", |rule| problem(rule, "expiring").is_none());
}

#[test]
fn before_expiry_says_how_near_the_end_is() {
    let scene = scene_with_a_leaf(80 * DAY, 10 * DAY);
    let afresh = scene.start("afresh watch $PAIR --exec 'sh hook'");
    assert_no_problem(&scene);
    drop(afresh);
    let _afresh = scene.start("afresh watch $PAIR --exec 'sh hook' --before-expiry 300h");
    scene.wait_for_problem("expiring", 0);
}

#[test]
fn a_short_lived_certificate_is_near_its_end_only_in_its_last_fifth() {
    let scene = scene_with_a_leaf(7 * HOUR, 3 * HOUR);
    let _afresh = scene.start("afresh watch $PAIR --exec 'sh hook'");
    assert_no_problem(&scene);

    let scene = scene_with_a_leaf(9 * HOUR, HOUR);
    let _afresh = scene.start("afresh watch $PAIR --exec 'sh hook'");
    scene.wait_for_problem("expiring", 0);
}

#[test]
fn a_target_that_keeps_exiting_is_down() {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    let _afresh = scene.start("afresh watch -f conf $QUICK --pid-file pid --signal HUP");
    // The first was there before afresh, and may not count.
    for number in 1..=4 {
        let server = scene.entry("ready", number);
        scene.wait_for_status("the server", |rule| rule["pid"].as_u64() == server.parse().ok());
        send(&server, Signal::KILL);
    }
    // No later one stays up either.
    scene.write("reader", "sleep 0.2; exit 1");
    scene.wait_for_problem("down", 1);
}

#[test]
fn a_validator_that_never_sees_quiet_files_is_stuck() {
    let scene = Scene::with_reader();
    scene.write("check", "[ -e quiet ] || echo $$ > conf/churn; sleep 0.3");
    let afresh = scene.start("afresh watch -f conf $QUICK --validate 'sh check' --exec 'sh hook'");
    scene.write("conf/app", "two");
    wait_until_stuck(&scene, &afresh);
    scene.write("quiet", "");
    scene.entry("hook", 1);
    assert_no_problem(&scene);
}

#[test]
fn a_program_that_rewrites_its_own_files_at_each_start_is_stuck() {
    let scene = Scene::with_reader();
    scene.write("writer", "echo $$ > conf/app.pid; . ./app");
    let afresh = scene.spawn("afresh run -f conf --settle 10ms --min-interval 1s -- sh writer");
    wait_until_stuck(&scene, &afresh);
}

/// The leaf in `tls/` has been valid for `age`, and stays so for `left`.
fn scene_with_a_leaf(age: Duration, left: Duration) -> Scene {
    let scene = Scene::bare();
    let mut params = pki::params("localhost", &["localhost"]);
    params.not_before = (SystemTime::now() - age).into();
    params.not_after = (SystemTime::now() + left).into();
    write_pair(&scene.path("tls"), &scene.ca.issue_with(params));
    scene
}

#[track_caller]
fn wait_until_stuck(scene: &Scene, afresh: &Running) {
    scene.wait_for_problem("stuck", 1);
    afresh.wait_for_output("WARN");
}

#[track_caller]
fn assert_no_problem(scene: &Scene) {
    scene.wait_for_rest();
    give_it_a_chance();
    scene.wait_for_status("an empty list of problems", |rule| rule["problems"] == json!([]));
    let metrics = scene.page("/metrics");
    let series = Vec::from_iter(metrics.lines().filter(|it| it.starts_with("afresh_problem{")));
    assert!(!series.is_empty() && series.iter().all(|it| it.ends_with("} 0")), "{metrics}");
    assert_eq!(scene.finish("afresh status").0, Some(0));
}

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
