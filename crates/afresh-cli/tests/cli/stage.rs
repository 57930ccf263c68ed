//! `--stage`: what goes into the stage, when, and with which names and modes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use afresh_testkit::pki::Pair;
use afresh_testkit::process::stdout_of;
use afresh_testkit::{wait_until, writers};

use crate::reader::{READY, kill};
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_file_has_its_own_name_and_a_directory_its_tree() {
    let scene = Scene::with_reader();
    scene.write("conf/sites/a b", "site");
    let _afresh = scene.start(&watch("$PAIR -f conf"));
    let listing = || stdout_of(&mut scene.shell("cd live; find -L * -type f | sort | tr '\\n' ,"));
    assert_eq!(listing(), "app,sites/a b,tls.crt,tls.key,");
    assert_eq!(scene.read("live/tls.key"), scene.first.key);

    fs::rename(scene.path("conf/sites"), scene.path("conf/others")).unwrap();
    scene.entry("hook", 1);
    assert_eq!(listing(), "app,others/a b,tls.crt,tls.key,");
    assert!(!scene.path("live/sites").is_symlink());
}

#[test]
fn mistakes_in_the_paths_are_usage_errors() {
    let scene = Scene::with_reader();
    scene.write("other/app", "one");
    scene.write("third/app/x", "one");
    for (flags, says) in [
        ("-f conf -f other --stage live", "would be app in the stage"),
        ("-f conf/app -f other/app --stage live", "would be app in the stage"),
        ("-f conf -f third --stage live", "would be app in the stage"),
        ("-f conf --stage conf/live", "inside the watched conf"),
        ("-f conf/app --stage conf", "conf/app is inside it"),
        ("-f conf --stage live --pid 1 --in-target", "leave --in-target out"),
    ] {
        let (code, output) = scene.finish(&format!("afresh watch {flags}"));
        assert!(code == Some(2) && output.contains(says), "{flags}: {code:?} {output}");
        assert!(!scene.path("live").exists());
    }
}

#[test]
fn a_clash_that_comes_later_makes_the_rule_invalid() {
    let scene = Scene::with_reader();
    let _afresh = scene.start(&watch("$PAIR -f conf"));
    scene.write("conf/tls.key", "no key");
    let reason = scene.wait_for_state("invalid")["reason"].to_string();
    assert!(reason.contains("would be tls.key in the stage"), "{reason}");
    assert_eq!(scene.read("live/tls.key"), scene.first.key);
}

#[test]
fn a_directory_that_is_no_stage_is_never_cleared() {
    let scene = Scene::with_reader();
    scene.write("live/precious", "mine");
    writers::kubelet_publish(&scene.path("volume"), &[("app", "theirs")]);
    for flags in ["live", "volume", "live --dry-run", "live/precious"] {
        let (code, output) = scene.finish(&format!("afresh watch -f conf --stage {flags}"));
        assert!(code == Some(1) && output.contains("--stage"), "{flags}: {output}");
    }
    assert_eq!((&*scene.read("live/precious"), &*scene.read("volume/app")), ("mine", "theirs"));
    assert_eq!(fs::read_dir(scene.path("live")).unwrap().count(), 1);
}

#[test]
fn two_afresh_processes_or_rules_cannot_share_a_stage() {
    let scene = Scene::with_reader();
    let first = scene.start(&watch("-f conf"));
    let (code, output) = scene.finish("env -u AFRESH_STATUS_ADDR afresh watch -f tls --stage live");
    assert!(code == Some(1) && output.contains("give each its own"), "{output}");
    assert_eq!(scene.finish("afresh watch -f conf --stage live --dry-run").0, Some(0));
    drop(first);

    let rule = |file| format!("[[rule]]\nfile = '{file}'\nstage = 'live'\n");
    scene.write("afresh.toml", rule("conf") + &rule("tls"));
    let (code, output) = scene.finish("afresh watch --config afresh.toml");
    assert!(code == Some(1) && output.contains("give each its own"), "{output}");
    assert_eq!(scene.read("live/app"), "one");
}

#[test]
fn modes_are_the_sources_less_what_its_directories_keep_out() {
    let scene = Scene::with_reader();
    let chmod =
        |name, mode| fs::set_permissions(scene.path(name), Permissions::from_mode(mode)).unwrap();
    let mode = |name| scene.path(name).metadata().unwrap().mode() & 0o7777;
    [("tls", 0o700), ("tls/tls.key", 0o644), ("conf/app", 0o4751), ("", 0o750)]
        .into_iter()
        .for_each(|(name, mode)| chmod(name, mode));
    let _afresh =
        scene.start(&format!("sh -c 'umask 077; exec \"$@\"' - {}", watch("$PAIR -f conf")));
    assert_eq!([mode("live/tls.key"), mode("live/app"), mode("live")], [0o600, 0o751, 0o755]);

    chmod("conf/app", 0o600);
    wait_until("the chmod to be followed", || mode("live/app") == 0o600);
    assert_eq!(scene.story(), "");
}

