//! `--verify`: afresh claims only what it knows, and doubt triggers nothing.

use afresh_testkit::pki::Ca;
use afresh_testkit::process::Running;
use afresh_testkit::wait_until;

use crate::endpoint::Endpoint;
use crate::puppet::PUPPET;
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_reload_that_works_is_proven_and_restarts_nothing() {
    let scene = Scene::new();
    let _afresh = start(&scene, "--signal HUP --restart", "reloads");
    for round in 1..=3 {
        let pair = scene.rotate();
        scene.entry("HUP", round);
        let status = scene.wait_for_state("current");
        assert!(scene.serves(&pair));
        let certificate = &status["certificates"][0];
        assert_eq!(certificate["verified"], true);
        assert_eq!(certificate["in_use"], certificate["disk"]);
    }
    assert_eq!(scene.story(), "start ready HUP HUP HUP");
}

#[test]
fn a_swallowed_signal_is_found_out() {
    let scene = Scene::new();
    let _afresh = start(&scene, "--signal HUP --timeout 1s", "swallows");
    scene.rotate();
    let status = scene.wait_for_state("stale");
    assert_ne!(status["certificates"][0]["in_use"], status["certificates"][0]["disk"]);
    assert!(scene.serves(&scene.first));
    assert_eq!(scene.entries("start").len(), 1);
}

#[test]
fn a_swallowed_signal_gives_one_restart() {
    let scene = Scene::new();
    let _afresh = start(&scene, "--signal HUP --restart --timeout 1s", "swallows");
    scene.wait_until_served(&scene.rotate());
    scene.wait_for_state("current");
    give_it_a_chance();
    assert_eq!(scene.story(), "start ready HUP stop start ready");
}

#[test]
fn an_endpoint_that_says_200_and_keeps_the_old_certificate_gives_a_restart() {
    let scene = Scene::new();
    let port = afresh_testkit::free_port();
    let endpoint = Endpoint::open(port);
    let flags = format!("--reload-url http://127.0.0.1:{port}/ --restart --timeout 1s");
    let afresh = start(&scene, &flags, "dies");
    let pair = scene.rotate();
    endpoint.request().answer("200 OK");
    scene.wait_until_served(&pair);
    scene.wait_for_state("current");
    afresh.wait_for_output("not in use");
    assert_eq!(scene.entries("start").len(), 2);
}

#[test]
fn a_restart_that_does_not_help_is_not_repeated() {
    let scene = Scene::new();
    afresh_testkit::writers::write_pair(&scene.path("copy"), &scene.first);
    let _afresh = scene.start(&format!(
        "afresh run $PAIR $QUICK --verify tls://127.0.0.1:$PORT --timeout 1s \
         -- {PUPPET} server copy $PORT dies"
    ));
    scene.wait_for_state("current");
    scene.rotate();
    scene.entry("ready", 2);
    scene.wait_for_state("stale");
    give_it_a_chance();
    assert_eq!(scene.entries("start").len(), 2);
}

#[test]
fn a_probe_of_the_wrong_port_says_why_and_restarts_nothing() {
    let scene = Scene::new();
    let _afresh = scene.spawn(
        "afresh run $PAIR $QUICK --signal HUP --restart --timeout 300ms \
         --verify tls://127.0.0.1:$PORT -- sh app HUP",
    );
    scene.entry("start", 1);
    scene.rotate();
    scene.entry("HUP", 1);
    let reason = scene.wait_for_state("unverified")["reason"].to_string();
    assert!(reason.contains(&scene.port.to_string()) && reason.contains("refused"), "{reason}");
    give_it_a_chance();
    assert_eq!(scene.story(), "start HUP");
}

#[test]
fn a_matching_leaf_says_nothing_about_a_ca() {
    let scene = Scene::new();
    scene.write("ca.crt", &scene.ca.pem);
    ["at-start", "at-reload"].iter().for_each(|list| scene.write(list, "ca.crt"));
    let _afresh = start(&scene, "--ca ca.crt --signal HUP", "reloads");
    scene.write("ca.crt", Ca::new("another").pem);
    scene.entry("HUP", 1);
    scene.wait_for_state("unverified");
}

