//! Restarts: in place, by `--exit`, and without a gap.

use std::thread;

use afresh_testkit::process::{Running, Signal};
use afresh_testkit::tls::served_leaf;
use afresh_testkit::wait_until;

use crate::endpoint::Endpoint;
use crate::puppet::PUPPET;
use crate::scene::{Scene, give_it_a_chance, is_dead, is_gone};

#[test]
fn by_default_the_old_child_is_gone_before_the_new_one_starts() {
    let scene = Scene::new();
    let _afresh =
        scene.start(&format!("afresh run $PAIR $QUICK -- {PUPPET} server tls $PORT dies"));
    scene.wait_until_served(&scene.first);
    for _ in 0..2 {
        scene.wait_until_served(&scene.rotate());
    }
    assert_eq!(scene.story(), "start ready stop start ready stop start ready");
}

#[test]
fn a_bad_file_never_stops_the_child() {
    let scene = Scene::new();
    let _afresh = scene.start("afresh run $PAIR $QUICK -- sh app");
    scene.entry("start", 1);
    let renewed = scene.ca.issue();
    scene.write("tls/tls.key", &renewed.key);
    scene.wait_for_state("invalid");
    assert!(scene.shell("rm tls/tls.crt; mkfifo tls/tls.crt").status().unwrap().success());
    scene.wait_for_status("the FIFO", |rule| rule["reason"].to_string().contains("FIFO"));
    assert_eq!(scene.story(), "start");

    scene.write("tls/tls.crt", &renewed.cert);
    scene.entry("start", 2);
    assert_eq!(scene.story(), "start stop start");
}

#[test]
fn the_stop_signal_comes_first_and_kill_after_the_grace() {
    let scene = Scene::new();
    let _afresh =
        scene.start("afresh run $PAIR $QUICK --stop-signal USR2 --grace 1s -- sh app USR2");
    let old = scene.entry("start", 1);
    scene.rotate();
    scene.entry("start", 2);
    assert_eq!(scene.story(), "start USR2 start");
    assert!(is_gone(&old));
}

#[test]
fn exit_stops_the_child_gracefully_and_gives_75() {
    let scene = Scene::new();
    let mut afresh = scene.start("afresh run $PAIR $QUICK --exit -- sh app");
    scene.entry("start", 1);
    scene.rotate();
    assert_eq!(afresh.wait().code(), Some(75));
    assert_eq!(scene.story(), "start stop");
}

#[test]
fn a_restart_is_pending_until_the_child_is_ready() {
    for probe in ["notify", "tcp://127.0.0.1:$PORT", "'exec:test ! -e sick'"] {
        let scene = Scene::new();
        let server = format!("{PUPPET} server tls $PORT dies");
        let _afresh = scene.start(&format!("afresh run $PAIR $QUICK --ready {probe} -- {server}"));
        scene.entry("ready", 1);
        scene.write("sick", "");
        scene.rotate();
        scene.entry("start", 2);
        give_it_a_chance();
        scene.wait_for_state("pending");
        scene.remove("sick");
        scene.wait_for_state("unverified");
    }
}

#[test]
fn an_http_probe_is_ready_at_2xx() {
    let scene = Scene::new();
    let endpoint = Endpoint::open(scene.port);
    let _afresh =
        scene.spawn("afresh run $PAIR $QUICK --ready http://127.0.0.1:$PORT/up -- sh app");
    let answer_until = |status: &str, condition: &dyn Fn() -> bool| {
        wait_until(status, || {
            if let Some(request) = endpoint.try_request() {
                assert!(request.head.starts_with("GET /up "), "{}", request.head);
                request.answer(status);
            }
            condition()
        });
    };
    let at_rest = || scene.page("/status").contains("unverified");
    answer_until("200 OK", &|| at_rest() && scene.story() == "start");
    scene.rotate();
    // A request that comes after the stop may be the new child's, and must not get a 200 yet.
    loop {
        let request = endpoint.request();
        if !scene.entries("stop").is_empty() {
            break request.answer("503 Service Unavailable");
        }
        request.answer("200 OK");
    }
    endpoint.request().answer("503 Service Unavailable");
    let again = endpoint.request();
    scene.wait_for_state("pending");
    again.answer("200 OK");
    answer_until("200 OK", &at_rest);
}

