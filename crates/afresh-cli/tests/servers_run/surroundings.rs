//! A slow disk, a hung or pinned mount, and a full process table.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use afresh_testkit::process::{Running, Signal, http_get, stdout_of, wait_for_state};
use afresh_testkit::{free_port, wait_until};

use crate::mounts::Mounts;
use crate::reader::problem;
use crate::scene::{Scene, give_it_a_chance};

#[test]
#[ignore = "needs strace"]
fn files_that_break_during_a_slow_write_of_the_record_get_no_reload() {
    let scene = Scene::new();
    scene.write("trace", "");
    let _afresh = scene.start(
        "strace -D -f -qq -o trace -e trace=fsync -e signal=none -e inject=fsync:delay_enter=700000 \
         afresh watch $PAIR $QUICK --state-dir state --exec 'sh hook'",
    );
    // A write takes two calls: one for the file, and one for its directory.
    let calls = |mark: &str| fs::read_to_string(scene.path("trace")).unwrap().matches(mark).count();
    let is_between_writes = || calls("fsync(") == calls("DELAYED") && calls("DELAYED") % 2 == 0;
    scene.wait_for_record();
    wait_until("the first writes", || {
        is_between_writes() && {
            give_it_a_chance();
            is_between_writes()
        }
    });

    let before = calls("fsync(");
    scene.rotate();
    wait_until("the write before the reload", || calls("fsync(") > before);
    scene.write("tls/tls.crt", "garbage");
    wait_until("the end of that write", || calls("DELAYED") >= before + 2);
    scene.wait_for_state("invalid");
    give_it_a_chance();
    assert!(!scene.entries("hook").concat().contains("garbage"), "the reload read garbage");
    scene.wait_for_hook(&scene.rotate());
}

#[test]
#[ignore = "needs root and unshare"]
fn a_rule_on_a_sub_path_mount_is_misconfigured_and_never_current() {
    let scene = Scene::new();
    scene.write("..2026_01_31_12_00_00.1/app", "one");
    scene.write("conf/app", "");
    scene.write(
        "pod",
        "mount -n --bind ..2026_01_31_12_00_00.1/app conf/app
         exec afresh run -f conf/app $QUICK --signal HUP --verify exec:true -- sh app HUP",
    );
    let _afresh = scene.spawn("unshare --mount sh -e pod");
    let never_current = |rule: &serde_json::Value| assert_ne!(rule["state"], "current");
    scene.wait_for_status("the problem", |rule| {
        never_current(rule);
        problem(rule, "misconfigured").is_some()
    });
    // Time for the child to count as ready, and for the probe to match.
    std::thread::sleep(Duration::from_secs(1));
    never_current(&scene.wait_for_problem("misconfigured", 1));
}

#[test]
#[ignore = "needs root, unshare, nsenter and /dev/fuse"]
fn a_command_on_a_hung_mount_holds_up_no_other_rule_and_no_exit() {
    let (scene, mounts, port) = (Scene::new(), Mounts::new(), free_port());
    scene.write("config", "one");
    scene.write("net/hook", "#!/bin/sh\n");
    fs::set_permissions(scene.path("net/hook"), Permissions::from_mode(0o755)).unwrap();
    scene.write(
        "afresh.toml",
        "[[rule]]\nname = 'healthy'\nfile = 'tls'\nexec = 'sh hook'\n\
         [[rule]]\nname = 'hung'\nfile = 'config'\nexec = 'net/hook'\nsettle = '10ms'\n",
    );
    let mut command = mounts.command("env");
    command.arg("-C").arg(scene.path("")).arg(env!("CARGO_BIN_EXE_afresh"));
    command.args(["watch", "--config=afresh.toml", &format!("--status-addr=127.0.0.1:{port}")]);
    let mut afresh = Running::start(&mut command);
    wait_until("afresh to get ready", || http_get(port, "/readyz").is_some());
    wait_for_state(port, "unverified");

    let _hung = mounts.hang(&scene.path("net"));
    scene.write("config", "two");
    afresh.wait_for_output("[hung] new version");
    give_it_a_chance();
    scene.wait_for_hook(&scene.rotate());
    assert!(http_get(port, "/healthz").is_some());
    afresh.signal(Signal::TERM);
    assert_eq!(afresh.wait().code(), Some(0));
}

#[test]
#[ignore = "needs root, setpriv and prlimit"]
fn a_full_process_table_stops_no_child() {
    let scene = open_scene();
    let afresh = scene.start(&format!(
        "{NOBODY} ./afresh run $PAIR $QUICK --exec 'sh hook' --restart -- sh sleeper"
    ));
    scene.entry("start", 1);
    let pair = with_no_process_slot(&scene, &afresh, || scene.rotate());
    assert!(!scene.story().contains("stop"), "the child was stopped");
    scene.wait_for_hook(&pair);
    scene.wait_for_rest();
    assert_eq!(scene.story(), "start hook");
}

#[test]
#[ignore = "needs root, setpriv and prlimit"]
fn the_record_is_still_kept_after_a_full_process_table() {
    let scene = open_scene();
    let line = format!("{NOBODY} ./afresh watch $PAIR $QUICK --exec 'sh hook' --state-dir state");
    let afresh = scene.start(&line);
    // An idle thread of tokio's ends after 10 s, and the next write would need a new one.
    std::thread::sleep(Duration::from_secs(11));
    scene.wait_for_hook(&with_no_process_slot(&scene, &afresh, || scene.rotate()));
    scene.wait_for_hook(&scene.rotate());
    scene.wait_for_rest();
    assert!(!afresh.output().contains("a bug in afresh"));
    drop(afresh);

    let runs = scene.entries("hook").len();
    let _afresh = scene.start(&line);
    give_it_a_chance();
    assert_eq!(scene.entries("hook").len(), runs);
}

/// A scene that [`NOBODY`] can use, with its own copy of afresh.
pub fn open_scene() -> Scene {
    let scene = Scene::new();
    // Unlike `app`, this starts no process once it is up.
    scene.write(
        "sleeper",
        "trap 'echo stop >> journal; exit' TERM; sleep 600 & echo start >> journal; wait",
    );
    stdout_of(&mut scene.shell(r#"cp "$(command -v afresh)" . && chmod -R a+rwX ."#));
    scene
}

/// Makes a change while afresh can start no process and no thread, and lets it try for a while.
fn with_no_process_slot<T>(scene: &Scene, afresh: &Running, change: impl FnOnce() -> T) -> T {
    let prlimit = |flags: &str| {
        stdout_of(&mut scene.shell(&format!("{NOBODY} prlimit --pid {} {flags}", afresh.pid())))
    };
    let usual = prlimit("--nproc --output SOFT --noheadings");
    prlimit("--nproc=1:");
    let changed = change();
    std::thread::sleep(Duration::from_secs(2));
    prlimit(&format!("--nproc={}:", usual.trim()));
    changed
}

/// The limit on processes does not apply to root.
pub const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
