//! `--verify workers` and `--verify metric:`, which vouch for a whole reload.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use afresh_testkit::process::Running;

use crate::evidence::files;
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_reload_that_works_is_current_and_one_that_is_refused_is_stale() {
    for probe in ["workers", METRIC] {
        let scene = with_master();
        let _afresh = start(&scene, probe, "");
        scene.write("conf/app", "two");
        scene.entry("loaded", 2);
        assert_eq!(files(&scene.wait_for_state("current"))[1], ("app", Some("probed")));

        scene.write("conf/app", "refused");
        let reason = scene.wait_for_state("stale")["reason"].to_string();
        assert!(reason.contains("since the reload"), "{reason}");
        scene.write("conf/app", "three");
        scene.entry("loaded", 3);
        scene.wait_for_state("current");
    }
}

#[test]
fn a_refused_reload_holds_the_restart_and_a_stage_takes_it_back() {
    for (flags, problem) in [("--restart", "held"), ("--stage live", "rolled_back")] {
        let scene = with_master();
        if problem == "rolled_back" {
            scene.write("master", MASTER.replace("conf/", "live/"));
        }
        let _afresh = start(&scene, "workers", flags);
        scene.write("conf/app", "refused");
        scene.wait_for_problem(problem, 1);
        assert_eq!(scene.entries("start").len(), 1);
    }
}

#[test]
fn a_reload_that_an_earlier_afresh_left_in_doubt_is_made_again() {
    let scene = with_master();
    give_it_a_chance();
    let master = scene.spawn("sh master");
    scene.entry("loaded", 1);
    let line = format!(
        "afresh watch -f conf $QUICK --pid {} --signal HUP --timeout 2s --min-healthy 300ms \
         --verify workers --state-dir state",
        master.pid()
    );
    let afresh = scene.start(&line);
    scene.write("conf/app", "refused");
    scene.wait_for_state("stale");
    drop(afresh);
    let _afresh = scene.spawn(&line);
    scene.wait_for_state("stale");
}

#[test]
fn a_probe_that_can_tell_only_after_the_timeout_still_proves_the_reload() {
    let scene = with_master();
    scene.write(
        "master",
        MASTER.replace("old=$workers", "[ $text = two ] && touch mute; old=$workers"),
    );
    let _afresh = start(&scene, METRIC, "");
    scene.write("conf/app", "two");
    scene.wait_for_state("unverified");
    // Nothing shows the end of `--timeout`. A slow machine can only make the test pass.
    (0..8).for_each(|_| give_it_a_chance());
    scene.remove("mute");
    scene.wait_for_state("current");
}

#[test]
fn a_certificate_that_the_program_never_reads_gets_a_note() {
    let scene = with_master();
    let _afresh = start(&scene, "workers", "$PAIR");
    scene.rotate();
    scene.wait_for_status("the note", |rule| {
        rule["notes"].to_string().contains("never read tls/tls.crt")
    });
}

#[test]
fn workers_that_do_not_live_prove_nothing() {
    let scene = with_master();
    let _afresh = start(&scene, "workers", "");
    scene.write("conf/app", "dying");
    scene.wait_for_state("stale");
}

#[test]
fn a_file_that_the_reload_passed_over_is_not_vouched_for() {
    let scene = with_master();
    let _afresh = start(&scene, "workers", "");
    scene.write("conf/early", "two");
    scene.wait_for_status("the verdict", |rule| {
        rule["state"] == "stale"
            && rule["reason"].to_string().contains("conf/early when it started")
    });
}

#[test]
fn a_probe_that_cannot_tell_says_why_and_restarts_nothing() {
    let missing = METRIC.replace("loads_total", "other");
    for (probe, program, reason) in
        [("workers", "sleep 600", "has no workers"), (&missing, "sh master", "has no other")]
    {
        let scene = with_master();
        let afresh = scene.spawn(&format!(
            "afresh run -f conf $QUICK --exec true --restart --timeout 1s --verify {probe} -- {program}"
        ));
        scene.wait_for_status("the doubt", |rule| rule["reason"].to_string().contains(reason));
        scene.write("conf/app", "two");
        afresh.wait_for_output("asked for a reload");
        scene.wait_for_status("the doubt", |rule| rule["reason"].to_string().contains(reason));
        give_it_a_chance();
        assert!(!afresh.output().contains("restarted"));
    }
}

#[test]
fn a_probe_that_cannot_work_is_refused_with_the_remedy() {
    let scene = Scene::new();
    for (flags, remedy) in [
        ("--exec true --verify workers", "--pid"),
        ("--pid 1 --verify workers", "--signal"),
        ("--exec true --verify metric:http://127.0.0.1:1/metrics", "metric:URL#NAME"),
        ("--exec true --verify 'metric:http://127.0.0.1:1/#a{b}'", "labels"),
    ] {
        let (code, output) = scene.finish(&format!("afresh watch $PAIR --dry-run {flags}"));
        assert!(code == Some(2) && output.contains(remedy), "{flags}: {output}");
    }
}

/// With a page that counts the master's loads.
fn with_master() -> Scene {
    let scene = Scene::new();
    ["conf/app", "conf/early"].iter().for_each(|name| scene.write(name, "one"));
    scene.write("master", MASTER);
    let (listener, journal) =
        (TcpListener::bind(("127.0.0.1", scene.port)).unwrap(), scene.path("journal"));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let count =
                std::fs::read_to_string(&journal).unwrap_or_default().matches("loaded").count();
            if journal.with_file_name("mute").exists() {
                continue;
            }
            let _ = write!(stream, "HTTP/1.0 200 OK\r\n\r\nloads_total{{result=\"ok\"}} {count}\n");
        }
    });
    scene
}

fn start(scene: &Scene, probe: &str, flags: &str) -> Running {
    let afresh = scene.spawn(&format!(
        "afresh run -f conf $QUICK --signal HUP --timeout 2s --min-healthy 300ms --verify {probe} \
         {flags} -- sh master"
    ));
    scene.entry("loaded", 1);
    scene.wait_for_state("current");
    afresh
}

const METRIC: &str = "metric:http://127.0.0.1:$PORT/metrics#loads_total";

/// It reads `conf/early` once. With the config `dying`, its workers end at once.
const MASTER: &str = r#"
load() {
    read -r text < conf/app
    [ "$text" = refused ] && return
    old=$workers life=600
    [ "$text" = dying ] && life=0.05
    sleep $life & workers=$!
    sleep $life & workers="$workers $!"
    [ -z "$old" ] || kill $old
    echo "loaded $text" >> journal
}
trap load HUP
trap 'kill $workers; exit' TERM
echo "start $$" >> journal
read -r early < conf/early
load
mkfifo "idle.$$"
while :; do read -r never <> "idle.$$"; done
"#;
