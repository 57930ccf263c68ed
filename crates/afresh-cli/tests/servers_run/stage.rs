//! A stage with no privilege, on a full disk, and with afresh killed at every step.

use std::fs;

use afresh_testkit::process::{Running, Signal, stdout_of};
use afresh_testkit::{wait_until, writers};

use crate::load::NGINX;
use crate::mounts::Mounts;
use crate::reader::READY;
use crate::scene::Scene;
use crate::surroundings::{NOBODY, open_scene};

#[test]
#[ignore = "needs root, setpriv, unshare and nginx"]
fn an_unchanged_nginx_test_judges_the_candidate_with_any_privilege() {
    let jailed = format!("unshare --mount sh jail {NOBODY}");
    for (launcher, is_exposed) in [("", false), (NOBODY, false), (&jailed, true)] {
        let scene = open_scene();
        let config = NGINX.replace("PORT", &scene.port.to_string()).replace(" tls/", " ");
        scene.write("conf/nginx.conf", &config);
        scene.write("jail", JAIL);
        let nginx = r#"nginx -e stderr -p "$PWD" -c live/nginx.conf"#;
        scene.write("check", format!("{nginx} -t"));
        let afresh = scene.spawn(&format!(
            "{launcher} ./afresh run $PAIR -f conf --stage live $QUICK --min-healthy 100ms --signal HUP \
             --validate 'sh check' --verify tls://127.0.0.1:$PORT -- {nginx}"
        ));
        scene.wait_for_state("current");
        scene.write("conf/nginx.conf", config.replace("return", "retrun"));
        scene.wait_for_state("invalid");
        afresh.wait_for_output("retrun");
        wait_until("the good config to be in place", || scene.read("live/nginx.conf") == config);
        assert_eq!(
            afresh.output().contains("cannot run in a mount namespace"),
            is_exposed,
            "{launcher}"
        );

        scene.write("conf/nginx.conf", &config);
        scene.wait_until_served(&scene.rotate());
    }
}

#[test]
#[ignore = "needs root, setpriv and unshare"]
fn a_candidate_that_is_in_place_for_its_validator_does_not_stay_when_afresh_ends() {
    for signal in [Signal::TERM, Signal::KILL] {
        let scene = open_scene();
        scene.write("conf/app", "one");
        scene.write("jail", JAIL);
        scene.write(
            "check",
            "while grep -q slow live/app; do sleep 0.1; done; grep -q one live/app",
        );
        let line =
            "./afresh watch -f conf --stage live $QUICK --min-healthy 0s --validate 'sh check'";
        let mut afresh = scene.start(&format!("unshare --mount sh jail {NOBODY} {line}"));
        scene.write("conf/app", "slow");
        scene.wait_for_file("live/app", "slow");
        afresh.signal(signal);
        afresh.wait();
        scene.remove("conf/app");
        let _next = (signal == Signal::KILL).then(|| scene.spawn(&format!("{NOBODY} {line}")));
        scene.wait_for_file("live/app", "one");
    }
}

#[test]
#[ignore = "needs root and setpriv"]
fn a_validator_that_needs_its_privilege_keeps_it() {
    let scene = open_scene();
    scene.write("conf/app", "one");
    stdout_of(&mut scene.shell("cp /usr/bin/id . && chmod u+s id"));
    let _afresh = scene.start(&format!(
        "{NOBODY} ./afresh watch -f conf --stage live $QUICK --min-healthy 0s \
         --validate 'test $(./id -u) = 0 && ! grep -q poison live/app'"
    ));
    scene.write("conf/app", "poison");
    scene.wait_for_state("invalid");
    scene.write("conf/app", "two");
    scene.wait_for_rest();
    scene.wait_for_file("live/app", "two");
}

