//! `afresh check`.

use std::time::{Duration, SystemTime};

use afresh_testkit::pki::params;
use afresh_testkit::writers::replace_pair;

use crate::puppet::PUPPET;
use crate::scene::{Scene, give_it_a_chance};

#[track_caller]
fn expect(scene: &Scene, flags: &str, code: i32, part: &str) -> String {
    let output = scene.shell(&format!("afresh check {flags}")).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let start = format!("AFRESH {} - ", ["OK", "WARNING", "CRITICAL", "UNKNOWN"][code as usize]);
    let first = text.lines().next().unwrap_or_default();
    assert!(
        output.status.code() == Some(code) && first.starts_with(&start) && first.contains(part),
        "{flags}: {text}"
    );
    text
}

#[test]
fn it_tells_what_a_server_has_and_leaves_it_alone() {
    let scene = Scene::new();
    let flags =
        "$PAIR --verify tls://127.0.0.1:$PORT --exec 'sh hook' --stage live --state-dir state";
    expect(&scene, flags, 3, "gave no certificate");
    let server = scene.spawn(&format!("{PUPPET} server tls $PORT reloads"));
    scene.entry("ready", 1);
    let flags = format!("{flags} --pid {} --signal HUP --restart --catch-up", server.pid());
    let text = expect(&scene, &flags, 0, "current; the first certificate expires at");
    assert!(text.contains(" | rules=1 unwell=0 expires_in="), "{text}");
    scene.rotate();
    expect(&scene, &flags, 2, "stale: ");
    give_it_a_chance();
    assert_eq!(scene.story(), "start ready");
    assert!(!scene.path("live").exists() && !scene.path("state").exists());
    drop(server);
    expect(&scene, &flags, 2, "down: ");
}

#[test]
fn files_alone_are_judged_by_their_contents_and_dates() {
    let scene = Scene::new();
    expect(&scene, "$PAIR", 0, "valid; no probe shows what is in use");
    expect(&scene, "$PAIR --validate false", 2, "invalid: --validate: `false` exited with 1");
    expect(&scene, "$PAIR --validate ./absent", 3, "cannot start");
    expect(&scene, "$PAIR --validate 'cd / && ./absent'", 3, "exited with 127");
    for (hours_left, code, word) in [(1, 1, "expiring"), (-1_i64, 2, "expired")] {
        let (mut params, day) =
            (params("localhost", &["localhost"]), Duration::from_secs(24 * 3600));
        params.not_before = (SystemTime::now() - 30 * day).into();
        params.not_after =
            (SystemTime::now() - day + Duration::from_hours((24 + hours_left) as u64)).into();
        replace_pair(&scene.path("tls"), &scene.ca.issue_with(params));
        expect(&scene, "$PAIR", code, word);
    }
    scene.write("tls/tls.key", scene.ca.issue().key);
    expect(&scene, "$PAIR", 2, "invalid: tls/tls.crt");
    let text = expect(&scene, "--file 'a|b\nc'", 2, "does not exist");
    assert_eq!((text.matches('|').count(), text.lines().count()), (1, 1), "{text}");
}

#[test]
fn a_mistake_in_its_own_flags_is_unknown() {
    let scene = Scene::new();
    for (flags, cause) in
        [("", "no files"), ("--fiel x", "--fiel"), ("--config absent", "cannot read it")]
    {
        expect(&scene, flags, 3, cause);
    }
}

#[test]
fn the_record_of_a_running_afresh_tells_what_no_probe_can() {
    let scene = Scene::with_reader();
    let _server = scene.supervise("sh reader");
    let flags = "-f conf --pid-file pid --signal HUP $QUICK";
    let _afresh = scene.start(&format!("afresh watch {flags} --state-dir state"));
    expect(&scene, flags, 0, "unchanged since the process started");
    expect(&scene, &format!("{flags} --verify workers --state-dir absent"), 3, "has no record");
    scene.ctl("pause");
    scene.write_later("conf/app", "two");
    expect(&scene, flags, 1, "conf/app is newer than the process");
    expect(&scene, &format!("{flags} --verify workers"), 1, "conf/app is newer than the process");
    expect(&scene, &format!("{flags} --state-dir state"), 2, "stale: conf/app has changed");
    expect(&scene, "-f conf --state-dir state", 2, "stale: conf/app has changed");
    expect(&scene, "-f conf --state-dir state --splay 1h", 1, "may wait for --splay");
    expect(&scene, "-f ./conf --state-dir state", 3, "has its record of other paths");
    expect(&scene, "-f conf --state-dir absent", 3, "has no record of the rule default");
    scene.ctl("resume");
    afresh_testkit::wait_until("the record of the reload", || {
        scene.finish(&format!("afresh check {flags} --state-dir state")).0 == Some(0)
    });
}

#[test]
fn of_several_rules_the_worst_comes_first() {
    let scene = Scene::new();
    scene.write(
        "afresh.toml",
        "[[rule]]\nname = 'a'\nfile = 'tls'\n[[rule]]\nname = 'b'\nfile = 'absent'\n",
    );
    let text = expect(&scene, "--config afresh.toml", 2, "1 of 2 rules; b: invalid");
    let details = Vec::from_iter(text.lines().skip(1).map(|line| line.split(':').next().unwrap()));
    assert_eq!(details, ["CRITICAL b", "OK a"]);
}
