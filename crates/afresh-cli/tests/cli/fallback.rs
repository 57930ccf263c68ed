//! The restart after a reload is held if the program refused its files, and made if it ignored them.

use afresh_testkit::process::Running;

use crate::reader::{READY, VERIFY};
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_program_that_read_the_new_file_and_kept_the_old_is_not_restarted() {
    for flags in ["--signal HUP", "--exec 'kill -HUP $AFRESH_PID'", "--signal HUP --validate true"]
    {
        let scene = with_server("sleep 0.3; cat conf/app >/dev/null");
        let _afresh = start(&scene, flags);
        scene.write("conf/app", "two");
        let reason = scene.wait_for_problem("held", 1)["reason"].to_string();
        assert!(reason.contains("conf/app was read") && reason.contains("--stage"), "{reason}");
        scene.entry("HUP", 2);
        assert_eq!(scene.entries("start").len(), 1);
    }
}

#[test]
fn reads_by_afresh_its_validator_and_its_probes_are_not_the_programs() {
    let scene = with_server(":");
    let _afresh = start(&scene, "--signal HUP --poll 20ms --validate 'cat conf/app'");
    scene.write("conf/app", "two");
    scene.wait_for_read("two");
    assert_eq!(scene.entries("start").len(), 2);
}

#[test]
fn a_program_that_read_only_unchanged_files_is_restarted() {
    let scene = with_server("cat conf/other >/dev/null");
    scene.write("conf/other", "same");
    let _afresh = start(&scene, "--signal HUP");
    scene.write("conf/app", "two");
    scene.wait_for_read("two");
}

#[test]
fn a_refused_file_holds_the_restart_for_a_later_change_that_is_never_read() {
    let scene = Scene::new();
    scene.write("app.conf", "one");
    scene.write("server", "trap 'cat app.conf >/dev/null; echo HUP >>journal' HUP; . ./app");
    let _afresh = scene.start(
        "afresh run $PAIR -f app.conf $QUICK --signal HUP --restart \
         --verify 'exec:test -e stale && exit 1; exit 2' --timeout 1s -- sh server",
    );
    scene.entry("start", 1);
    scene.write("app.conf", "two");
    scene.entry("HUP", 1);
    scene.rotate();
    scene.entry("HUP", 2);
    scene.write("stale", "");
    scene.wait_for_problem("held", 1);
    assert_eq!(scene.entries("start").len(), 1);
}

#[test]
fn a_refusal_does_not_hold_a_restart_that_overlaps() {
    let scene = with_server("cat conf/app >/dev/null");
    let _afresh = start(&scene, "--signal HUP --overlap --min-healthy 0s");
    scene.write("conf/app", "two");
    scene.wait_for_read("two");
    assert_eq!(scene.entry("stop", 1), scene.entry("start", 1));
}

#[test]
fn a_command_that_fails_on_a_config_or_names_the_program_has_refused_the_files() {
    for (file, command) in [("conf/app", "cat conf/app"), ("tls/tls.crt", "sleep 0; cat tls/*")] {
        let scene = Scene::with_reader();
        let afresh = scene.start(&format!(
            "afresh run $PAIR -f conf $QUICK --exec '{command} >/dev/null; false' --restart -- sleep 600"
        ));
        afresh.wait_for_output("started sleep");
        scene.write(file, scene.read(file) + "\n");
        scene.wait_for_problem("held", 1);
        give_it_a_chance();
        assert_eq!(afresh.output().matches("started sleep").count(), 1);
    }
}

/// The reader, but at SIGHUP it does no more than `on_hangup`.
fn with_server(on_hangup: &str) -> Scene {
    let scene = Scene::with_reader();
    let reader = std::fs::read_to_string(scene.path("reader")).unwrap();
    let trap = format!("trap '{on_hangup}; echo HUP >> journal' HUP");
    scene.write("reader", reader.replace("trap reload HUP", &trap));
    scene
}

fn start(scene: &Scene, flags: &str) -> Running {
    let afresh = scene.spawn(&format!(
        "afresh run -f conf $QUICK {flags} --restart {READY} {VERIFY} --timeout 1s -- sh reader"
    ));
    scene.wait_for_state("current");
    afresh
}