#[test]
fn a_restarted_child_that_ends_by_itself_ends_the_run() {
    let scene = Scene::new();
    let mut afresh =
        scene.start(&format!("afresh run $PAIR $QUICK -- {PUPPET} server tls $PORT dies"));
    scene.entry("ready", 1);
    scene.write("doomed", "");
    scene.rotate();
    assert_eq!(afresh.wait().code(), Some(9));
}

#[test]
fn with_listen_no_handshake_fails() {
    for flags in ["", "--overlap --ready notify --min-healthy 100ms"] {
        let scene = Scene::new();
        let _afresh = start_listening(&scene, flags);
        thread::scope(|scope| {
            let rotations = scope.spawn(|| {
                for _ in 0..5 {
                    scene.wait_until_served(&scene.rotate());
                }
            });
            while !rotations.is_finished() {
                assert!(served_leaf(scene.port, &scene.ca).is_some(), "a handshake failed");
            }
        });
        assert_eq!(scene.entries("start").len(), 6);
    }
}

#[test]
fn with_overlap_the_old_child_stays_until_the_new_one_is_ready() {
    let scene = Scene::new();
    let _afresh = start_listening(&scene, "--overlap --ready notify");
    scene.write("sick", "");
    let pair = scene.rotate();
    scene.entry("start", 2);
    give_it_a_chance();
    assert!(scene.serves(&scene.first));

    scene.remove("sick");
    assert_eq!(scene.entry("stop", 1), scene.entry("start", 1));
    assert!(scene.serves(&pair));
    assert_eq!(scene.story(), "start ready start ready stop");
}

#[test]
fn a_new_child_that_never_gets_ready_is_stopped_and_the_old_one_serves_on() {
    survives_a_successor_that_is("sick");
}

#[test]
fn a_new_child_that_dies_leaves_the_old_one_serving() {
    survives_a_successor_that_is("doomed");
}

#[test]
fn a_new_child_that_dies_soon_after_it_is_ready_leaves_the_old_one_serving() {
    let scene = Scene::new();
    let _afresh = start_listening(&scene, "--overlap --ready notify --min-healthy 1h");
    scene.rotate();
    let newcomer = scene.entry("ready", 2);
    scene.wait_for_status("the wait", |rule| rule["reason"].to_string().contains("--min-healthy"));
    assert!(scene.shell(&format!("kill -ALRM {newcomer}")).status().unwrap().success());
    let reason = scene.wait_for_state("stale")["reason"].to_string();
    assert!(reason.contains("soon after it was ready (killed by SIGALRM)"), "{reason}");
    assert!(scene.serves(&scene.first) && scene.entries("stop").is_empty());
}

#[test]
fn term_during_an_overlap_ends_both_children() {
    let scene = Scene::new();
    let mut afresh = start_listening(&scene, "--overlap --ready notify");
    scene.write("sick", "");
    scene.rotate();
    scene.entry("start", 2);
    afresh.signal(Signal::TERM);
    assert_eq!(afresh.wait().code(), Some(0));
    assert_eq!(scene.entries("stop").len(), 2);
    assert!(scene.entries("start").iter().all(|pid| is_dead(pid)));
}

#[test]
fn with_overlap_the_old_child_may_leave_before_the_new_one_is_ready() {
    let scene = Scene::new();
    let mut afresh = start_listening(&scene, "--overlap --ready notify");
    scene.write("sick", "");
    let (old, pair) = (scene.entry("start", 1), scene.rotate());
    scene.entry("start", 2);
    assert!(scene.shell(&format!("kill {old}")).status().unwrap().success());
    wait_until("the end of the old child", || is_gone(&old));
    scene.remove("sick");
    scene.wait_until_served(&pair);
    assert!(afresh.is_running());
}

