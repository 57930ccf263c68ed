//! `afresh ctl`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use afresh_testkit::writers::kubelet_publish_pair;
use serde_json::Value;

use crate::interface::fixture;
use crate::reader::{READY, VERIFY, kill, problem};
use crate::scene::{Scene, give_it_a_chance};

const WATCH: &str = "afresh watch $PAIR $QUICK --exec 'sh hook' --state-dir state";

fn history(scene: &Scene, rule: &str) -> Vec<Value> {
    let document: Value =
        serde_json::from_str(&scene.ctl(&format!("history {rule} --json"))).unwrap();
    document["entries"].as_array().unwrap().clone()
}

fn kinds(entries: &[Value]) -> String {
    Vec::from_iter(entries.iter().map(|entry| entry["kind"].as_str().unwrap())).join(" ")
}

#[test]
fn a_reload_and_a_restart_are_made_on_request_and_told_of() {
    let scene = Scene::with_reader();
    let _afresh = scene.start(&format!(
        "afresh run -f conf --signal HUP --min-interval 1h {READY} {VERIFY} --state-dir state -- sh reader"
    ));
    for number in [1, 2] {
        assert!(scene.ctl("reload").contains("default: asked for a reload (send SIGHUP)\n"));
        scene.entry("HUP", number);
    }
    let output = scene.ctl("restart default");
    let restarted =
        format!("default: restarted (the new process is {})\n", scene.entry("ready", 2));
    assert!(output.contains(&restarted) && output.ends_with("default: current\n"), "{output}");
    assert_eq!((scene.entries("HUP").len(), scene.entries("start").len()), (2, 2));
}

#[test]
fn with_exit_a_restart_is_left_to_the_supervisor() {
    let scene = Scene::with_reader();
    let mut afresh = scene.start("afresh run -f conf --exit --state-dir state -- sh reader");
    scene.entry("ready", 1);
    scene.hold("stop");
    assert!(scene.ctl("restart").contains("for its supervisor to start it again"));
    scene.release("stop");
    assert_eq!(afresh.wait().code(), Some(75));
}

#[test]
fn an_order_that_could_do_harm_is_refused() {
    for stage in ["", "--stage live"] {
        let scene = Scene::with_reader();
        let _server = scene.supervise("sh reader");
        let _afresh = scene.start(&format!(
            "afresh watch $PAIR {stage} --pid-file pid --signal HUP --validate 'test ! -e broken' --state-dir state"
        ));
        scene.wait_for_rest();
        assert!(scene.ctl_refused("restart").contains("no --restart"));
        assert!(
            scene
                .ctl_refused("reload web")
                .contains("no rule is named web; name one of these: default")
        );
        let before = scene.entries("HUP").len();
        scene.write("broken", "");
        assert!(scene.ctl_refused("reload").contains("--validate: `test ...` exited with 1"));
        assert_eq!((scene.entries("HUP").len(), scene.entries("stop").len()), (before, 0));
        scene.remove("broken");
        scene.ctl("reload");
        scene.entry("HUP", before + 1);
    }
}

#[test]
fn a_reload_that_fails_exits_with_1_and_owes_nothing() {
    let scene = Scene::new();
    let _afresh = scene.start("afresh watch $PAIR --exec false --state-dir state");
    assert!(scene.ctl_refused("reload").contains("`false` exited with 1"));
    scene.wait_for_state("unverified");
}

