//! What the reads of the process prove, and what they refute.

use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::process::Running;
use afresh_testkit::writers::{kubelet_publish, repoint, write_pair};

use crate::evidence::files;
use crate::puppet::PUPPET;
use crate::reader::problem;
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_ca_that_was_read_in_a_reload_that_worked_is_proven() {
    let scene = with_ca(&["at-start", "at-reload"]);
    let _afresh = start(&scene, "", "reloads");
    for round in 1..=3 {
        let pair = renew(&scene);
        scene.entry("HUP", round);
        scene.wait_until_served(&pair);
        assert_eq!(files(&scene.wait_for_state("current"))[0], ("ca.crt", Some("read")));
    }
}

#[test]
fn a_read_proves_nothing_if_no_probe_shows_that_this_reload_worked() {
    let scene = with_ca(&["at-start", "at-reload"]);
    let _afresh = start(&scene, "", "reloads");
    let pair = renew(&scene);
    scene.wait_until_served(&pair);
    scene.wait_for_state("current");
    publish(&scene, &pair, &Ca::new("later").pem);
    let rule = scene.wait_for_status("the read", |rule| {
        rule["state"] == "unverified" && files(rule)[0] == ("ca.crt", Some("read"))
    });
    assert!(rule["reason"].to_string().contains("--verify workers"), "{rule}");
}

#[test]
fn a_config_that_was_read_is_not_proven_by_a_leaf() {
    let scene = Scene::bare();
    let publish = |pair: &Pair, config| {
        let files = [("tls.crt", &*pair.cert), ("tls.key", &pair.key), ("app.conf", config)];
        kubelet_publish(&scene.path("tls"), &files);
    };
    publish(&scene.first, "one");
    ["at-start", "at-reload"].iter().for_each(|list| scene.write(list, "tls/app.conf"));
    let _afresh = start(&scene, "", "reloads");
    publish(&scene.ca.issue(), "two");
    let expected = [("app.conf", Some("read")), ("tls.crt", Some("probed"))];
    let rule = scene.wait_for_status("the reload", |rule| files(rule)[..2] == expected);
    assert_eq!(rule["state"], "unverified");
}

#[test]
fn a_file_that_only_the_start_reads_is_stale_after_a_reload() {
    let scene = with_ca(&["at-start"]);
    let _afresh = start(&scene, "--timeout 1s", "reloads");
    let pair = renew(&scene);
    let reason = scene.wait_for_state("stale")["reason"].to_string();
    assert!(
        reason.contains("tls/ca.crt when it started") && reason.contains("--restart"),
        "{reason}"
    );
    assert!(scene.serves(&pair));

    // With no new leaf to show that the reload worked, it is known by now.
    publish(&scene, &pair, &Ca::new("later").pem);
    scene.entry("HUP", scene.entries("HUP").len() + 2);
    scene.wait_for_state("stale");
}

#[test]
fn a_file_that_only_the_start_reads_calls_for_the_fallback_each_time() {
    let scene = with_ca(&["at-start"]);
    let _afresh = start(&scene, "--restart --timeout 1s", "reloads");
    for starts in 2..=3 {
        renew(&scene);
        scene.entry("ready", starts);
        let rule = scene.wait_for_state("current");
        assert!(problem(&rule, "held").is_none(), "{rule}");
    }
}

#[test]
fn a_file_that_the_program_has_never_read_does_not_count() {
    for (flags, directory) in [("", "tls"), ("--stage live", "live")] {
        let scene = with_ca(&[]);
        let _afresh =
            serve(&scene, &format!("{flags} --restart --min-healthy 0s"), directory, "reloads");
        let pair = renew(&scene);
        scene.wait_until_served(&pair);
        assert_eq!(files(&scene.wait_for_state("current"))[0], ("ca.crt", Some("unused")));

        let ca = Ca::new("alone").pem;
        publish(&scene, &pair, &ca);
        scene.entry("HUP", 2);
        scene.wait_for_state("current");
        publish(&scene, &scene.ca.issue(), &ca);
        scene.entry("HUP", 3);
        scene.wait_for_state("current");
        assert_eq!(scene.entries("start").len(), 1);
    }
}