#[test]
fn with_overlap_the_run_ends_when_both_children_have() {
    for order in [[1, 2], [2, 1]] {
        let scene = Scene::new();
        let mut afresh = start_listening(&scene, "--overlap --ready notify");
        scene.write("sick", "");
        scene.rotate();
        scene.entry("start", 2);
        for child in order.map(|nth| scene.entry("start", nth)) {
            assert!(scene.shell(&format!("kill -9 {child}")).status().unwrap().success());
            wait_until("the end of a child", || is_gone(&child));
        }
        assert!(!afresh.wait().success());
    }
}

#[test]
fn a_child_that_is_interrupted_just_after_a_reload_is_not_started_again() {
    // ABRT is what systemd's watchdog sends.
    for (signal, name, code) in [(Signal::QUIT, "QUIT", 0), (Signal::ABORT, "ABRT", 2)] {
        let scene = Scene::new();
        scene.write("server", format!("trap 'exit {code}' {name}; . ./app"));
        let mut afresh = scene.start("afresh run $PAIR $QUICK --signal HUP -- sh server HUP");
        scene.entry("start", 1);
        scene.rotate();
        scene.entry("HUP", 1);
        afresh.signal(signal);
        assert_eq!(afresh.wait().code(), Some(code), "{name}");
        assert_eq!(scene.entries("start").len(), 1, "{name}");
    }
}

#[test]
fn mended_files_do_not_wait_out_a_child_that_never_gets_ready() {
    let scene = Scene::new();
    scene.write("config", "good");
    scene.write("server", "cp config loaded.$$; . ./app");
    let afresh = scene.start(
        "afresh run -f config $QUICK --ready 'exec:grep -q good loaded.$AFRESH_PID' --start-timeout 40s -- sh server",
    );
    scene.entry("start", 1);
    scene.write("config", "bad");
    scene.entry("start", 2);
    scene.write("config", "good again");
    scene.entry("start", 3);
    scene.wait_for_state("unverified");
    afresh.wait_for_output("was not ready when newer files came");
}

#[test]
fn a_child_that_stops_in_good_order_on_the_reload_signal_is_started_again() {
    let scene = Scene::new();
    scene.write("server", "trap 'sleep 0.5; exit 0' HUP; . ./app");
    let afresh = scene.start("afresh run $PAIR $QUICK --signal HUP -- sh server");
    scene.entry("start", 1);
    scene.rotate();
    scene.entry("start", 2);
    afresh.wait_for_output("after the reload signal");
}

#[test]
fn a_child_that_is_still_starting_gets_no_reload() {
    let scene = Scene::new();
    let _afresh =
        scene.start("afresh run $PAIR $QUICK --exec 'sh hook' --ready 'exec:test -e up' -- sh app");
    scene.entry("start", 1);
    let pair = scene.rotate();
    scene.wait_for_status("the wait", |rule| rule["reason"].to_string().contains("to get ready"));
    assert_eq!(scene.story(), "start");
    scene.write("up", "");
    scene.wait_for_hook(&pair);
}

fn survives_a_successor_that_is(condition: &str) {
    let scene = Scene::new();
    let mut afresh = start_listening(&scene, "--overlap --ready notify --start-timeout 4s");
    scene.write(condition, "");
    scene.rotate();
    let successor = scene.entry("start", 2);
    scene.wait_for_state("stale");
    wait_until("the end of the new child", || is_gone(&successor));
    give_it_a_chance();
    assert!(afresh.is_running() && scene.serves(&scene.first));
    assert_eq!(scene.entries("start").len(), 2, "one restart for one version");

    scene.remove(condition);
    scene.wait_until_served(&scene.rotate());
}

fn start_listening(scene: &Scene, flags: &str) -> Running {
    let takes_socket = r#"[ "$LISTEN_FDS $LISTEN_PID" = "1 $$" ] || exit 70"#;
    scene.write("server", format!("{takes_socket}\nexec {PUPPET} server tls stdin dies <&3"));
    let afresh = scene
        .start(&format!("afresh run $PAIR $QUICK --listen 127.0.0.1:$PORT {flags} -- sh server"));
    scene.wait_until_served(&scene.first);
    afresh
}