#[test]
fn a_pause_outlasts_a_kill_and_what_waited_is_delivered_once() {
    let scene = Scene::new();
    let afresh = scene.start(WATCH);
    scene.ctl("pause");
    assert!(scene.finish("afresh status").1.contains("unverified (paused)"));
    scene.rotate();
    let is_waiting =
        |rule: &Value| rule["state"] == "pending" && rule["reason"].to_string().contains("paused");
    assert_eq!(scene.wait_for_status("the wait", is_waiting)["hold"], "pause");
    assert!(scene.page("/metrics").contains(r#"afresh_hold{rule="default",kind="pause"} 1"#));
    kill(afresh);

    let newest = scene.rotate();
    let _afresh = scene.spawn(WATCH);
    scene.wait_for_status("the wait", is_waiting);
    give_it_a_chance();
    assert_eq!(scene.story(), "");
    scene.ctl("resume");
    scene.wait_for_hook(&newest);
    assert_eq!(
        (scene.story(), &scene.wait_for_state("unverified")["hold"]),
        ("hook".into(), &Value::Null)
    );
}

#[test]
fn a_pause_for_a_time_ends_by_itself() {
    let scene = Scene::new();
    let _afresh = scene.start(WATCH);
    scene.ctl("pause --for 1h");
    let pair = scene.rotate();
    scene.wait_for_status("its end in the status", |rule| {
        rule["until"].is_string() && rule["hold"] == "pause"
    });
    scene.ctl("pause --for 200ms");
    scene.wait_for_hook(&pair);
}

#[test]
fn the_history_has_each_pause_for_the_rules_that_it_was_about() {
    let scene = Scene::new();
    scene.write(
        "afresh.toml",
        ["a", "b"].map(|it| format!("[[rule]]\nname = '{it}'\nfile = 'tls'\n")).concat(),
    );
    let _afresh = scene.start("afresh watch --config afresh.toml --state-dir state");
    scene.ctl("pause");
    assert!(scene.ctl("pause a --for 1s").contains("a: an earlier pause lasts longer"));
    scene.ctl("resume a");
    let last = history(&scene, "a").pop().unwrap();
    assert_eq!(
        (&last["message"], history(&scene, "b").len()),
        (&"resumed by an operator".into(), 1)
    );
}

#[test]
fn a_held_replacement_is_delivered_once_it_is_accepted() {
    for stage in ["", "--stage live"] {
        let scene = Scene::bare();
        let issuer = scene.ca.intermediate("issuer");
        kubelet_publish_pair(&scene.path("tls"), &issuer.issue().with_chain(&[&issuer]));
        let _afresh = scene.start(&format!(
            "afresh watch -f tls $QUICK --exec 'sh hook' --state-dir state {stage}"
        ));
        assert!(scene.ctl_refused("accept").contains("nothing waits to be accepted"));
        let bare = issuer.issue();
        kubelet_publish_pair(&scene.path("tls"), &bare);
        scene.wait_for_problem("held", 0);
        assert!(scene.ctl("accept").contains("is let through"));
        scene.wait_for_hook(&bare);
        assert_eq!(scene.wait_for_state("unverified")["problems"], serde_json::json!([]));
    }
}

#[test]
fn files_that_were_rolled_back_get_another_try_once_they_are_accepted() {
    let scene = Scene::with_reader();
    // The second revision needs something that is not there yet.
    scene.write("reader", scene.read("reader").replace("= poison ]", "= two -a ! -e mended ]"));
    let _afresh = scene.start(&format!(
        "afresh run -f conf --stage live $QUICK --min-healthy 300ms {READY} --state-dir state -- sh reader live/app"
    ));
    scene.wait_for_confidence("good");
    scene.write("conf/app", "two");
    assert!(
        scene.wait_for_problem("rolled_back", 1)["reason"]
            .to_string()
            .contains("afresh ctl accept")
    );
    scene.entry("ready", 2);
    scene.write("mended", "");
    scene.ctl("accept");
    scene.entry("ready", 3);
    scene.wait_for_status("the problem to end", |rule| problem(rule, "rolled_back").is_none());
    assert_eq!(scene.entries("read"), ["one", "two", "one", "two"]);
}

#[test]
fn the_history_tells_what_changed_and_what_was_done_also_when_afresh_is_down() {
    let scene = Scene::new();
    let afresh = scene.start(WATCH);
    assert_eq!(kinds(&history(&scene, "")), "");
    scene.wait_for_hook(&scene.rotate());
    scene.wait_for_status("the action", |rule| !rule["last_action"].is_null());
    scene.ctl("pause");
    drop(afresh);
    let entries = history(&scene, "default");
    assert_eq!(
        (kinds(&entries), &entries[1]["result"]),
        ("changed reload operator".into(), &"success".into())
    );
    assert!(
        scene.ctl("history").contains("default  new version on disk: tls/tls.crt, tls/tls.key\n")
    );
    assert!(scene.ctl_refused("resume").contains("it is not running any more"));

    let _afresh = scene.start(WATCH);
    scene.ctl("resume");
    assert_eq!(kinds(&history(&scene, "")), "changed reload operator operator");
}

#[test]
fn the_pauses_and_the_history_of_format_1_open() {
    let scene = Scene::new();
    for name in ["pauses.json", "history/default.json"] {
        scene.write(
            &format!("state/{name}"),
            fs::read(fixture(&format!("state-1/{name}"))).unwrap(),
        );
    }
    let stored: Value = serde_json::from_str(&scene.read("state/history/default.json")).unwrap();
    assert_eq!(Value::from(history(&scene, "")), stored["entries"]);
    let rules = ["default", "resumed", "timed"]
        .map(|name| format!("[[rule]]\nname = '{name}'\nfile = 'tls'\n"));
    scene.write("afresh.toml", rules.concat());
    let _afresh = scene.start("afresh watch --config afresh.toml --state-dir state");
    let holds = ["default", "resumed", "timed"]
        .map(|name| scene.wait_for_rule(name, "unverified")["hold"].clone());
    assert_eq!(holds, ["pause".into(), Value::Null, "pause".into()]);
}

#[test]
fn the_socket_is_private_and_works_at_any_depth() {
    let scene = Scene::new();
    let state = "long/".repeat(40);
    fs::create_dir_all(scene.path(&format!("{state}control"))).unwrap();
    let _afresh = scene.start(&format!("afresh watch $PAIR --state-dir {state}"));
    assert_eq!(scene.finish(&format!("afresh ctl pause --state-dir {state}")).0, Some(0));
    let mode = |name| {
        scene.path(&format!("{state}{name}")).metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!(
        [mode("control"), mode("control/socket"), mode("pauses.json")],
        [0o700, 0o600, 0o600]
    );
    assert!(scene.ctl_refused("pause").contains("give the --state-dir that it runs with"));
}

#[test]
fn a_second_afresh_takes_the_socket_only_once_the_first_has_gone() {
    let scene = Scene::new();
    let first = scene.start(WATCH);
    let second = scene.spawn("env -u AFRESH_STATUS_ADDR afresh watch $PAIR --exec 'echo second >> journal' --state-dir state");
    second.wait_for_output("watching");
    scene.ctl("reload");
    drop(first);
    afresh_testkit::wait_until("the socket", || {
        scene.finish("afresh ctl reload --state-dir state").0 == Some(0)
    });
    assert_eq!(scene.story(), "hook second");
}
