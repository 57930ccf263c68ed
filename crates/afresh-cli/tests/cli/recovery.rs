//! No bad moment leaves a rule stuck, and afresh's own trouble is not the target's failure.

use std::collections::VecDeque;
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use afresh_testkit::process::{Running, Signal, rule_status, wait_for_state};
use afresh_testkit::{free_port, wait_until};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::reader::{READY, VERIFY, is_at_rest, kill, send, wait_until_frozen};
use crate::scene::{Scene, give_it_a_chance, seen};

#[test]
fn an_orderly_exit_soon_after_a_verified_reload_ends_run() {
    let scene = Scene::with_reader();
    let mut afresh = scene
        .start(&format!("afresh run -f conf $QUICK --signal HUP {READY} {VERIFY} -- sh reader"));
    scene.write("conf/app", "two");
    scene.wait_for_read("two");
    scene.wait_for_state("current");
    give_it_a_chance();
    send(&scene.entry("ready", 1), Signal::TERM);
    wait_until("the end, or a child", || !afresh.is_running() || scene.entries("start").len() > 1);
    assert_eq!(scene.entries("start").len(), 1);
    assert_eq!(afresh.wait().code(), Some(0));
}

#[test]
fn the_signal_is_still_sent_after_an_orderly_exit_that_followed_it() {
    exit_after_the_first_signal("kill -TERM $$");
}

#[test]
fn the_signal_is_still_sent_after_a_crash_that_followed_it() {
    exit_after_the_first_signal("kill -KILL $$");
}

#[test]
fn the_signal_is_still_sent_after_a_bad_config_made_the_target_exit() {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    let _afresh = signal_the_server(&scene);
    scene.write("conf/app", "poison");
    scene.entry("crash", 2);
    scene.write("conf/app", "two");
    assert_signalled_again(&scene);
}

#[test]
fn a_bad_config_that_ended_a_child_does_not_hand_the_signals_work_to_restarts() {
    let scene = Scene::with_reader();
    let _afresh = scene.start(&format!(
        "afresh run -f conf $QUICK --signal HUP --restart {READY} {VERIFY} -- sh reader"
    ));
    scene.wait_for_state("current");
    scene.write("after-reload", "printf two > next; mv next conf/app; exit 9");
    scene.write("conf/app", "bad");
    assert_signalled_again(&scene);
}

#[test]
fn a_rule_comes_to_rest_if_the_files_went_back_after_afresh_was_killed_during_the_stop() {
    killed_in_mid_restart(|scene| {
        scene.write("conf/app", "one");
        give_it_a_chance();
        scene.release("stop");
        scene.entry("ready", 2);
        "one"
    });
}

#[test]
fn a_rule_comes_to_rest_if_the_files_flipped_after_afresh_was_killed_during_the_stop() {
    killed_in_mid_restart(|scene| {
        scene.release("stop");
        scene.entry("ready", 2);
        scene.write("conf/app", "three");
        scene.write_later("conf/app", "two");
        "two"
    });
}

#[test]
fn a_rule_comes_to_rest_if_the_successor_crashes_after_afresh_was_killed_during_the_stop() {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    let line = kill_during_the_stop(&scene);
    scene.hold("ready");
    scene.release("stop");
    let successor = scene.entry("start", 2);
    let _afresh = scene.spawn(&line);
    scene.wait_for_status("the successor", |rule| rule["pid"].as_u64() == successor.parse().ok());
    send(&successor, Signal::KILL);
    scene.entry("start", 3);
    scene.release("ready");
    scene.wait_for_rest_with(&scene.entry("ready", 2));
}

#[test]
fn a_shortage_of_descriptors_stops_no_child() {
    let scene = Scene::with_reader();
    let afresh = scene.start(
        "afresh run -f conf $QUICK --poll 200ms --exec 'kill -HUP $AFRESH_PID' --restart \
         -- sh reader",
    );
    scene.entry("ready", 1);
    let (pid, usual) = (Pid::from_raw(afresh.pid().cast_signed()), getrlimit(Resource::Nofile));
    // Each number makes another step fail: reading the files, listing them, starting the command.
    for spare in [4, 3, 2, 1, 0] {
        let open = fs::read_dir(format!("/proc/{}/fd", afresh.pid())).unwrap().count() as u64;
        prlimit(pid, Resource::Nofile, Rlimit { current: Some(open + spare), ..usual }).unwrap();
        scene.write("conf/app", format!("spare {spare}"));
        give_it_a_chance();
        give_it_a_chance();
        assert!(scene.entries("stop").is_empty(), "stopped with {spare} to spare");
        prlimit(pid, Resource::Nofile, usual).unwrap();
        scene.wait_for_read(&format!("spare {spare}"));
        scene.wait_for_rest();
    }
    assert_eq!(scene.entries("start").len(), 1);
}

