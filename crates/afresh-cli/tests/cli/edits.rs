//! `afresh watch --config` takes edits while it runs.

use afresh_testkit::process::Signal;
use afresh_testkit::wait_until;
use afresh_testkit::writers::kubelet_publish_pair;
use serde_json::Value;

use crate::scene::{Scene, give_it_a_chance};

const WATCH: &str = "afresh watch --config afresh.toml --state-dir state";

/// It follows the file `name`, and its reload records `word`.
fn rule(name: &str, word: &str) -> String {
    format!(
        "[[rule]]\nname = '{name}'\nfile = '{name}'\nmin-interval = '0s'\nexec = 'echo {word} >> journal'\n"
    )
}

fn scene_with(config: &[String]) -> Scene {
    let scene = Scene::new();
    ["a", "b", "c"].iter().for_each(|name| scene.write(name, "one"));
    scene.write("afresh.toml", config.concat());
    scene
}

fn rules(scene: &Scene) -> Vec<Value> {
    serde_json::from_str::<Value>(&scene.page("/status")).unwrap()["rules"]
        .as_array()
        .unwrap()
        .clone()
}

fn wait_for_names(scene: &Scene, names: &[&str]) {
    wait_until("the rules", || rules(scene).iter().map(|rule| &rule["name"]).eq(names));
}

#[test]
fn rules_come_change_and_go_and_the_others_run_on() {
    let slow = "[[rule]]\nname = 'slow'\nfile = 'a'\nexec = 'echo slow >> journal; while [ -e a ]; do sleep 0.05; done'\n";
    let scene = scene_with(&[slow.into(), rule("a", "a"), rule("b", "b")]);
    let mut afresh = scene.start(WATCH);
    scene.write("a", "two");
    scene.entry("slow", 1);
    scene.entry("a", 1);

    // The same rule in another layout is unchanged.
    let same = "# note\n[[rule]]\nexec = 'echo slow >> journal; while [ -e a ]; do sleep 0.05; done'\nfile = ['a']\nname = \"slow\"\n";
    scene.write("afresh.toml", [rule("c", "c"), rule("b", "edited"), same.into()].concat());
    afresh.signal(Signal::HUP);
    afresh.wait_for_output("read afresh.toml again: 1 unchanged");
    wait_for_names(&scene, &["b", "c", "slow"]);
    ["a", "b", "c"].iter().for_each(|name| scene.write(name, "three"));
    scene.entry("edited", 1);
    scene.entry("c", 1);
    give_it_a_chance();
    assert_eq!(["a", "b", "slow"].map(|word| scene.entries(word).len()), [1, 0, 1]);
    assert!(afresh.is_running());
}

#[test]
fn a_config_with_a_mistake_changes_nothing() {
    let staged = |name, stage| rule(name, name) + &format!("stage = '{stage}'\n");
    let scene = scene_with(&[staged("a", "live")]);
    let _afresh = scene.start(WATCH);
    for (config, cause) in [
        (rule("b", "b") + "singal = 'HUP'", "afresh.toml:6: unknown key `singal`"),
        (String::new(), "there is no rule"),
        (rule("b", "b") + "require-issuer = 'absent'", "absent: does not exist"),
        (staged("a", "live") + &staged("b", "./live"), "the rules a and b have the same stage"),
        (staged("b", "tls"), "it is not empty, and is not a stage"),
        (rule("b", "b").replace("file = 'b'", "file = '.'"), "is inside the watched"),
    ] {
        scene.write("afresh.toml", config);
        let output = scene.ctl_refused("reload");
        assert!(output.contains("the rules run as before") && output.contains(cause), "{output}");
        wait_for_names(&scene, &["a"]);
    }
    scene.write("a", "two");
    scene.wait_for_file("live/a", "two");
}

#[test]
fn an_edited_rule_keeps_its_stage_and_what_it_owes() {
    for (flags, stage) in [("", ""), ("--state-dir state", ""), ("", "stage = 'live'\n")] {
        let scene = scene_with(&[rule("a", "one") + stage]);
        let afresh = scene.start(&format!("afresh watch --config afresh.toml {flags}"));
        scene.write("afresh.toml", rule("a", "x").replace("echo x", "false") + stage);
        afresh.signal(Signal::HUP);
        afresh.wait_for_output("changed in the config");
        scene.write("a", "two");
        afresh.wait_for_output("reload failed");

        scene.write("afresh.toml", rule("a", "mended") + stage);
        afresh.signal(Signal::HUP);
        scene.entry("mended", 1);
        scene.wait_for_state("unverified");
    }
}

#[test]
fn an_edit_waits_for_an_action_that_is_under_way() {
    let slow =
        rule("a", "x").replace("echo x", "while [ -e busy ]; do sleep 0.02; done; echo done");
    let scene = scene_with(&[slow]);
    let afresh = scene.start(WATCH);
    ["busy", "a"].iter().for_each(|name| scene.write(name, "two"));
    scene.wait_for_status("the reload", |rule| rule["reason"] == "reloading");
    scene.write("afresh.toml", rule("a", "edited"));
    assert!(
        scene.ctl("reload").contains("a: the edit waits until its reload or restart has ended")
    );
    scene.remove("busy");
    afresh.wait_for_output("changed in the config");
    scene.ctl("reload a");
    assert_eq!(scene.story(), "done edited");
}

