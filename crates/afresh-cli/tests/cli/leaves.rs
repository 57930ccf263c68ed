//! A served leaf vouches only for the files that it came with.

use afresh_testkit::pki::params;
use afresh_testkit::process::Signal;
use afresh_testkit::writers;

use crate::scene::Scene;
use crate::verify::{DIRECTORY, FAILING, assert_retries, start_server, wait_for_the_doubt};

#[test]
fn a_matching_leaf_says_nothing_about_the_chain_of_a_lone_certificate() {
    let scene = Scene::new();
    let _server = start_server(&scene, "dies");
    let _afresh = scene.start(&format!("{FAILING} --file tls/tls.crt"));
    scene.wait_for_state("current");
    scene.write("tls/tls.crt", format!("{}{}", scene.first.cert, scene.ca.pem));
    assert_retries(&scene);
}

#[test]
fn a_return_to_the_served_leaf_says_nothing_about_its_new_chain() {
    let scene = Scene::new();
    let _server = start_server(&scene, "dies");
    let _afresh = scene.start(&format!("{FAILING} $PAIR"));
    scene.rotate();
    scene.wait_for_state("stale");
    return_with_a_chain(&scene);
    assert_retries(&scene);
}

#[test]
fn a_matching_leaf_says_nothing_about_its_new_chain_when_afresh_starts_again() {
    for while_down in [false, true] {
        let scene = Scene::new();
        let server = start_server(&scene, "dies");
        let line = format!("{DIRECTORY} --pid {}", server.pid());
        let mut afresh = Some(scene.spawn(&line));
        scene.wait_for_state("current");
        if while_down {
            drop(afresh.take());
        }
        scene.write_later("tls/tls.crt", format!("{}{}", scene.ca.pem, scene.first.cert));
        for _ in 0..2 {
            let _afresh = afresh.take().unwrap_or_else(|| scene.spawn(&line));
            scene.entry("hook", 1);
            wait_for_the_doubt(&scene);
        }
    }
}

#[test]
fn a_return_to_the_served_leaf_says_nothing_about_its_new_chain_when_afresh_starts_again() {
    let scene = Scene::new();
    let _server = start_server(&scene, "dies");
    let line = format!("{FAILING} $PAIR --state-dir state");
    let afresh = scene.start(&line);
    scene.rotate();
    scene.wait_for_state("stale");
    drop(afresh);

    let _afresh = scene.spawn(&line);
    scene.wait_for_state("stale");
    scene.write("mended", "");
    return_with_a_chain(&scene);
    wait_for_the_doubt(&scene);
}

#[test]
fn a_reload_that_no_probe_has_answered_does_not_show_that_the_old_leaf_is_gone() {
    let scene = Scene::new();
    let server = start_server(&scene, "dies");
    let _afresh = scene.spawn(&format!("afresh watch {PROBED}"));
    scene.wait_for_state("current");

    server.signal(Signal::STOP);
    scene.wait_for_hook(&scene.rotate());
    scene.wait_for_status("the reload to end", |rule| rule["last_action"].is_object());
    return_with_a_chain(&scene);
    scene.entry("hook", 2);
    server.signal(Signal::CONT);
    wait_for_the_doubt(&scene);
}

#[test]
fn a_leaf_that_was_served_before_it_was_read_says_nothing_about_its_chain() {
    for (name, first_answer) in [("localhost", "another certificate"), ("other", "no version of")] {
        let scene = Scene::new();
        let _server = start_server(&scene, "dies");
        writers::replace_pair(&scene.path("tls"), &scene.ca.issue_with(params(name, &[name])));
        let _afresh = scene.spawn(&format!("afresh watch {PROBED} --timeout 1s"));
        scene.wait_for_status("the first answer", |rule| {
            rule["reason"].to_string().contains(first_answer)
        });
        return_with_a_chain(&scene);
        wait_for_the_doubt(&scene);
    }
}

#[test]
fn a_leaf_that_the_target_was_seen_to_give_up_vouches_for_a_new_chain() {
    let scene = Scene::new();
    let _afresh = crate::verify::start(&scene, "--signal HUP", "reloads");
    scene.wait_until_served(&scene.rotate());
    scene.wait_for_state("current");
    return_with_a_chain(&scene);
    scene.wait_until_served(&scene.first);
    scene.wait_for_state("current");
}

const PROBED: &str = "$QUICK $PAIR --exec 'sh hook' --verify tls://127.0.0.1:$PORT";

fn return_with_a_chain(scene: &Scene) {
    scene.write("tls/tls.key", &scene.first.key);
    scene.write("tls/tls.crt", format!("{}{}", scene.first.cert, scene.ca.pem));
}
