//! Wildcards in `--file`. The core tests the matching.

use crate::scene::{Scene, give_it_a_chance};

#[test]
fn a_new_match_is_a_change_and_another_file_is_none() {
    let scene = Scene::new();
    scene.write("a.conf", "one");
    // The state directory and the journal are beside the matches.
    let _afresh = scene.start("afresh watch -f '*.conf' $QUICK --exec 'sh hook' --state-dir state");
    scene.write("a.log", "one");
    give_it_a_chance();
    assert_eq!(scene.story(), "");
    scene.write("b.conf", "one");
    scene.entry("hook", 1);
    let (code, output) = scene.finish("afresh watch -f '**/*.json' --state-dir state");
    assert!(code == Some(2) && output.contains("is inside the watched **/*.json"), "{output}");
}

#[test]
fn a_stage_has_the_matches_by_their_paths_below_the_first_wildcard() {
    let scene = Scene::new();
    for name in ["sites/a/site.conf", "sites/a/access.log", "sites/b/site.conf"] {
        scene.write(name, name);
    }
    let line = "afresh watch -f 'sites/*/site.conf' --stage live $QUICK --exec 'sh hook'";
    let afresh = scene.start(line);
    scene.wait_for_file("live/b/site.conf", "sites/b/site.conf");
    assert!(scene.path("live/a/site.conf").exists() && !scene.path("live/a/access.log").exists());
    scene.wait_for_confidence("presumed");
    let reloads = scene.entries("hook").len();
    drop(afresh);

    let _afresh = scene.start(line);
    scene.write("sites/c/site.conf", "new");
    scene.wait_for_file("live/c/site.conf", "new");
    scene.entry("hook", reloads + 1);
    assert_eq!(scene.entries("hook").len(), reloads + 1);
}