#[test]
fn a_command_that_ended_while_afresh_was_frozen_has_not_timed_out() {
    frozen_past_the_timeout("");
}

#[test]
fn the_time_for_which_afresh_was_frozen_does_not_count_against_a_command() {
    frozen_past_the_timeout("until [ -e thawed ] || [ ! -e journal ]; do sleep 0.02; done");
}

#[test]
fn idle_status_clients_leave_descriptors_for_a_command() {
    let scene = Scene::new();
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let _afresh = scene.spawn(&format!(
        r#"sh -c "ulimit -n 48
                  exec afresh watch $PAIR $QUICK --exec 'sh hook' --status-addr {address}""#
    ));
    wait_for_state(address.port(), "unverified");
    let mut clients = VecDeque::new();
    let mut connect = |count| {
        for _ in 0..count {
            clients.extend(TcpStream::connect_timeout(&address, Duration::from_millis(100)));
        }
        clients.drain(..clients.len().saturating_sub(64));
    };
    connect(64);
    give_it_a_chance();
    let pair = scene.rotate();
    // afresh closes a connection after a while, so new ones keep coming.
    wait_until("the hook", || {
        connect(4);
        scene.entries("hook").pop() == Some(seen(&pair))
    });
    drop(clients);
    wait_until("rest", || rule_status(address.port()).is_some_and(|rule| is_at_rest(&rule)));
}

#[test]
fn a_dead_pid_in_one_rule_stops_no_other() {
    let scene = Scene::new();
    let mut ended = scene.spawn("true");
    ended.wait();
    scene.write(
        "afresh.toml",
        format!(
            "[[rule]]\nname = 'alive'\nfile = 'tls'\nexec = 'sh hook'\n\
             [[rule]]\nname = 'dead'\nfile = 'app'\npid = {}\nexec = 'true'\n",
            ended.pid()
        ),
    );
    let mut afresh = scene.start("afresh watch --config afresh.toml");
    scene.wait_for_hook(&scene.rotate());
    scene.page("/healthz");
    afresh.signal(Signal::TERM);
    assert_eq!(afresh.wait().code(), Some(0));
}

/// The server runs `ending` when it has reloaded for the first time.
fn exit_after_the_first_signal(ending: &str) {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    let _afresh = signal_the_server(&scene);
    scene.write("after-reload", ending);
    scene.write("conf/app", "two");
    assert_signalled_again(&scene);
}

fn signal_the_server(scene: &Scene) -> Running {
    let afresh = scene.spawn(&format!(
        "afresh watch -f conf $QUICK --pid-file pid --signal HUP {READY} {VERIFY}"
    ));
    scene.wait_for_state("current");
    afresh
}

#[track_caller]
fn assert_signalled_again(scene: &Scene) {
    let successor = scene.entry("ready", 2);
    scene.wait_for_rest_with(&successor);
    scene.write("conf/app", "three");
    scene.wait_for_read("three");
    assert_eq!(scene.entries("HUP").pop(), Some(successor));
    scene.wait_for_state("current");
}

/// `meanwhile` happens while afresh is down, and gives the text that it leaves on disk.
fn killed_in_mid_restart(meanwhile: fn(&Scene) -> &'static str) {
    let scene = Scene::with_reader();
    let _supervisor = scene.supervise("sh reader");
    let line = kill_during_the_stop(&scene);
    let text = meanwhile(&scene);
    let _afresh = scene.start(&line);
    scene.wait_for_read(text);
    give_it_a_chance();
    scene.wait_for_rest();
}

/// Leaves the server held in its stop, and gives afresh's command line.
fn kill_during_the_stop(scene: &Scene) -> String {
    let line =
        format!("afresh watch -f conf $QUICK --pid-file pid --restart --state-dir state {READY}");
    let afresh = scene.start(&line);
    scene.hold("stop");
    scene.write("conf/app", "two");
    scene.entry("stop", 1);
    kill(afresh);
    line
}

/// The command freezes afresh, runs `rest` and succeeds.
fn frozen_past_the_timeout(rest: &str) {
    let scene = Scene::with_reader();
    scene.write("freezer", format!("[ -e thawed ] || kill -STOP $PPID\n{rest}"));
    let afresh = scene
        .start("afresh run -f conf $QUICK --exec 'sh freezer' --timeout 3s --restart -- sh reader");
    scene.entry("ready", 1);
    scene.write("conf/app", "two");
    wait_until_frozen(&afresh);
    std::thread::sleep(Duration::from_millis(4500));
    afresh.signal(Signal::CONT);
    scene.page("/healthz");
    scene.write("thawed", "");
    scene.wait_for_status("the reload", |rule| is_at_rest(rule) && !rule["last_action"].is_null());
    assert_eq!(scene.story(), "start read ready");
    let metrics = scene.page("/metrics");
    assert!(metrics.contains(r#"action="reload",result="failure"} 0"#), "{metrics}");
}
