//! Replacements that clients would refuse, as the operator sees them. The core tests each rule.

use afresh_testkit::pki::{Ca, Pair, params};
use afresh_testkit::writers::{kubelet_publish_pair, replace_pair};

use crate::reader::problem;
use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_leaf_that_misses_a_requirement_is_invalid() {
    let other_name = |ca: &Ca| ca.issue_with(params("other", &["other.test"]));
    let other_issuer = |_: &Ca| Ca::new("scene").issue();
    for (flag, bad, cause) in [
        ("--require-name localhost", &other_name as &dyn Fn(&Ca) -> Pair, "localhost"),
        ("--verify tls://127.0.0.1:$PORT?sni=localhost", &other_name, "localhost"),
        ("--require-issuer root.pem", &other_issuer, "issuer"),
    ] {
        let scene = Scene::new();
        scene.write("root.pem", &scene.ca.pem);
        let _afresh = scene.start(&format!("afresh watch $PAIR $QUICK --exec 'sh hook' {flag}"));
        replace_pair(&scene.path("tls"), &bad(&scene.ca));
        scene.wait_for_status(cause, |rule| {
            rule["state"] == "invalid" && rule["reason"].to_string().contains(cause)
        });
        scene.wait_for_hook(&scene.rotate());
        assert_eq!(scene.entries("hook").len(), 1);
    }
}

#[test]
fn a_wrong_chain_stays_invalid_when_afresh_starts_again() {
    let scene = Scene::new();
    let line = "afresh watch $PAIR $QUICK --exec 'sh hook' --state-dir state";
    let afresh = scene.start(line);
    let stranger = Ca::new("other").intermediate("stranger");
    replace_pair(&scene.path("tls"), &scene.ca.issue().with_chain(&[&stranger]));
    afresh.wait_for_output("no certificate signed the leaf");
    drop(afresh);

    let afresh = scene.spawn(line);
    afresh.wait_for_output("will not be delivered");
    scene.wait_for_hook(&scene.rotate());
    assert_eq!(scene.entries("hook").len(), 1);
}

#[test]
fn a_requirement_that_makes_no_sense_is_a_usage_error() {
    let scene = Scene::new();
    for (flag, remedy) in [
        ("--require-name a.test,b.test", "repeat the flag"),
        ("--require-issuer absent.pem", "absent.pem: does not exist"),
        ("--require-issuer tls/tls.key", "holds no certificate"),
    ] {
        let (code, output) = scene.finish(&format!("afresh watch $PAIR {flag}"));
        assert!(code == Some(2) && output.contains(remedy), "{flag}: {output}");
    }
}

/// Starts `afresh watch`, has it hold a leaf that lacks its intermediate, and stops it. Returns its
/// command line, that leaf, and a sound one.
fn hold_and_stop(scene: &Scene, flags: &str) -> (String, Pair, Pair) {
    let issuer = scene.ca.intermediate("issuer");
    kubelet_publish_pair(&scene.path("tls"), &issuer.issue().with_chain(&[&issuer]));
    let line = format!("afresh watch -f tls $QUICK --exec 'sh hook' {flags}");
    let afresh = scene.start(&line);
    scene.wait_for_state("unverified");
    let (before, bare) = (scene.entries("hook").len(), issuer.issue());
    kubelet_publish_pair(&scene.path("tls"), &bare);
    let rule = scene.wait_for_problem("held", 0);
    assert!(rule["state"] == "pending" && rule["reason"].to_string().contains("afresh ctl accept"));
    afresh.wait_for_output("held: tls/tls.crt");
    assert_eq!(scene.entries("hook").len(), before);
    (line, bare, issuer.issue().with_chain(&[&issuer]))
}

#[test]
fn without_a_state_directory_a_restart_accepts_what_was_held() {
    let scene = Scene::bare();
    let (line, bare, _) = hold_and_stop(&scene, "--stage live");
    let _afresh = scene.spawn(&line);
    scene.wait_for_hook(&bare);
}