#[test]
#[ignore = "needs root and setpriv"]
fn no_user_can_read_a_copy_who_cannot_read_its_source() {
    let scene = open_scene();
    let set_up = "mkdir -p s/closed s/shared; for f in open theirs closed/x closed/theirs shared/x; do echo >s/$f; done
                  chmod 600 s/theirs s/closed/theirs; chown 65534 s/theirs s/closed/theirs
                  chmod 700 s/closed; chmod 750 s/shared; chgrp 65534 s/shared";
    stdout_of(&mut scene.shell(set_up));
    let _afresh = scene.start("afresh watch -f s --stage live");
    let stranger = NOBODY.replace("65534", "65533");
    for (user, expected) in [(NOBODY, "open theirs shared/x "), (&stranger, "open ")] {
        for directory in ["s", "live"] {
            let files = "open theirs closed/x closed/theirs shared/x";
            let line = format!(
                "for f in {files}; do ! {user} test -r {directory}/$f || printf '%s ' $f; done"
            );
            assert_eq!(stdout_of(&mut scene.shell(&line)), expected, "{user} {directory}");
        }
    }
}

#[test]
#[ignore = "needs root, setpriv and setfacl"]
fn neither_a_default_acl_nor_an_opened_parent_shows_a_copy_to_more_users() {
    let scene = open_scene();
    let sh = |line: &str| stdout_of(&mut scene.shell(line));
    sh(
        "mkdir -m 700 base base/s; echo one >base/s/key; echo one >own; chmod 640 own; setfacl -dm u:65534:rx base",
    );
    let _afresh = scene.start("afresh watch -f base/s --stage base/live --poll 100ms");
    let _other = scene.spawn("env -u AFRESH_STATUS_ADDR afresh watch -f own --stage base/other");
    scene.wait_for_file("base/other/own", "one\n");
    let may_read =
        |path| scene.shell(&format!("{NOBODY} test -r {path}")).status().unwrap().success();
    sh("chmod 755 base");
    wait_until("the copy to be closed", || !may_read("base/live/key"));
    assert!(!may_read("base/other/own") && may_read("base/other/..afresh/1"));
}

#[test]
#[ignore = "needs root and setpriv"]
fn a_change_of_mode_that_stops_the_program_is_taken_back_with_its_revision() {
    let scene = open_scene();
    scene.write("conf/app", "one");
    scene.write("conf/secret", "same");
    let _afresh = scene.start(&format!(
        "afresh run -f conf --stage live --min-healthy 100ms -- \
         {NOBODY} sh -ec 'cat live/secret; echo start $(cat live/app) >>journal; exec sleep 600'"
    ));
    scene.wait_for_confidence("good");
    stdout_of(&mut scene.shell("chmod 600 conf/secret; printf two >conf/app"));
    scene.wait_for_problem("rolled_back", 1);
    assert_eq!(scene.entry("start", 2), "one");
    stdout_of(&mut scene.shell("chmod 644 conf/secret"));
    assert_eq!(scene.entry("start", 3), "two");
}

#[test]
#[ignore = "needs root, setpriv and unshare"]
fn a_full_tmpfs_keeps_a_whole_revision_and_the_way_back() {
    let scene = open_scene();
    let reader = Scene::with_reader().read("reader");
    scene.write("reader", reader);
    scene.write("conf/app", "one");
    let pod = format!(
        "mkdir live; mount -t tmpfs -o size=256k,mode=1777 none live; mount --bind -o ro conf conf
         exec {NOBODY} ./afresh run -f conf --stage live $QUICK --min-healthy 1s -- sh reader live/app"
    );
    scene.write("pod", pod);
    let afresh = scene.spawn("unshare --mount sh -e pod");
    scene.wait_for_read("one");
    let live = std::path::PathBuf::from(format!("/proc/{}/cwd/live", afresh.pid()));
    let fill = || assert!(fs::write(live.join(".filler"), vec![1; 1 << 20]).is_err());

    fill();
    scene.write("conf/app", "two");
    let reason = scene.wait_for_state("stale")["reason"].to_string();
    assert!(reason.contains("No space left") && reason.contains("make room"), "{reason}");
    assert_eq!(fs::read_to_string(live.join("app")).unwrap(), "one");
    assert_eq!(scene.entries("start").len(), 1);
    fs::remove_file(live.join(".filler")).unwrap();
    scene.wait_for_read("two");

    scene.hold("crash");
    scene.write("conf/app", "poison");
    scene.wait_for_read("poison");
    fill();
    scene.release("crash");
    scene.wait_for_read("two");
    scene.wait_for_problem("rolled_back", 1);
}

