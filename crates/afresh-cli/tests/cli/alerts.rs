//! `--on-problem`.

use afresh_testkit::process::Signal;
use afresh_testkit::wait_for;
use serde_json::Value;

use crate::scene::Scene;

const RECORD: &str = "--on-problem 'cat >> alerts'";

/// Waits for so many, and gives all.
#[track_caller]
fn alerts(scene: &Scene, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} alerts"), || {
        let text = scene.read("alerts");
        let alerts =
            Vec::from_iter(text.lines().filter_map(|line| serde_json::from_str(line).ok()));
        (alerts.len() >= count).then_some(alerts)
    })
}

fn story(alerts: &[Value]) -> String {
    let line =
        |it: &Value| format!("{} {} {}", it["rule"], it["kind"], it["event"]).replace('"', "");
    Vec::from_iter(alerts.iter().map(line)).join(", ")
}

#[test]
fn the_start_and_the_end_of_each_trouble_are_told_once() {
    let scene = Scene::new();
    let _afresh =
        scene.start(&format!("afresh watch $PAIR $QUICK --exec 'test ! -e broken' {RECORD}"));
    scene.write("tls/tls.key", scene.ca.issue().key);
    let first = alerts(&scene, 1).remove(0);
    assert!(first["message"].as_str().unwrap().contains("does not match the key"), "{first}");
    assert!(first["since"].is_string() && first["host"].is_string() && first["text"].is_string());
    scene.write("broken", "");
    scene.rotate();
    alerts(&scene, 3);
    scene.remove("broken");
    assert_eq!(
        story(&alerts(&scene, 4)),
        "default invalid begin, default invalid end, default stale begin, default stale end"
    );
}

#[test]
fn a_command_that_hangs_delays_no_delivery() {
    let scene = Scene::new();
    let hang = "--on-problem 'echo alert >> journal; while [ -e journal ]; do sleep 0.1; done'";
    let mut afresh =
        scene.start(&format!("afresh watch $PAIR $QUICK --timeout 1h --exec 'sh hook' {hang}"));
    scene.write("tls/tls.key", "garbage");
    scene.entry("alert", 1);
    scene.wait_for_hook(&scene.rotate());
    afresh.signal(Signal::TERM);
    assert!(afresh.wait().success());
}

#[test]
fn a_wrapper_tells_of_the_failure_that_ends_it() {
    let scene = Scene::with_reader();
    let mut afresh = scene.start(&format!("afresh run -f conf $QUICK {RECORD} -- sh reader"));
    // Or the first child would read the poison, and no restart would fail.
    scene.entry("read", 1);
    scene.write("conf/app", "poison");
    afresh.wait();
    assert_eq!(story(&alerts(&scene, 0)), "default stale begin");
}

#[test]
fn with_a_config_the_flag_serves_the_rules_without_the_key_and_an_edit_repeats_nothing() {
    let scene = Scene::new();
    let own = "[[rule]]\nname = 'own'\nfile = 'absent'\non-problem = 'echo own >> journal'\n";
    let rule = |name, more| format!("[[rule]]\nname = '{name}'\nfile = 'absent'\n{more}\n");
    scene.write("afresh.toml", own.to_owned() + &rule("a", ""));
    let _afresh =
        scene.spawn(&format!("afresh watch --config afresh.toml --state-dir state {RECORD}"));
    alerts(&scene, 1);
    scene.entry("own", 1);
    scene.write("afresh.toml", rule("a", "poll = '1s'") + &rule("b", ""));
    scene.ctl("reload");
    scene.entry("own", 2);
    assert_eq!(story(&alerts(&scene, 2)), "a invalid begin, b invalid begin");
}
