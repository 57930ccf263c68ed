//! Bad input gets one clear line that names the flag or the file, and starts nothing.

use crate::scene::Scene;

#[test]
fn a_window_that_cannot_be_meant_is_a_usage_error() {
    let scene = Scene::new();
    for (line, remedy) in [
        ("afresh watch $PAIR --exec true --window Sat", "--window is for restarts"),
        (
            "env TZ=Europe/Berln afresh run $PAIR --window Sat -- true",
            "the time zone in TZ is not known",
        ),
    ] {
        let (code, output) = scene.finish(line);
        assert!(code == Some(2) && output.contains(remedy), "{line}: {output}");
    }
}

#[test]
fn a_wrong_command_line_is_a_usage_error_that_names_the_flag() {
    let scene = Scene::new();
    for (arguments, named) in [
        ("run $PAIR", "no command"),
        ("run -- sh app", "--file"),
        ("watch --exec true", "--file"),
        ("run $PAIR --signal HANGUP -- sh app", "--signal"),
        ("run $PAIR --signal KILL -- sh app", "--signal"),
        ("run $PAIR --settle 5 -- sh app", "--settle"),
        ("run $PAIR --poll 0s -- sh app", "--poll"),
        ("run $PAIR --grace 99999999999999999999h -- sh app", "--grace"),
        ("run $PAIR --exec '' -- sh app", "--exec"),
        ("run $PAIR --reload-url localhost -- sh app", "--reload-url"),
        ("run $PAIR --verify 127.0.0.1:443 -- sh app", "--verify"),
        ("run $PAIR --ready soon -- sh app", "--ready"),
        ("run $PAIR --listen nowhere -- sh app", "--listen"),
        ("run $PAIR --overlap -- sh app", "--ready"),
        ("run $PAIR --overlap --ready tcp://127.0.0.1:$PORT -- sh app", "--overlap"),
        ("run $PAIR --listen 127.0.0.1:$PORT --ready tcp://127.0.0.1:$PORT -- sh app", "--listen"),
        ("run $PAIR --exit --overlap --ready notify -- sh app", "--exit"),
        ("run $PAIR --singal HUP -- sh app", "--signal"),
        ("watch $PAIR --signal HUP", "--pid"),
        ("watch $PAIR --restart", "--pid"),
        ("watch $PAIR --exit", "--exit"),
        ("watch --file ''", "--file"),
        ("watch --file . --state-dir state", "--state-dir"),
        ("drill -- sh app", "{port}"),
        ("drill token", "COMMAND"),
    ] {
        let (code, output) = scene.finish(&format!("afresh {arguments}"));
        assert_eq!(code, Some(2), "{arguments}: {output}");
        assert!(output.contains(named) && output.lines().count() == 1, "{arguments}: {output}");
    }
    assert_eq!(scene.story(), "");
}

#[test]
fn what_waiting_cannot_mend_is_refused_at_once() {
    let scene = Scene::new();
    let (_taken, port) = afresh_testkit::listener();
    assert!(
        scene
            .shell("mkfifo pipe; truncate -s 17M huge; ln -s loop loop")
            .status()
            .unwrap()
            .success()
    );
    for (flags, named, cause) in [
        ("--file pipe", "pipe", "FIFO"),
        ("--file /dev/zero", "/dev/zero", "device"),
        ("--ca huge", "huge", "16 MiB"),
        ("--file loop", "loop", "link"),
        (&format!("$PAIR --listen 127.0.0.1:{port}"), "--listen", "in use"),
        (&format!("$PAIR --status-addr 127.0.0.1:{port}"), "--status-addr", "in use"),
    ] {
        refuses(&scene, flags, named, cause);
    }
}

#[test]
fn unusable_material_is_named_with_its_cause() {
    let scene = Scene::new();
    scene.write("other.key", scene.ca.issue().key);
    scene.write("empty", "");
    scene.write("half.crt", format!("{}{}", scene.ca.pem, &scene.first.cert[..200]));
    for (flags, named, cause) in [
        ("--cert tls/tls.crt --key other.key", ".key", "match"),
        ("--cert tls/tls.key --key tls/tls.crt", "tls/tls.", "no "),
        ("--ca empty", "empty", "empty"),
        ("--ca half.crt", "half.crt", "cut"),
        ("--token-file empty", "empty", "empty"),
        ("--cert tls --key tls/tls.key", "tls", "directory"),
    ] {
        refuses(&scene, &format!("{flags} --start-timeout 0s"), named, cause);
    }
}

#[track_caller]
fn refuses(scene: &Scene, flags: &str, named: &str, cause: &str) {
    let (code, output) = scene.finish(&format!("afresh run {flags} -- sh app"));
    assert_eq!(code, Some(1), "{flags}: {output}");
    let last = output.lines().last().unwrap();
    assert!(last.contains(named) && last.contains(cause), "{flags}: {output}");
    assert!(last.contains("; "), "no remedy for {flags}: {output}");
    assert_eq!(scene.story(), "");
}

#[test]
fn a_dry_run_finds_what_a_start_would_not_survive_or_could_not_use() {
    let scene = Scene::new();
    for (arguments, named) in [
        ("--file app --verify tls://127.0.0.1:$PORT", "no certificate"),
        ("$PAIR --state-dir app", "not a directory"),
        ("$PAIR --kube-events", "--kube-events"),
    ] {
        let (code, output) =
            scene.finish(&format!("env KUBECONFIG=missing afresh watch {arguments} --dry-run"));
        assert!(code == Some(1) && output.contains(named), "{arguments}: {output}");
    }
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let variables = "AFRESH_STATUS_ADDR= AFRESH_STATE_DIR= AFRESH_KUBE_EVENTS= AFRESH_LOG_FORMAT=";
    let (code, output) = Scene::new().finish(&format!("env {variables} afresh run $PAIR -- true"));
    assert_eq!(code, Some(0), "{output}");
}

#[test]
fn files_that_only_look_like_tls_material_are_opaque() {
    let scene = Scene::new();
    scene.write("d/sa.key", serde_json::json!({"private_key": scene.first.key}).to_string());
    scene.write("d/app.conf", "  marker \"-----BEGIN CERTIFICATE-----\";\n");
    scene.write("d/licence.key", "-----BEGIN LICENSE KEY-----\nabc\n");
    let (code, output) = scene.finish("afresh watch --file d --dry-run");
    assert!(code == Some(0) && output.contains("3 valid files"), "{output}");
}
