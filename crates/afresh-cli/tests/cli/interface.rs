//! What users were promised: the flags, and the state that earlier releases stored.

use std::fs;
use std::path::{Path, PathBuf};

use afresh_testkit::process::stdout_of;
use serde_json::Value;
use snapbox::{Data, assert_data_eq};

use crate::scene::Scene;

/// `SNAPSHOTS=overwrite` writes them anew. A flag may be added, and never changed or removed.
#[test]
#[cfg_attr(
    not(all(feature = "azure", feature = "kube")),
    ignore = "the snapshots are those of the default features"
)]
fn the_help_texts_are_those_on_record() {
    let scene = Scene::new();
    let (mut commands, mut compared) = (vec!["afresh".to_owned()], 0);
    while let Some(command) = commands.pop() {
        let help = stdout_of(&mut scene.shell(&format!("env -i PATH=\"$PATH\" {command} --help")));
        let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = list.map_while(|line| line.split_whitespace().next());
        commands.extend(names.filter(|&it| it != "help").map(|it| format!("{command} {it}")));
        let snapshot = fixture(&format!("help/{}.txt", command.replace(' ', "-")));
        assert_data_eq!(help, Data::read_from(&snapshot, None).raw());
        compared += 1;
    }
    assert_eq!(compared, fs::read_dir(fixture("help")).unwrap().count(), "a command is gone");
}

#[test]
fn the_man_page_and_the_completions_know_every_command() {
    let scene = Scene::new();
    for line in [
        "afresh man",
        "afresh completions bash",
        "afresh completions zsh",
        "afresh completions fish",
    ] {
        let text = stdout_of(&mut scene.shell(line)).replace("\\-", "-");
        for flag in ["overlap", "process-name", "json", "ready-file"] {
            assert!(text.contains(flag), "{line} lacks {flag}");
        }
    }
}

/// The record says that `app.conf` was delivered with the text "one".
#[test]
fn a_state_directory_of_format_1_opens() {
    for (content, reloads) in [("one", 0), ("two", 1)] {
        let scene = Scene::new();
        scene.write("app.conf", content);
        scene.write(
            "state/rules/default.json",
            fs::read(fixture("state-1/rules/default.json")).unwrap(),
        );
        // With no record, --catch-up would reload either way.
        let afresh = scene
            .start("afresh watch --file app.conf --state-dir state --catch-up --exec 'sh hook'");
        assert_eq!(scene.entries("hook").len(), reloads, "{}", afresh.output());
        assert!(!afresh.output().contains("WARN"), "{}", afresh.output());
    }
}

#[test]
fn a_hold_of_format_1_lasts_until_its_end() {
    let record = fs::read_to_string(fixture("state-1/rules/held.json")).unwrap();
    let expired = record.replace("4102444800", "946684800");
    for (record, state, story) in [(record, "pending", ""), (expired, "unverified", "hook")] {
        let scene = Scene::new();
        scene.write("app.conf", "");
        scene.write("state/rules/default.json", record);
        let _afresh =
            scene.spawn("afresh watch --file app.conf $QUICK --state-dir state --exec 'sh hook'");
        if story.is_empty() {
            scene.wait_for_problem("held", 0);
        }
        scene.wait_for_state(state);
        assert_eq!(scene.story(), story);
    }
}

/// The record is that of a kill in mid-restart, after an earlier restart had failed.
#[test]
fn an_unfinished_restart_of_format_1_is_finished() {
    let scene = Scene::new();
    scene.write("app.conf", "two");
    scene.write(
        "state/rules/default.json",
        fs::read(fixture("state-1/rules/restarting.json")).unwrap(),
    );
    let afresh = scene.start("afresh run --file app.conf --state-dir state -- sleep 600");
    let rule = scene.wait_for_status("the restart's end", |rule| !rule["last_action"].is_null());
    assert_eq!(
        (&rule["last_action"]["action"], &rule["last_action"]["result"]),
        (&"restart".into(), &"success".into())
    );
    assert_eq!(afresh.output().matches("started sleep").count(), 1);
}

/// The record has the forms of the files, and is of another pair.
#[test]
fn a_record_of_format_1_with_forms_opens() {
    let scene = Scene::new();
    let record = fs::read(fixture("state-1/rules/forms.json")).unwrap();
    scene.write("state/rules/default.json", record);
    let afresh = scene.start("afresh watch $PAIR --state-dir state --exec 'sh hook'");
    assert_eq!(scene.story(), "hook");
    assert!(!afresh.output().contains("WARN"), "{}", afresh.output());
}