#[test]
fn a_command_answers_match_mismatch_or_unknown() {
    for (code, state, story) in [
        (0, "current", "start HUP"),
        (1, "stale", "start HUP stop start"),
        (2, "unverified", "start HUP"),
    ] {
        let scene = Scene::new();
        scene.write("config", "0");
        scene.write("probe", r#"exit "$(cat config)""#);
        let _afresh = scene.start(
            "afresh run -f config $QUICK --signal HUP --restart --timeout 1s \
             --verify 'exec:sh probe' -- sh app HUP",
        );
        scene.entry("start", 1);
        scene.wait_for_state("current");
        scene.write("config", format!("{code}\n"));
        wait_until(story, || scene.story().starts_with(story));
        scene.wait_for_state(state);
        assert_eq!(scene.entries("start").len(), story.matches("start").count());
    }
}

#[test]
fn drift_from_before_the_start_is_found_and_mended() {
    let scene = Scene::new();
    let server = start_server(&scene, "reloads");
    let pair = scene.rotate();
    let _afresh = scene.spawn(&format!(
        "afresh watch $PAIR $QUICK --exec 'kill -HUP {}; true' --verify tls://127.0.0.1:$PORT \
         --timeout 1s",
        server.pid()
    ));
    scene.wait_until_served(&pair);
    scene.wait_for_state("current");
}

#[test]
fn what_was_undelivered_or_unproven_stays_so_when_afresh_starts_again() {
    let scene = Scene::new();
    scene.write("app.conf", "one");
    let _server = start_server(&scene, "dies");
    let line = format!("{FAILING} $PAIR --file app.conf --state-dir state");
    let afresh = scene.start(&line);
    scene.write("app.conf", "two");
    scene.wait_for_state("stale");
    drop(afresh);

    let afresh = scene.spawn(&line);
    assert_retries(&scene);
    scene.write("mended", "");
    scene.wait_for_state("unverified");
    drop(afresh);

    let _afresh = scene.spawn(&line);
    scene.wait_for_status("the doubt", |rule| rule["reason"].to_string().contains("app.conf"));
}

#[test]
fn a_file_that_left_a_directory_stays_in_doubt_when_afresh_starts_again() {
    for while_down in [false, true] {
        let scene = Scene::new();
        scene.write("tls/app.conf", "one");
        let _server = start_server(&scene, "dies");
        let mut afresh = Some(scene.spawn(DIRECTORY));
        scene.wait_for_state("current");
        if while_down {
            drop(afresh.take());
        }
        scene.remove("tls/app.conf");
        let afresh = afresh.unwrap_or_else(|| scene.spawn(DIRECTORY));
        scene.entry("hook", 1);
        wait_for_the_doubt(&scene);
        drop(afresh);

        let _afresh = scene.spawn(DIRECTORY);
        wait_for_the_doubt(&scene);
        assert_eq!(scene.entries("hook").len(), 1);
    }
}

#[test]
fn a_directory_that_only_rotated_while_afresh_was_down_can_be_proven() {
    let scene = Scene::new();
    let server = start_server(&scene, "reloads");
    let line = format!("{DIRECTORY} --signal HUP --pid {}", server.pid());
    let afresh = scene.spawn(&line);
    scene.wait_for_state("current");
    drop(afresh);
    let pair = scene.rotate();
    let _afresh = scene.spawn(&line);
    scene.wait_until_served(&pair);
    scene.wait_for_state("current");
}

#[test]
fn a_rule_that_only_observes_doubts_a_removal_made_while_it_was_down() {
    let scene = Scene::new();
    scene.write("tls/app.conf", "one");
    let _server = start_server(&scene, "dies");
    let line = "afresh watch --file tls --state-dir state --verify tls://127.0.0.1:$PORT";
    let afresh = scene.spawn(line);
    scene.wait_for_state("current");
    drop(afresh);
    scene.remove("tls/app.conf");
    let _afresh = scene.spawn(line);
    scene.wait_for_status("the doubt", |rule| rule["reason"].to_string().contains("tls may have"));
}

pub const DIRECTORY: &str = "afresh watch $QUICK --file tls --exec 'sh hook' --state-dir state \
                         --verify tls://127.0.0.1:$PORT";

/// Its reload fails until the file `mended` exists.
pub const FAILING: &str =
    "afresh watch $QUICK --exec 'sh hook; test -e mended' --verify tls://127.0.0.1:$PORT";

/// A rule that took the matching leaf for proof would give up after one reload.
pub fn assert_retries(scene: &Scene) {
    scene.entry("hook", scene.entries("hook").len() + 2);
    scene.wait_for_state("stale");
}

#[track_caller]
pub fn wait_for_the_doubt(scene: &Scene) {
    scene.wait_for_status("the doubt", |rule| {
        rule["state"] == "unverified" && rule["reason"].to_string().contains("no probe covers")
    });
}

/// A server that no afresh wraps, once it serves the first pair.
#[track_caller]
pub fn start_server(scene: &Scene, on_hangup: &str) -> Running {
    let server = scene.spawn(&format!("{PUPPET} server tls $PORT {on_hangup}"));
    scene.wait_until_served(&scene.first);
    server
}

pub fn start(scene: &Scene, flags: &str, on_hangup: &str) -> Running {
    let afresh = scene.spawn(&format!(
        "afresh run $PAIR $QUICK {flags} --ready notify --verify tls://127.0.0.1:$PORT \
         -- {PUPPET} server tls $PORT {on_hangup}"
    ));
    scene.wait_for_status("the first proof", |rule| rule["certificates"][0]["verified"] == true);
    afresh
}