#[test]
fn an_edit_lets_no_held_replacement_through() {
    let scene = Scene::bare();
    let issuer = scene.ca.intermediate("issuer");
    let publish = |pair| kubelet_publish_pair(&scene.path("tls"), &pair);
    publish(issuer.issue().with_chain(&[&issuer]));
    scene.write("afresh.toml", rule("tls", "old"));
    let afresh = scene.start(WATCH);
    publish(issuer.issue());
    afresh.wait_for_output("held: ");
    let renamed = rule("tls", "new").replace("name = 'tls'", "name = 'other'");
    let inside = renamed.replace("file = 'tls'", "file = ['tls/tls.crt', 'tls/tls.key']");
    for config in [inside, rule("tls", "old") + &renamed, rule("tls", "new"), renamed] {
        scene.write("afresh.toml", config);
        assert!(scene.ctl("reload").contains("a certificate that the rule tls holds"));
        wait_for_names(&scene, &["tls"]);
    }
    give_it_a_chance();
    assert_eq!(scene.story(), "");
    publish(issuer.issue().with_chain(&[&issuer]));
    afresh.wait_for_output("changed in the config");
}

#[test]
fn a_rule_with_another_name_keeps_its_pause_and_what_it_owes() {
    let unnamed = |files| format!("[[rule]]\nfile = {files}\nexec = 'echo reload >> journal'\n");
    for (before, after) in
        [(unnamed("'b'"), unnamed("['a', 'b']")), (rule("b", "reload"), unnamed("'b'"))]
    {
        let scene = scene_with(&[before]);
        let _afresh = scene.start(WATCH);
        scene.ctl(&format!("pause {}", rules(&scene)[0]["name"]));
        scene.write("b", "two");
        scene.wait_for_state("pending");
        scene.write("afresh.toml", after);
        assert!(scene.ctl("reload").contains("where it was called"));
        assert_eq!(scene.wait_for_state("pending")["hold"], "pause");
        scene.ctl("resume");
        scene.entry("reload", 1);
    }
}

/// Its reload records `word`.
fn rule_of(name: &str, files: &[&str], word: &str) -> String {
    rule(name, word).replace(&format!("file = '{name}'"), &format!("file = {files:?}"))
}

#[test]
fn a_shared_path_does_not_make_one_rule_of_two() {
    let both = |db, web| [rule_of(web, &["c", "b"], "web"), rule_of(db, &["c", "a"], "db")];
    let scene = scene_with(&both("db", "web"));
    let _afresh = scene.start(WATCH);
    scene.ctl("pause db");
    scene.write("a", "two");
    scene.wait_for_state("pending");
    scene.write("afresh.toml", both("postgres", "nginx").concat());
    assert!(
        scene.ctl("reload").contains("postgres: changed in the config, where it was called db")
    );
    let holds = Vec::from_iter(rules(&scene).iter().map(|rule| rule["hold"] == "pause"));
    assert_eq!(holds, [false, true]);

    let [_, postgres] = both("postgres", "nginx");
    scene.write("afresh.toml", postgres + &rule_of("worker", &["c"], "worker"));
    assert!(scene.ctl("reload").contains("worker: added"));
    give_it_a_chance();
    assert_eq!(scene.story(), "");
}

#[test]
fn a_pause_and_what_is_owed_go_with_a_file_to_another_rule() {
    let (whole, apart) = (rule_of("one", &["a", "b"], "x"), rule("a", "x") + &rule("b", "taker"));
    for (before, paused, after) in [
        (whole.clone(), "one", apart),
        (whole, "one", rule_of("one", &["a"], "x") + &rule("b", "taker")),
        (rule("b", "x") + &rule("c", "taker"), "b", rule_of("c", &["c", "b"], "taker")),
    ] {
        let scene = scene_with(&[before]);
        let _afresh = scene.start(WATCH);
        scene.ctl(&format!("pause {paused}"));
        scene.write("b", "two");
        scene.wait_for_state("pending");
        scene.write("afresh.toml", &after);
        scene.ctl("reload");
        give_it_a_chance();
        assert_eq!(scene.story(), "", "{after}");
        scene.ctl("resume");
        scene.entry("taker", 1);
    }
}

#[test]
fn a_pause_of_all_rules_holds_for_one_that_is_added() {
    let scene = scene_with(&[rule("a", "a")]);
    let _afresh = scene.start(WATCH);
    scene.ctl("pause");
    scene.write("afresh.toml", rule("a", "a") + &rule("b", "b"));
    assert!(scene.ctl("reload").contains("b: added to the config"));
    assert!(scene.ctl_refused("accept").contains("name one of the rules: a, b"));
    ["a", "b"].iter().for_each(|name| scene.write(name, "two"));
    scene.wait_for_rule("b", "pending");
    scene.ctl("resume a");
    scene.entry("a", 1);
    give_it_a_chance();
    assert_eq!(scene.story(), "a");
}

#[test]
fn a_directory_stands_for_its_toml_files() {
    let scene = scene_with(&[]);
    let in_directory = |name| rule(name, name).replace("file = '", "file = '../");
    scene.write("rules/10-a.toml", in_directory("a"));
    scene.write("rules/empty.toml", "# none yet");
    ["rules/.hidden.toml", "rules/b.toml.bak"].iter().for_each(|name| scene.write(name, "garbage"));
    let _afresh = scene.start("afresh watch --config rules --state-dir state");
    scene.write("rules/20-b.toml", in_directory("b") + &in_directory("a"));
    let output = scene.ctl_refused("reload");
    assert!(
        output.contains("rules/20-b.toml:6: the rule on line 1 of rules/10-a.toml is called a too"),
        "{output}"
    );
    scene.write("rules/20-b.toml", in_directory("b"));
    scene.ctl("reload");
    scene.write("b", "two");
    scene.entry("b", 1);
}

#[test]
fn a_hangup_ends_no_watch_that_has_only_flags() {
    let scene = Scene::new();
    let afresh = scene.start("afresh watch $PAIR $QUICK --exec 'sh hook'");
    afresh.signal(Signal::HUP);
    afresh.wait_for_output("SIGHUP changes nothing");
    scene.wait_for_hook(&scene.rotate());
}