#[test]
fn with_a_state_directory_a_hold_outlasts_restarts_until_it_is_accepted() {
    for flags in ["--state-dir state --catch-up", "--state-dir state --stage live"] {
        let scene = Scene::bare();
        let (line, bare, _) = hold_and_stop(&scene, flags);
        let before = scene.entries("hook").len();
        let restart = || {
            let afresh = scene.spawn(&line);
            scene.wait_for_problem("held", 0);
            afresh
        };
        drop(restart());
        let (code, said) = scene.finish(&line.replace("afresh watch", "afresh check"));
        assert!(code == Some(1) && said.contains("held: tls/tls.crt"), "{said}");
        let _afresh = restart();
        assert_eq!(scene.entries("hook").len(), before, "{flags}");
        scene.ctl("accept");
        scene.wait_for_hook(&bare);
    }
}

#[test]
fn a_held_file_that_was_mended_while_afresh_was_down_is_delivered() {
    for flags in ["--state-dir state", "--state-dir state --stage live"] {
        let scene = Scene::bare();
        let (line, _, mended) = hold_and_stop(&scene, flags);
        kubelet_publish_pair(&scene.path("tls"), &mended);
        let _afresh = scene.spawn(&line);
        scene.wait_for_hook(&mended);
    }
}

#[test]
fn a_lost_name_is_delivered_and_is_a_problem_until_the_next_renewal() {
    let scene = Scene::new();
    let afresh = scene.start("afresh watch $PAIR $QUICK --exec 'sh hook'");
    let narrow = scene.ca.issue_with(params("localhost", &["127.0.0.1"]));
    replace_pair(&scene.path("tls"), &narrow);
    scene.wait_for_hook(&narrow);
    scene.wait_for_problem("suspicious", 0);
    afresh.wait_for_output("suspicious: tls/tls.crt");
    scene.wait_for_hook(&scene.rotate());
    scene.wait_for_status("its end", |rule| problem(rule, "suspicious").is_none());
}

#[test]
fn the_table_shows_a_bundle_as_a_whole_and_guesses_nothing() {
    let scene = Scene::new();
    scene.write("ca.crt", &scene.ca.pem);
    let _afresh = scene.start("afresh watch --ca ca.crt $QUICK --exec 'sh hook'");
    let alone = scene.wait_for_state("unverified")["certificates"][0]["disk"].clone();

    let mut old = afresh_testkit::pki::authority_params("old");
    old.not_after = rcgen::date_time_ymd(2001, 1, 1);
    scene.write("ca.crt", scene.ca.pem.clone() + &scene.ca.intermediate_with(old).pem);
    let rule = scene.wait_for_status("both", |rule| rule["certificates"][0]["disk"]["count"] == 2);
    assert_ne!(rule["certificates"][0]["disk"]["fingerprint"], alone["fingerprint"]);
    scene.entry("hook", 1);
    scene.wait_for_state("unverified");
    let (code, table) = scene.finish("afresh status");
    assert!(
        code == Some(0) && table.contains("(2 certs)") && !table.contains("EXPIRED"),
        "{table}"
    );
    assert!(table.lines().nth(1).unwrap().contains("left  unknown"), "{table}");
}

#[test]
fn the_status_shows_what_is_on_disk_while_the_set_is_invalid() {
    let scene = Scene::new();
    give_it_a_chance();
    let _afresh = scene.start("afresh run $PAIR $QUICK --signal HUP -- sh app HUP");
    let first = scene.wait_for_state("unverified")["certificates"][0]["disk"].clone();
    scene.write("tls/tls.crt", scene.ca.issue().cert);
    let certificate = &scene.wait_for_state("invalid")["certificates"][0];
    assert!(certificate["disk"].is_object() && certificate["disk"] != first, "{certificate}");
    assert_eq!((&certificate["in_use"], &certificate["proven"]), (&first, &true.into()));

    scene.write("tls/tls.crt", "junk");
    scene.wait_for_status("no certificate", |rule| rule["certificates"][0]["disk"].is_null());
}
