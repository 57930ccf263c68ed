//! What afresh knows about each file, and that `current` claims no more.

use afresh_testkit::writers::{repoint, write_pair};
use serde_json::Value;

use crate::puppet::PUPPET;
use crate::reader::is_at_rest;
use crate::scene::{Scene, give_it_a_chance};
use crate::verify::{start, start_server};

#[test]
fn an_unproven_file_counts_among_more_than_a_thousand_changes() {
    let scene = Scene::bare();
    let publish = |release: &str| {
        let pair = scene.ca.issue();
        write_pair(&scene.path(release), &pair);
        for site in 0..1000 {
            scene.write(&format!("{release}/site{site:04}.pem"), pair.cert.clone() + &pair.key);
        }
        scene.write(&format!("{release}/zz.conf"), release);
        repoint(&scene.path("live"), release);
        pair
    };
    publish("first");
    give_it_a_chance();
    let _afresh = scene.spawn(&format!(
        "afresh run -f live $QUICK --signal HUP --ready notify --verify tls://127.0.0.1:$PORT \
         -- {PUPPET} server live $PORT reloads"
    ));
    scene.wait_for_state("current");
    scene.wait_until_served(&publish("second"));
    let rule = scene.wait_for_status("the verdict", is_at_rest);
    assert_eq!(rule["state"], "unverified", "{}", rule["reason"]);
    assert_eq!(files(&rule)[0], ("zz.conf", Some("sent")));
}

#[test]
fn a_matching_leaf_does_not_vouch_for_a_ca_in_a_rule_with_no_target() {
    let scene = Scene::new();
    let _server = start_server(&scene, "reloads");
    scene.write("ca.crt", &scene.ca.pem);
    let _afresh = scene.spawn(
        "afresh watch $PAIR --ca ca.crt $QUICK --exec 'sh hook' --verify tls://127.0.0.1:$PORT",
    );
    let rule =
        scene.wait_for_status("the probe", |rule| is_at_rest(rule) && has_a_verified_leaf(rule));
    assert_eq!(rule["state"], "unverified", "{rule}");
    assert_eq!(files(&rule)[0], ("ca.crt", Some("assumed")));
}

#[test]
fn each_file_shows_its_evidence_and_the_unproven_come_first() {
    let scene = Scene::new();
    scene.write("zz.conf", "one");
    scene.write("at-start", "zz.conf");
    let _afresh = start(&scene, "--file zz.conf --signal HUP", "reloads");
    let probed = [("tls.crt", Some("probed")), ("tls.key", Some("probed"))];
    let rule = scene.wait_for_state("current");
    assert_eq!(files(&rule), [("zz.conf", Some("started")), probed[0], probed[1]]);
    assert_eq!(rule["files_omitted"], 0);

    scene.write("zz.conf", "two");
    scene.entry("HUP", 1);
    let rule = scene.wait_for_state("unverified");
    assert_eq!(files(&rule), [("zz.conf", Some("sent")), probed[0], probed[1]]);
}

#[test]
fn a_long_list_is_cut_and_starts_with_what_the_process_lacks() {
    let scene = Scene::new();
    for number in 0..150 {
        scene.write(&format!("conf/{number:03}"), "one");
    }
    let _afresh = scene.start("afresh watch -f conf --settle 1h --exec 'sh hook'");
    let rule = scene.wait_for_state("unverified");
    assert!(files(&rule).iter().all(|&(_, evidence)| evidence == Some("assumed")), "{rule}");
    assert_eq!((files(&rule).len(), rule["files_omitted"].as_u64()), (100, Some(50)));

    scene.write("conf/149", "two");
    scene.wait_for_status("the changed file", |rule| files(rule)[0] == ("149", None));
}

fn has_a_verified_leaf(rule: &Value) -> bool {
    let mut certificates = rule["certificates"].as_array().into_iter().flatten();
    certificates.any(|certificate| certificate["verified"] == true)
}

/// The name and the evidence of each listed file.
#[track_caller]
pub fn files(rule: &Value) -> Vec<(&str, Option<&str>)> {
    let files = rule["files"].as_array().expect("the status has no `files`");
    Vec::from_iter(files.iter().map(|file| {
        (file["path"].as_str().unwrap().rsplit('/').next().unwrap(), file["evidence"].as_str())
    }))
}