#[test]
fn the_validator_judges_the_candidate_and_the_stage_keeps_the_old_files() {
    let scene = Scene::with_reader();
    let validator = r#"echo "validate $(cat "$AFRESH_CANDIDATE/app" $(tr -d '\0' <"$AFRESH_CHANGED_FILE"))" >>journal
        ! grep -q poison live/app"#;
    scene.write("validator", validator);
    let _afresh = scene.start(&watch("-f conf --validate 'sh validator'"));
    scene.write("conf/app", "poison");
    scene.wait_for_state("invalid");
    assert_eq!(scene.read("live/app"), "one");
    scene.write("conf/app", "two");
    scene.entry("hook", 1);
    let mut seen = scene.entries("validate");
    seen.dedup();
    assert_eq!(
        (seen, scene.entries("hook")),
        (strings(&["oneone", "poisonpoison", "twotwo"]), strings(&["two"]))
    );
}

/// Its start fails after the `fork`, where the standard library and afresh's reaper both wait for it.
#[test]
fn a_validator_that_cannot_start_is_a_refusal_and_no_bug() {
    let scene = Scene::with_reader();
    for _ in 0..20 {
        let afresh =
            scene.spawn("afresh run -f conf --stage live --validate ./absent -- sh reader");
        afresh.wait_for_output("validation failed");
        assert!(!afresh.output().contains("a bug in afresh"), "{}", afresh.output());
    }
}

#[test]
fn files_that_change_faster_than_they_are_validated_are_delivered() {
    let scene = Scene::with_reader();
    let _afresh = scene.start(&watch("-f conf --validate 'sleep 0.3'"));
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for version in (0..3000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                scene.write("conf/app", version.to_string());
                thread::sleep(Duration::from_millis(20));
            }
        });
        scene.entry("hook", 2);
        is_done.store(true, Ordering::Relaxed);
    });
    scene.wait_for_file("live/app", &scene.read("conf/app"));
}

#[test]
fn the_stage_does_not_move_while_the_process_is_loading() {
    let scene = Scene::with_reader();
    scene.hold("ready");
    let _afresh = scene
        .spawn(&format!("afresh run -f conf --stage live $QUICK {READY} -- sh reader live/app"));
    scene.wait_for_read("one");
    scene.write("conf/app", "two");
    scene.wait_for_status("the wait", |rule| rule["reason"].to_string().contains("to load"));
    give_it_a_chance();
    assert_eq!(scene.read("live/app"), "one");
    scene.release("ready");
    scene.wait_for_read("two");
}

#[test]
fn a_broken_pair_holds_up_no_other() {
    let scene = Scene::bare();
    let pair = |site: &str, pair: &Pair| writers::write_pair(&scene.path("sites").join(site), pair);
    ["a", "b"].into_iter().for_each(|site| pair(site, &scene.ca.issue()));
    let first = scene.read("sites/a/tls.crt");
    let mut afresh = scene.start(&watch("-f sites"));
    pair("a", &Pair { key: scene.first.key.clone(), ..scene.ca.issue() });
    // The second time, the last good files come from the stage.
    for _ in 0..2 {
        let renewed = scene.ca.issue();
        pair("b", &renewed);
        scene.wait_for_file("live/b/tls.crt", &renewed.cert);
        assert_eq!(scene.read("live/a/tls.crt"), first);
        assert!(scene.wait_for_state("invalid")["reason"].to_string().contains("sites/a/"));
        drop(afresh);
        afresh = scene.spawn(&watch("-f sites"));
    }
    pair("a", &scene.first);
    scene.wait_for_file("live/a/tls.crt", &scene.first.cert);
    scene.wait_for_rest();
}

#[test]
fn at_a_start_with_an_unusable_source_the_last_good_revision_serves() {
    let damages: [fn(&Scene); 4] = [
        |scene| scene.write("tls/tls.crt", scene.ca.issue().cert),
        |scene| scene.write("tls/tls.crt", ""),
        |scene| fs::remove_dir_all(scene.path("tls")).unwrap(),
        |scene| scene.write("tls/extra", "poison"),
    ];
    for damage in damages {
        let scene = Scene::with_reader();
        let line = "afresh run -f tls --stage live --validate '! grep -qs poison live/extra' -- \
                    sh reader live/tls.crt";
        drop(scene.start(line));
        damage(&scene);
        let starts = scene.entries("ready").len();
        let _afresh = scene.spawn(line);
        scene.entry("ready", starts + 1);
        scene.wait_for_read(&scene.first.cert);
        scene.wait_for_state("invalid");
    }
}