/// A later release has to come to the same hashes, or it would act or doubt for no reason.
#[test]
fn a_directory_has_the_hashes_of_format_1() {
    let scene = Scene::new();
    scene.write("conf/a", "one");
    scene.write("conf/b", "two");
    drop(scene.start("afresh watch --file conf --state-dir state --exec true"));
    let [released, written] =
        [fixture("state-1/rules/listing.json"), scene.path("state/rules/default.json")]
            .map(|path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap());
    for hash in ["inputs", "delivered", "listing"] {
        assert!(released["sets"]["files"][hash].is_string());
        assert_eq!(written["sets"]["files"][hash], released["sets"]["files"][hash], "{hash}");
    }
}

/// The record says that `conf/a` and `conf/b` were loaded with "one" and "two", beside a certificate
/// that has expired.
#[test]
fn the_files_and_the_expiry_of_format_1_are_recognised() {
    let scene = Scene::new();
    scene.write("conf/a", "one");
    scene.write("conf/b", "three");
    scene.write("ca.crt", &scene.ca.pem);
    scene.write("state/rules/default.json", fs::read(fixture("state-1/rules/files.json")).unwrap());
    let _afresh =
        scene.spawn("afresh watch --file conf --ca ca.crt --state-dir state --exec false");
    scene.wait_for_state("stale");
    let rule = scene.wait_for_problem("expired", 1);
    let files = serde_json::json!([
        {"path": "ca.crt", "evidence": null},
        {"path": "conf/b", "evidence": null},
        {"path": "conf/a", "evidence": "assumed"},
    ]);
    assert_eq!(rule["files"], files);
}

/// Tests make their own keys, so this works the entry out in the place of a stored file.
#[test]
fn a_leaf_has_the_hash_of_format_1() {
    let scene = Scene::new();
    drop(scene.start("afresh watch $PAIR --state-dir state --verify tls://127.0.0.1:$PORT"));
    let hash = |bytes: &[u8]| afresh_core::Digest::of(bytes).expose_hex();
    let (cert, key) = (hash(scene.first.cert.as_bytes()), hash(scene.first.key.as_bytes()));
    let files = format!("tls/tls.crt\0{cert}tls/tls.key\0{key}");
    let record = fs::read(scene.path("state/rules/default.json")).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&record).unwrap()["sets"]["files"]["leaves"],
        serde_json::json!({ hash(&scene.first.der): hash(files.as_bytes()) })
    );
}

/// The stage has "one" as its good revision, and "two" in place, which it presumes to work. It has
/// taken "poison" back.
#[test]
fn a_stage_of_format_1_opens() {
    let scene = Scene::with_reader();
    let copy = format!("cp -a '{}' live && chown -hR $(id -u) live", fixture("stage-1").display());
    stdout_of(&mut scene.shell(&copy));
    scene.remove("conf/app");
    // The server fails on "two".
    scene.write("reader", scene.read("reader").replace("= poison", "= two"));
    let afresh = scene.spawn("afresh run -f conf --stage live -- sh reader live/app");
    scene.entry("ready", 1);
    assert_eq!(scene.entries("read"), ["two", "one"]);
    let rejected: Value = serde_json::from_str(&scene.read("live/..afresh/rejected.json")).unwrap();
    assert_eq!(rejected["rejected"][0]["blame"], "final");
    assert!(!afresh.output().contains("damaged"), "{}", afresh.output());
}

/// A later release has to come to the same hash, or it would try rejected files again.
#[test]
fn a_rejected_revision_has_the_hash_of_format_1() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let scene = Scene::with_reader();
    let _afresh = scene.start("afresh run -f conf $QUICK --stage live -- sh reader live/app");
    scene.write("conf/app", "poison");
    scene.wait_for_problem("rolled_back", 1);

    let hash = |bytes: &[u8]| afresh_core::Digest::of(bytes).expose_hex();
    let content = <sha2::Sha256 as sha2::Digest>::digest("poison");
    let path = scene.path("conf/app").canonicalize().unwrap();
    let mut all = Vec::from_iter(path.ancestors().map(|it| it.metadata().unwrap()));
    all.rotate_left(1);
    all.retain(|it| it.is_file() || it.permissions().mode() & 0o011 != 0o011);
    let numbers = all.iter().flat_map(|it| [it.mode() & 0o777, it.uid(), it.gid()]);
    let permissions = Vec::from_iter(numbers.flat_map(u32::to_le_bytes));
    let both = hash(&[b"conf/app\0", &content[..]].concat()) + &hash(&permissions);
    assert!(scene.read("live/..afresh/rejected.json").contains(&hash(both.as_bytes())));
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}