#[test]
#[ignore = "needs root, unshare, nsenter and /dev/fuse"]
fn a_source_that_hangs_does_not_hold_up_a_rollback() {
    let (scene, mounts) = (Scene::with_reader(), Mounts::new());
    let _afresh = scene.start(&format!(
        "nsenter -t {} -m env -C {} afresh run -f conf/app --stage live $QUICK {READY} -- sh reader live/app",
        mounts.pid(),
        scene.path("").display()
    ));
    scene.wait_for_confidence("good");
    scene.hold("crash");
    scene.write("conf/app", "poison");
    scene.wait_for_read("poison");
    let _hung = mounts.hang(&scene.path("conf"));
    scene.release("crash");
    scene.wait_for_read("one");
    scene.wait_for_problem("rolled_back", 1);
}

#[test]
#[ignore = "needs strace"]
fn a_kill_at_any_step_leaves_a_whole_revision_and_loses_no_change() {
    let sweep = |call: &'static str| (1..).take_while(|&n| kill_at(call, n)).count();
    let calls = ["mkdir", "fsync", "symlink", "rename", "unlink", "unlinkat", "linkat"];
    let kills = std::thread::scope(|scope| {
        calls.map(|call| scope.spawn(move || sweep(call))).map(|sweep| sweep.join().unwrap())
    });
    assert!(kills.iter().all(|&count| count > 0), "{kills:?}");
}

/// Kills afresh as it enters a call for the `n`-th time, in a change and its rollback. Says whether
/// there were so many.
fn kill_at(call: &str, n: usize) -> bool {
    let scene = Scene::new();
    let publish = |files: &[_]| writers::kubelet_publish(&scene.path("conf"), files);
    let state = || stdout_of(&mut scene.shell("cd live; grep -s . * | tr '\\n' ' '"));
    let (old, new) = ("a:1 gone:1 same:0 ", "a:poison new:2 same:0 ");
    let line = "afresh watch -f conf --stage live $QUICK --min-healthy 0s --validate true \
                --exec 'cat live/a >in-use; ! grep -q poison in-use'";
    publish(&[("a", "1"), ("gone", "1"), ("same", "0")]);
    let first = scene.start(line);
    scene.wait_for_confidence("presumed");
    drop(first);
    publish(&[("a", "poison"), ("new", "2"), ("same", "0")]);

    let mut afresh = spawn_traced(&scene, call, line);
    let is_done =
        || scene.read("in-use") == "1" && !scene.read("live/..afresh/rejected.json").is_empty();
    let mut is_killed = false;
    wait_until("the call, or the end", || {
        is_killed = scene.read("calls").matches(&format!(" {call}(")).count() >= n;
        is_killed || is_done()
    });
    afresh.signal(Signal::KILL);
    afresh.wait();
    assert!([old, new].contains(&&*state()), "{call} {n}: {}", state());

    let _afresh = scene.spawn(line);
    wait_until(&format!("the rollback after a kill at {call} {n}"), is_done);
    scene.wait_for_state("stale");
    assert_eq!(state(), old, "{call} {n}");
    assert!(!scene.path("live/new").is_symlink(), "{call} {n}");
    is_killed
}

/// strace holds each such call up, so that the test sees it begin. With `-D` afresh is our child.
fn spawn_traced(scene: &Scene, call: &str, line: &str) -> Running {
    let strace = "strace -D -f -qq -o calls -e signal=none";
    scene.spawn(&format!("{strace} -e trace={call} -e inject={call}:delay_enter=60ms {line}"))
}

/// A process in a chroot may not make a user namespace.
const JAIL: &str = r#"mkdir root; mount --rbind / root; exec chroot root env -C "$PWD" "$@""#;