#[test]
fn a_first_child_starts_on_the_newest_files_and_is_not_restarted() {
    let scene = Scene::with_reader();
    let line = "afresh run -f conf --stage live $QUICK -- sh reader live/app";
    let first = scene.start(line);
    scene.entry("ready", 1);
    drop(first);
    scene.write("conf/app", "two");
    let _afresh = scene.start(line);
    scene.wait_for_confidence("good");
    assert_eq!(scene.story(), "start read ready stop start read ready");
    assert_eq!(scene.entries("read"), ["one", "two"]);
}

#[test]
fn a_reload_is_neither_lost_nor_repeated_with_no_state_directory() {
    let scene = Scene::with_reader();
    scene.write("fatal", "[ -e survived ] || { : >survived; kill -KILL $PPID; exit; }; . ./hook");
    scene.write("hook", "echo hook $(cat live/app) >>journal");
    let line = "afresh watch -f conf --stage live --exec 'sh fatal'";
    let mut afresh = scene.start(line);
    scene.write("conf/app", "two");
    afresh.wait();
    let afresh = scene.start(line);
    scene.wait_for_confidence("presumed");
    kill(afresh);
    let _afresh = scene.start(line);
    give_it_a_chance();
    assert_eq!(scene.entries("hook"), ["two"]);
}

#[test]
fn no_more_than_three_keys_are_kept() {
    let scene = Scene::new();
    let _afresh =
        scene.start(&watch("$PAIR --verify 'exec:test -e proof || exit 2' --timeout 100ms"));
    let keys = || {
        stdout_of(&mut scene.shell("grep -rls 'PRIVATE KEY' live | wc -l"))
            .trim()
            .parse::<u8>()
            .unwrap()
    };
    for round in 1..=4 {
        scene.rotate();
        scene.entry("hook", round);
        assert!(keys() <= 3);
    }
    scene.write("proof", "");
    scene.wait_for_file("live/tls.key", &scene.rotate().key);
    wait_until("a proven revision to be the only one", || keys() == 1);
}

#[test]
fn a_stage_that_was_emptied_or_edited_is_filled_again() {
    let scene = Scene::with_reader();
    let afresh = scene.start(&watch("$PAIR -f conf"));
    wait_until("the removal", || fs::remove_dir_all(scene.path("live")).is_ok());
    scene.write("conf/app", "two");
    scene.entry("hook", 1);
    assert_eq!(scene.read("live/tls.key"), scene.first.key);
    drop(afresh);

    fs::write(scene.path("live/tls.key"), "edited").unwrap();
    let afresh = scene.spawn(&watch("$PAIR -f conf"));
    afresh.wait_for_output("changed by someone else");
    scene.wait_for_file("live/tls.key", &scene.first.key);
}

#[test]
fn a_stage_below_a_link_that_is_switched_is_filled_again_and_no_more_open() {
    for is_old_removed in [false, true] {
        let scene = Scene::with_reader();
        let sh = |line: &str| stdout_of(&mut scene.shell(line));
        sh("mkdir -p r1/c r2/c; printf one >r1/c/app; printf two >r2/c/app
            chmod 644 r?/c/app; chmod 700 r1 r2/c; chmod 755 r2; ln -s r1 now");
        let _afresh = scene.start("afresh watch -f now/c --stage now/live");
        scene.wait_for_file("now/live/app", "one");
        writers::repoint(&scene.path("now"), "r2");
        if is_old_removed {
            sh("mv r1 gone");
        }
        scene.wait_for_file("now/live/app", "two");
        assert_eq!(scene.path("now/live/app").metadata().unwrap().mode() & 0o777, 0o600);
    }
}

#[test]
fn links_that_someone_removed_are_back_for_the_next_start() {
    let scene = Scene::with_reader();
    let _afresh = scene.spawn("afresh watch -f conf --stage live --pid-file pid");
    scene.page("/readyz");
    let _supervisor = scene.supervise("sh reader live/app");
    scene.wait_for_confidence("good");
    scene.remove("live/app");
    scene.crash_server();
    scene.wait_for_file("live/app", "one");
}

/// Its hook records `live/app`.
fn watch(flags: &str) -> String {
    let hook = "--exec 'echo hook $(cat live/app 2>/dev/null) >>journal'";
    format!("afresh watch {flags} --stage live $QUICK --min-healthy 100ms {hook}")
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}
