//! `--stage-link`, over volumes that are written as the kubelet writes them.

use std::fs;

use afresh_testkit::pki::Ca;
use afresh_testkit::process::stdout_of;
use afresh_testkit::wait_until;
use afresh_testkit::writers::kubelet_publish;

use crate::scene::{Scene, give_it_a_chance};

const WATCH: &str = "afresh watch --file source --stage stage --stage-link a=$PWD/a --stage-link b=$PWD/b --exec 'sh hook'";

#[test]
fn a_linked_directory_shows_what_the_validator_has_accepted() {
    let scene = Scene::new();
    publish(&scene, "a", &[("one", "1"), ("two", "2"), (".hidden", "h")]);
    publish(&scene, "b", &[("one", "b")]);
    // As the runtime leaves the mount point of another volume.
    scene.write("a/mounted", "m");
    let _afresh = scene.start(&format!("{WATCH} --validate 'test ! -e a/bad'"));
    assert_eq!(shown(&scene, "a") + &shown(&scene, "b"), ".hidden=h mounted=m one=1 two=2 one=b ");

    publish(&scene, "a", &[("one", "3"), ("new", "4"), (".hidden", "i")]);
    scene.entry("hook", 1);
    let accepted = ".hidden=i mounted=m new=4 one=3 ";
    assert_eq!(shown(&scene, "a"), accepted);

    publish(&scene, "a", &[("one", "5"), ("bad", ""), (".hidden", "j")]);
    scene.wait_for_state("invalid");
    wait_until("the last good files", || shown(&scene, "a") == accepted);

    publish(&scene, "a", &[]);
    scene.wait_for_status("the refusal", |rule| {
        rule["reason"].to_string().contains("source/a: has no files any more")
    });
    fs::rename(scene.path("source"), scene.path("gone")).unwrap();
    scene.wait_for_state("invalid");
    give_it_a_chance();
    assert_eq!(shown(&scene, "a") + &shown(&scene, "b"), accepted.to_owned() + "one=b ");
}

#[test]
fn while_nothing_can_be_staged_it_shows_the_source() {
    let (scene, ca) = (Scene::new(), Ca::new("links"));
    let (pair, other) = (ca.issue(), ca.issue());
    publish(&scene, "a", &[("tls.crt", &pair.cert), ("tls.key", &other.key)]);
    publish(&scene, "b", &[("one", "b")]);
    let _afresh = scene.spawn(WATCH);
    scene.wait_for_state("invalid");
    let key = || fs::read_to_string(scene.path("a/tls.key")).unwrap();
    assert_eq!((key(), shown(&scene, "b")), (other.key.clone(), "one=b ".into()));

    publish(&scene, "b", &[("new", "c")]);
    wait_until("the new name", || shown(&scene, "b") == "new=c ");

    publish(&scene, "a", &[("tls.crt", &pair.cert), ("tls.key", &pair.key)]);
    scene.entry("hook", 1);
    publish(&scene, "a", &[("tls.crt", &pair.cert), ("tls.key", &other.key)]);
    scene.wait_for_state("invalid");
    assert_eq!(key(), pair.key);
}

#[test]
fn a_wrapped_program_starts_on_an_empty_or_a_broken_volume_and_gets_what_comes() {
    let (pair, other) = (Ca::new("a").issue(), Ca::new("b").issue());
    for (files, state) in [
        (vec![], "unverified"),
        (vec![("tls.crt", &*pair.cert), ("tls.key", &other.key)], "invalid"),
    ] {
        let scene = Scene::new();
        publish(&scene, "a", &files);
        let _afresh = scene.spawn("afresh run -f source --stage stage --stage-link a=$PWD/a --poll 1s -- sh -c 'sh hook; exec sleep 600'");
        scene.entry("hook", 1);
        scene.wait_for_state(state);
        publish(&scene, "a", &[(".env", "A=1")]);
        scene.entry("hook", 2);
        assert_eq!(shown(&scene, "a"), ".env=A=1 ");
    }
}

#[test]
fn mistakes_are_usage_errors() {
    let scene = Scene::new();
    publish(&scene, "a", &[("one", "1")]);
    for (flags, says) in [
        ("--stage-link a=$PWD/a", "add --stage"),
        ("--stage stage --stage-link a=a", "a full path"),
        ("--stage stage --stage-link a=$PWD/source/a", "inside it or its source"),
        ("--drain 5s", "add --restart"),
    ] {
        let (code, output) = scene.finish(&format!("afresh watch --file source {flags}"));
        assert!(code == Some(2) && output.contains(says), "{flags}: {code:?} {output}");
    }
}

fn publish(scene: &Scene, volume: &str, files: &[(&str, &str)]) {
    kubelet_publish(&scene.path("source").join(volume), files);
}

/// A link that leads nowhere shows too.
fn shown(scene: &Scene, directory: &str) -> String {
    let list = r#"for name in $(LC_ALL=C ls -A | grep -v '^\.\.'); do echo -n "$name=$(cat $name) "; done"#;
    stdout_of(&mut scene.shell(&format!("cd {directory}; {list}")))
}
