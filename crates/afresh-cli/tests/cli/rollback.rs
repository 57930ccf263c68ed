//! `--stage`: a revision that the target fails on is taken back.

use std::time::{Duration, SystemTime};

use afresh_testkit::pki::params;
use afresh_testkit::process::{Running, Signal};
use afresh_testkit::{wait_until, writers};

use crate::reader::{READY, VERIFY, problem, send};
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_config_that_stops_the_new_child_is_taken_back_and_not_tried_again() {
    let scene = Scene::with_reader();
    let line = run("--restart");
    let afresh = start(&scene, &line);
    scene.write("conf/app", "poison");
    let rule = wait_for_rollback(&scene, 2);
    let reason = rule["reason"].to_string();
    assert!(reason.contains("exited with 9") && reason.contains("afresh's own output"), "{reason}");
    assert!(scene.page("/metrics").contains(r#"action="rollback",result="success"} 1"#));
    assert_eq!(
        (&rule["files"][0]["evidence"], rule["behind_since"].is_null()),
        (&().into(), false)
    );

    scene.write("conf/app", "one");
    scene.wait_for_status("the problem to end", |rule| problem(rule, "rolled_back").is_none());
    scene.write("conf/app", "poison");
    scene.wait_for_problem("rolled_back", 1);
    drop(afresh);
    let _afresh = scene.spawn(&line);
    wait_for_rollback(&scene, 3);
    scene.write("conf/app", "two");
    scene.wait_for_read("two");
    scene.wait_for_rest();
    assert_eq!(scene.entries("read"), ["one", "poison", "one", "one", "two"]);
}

#[test]
fn many_rollbacks_in_a_row_do_not_end_the_run() {
    let scene = Scene::with_reader();
    let _afresh = start(&scene, &run("--restart"));
    for round in 2..15 {
        // The server drops line ends, so each is another revision of the same poison.
        scene.write("conf/app", "poison".to_owned() + &"\n".repeat(round));
        let rule = wait_for_rollback(&scene, round);
        assert!(problem(&rule, "down").is_none(), "{rule}");
    }
}

#[test]
fn rejected_files_are_tried_again_once_their_record_is_removed() {
    let scene = Scene::with_reader();
    let afresh = start(&scene, &run("--restart"));
    scene.write("conf/app", "poison");
    wait_for_rollback(&scene, 2);
    drop(afresh);
    scene.remove("live/..afresh/rejected.json");
    let _afresh = scene.spawn(&run("--restart"));
    wait_for_rollback(&scene, 3);
    assert_eq!(scene.entries("crash").len(), 2);
}

#[test]
fn a_child_that_ends_soon_after_it_is_ready_is_taken_back_however_it_ends() {
    for end in ["exit 3", "exit 0", "kill -KILL $$"] {
        let scene = Scene::with_reader();
        doom(&scene, &format!("sleep 0.1; {end}"));
        let _afresh = start(&scene, &run("--restart").replace("300ms", "3s"));
        scene.write("conf/app", "doomed");
        wait_for_rollback(&scene, 3);
    }
}

#[test]
fn a_child_that_fails_just_after_min_healthy_is_taken_back_the_second_time() {
    let scene = Scene::with_reader();
    doom(&scene, "sleep 2; exit 3");
    let mut afresh = start(&scene, &run("--restart"));
    scene.write("conf/app", "doomed");
    assert_eq!((afresh.wait().code(), &*scene.read("live/app")), (Some(3), "doomed"));
    let _afresh = scene.spawn(&run("--restart"));
    wait_for_rollback(&scene, 4);
}

#[test]
fn a_child_that_is_not_ready_or_stops_being_so_is_taken_back() {
    for deed in ["rm ready.$$", "sleep 0.2; rm ready.$$"] {
        let scene = Scene::with_reader();
        doom(&scene, deed);
        let line = run("--restart --start-timeout 4s --timeout 1s");
        let _afresh = start(&scene, &line.replace("300ms", "2s"));
        scene.write("conf/app", "doomed");
        wait_for_rollback(&scene, 3);
    }
}

#[test]
fn with_overlap_the_old_child_serves_on_and_the_stage_goes_back() {
    let scene = Scene::with_reader();
    let _afresh = start(&scene, &run("--overlap"));
    scene.write("conf/app", "poison");
    scene.wait_for_problem("rolled_back", 1);
    give_it_a_chance();
    assert_eq!(
        (&*scene.read("live/app"), &*scene.story()),
        ("one", "start read ready start read crash")
    );
}

#[test]
fn with_exit_the_next_afresh_goes_back() {
    let scene = Scene::with_reader();
    let mut afresh = start(&scene, &run("--exit"));
    scene.write("conf/app", "poison");
    assert_eq!(afresh.wait().code(), Some(75));
    let _afresh = scene.spawn(&run("--exit"));
    wait_for_rollback(&scene, 2);
}

#[test]
fn a_reload_that_kills_the_child_is_taken_back() {
    let scene = Scene::with_reader();
    let _afresh = start(&scene, &run("--signal HUP"));
    scene.write("conf/app", "poison");
    wait_for_rollback(&scene, 2);
    scene.write("conf/app", "two");
    scene.wait_for_read("two");
    assert_eq!(scene.entries("HUP").len(), 2);
}

#[test]
fn a_reload_that_is_refused_is_taken_back_with_no_restart() {
    let verify = VERIFY.replace("conf/", "live/");
    for flags in
        [&format!("--signal HUP {verify} --timeout 1s"), "--exec '! grep -q poison live/app'"]
    {
        let scene = Scene::with_reader();
        refuse_poison_at_a_reload(&scene);
        let _afresh = start(&scene, &run(flags));
        scene.write("conf/app", "poison");
        let rule = wait_for_rollback(&scene, 1);
        assert!(rule["reason"].to_string().contains("was refused"), "{rule}");
        scene.wait_for_status("the reload of the good files", |rule| {
            rule["last_action"]["action"] == "reload" && rule["last_action"]["result"] == "success"
        });
        assert_eq!(scene.entries("start").len(), 1);
    }
}

#[test]
fn a_reload_that_fails_with_the_files_unread_is_tried_until_it_works() {
    let scene = Scene::with_reader();
    let _afresh =
        start(&scene, &run("--exec 'echo try >>journal; test -e up && kill -HUP $AFRESH_PID'"));
    scene.write("conf/app", "two");
    scene.entry("try", 3);
    scene.write("up", "");
    scene.wait_for_read("two");
}

#[test]
fn a_refused_reload_gets_its_fallback_since_there_is_a_way_back() {
    let scene = Scene::with_reader();
    refuse_poison_at_a_reload(&scene);
    let verify = VERIFY.replace("conf/", "live/");
    let _afresh = start(&scene, &run(&format!("--signal HUP --restart {verify} --timeout 1s")));
    scene.write("conf/app", "poison");
    wait_for_rollback(&scene, 2);
    assert_eq!(scene.entries("crash").len(), 1);
}

#[test]
fn a_reload_that_was_refused_without_a_word_is_taken_back_at_the_next_start() {
    let scene = Scene::with_reader();
    refuse_poison_at_a_reload(&scene);
    let mut afresh = start(&scene, &run("--signal HUP"));
    for text in ["two", "poison"] {
        scene.write("conf/app", text);
        scene.wait_for_file("live/app", text);
        scene.wait_for_confidence("presumed");
    }
    send(&scene.entry("start", 1), Signal::KILL);
    assert_eq!(afresh.wait().code(), Some(137));
    let _afresh = scene.spawn(&run("--signal HUP"));
    scene.wait_for_problem("rolled_back", 1);
    scene.entry("ready", 2);
    scene.wait_for_read("two");
}

#[test]
fn a_supervised_process_gets_the_good_files_back() {
    for action in ["--restart", "--signal HUP"] {
        let scene = Scene::with_reader();
        let (_afresh, _supervisor) = watch(&scene, action, "pid");
        scene.write("conf/app", "poison");
        wait_for_rollback(&scene, 2);
    }
}

#[test]
fn a_supervised_process_that_fails_before_it_is_seen_gets_the_good_files_back() {
    for action in ["--restart", "--signal HUP"] {
        let scene = Scene::with_reader();
        refuse_poison_at_a_reload(&scene);
        let (_afresh, _supervisor) = watch(&scene, &format!("{action} --timeout 2s"), "own-pid");
        scene.write("conf/app", "poison");
        if action != "--restart" {
            scene.wait_for_confidence("presumed");
            send(&scene.entry("start", 1), Signal::KILL);
        }
        let pid = scene.entry("ready", 2);
        assert_eq!(scene.read(&format!("loaded.{pid}")), "one");
    }
}

#[test]
fn a_supervised_process_that_someone_kills_costs_no_good_revision() {
    let scene = Scene::with_reader();
    let (_afresh, _supervisor) = watch(&scene, "--restart", "pid");
    scene.hold("ready");
    scene.write("conf/app", "two");
    send(&scene.entry("start", 2), Signal::KILL);
    scene.entry("start", 3);
    scene.release("ready");
    scene.wait_for_confidence("good");
    assert_eq!(scene.read("live/app"), "two");
}

#[test]
fn an_orderly_restart_from_outside_just_after_a_reload_costs_no_good_revision() {
    let scene = Scene::with_reader();
    let (_afresh, _supervisor) = watch(&scene, "--signal HUP", "pid");
    scene.write("conf/app", "two");
    scene.wait_for_read("two");
    send(&scene.entry("start", 1), Signal::TERM);
    scene.entry("ready", 2);
    scene.wait_for_confidence("good");
    assert_eq!(scene.read("live/app"), "two");
}

#[test]
fn a_revision_that_has_served_outlasts_one_failed_start_and_one_read_by_an_operator() {
    let scene = Scene::with_reader();
    let gates =
        "while [ -e closed ]; do sleep 0.05; done; rm blip 2>/dev/null && sleep 0.2 && exit 7";
    scene.write("reader", format!("{gates}\n{}", scene.read("reader")));
    let (_afresh, _supervisor) = watch(&scene, "--signal HUP --timeout 500ms", "own-pid");
    scene.write("conf/app", "two");
    scene.wait_for_confidence("presumed");
    ["closed", "blip"].into_iter().for_each(|name| scene.write(name, ""));
    send(&scene.entry("start", 1), Signal::TERM);
    scene.wait_for_status("the absence", |rule| rule["pid"].is_null());
    give_it_a_chance();
    scene.read("live/app");
    // Longer than afresh takes to notice the read and give up on the process.
    std::thread::sleep(Duration::from_secs(3));
    scene.remove("closed");
    scene.wait_for_confidence("good");
    assert_eq!(scene.read("live/app"), "two");
}

#[test]
fn a_command_that_fails_on_the_good_files_too_costs_the_new_ones_only_a_delay() {
    let scene = Scene::with_reader();
    scene.write("push", "echo push $(cat live/app) >>journal; [ $(grep -c push journal) -gt 3 ]");
    let _afresh = start(&scene, &run("--exec 'sh push'"));
    scene.write("conf/app", "two");
    scene.entry("push", 5);
    assert_eq!(scene.entries("push"), ["two", "two", "one", "one", "two"]);
}

#[test]
fn a_first_child_that_ends_in_good_order_before_it_is_ready_is_taken_back() {
    let scene = Scene::with_reader();
    scene.write("reader", format!("grep -q daemon live/app && exit 0\n{}", scene.read("reader")));
    drop(start(&scene, &run("--restart")));
    scene.write("conf/app", "daemon on");
    let _afresh = scene.spawn(&run("--restart"));
    wait_for_rollback(&scene, 2);
}

#[test]
fn if_the_good_revision_fails_too_there_is_no_loop_and_later_one_more_try() {
    let scene = Scene::with_reader();
    let reader = scene.read("reader");
    scene
        .write("reader", format!("[ -e outage ] && {{ echo crash >>journal; exit 7; }}\n{reader}"));
    let mut afresh = start(&scene, &run("--restart"));
    scene.write("outage", "");
    scene.write("conf/app", "two");
    assert_eq!((afresh.wait().code(), scene.entries("crash").len()), (Some(7), 2));
    scene.remove("outage");
    let _afresh = scene.spawn(&run("--restart"));
    scene.wait_for_read("two");
}

#[test]
fn there_is_no_going_back_to_an_expired_certificate() {
    let scene = Scene::with_reader();
    let (mut brief, end) =
        (params("localhost", &["localhost"]), SystemTime::now() + Duration::from_secs(2));
    brief.not_after = end.into();
    writers::replace_pair(&scene.path("tls"), &scene.ca.issue_with(brief));
    let mut afresh = start(&scene, &run("$PAIR --restart").replace("$QUICK", "--settle 500ms"));
    scene.wait_for_problem("expired", 1);
    scene.write("conf/app", "poison");
    let renewed = scene.rotate();
    assert_eq!(afresh.wait().code(), Some(9));
    assert!(afresh.output().contains("tls/tls.crt has expired"), "{}", afresh.output());
    assert_eq!(scene.read("live/tls.crt"), renewed.cert);
}

#[test]
fn what_the_program_prints_reaches_no_status() {
    let scene = Scene::with_reader();
    doom(&scene, "echo hunter2; echo hunter2 >&2; exit 1");
    let _afresh = start(&scene, &run("--restart").replace("300ms", "2s"));
    scene.write("conf/app", "doomed");
    wait_for_rollback(&scene, 3);
    let stored = scene.read("live/..afresh/rejected.json");
    assert!(
        stored.contains("exited with 1") && !(stored + &scene.page("/status")).contains("hunter2")
    );
}

fn run(flags: &str) -> String {
    format!(
        "afresh run -f conf --stage live $QUICK --min-healthy 300ms {READY} {flags} -- sh reader live/app"
    )
}

fn start(scene: &Scene, line: &str) -> Running {
    let afresh = scene.spawn(line);
    scene.wait_for_confidence("good");
    afresh
}

/// The supervisor writes `pid` before each start, and the server writes `own-pid` once it has loaded.
fn watch(scene: &Scene, action: &str, pid_file: &str) -> (Running, Running) {
    scene.write(
        "reader",
        scene.read("reader").replace("gate ready", "echo $$ >own-pid; gate ready"),
    );
    let afresh = scene.spawn(&format!(
        "afresh watch -f conf --stage live $QUICK --min-healthy 300ms {READY} --pid-file {pid_file} {action}"
    ));
    scene.page("/readyz");
    let supervisor = scene.supervise("sh reader live/app");
    scene.wait_for_confidence("good");
    (afresh, supervisor)
}

/// Waits until the process with this number is ready, and serves the first revision.
#[track_caller]
fn wait_for_rollback(scene: &Scene, ready: usize) -> serde_json::Value {
    scene.wait_for_problem("rolled_back", 1);
    let pid = scene.entry("ready", ready);
    wait_until("the good revision to serve", || scene.read(&format!("loaded.{pid}")) == "one");
    assert_eq!(scene.read("live/app"), "one");
    scene.wait_for_state("stale")
}

/// Once it is ready with the text `doomed`, the server does `deed`.
fn doom(scene: &Scene, deed: &str) {
    let ready = "echo \"ready $$\" >> journal\n";
    let doomed = format!("{ready}if [ \"$text\" = doomed ]; then {deed}; fi\n");
    scene.write("reader", scene.read("reader").replace(ready, &doomed));
}

fn refuse_poison_at_a_reload(scene: &Scene) {
    let trap = r#"trap 'grep -q poison "$file" || reload' HUP"#;
    scene.write("reader", scene.read("reader").replace("trap reload HUP", trap));
}
