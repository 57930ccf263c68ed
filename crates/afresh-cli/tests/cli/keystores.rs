//! Keystores: several passwords, and a rebuild that changes only the salt.

use std::fs;
use std::os::unix::fs::symlink;

use afresh_core::Digest;
use afresh_testkit::pki::Ca;
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry};
use serde_json::json;

use crate::scene::{Scene, give_it_a_chance};

#[test]
fn password_file_can_be_repeated_and_its_key_takes_one_or_a_list() {
    let scene = Scene::new();
    for name in ["one", "two"] {
        scene.write(name, name);
        scene.write(&format!("{name}.p12"), trust_store(&scene.ca, name));
    }
    let check = |flags: &str| scene.finish(&format!("afresh watch {flags} --dry-run"));
    let flags = "--ca one.p12 --ca two.p12 --exec true --password-file one";
    assert!(check(flags).1.contains("wrong password"));
    assert_eq!(check(&format!("{flags} --password-file two")).0, Some(0));
    for (stores, passwords) in
        [("'one.p12'", "'one'"), ("['one.p12', 'two.p12']", "['two', 'one']")]
    {
        let rule = format!("[[rule]]\nca = {stores}\npassword-file = {passwords}\nexec = 'true'\n");
        scene.write("afresh.toml", rule);
        let (code, output) = check("--config afresh.toml");
        assert_eq!(code, Some(0), "{output}");
    }
}

#[test]
fn a_stage_ignores_a_new_salt_and_opens_again() {
    let scene = Scene::with_reader();
    let first = trust_store(&scene.ca, "");
    scene.write("conf/ca.p12", &first);
    let afresh = scene.start(WATCH);
    scene.write("conf/ca.p12", trust_store(&scene.ca, ""));
    give_it_a_chance();
    assert_eq!((staged(&scene), &*scene.story()), (first, ""));

    scene.write("conf/app", "two");
    assert_eq!(scene.entry("hook", 1), "two");
    scene.wait_for_confidence("presumed");
    drop(afresh);

    let before = staged(&scene);
    scene.write("conf/ca.p12", trust_store(&scene.ca, ""));
    let afresh = scene.start(WATCH);
    assert!(!afresh.output().contains("is not used"), "{}", afresh.output());
    assert_eq!(staged(&scene), before);

    let next = trust_store(&Ca::new("next"), "");
    scene.write("conf/ca.p12", &next);
    afresh_testkit::wait_until("the new authority", || staged(&scene) == next);
}

/// To the release that wrote such a stage, the two salts were two revisions.
#[test]
fn a_stage_with_one_keystore_in_two_salts_opens_as_one_revision() {
    let scene = Scene::new();
    let stores = [1, 2].map(|number| {
        let store = trust_store(&scene.ca, "");
        let row = format!("ca.p12\0{}", Digest::of(&store).expose_hex());
        let checksum = Digest::of(row.as_bytes()).expose_hex();
        let manifest =
            json!({"format": 1, "checksum": checksum, "files": [["ca.p12", "conf/ca.p12"]]});
        scene.write(&format!("live/..afresh/{number}.json"), manifest.to_string());
        scene.write(&format!("live/..afresh/{number}/ca.p12"), &store);
        store
    });
    let revisions =
        json!([{"number": 1, "confidence": "good"}, {"number": 2, "confidence": "presumed"}]);
    scene.write(
        "live/..afresh/stage.json",
        json!({"format": 1, "revisions": revisions}).to_string(),
    );
    symlink("..afresh/2", scene.path("live/..data")).unwrap();
    symlink("..data/ca.p12", scene.path("live/ca.p12")).unwrap();
    scene.write("conf/ca.p12", trust_store(&scene.ca, ""));

    for _ in 0..2 {
        let afresh = scene.start(WATCH);
        assert!(!afresh.output().contains("is not used"), "{}", afresh.output());
        assert_eq!(staged(&scene), stores[1]);
        assert_eq!(scene.confidence().as_deref(), Some("good"));
        assert!(!scene.path("live/..afresh/1").exists());
    }
}

fn staged(scene: &Scene) -> Vec<u8> {
    fs::read(scene.path("live/ca.p12")).unwrap()
}

/// With new salts each time.
fn trust_store(ca: &Ca, password: &str) -> Vec<u8> {
    let mut store = KeyStore::new();
    store.add_entry("ca", KeyStoreEntry::Certificate(Certificate::from_der(&ca.der).unwrap()));
    store.writer(password).encryption_iterations(2).mac_iterations(2).write().unwrap()
}

const WATCH: &str = "afresh watch -f conf --stage live $QUICK --min-healthy 100ms \
                     --exec 'echo hook $(cat live/app 2>/dev/null) >>journal'";
