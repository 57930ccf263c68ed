//! `afresh watch --config`.

use std::fmt::Write;
use std::fs;
use std::os::unix::net::UnixDatagram;

use afresh_testkit::process::{Running, http_get};
use afresh_testkit::{PATIENCE, wait_until, writers};
use serde_json::Value;

use crate::scene::{AFRESH, Scene};

#[test]
fn a_hung_action_in_one_rule_delays_no_other() {
    let scene = Scene::new();
    let server = scene.server();
    let hang = |mark| format!("'touch {mark}; while [ -e config ]; do sleep 0.1; done'");
    // It takes connections, and never answers.
    let (_silent, port) = afresh_testkit::listener();
    let rules = [
        ("hung-command", format!("exec = {}", hang("executing"))),
        ("hung-validator", format!("exec = 'true'\nvalidate = {}", hang("validating"))),
        ("hung-request", format!("reload-url = 'http://127.0.0.1:{port}/'")),
        ("healthy", format!("process-name = '{}'\nsignal = 'HUP'", scene.name)),
    ];
    let config = rules.map(|(name, keys)| {
        format!("[[rule]]\nname = '{name}'\nfile = 'config'\ntimeout = '1h'\nmin-interval = '0'\n{keys}\n")
    });
    fs::write(scene.path("afresh.toml"), config.concat()).unwrap();
    let afresh = scene.afresh(&["watch", "--config=afresh.toml"]);

    scene.change("v1");
    wait_until("the hangs", || {
        scene.path("executing").exists() && scene.path("validating").exists()
    });
    for version in ["v2", "v3"] {
        scene.change(version);
        scene.wait_for_load(server.pid(), &format!("HUP {version}"));
    }
    let status: Value = serde_json::from_str(&http_get(afresh.port, "/status").unwrap()).unwrap();
    let rules = status["rules"].as_array().unwrap().iter();
    let hung = rules.filter(|rule| rule["name"] != "healthy" && rule["state"] == "pending");
    assert_eq!(hung.count(), 3, "{status}");
}

#[test]
fn a_thousand_rules_each_follow_their_own_file() {
    let scene = Scene::new();
    let server = scene.server();
    let mut config = String::new();
    fs::create_dir(scene.path("files")).unwrap();
    for number in 0..1000 {
        fs::write(scene.path(&format!("files/{number}")), "").unwrap();
        let name = match number % 2 {
            0 => scene.name.clone(),
            _ => format!("{}-absent-{number}", scene.name),
        };
        let exec = format!("echo {number} $AFRESH_PID >>done");
        writeln!(
            config,
            "[[rule]]\nfile = 'files/{number}'\nprocess-name = '{name}'\nexec = '{exec}'"
        )
        .unwrap();
    }
    fs::write(scene.path("afresh.toml"), config).unwrap();
    let _afresh = scene.afresh(&["watch", "--config=afresh.toml"]);

    let mut expected = String::new();
    for number in [0, 500, 998] {
        writers::replace(&scene.path(&format!("files/{number}")), "new");
        writeln!(expected, "{number} {}", server.pid()).unwrap();
        wait_until(&format!("rule {number} alone"), || scene.read("done") == expected);
    }
}

#[test]
fn paths_start_at_the_file_and_systemd_is_told_when_all_are_read() {
    let scene = Scene::new();
    let done = scene.path("done");
    let config = format!("[[rule]]\nfile = 'config'\nexec = 'touch {}'", done.display());
    fs::write(scene.path("afresh.toml"), config).unwrap();
    let systemd = UnixDatagram::bind(scene.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();

    let mut command = scene.command(AFRESH);
    command.current_dir("/").env("NOTIFY_SOCKET", scene.path("notify"));
    let _afresh =
        Running::start(command.args(["watch", "--config"]).arg(scene.path("afresh.toml")));
    wait_until("READY=1", || {
        let mut message = [0; 4096];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).lines().any(|line| line == "READY=1")
    });
    scene.change("v1");
    wait_until("the command", || done.exists());
}

#[test]
fn a_mistake_is_one_line_with_its_place_and_exit_code_2() {
    let scene = Scene::new();
    fs::write(scene.path("typo.toml"), "[[rule]]\nfile = 'config'\n\nsingal = 'HUP'\n").unwrap();
    fs::write(scene.path("aimless.toml"), "\n[[rule]]\nfile = 'config'\nsignal = 'HUP'\n").unwrap();
    fs::write(scene.path("latin1.toml"), b"[[rule]]\nfile = 'caf\xe9'\n").unwrap();
    fs::create_dir(scene.path("empty")).unwrap();
    for (file, expected) in [
        ("typo.toml", "typo.toml:4: unknown key `singal`; did you mean `signal`?"),
        ("aimless.toml", "aimless.toml:2: "),
        ("latin1.toml", "latin1.toml:2: this is not UTF-8"),
        ("missing.toml", "missing.toml: cannot read it"),
        (".", "./aimless.toml:2: "),
        ("empty", "empty: no *.toml file in it has a rule"),
        ("/dev/zero", "larger than 16 MiB"),
    ] {
        let (code, output) = scene.outcome(&["watch", "--config", file]);
        assert!(code == 2 && output.contains(expected), "{file}: {code}: {output}");
        assert_eq!(output.lines().count(), 1, "{output}");
    }
}

#[test]
fn the_documented_file_loads() {
    let scene = Scene::new();
    let example =
        afresh_testkit::docs::code_block("reference/config.md", "# The config file", "toml");
    fs::write(scene.path("afresh.toml"), &example).unwrap();
    let (code, output) = scene.outcome(&["watch", "--config=afresh.toml", "--dry-run"]);
    // Its programs and files are not here, which is exit code 1 at worst.
    assert_ne!(code, 2, "{output}");
    let names: Vec<_> = example.lines().filter_map(|line| line.strip_prefix("name = ")).collect();
    assert!(
        names.len() > 1 && names.iter().all(|name| output.contains(name.trim_matches('"'))),
        "{output}"
    );
}
