//! The TLS probe compares the chain, and the CAs that the server asks clients for.

use afresh_testkit::pki::{Ca, Pair, authority_params};
use afresh_testkit::writers::replace_pair;

use crate::evidence::files;
use crate::puppet::PUPPET;
use crate::reads::{publish, start, with_ca};
use crate::scene::Scene;

#[test]
fn a_new_chain_around_the_same_leaf_is_proven_or_found_missing() {
    for (on_hangup, state) in [("reloads", "current"), ("swallows", "stale")] {
        let scene = Scene::bare();
        let issuer = scene.ca.intermediate("issuer");
        let pair = issuer.issue().with_chain(&[&issuer]);
        afresh_testkit::writers::write_pair(&scene.path("tls"), &pair);
        scene.write("chain", "");
        let _afresh = start(&scene, "--timeout 1s", on_hangup);
        let cross = Ca::new("other root").intermediate("cross");
        scene.write("tls/tls.crt", pair.cert + &cross.pem);
        scene.entry("HUP", 1);
        let rule = scene.wait_for_state(state);
        assert!(state == "current" || rule["reason"].to_string().contains("old chain"), "{rule}");
    }
}

#[test]
fn a_leaf_that_is_served_without_its_intermediate_is_not_current() {
    let scene = Scene::new();
    let issuer = scene.ca.intermediate("issuer");
    replace_pair(&scene.path("tls"), &issuer.issue().with_chain(&[&issuer]));
    let _afresh = scene.spawn(&format!(
        "afresh run $PAIR --verify tls://127.0.0.1:$PORT -- {PUPPET} server tls $PORT dies"
    ));
    scene.wait_for_status("the doubt", |rule| {
        rule["state"] == "unverified"
            && rule["reason"].to_string().contains("without the intermediates")
    });
}

#[test]
fn the_names_of_the_client_cas_prove_each_step_of_a_rotation() {
    let scene = with_ca(&[]);
    scene.write("clients", "tls/ca.crt");
    let _afresh = start(&scene, "", "reloads");
    let next = Ca::new("next").pem;
    for (round, bundle) in [scene.ca.pem.clone() + &next, next].iter().enumerate() {
        publish(&scene, &scene.first, bundle);
        scene.entry("HUP", round + 1);
        assert_eq!(files(&scene.wait_for_state("current"))[0], ("ca.crt", Some("probed")));
    }
}

#[test]
fn the_old_names_show_a_bundle_that_is_not_in_use() {
    let scene = with_ca(&[]);
    scene.write("clients", "tls/ca.crt");
    let _afresh = start(&scene, "--timeout 1s", "swallows");
    publish(&scene, &scene.first, &(scene.ca.pem.clone() + &Ca::new("next").pem));
    let reason = scene.wait_for_state("stale")["reason"].to_string();
    assert!(reason.contains("the CAs that tls/ca.crt had before"), "{reason}");
}

#[test]
fn a_new_ca_under_the_old_name_is_not_proven_by_that_name() {
    let scene = with_ca(&[]);
    scene.write("clients", "tls/ca.crt");
    let _afresh = start(&scene, "", "swallows");
    publish(&scene, &scene.first, &Ca::new("scene").pem);
    scene.entry("HUP", 1);
    crate::verify::wait_for_the_doubt(&scene);
}

#[test]
fn a_self_signed_certificate_that_calls_itself_a_ca_is_proven_without_its_key() {
    let scene = Scene::bare();
    let publish = || replace_pair(&scene.path("tls"), &Pair::self_signed(authority_params("own")));
    std::fs::create_dir(scene.path("tls")).unwrap();
    publish();
    let _afresh = scene.spawn(&format!(
        "afresh run -f tls/tls.crt $QUICK --signal HUP --ready notify \
         --verify tls://127.0.0.1:$PORT -- {PUPPET} server tls $PORT reloads"
    ));
    scene.wait_for_state("current");
    publish();
    scene.entry("HUP", 1);
    assert_eq!(files(&scene.wait_for_state("current")), [("tls.crt", Some("probed"))]);
}
