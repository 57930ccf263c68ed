//! `afresh run --env-file`. The syntax has tests of its own.

use afresh_testkit::writers::kubelet_publish;

use crate::scene::{Scene, give_it_a_chance};

/// `sh shows` records two variables in hexadecimal, and fails if the first is `poison`.
fn scene() -> Scene {
    let scene = Scene::new();
    let record = r#"echo "env $(printf '%s|%s' "$A" "$B" | od -An -tx1 | tr -d ' \n')" >> journal"#;
    scene.write("shows", format!("{record}\n[ \"$A\" != poison ] && exec sh app HUP"));
    scene
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn each_child_gets_the_variables_of_the_file_as_people_save_it() {
    let scene = scene();
    scene.write("base.env", "A=base\nB=base");
    scene.write(".env", "\u{feff}# note\r\nexport A=\"one two\" # note\r\n");
    let _afresh = scene
        .start("env A=outer afresh run --env-file base.env --env-file .env $QUICK -- sh shows");
    assert_eq!(scene.entry("env", 1), hex("one two|base"));
    scene.write(".env", "B='pa$word'");
    assert_eq!(scene.entry("env", 2), hex("base|pa$word"));
}

#[test]
fn a_mounted_secret_gives_a_variable_for_each_key() {
    let scene = scene();
    kubelet_publish(&scene.path("secret"), &[("A", "one\n"), ("B", " 'two'\nlines ")]);
    let _afresh = scene.start("afresh run --env-file secret $QUICK -- sh shows");
    assert_eq!(scene.entry("env", 1), hex("one| 'two'\nlines "));
    kubelet_publish(&scene.path("secret"), &[("A", "three")]);
    assert_eq!(scene.entry("env", 2), hex("three|"));
}

#[test]
fn a_mistake_stops_nothing_and_no_value_is_shown() {
    let scene = scene();
    scene.write(".env", "A=hunter2");
    let flags = "--env-file .env $QUICK --state-dir state --on-problem 'cat >> alerts' -- sh shows";
    let afresh = scene.start(&format!("env AFRESH_LOG=trace afresh run {flags}"));
    let (_, plan) = scene.finish(&format!("afresh run --dry-run {flags}"));
    for (text, cause) in [
        (Vec::new(), "has become empty"),
        (b"A=1\nB=\"hunter2".to_vec(), ".env: line 2 opens a quote"),
        ("A=hunter2".encode_utf16().flat_map(u16::to_le_bytes).collect(), "save it as UTF-8"),
        (format!("A={}", "hunter2".repeat(20_000)).into(), "more than 128 KiB"),
    ] {
        scene.write(".env", text);
        scene.wait_for_status(cause, |rule| {
            rule["state"] == "invalid" && rule["reason"].to_string().contains(cause)
        });
    }
    afresh_testkit::wait_until("the alert", || scene.read("alerts").contains("invalid"));
    assert_eq!(scene.story(), "env start");
    scene.write(".env", "A=hunter22");
    scene.entry("env", 2);
    let pages =
        [scene.page("/status"), scene.page("/metrics"), scene.ctl("history"), scene.read("alerts")];
    let all = pages.concat() + &plan + &afresh.output() + &scene.read("state/rules/default.json");
    assert!(plan.contains("env-file  .env") && !all.contains("hunter2"), "{all}");
}

#[test]
fn a_mistake_while_the_old_child_stops_leaves_the_new_one_the_last_valid_variables() {
    let scene = Scene::with_reader();
    scene.write(".env", "A=one");
    let _afresh = scene.start(
        r#"afresh run --env-file .env $QUICK -- sh -c 'echo "env $A" >> journal; exec sh reader'"#,
    );
    scene.entry("ready", 1);
    scene.hold("stop");
    scene.write(".env", "A=two");
    scene.entry("stop", 1);
    scene.write(".env", "A='three");
    scene.wait_for_state("invalid");
    scene.release("stop");
    assert_eq!(scene.entry("env", 2), "two");
    scene.entry("ready", 2);
    scene.write(".env", "A='three'");
    assert_eq!(scene.entry("env", 3), "three");
}

#[test]
fn a_missing_file_of_variables_hides_no_broken_pair() {
    let scene = Scene::with_reader();
    scene.write(".env", "A=one");
    let _afresh = scene.start("afresh run --env-file .env $PAIR $QUICK -- sh reader");
    scene.entry("ready", 1);
    scene.hold("stop");
    scene.write(".env", "A=two");
    scene.entry("stop", 1);
    scene.remove(".env");
    scene.wait_for_state("invalid");
    scene.write("tls/tls.crt", "junk");
    let is_about_pair = |reason: &str| reason.contains("tls.crt");
    scene.wait_for_status("the pair", |rule| rule["reason"].as_str().is_some_and(is_about_pair));
    scene.release("stop");
    give_it_a_chance();
    assert_eq!(scene.entries("ready").len(), 1);
    scene.rotate();
    scene.entry("ready", 2);
}

#[test]
fn the_validator_judges_the_new_variables_and_cannot_log_them() {
    for stage in ["", "--stage live"] {
        let scene = scene();
        scene.write(".env", "A=good");
        let validate = r#"--validate 'echo "A is $A"; test "$A" != poison'"#;
        let afresh = scene
            .start(&format!("afresh run --env-file .env {stage} {validate} $QUICK -- sh shows"));
        scene.write(".env", "A=poison");
        afresh.wait_for_output("validation failed");
        assert!(afresh.output().contains("A is ...") && !afresh.output().contains("poison"));
        scene.write(".env", format!("A={}", "poison".repeat(1000)));
        scene.entry("env", 2);
        assert!(!afresh.output().contains("poison"));
        scene.write(".env", "A=better");
        assert_eq!(scene.entry("env", 3), hex("better|"));
    }
}

#[test]
fn beside_a_reload_only_the_environment_takes_a_restart() {
    for stage in ["", "--stage live"] {
        let scene = scene();
        scene.write(".env", "A=one");
        let _afresh = scene.start(&format!("afresh run $PAIR --env-file .env --signal HUP $QUICK --min-healthy 100ms {stage} -- sh shows"));
        scene.rotate();
        scene.entry("HUP", 1);
        scene.wait_for_rest();
        scene.write(".env", "A=two");
        assert_eq!(scene.entry("env", 2), hex("two|"));
        scene.wait_for_rest();
        give_it_a_chance();
        assert_eq!(scene.story(), "env start HUP stop env start");
    }
}

#[test]
fn with_a_stage_variables_that_stop_the_child_are_taken_back() {
    for reload in ["", "--signal HUP"] {
        let scene = scene();
        scene.write(".env", "A=one");
        let _afresh = scene.start(&format!("afresh run --env-file .env --stage live {reload} $QUICK --min-healthy 300ms -- sh shows"));
        scene.wait_for_confidence("good");
        scene.write(".env", "A=poison");
        scene.wait_for_problem("rolled_back", 1);
        scene.entry("start", 2);
        assert_eq!(scene.entries("env"), ["one|", "poison|", "one|"].map(hex));
    }
}