#[test]
fn a_new_file_is_unused_only_once_a_reload_has_worked_without_it() {
    let scene = Scene::new();
    let _afresh = start(&scene, "", "reloads");
    scene.write("tls/site.conf", "new");
    crate::verify::wait_for_the_doubt(&scene);
    scene.wait_until_served(&scene.rotate());
    assert_eq!(files(&scene.wait_for_state("current"))[0], ("site.conf", Some("unused")));
}

#[test]
fn a_file_that_the_program_first_reads_in_a_reload_counts() {
    let scene = with_ca(&["at-reload"]);
    let _afresh = start(&scene, "", "reloads");
    publish(&scene, &scene.first, &Ca::new("later").pem);
    scene.wait_for_status("the read", |rule| files(rule)[0] == ("ca.crt", Some("read")));
    scene.wait_for_state("unverified");
}

#[test]
fn a_file_that_is_not_read_stays_in_doubt_if_the_start_was_not_watched() {
    let scene = with_ca(&["at-start"]);
    give_it_a_chance();
    let server = crate::verify::start_server(&scene, "reloads");
    let _afresh = scene.start(&format!(
        "afresh watch -f tls $QUICK --pid {} --signal HUP --verify tls://127.0.0.1:$PORT",
        server.pid()
    ));
    scene.wait_until_served(&renew(&scene));
    crate::verify::wait_for_the_doubt(&scene);
}

#[test]
fn links_that_come_and_go_as_in_a_renewal_by_certbot_leave_no_trace() {
    let scene = Scene::bare();
    let link = |prefix: &str, version: &str| {
        for name in ["tls.crt", "tls.key"] {
            repoint(&scene.path(&format!("tls/{prefix}{name}")), format!("../{version}/{name}"));
        }
    };
    std::fs::create_dir(scene.path("tls")).unwrap();
    write_pair(&scene.path("one"), &scene.first);
    link("", "one");
    let server = crate::verify::start_server(&scene, "reloads");
    let _afresh = scene.start(&format!(
        "afresh watch -f tls $QUICK --exec 'kill -HUP {}; sh hook' --verify tls://127.0.0.1:$PORT",
        server.pid()
    ));
    link("previous_", "one");
    scene.entry("hook", 1);
    let pair = scene.ca.issue();
    write_pair(&scene.path("two"), &pair);
    link("", "two");
    scene.wait_until_served(&pair);
    ["tls/previous_tls.crt", "tls/previous_tls.key"].iter().for_each(|name| scene.remove(name));
    scene.wait_for_status("no trace", |rule| rule["state"] == "current" && files(rule).len() == 2);
}

/// The server reads `tls/ca.crt` at the times that `lists` name.
pub fn with_ca(lists: &[&str]) -> Scene {
    let scene = Scene::bare();
    publish(&scene, &scene.first, &scene.ca.pem);
    lists.iter().for_each(|list| scene.write(list, "tls/ca.crt"));
    scene
}

pub fn publish(scene: &Scene, pair: &Pair, ca: &str) {
    let files = [("tls.crt", &*pair.cert), ("tls.key", &pair.key), ("ca.crt", ca)];
    kubelet_publish(&scene.path("tls"), &files);
}

/// A new pair and a new CA, as cert-manager writes them.
fn renew(scene: &Scene) -> Pair {
    let pair = scene.ca.issue();
    publish(scene, &pair, &Ca::new("next").pem);
    pair
}

pub fn start(scene: &Scene, flags: &str, on_hangup: &str) -> Running {
    serve(scene, flags, "tls", on_hangup)
}

pub fn serve(scene: &Scene, flags: &str, directory: &str, on_hangup: &str) -> Running {
    let afresh = scene.spawn(&format!(
        "afresh run -f tls $QUICK --signal HUP {flags} --ready notify --verify tls://127.0.0.1:$PORT \
         -- {PUPPET} server {directory} $PORT {on_hangup}"
    ));
    scene.wait_for_state("current");
    afresh
}
