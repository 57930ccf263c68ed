//! The table, the JSON, the rules and the exit code.

use std::fs::File;
use std::io::Read;
use std::net::TcpListener;

use afresh_core::CertificateInfo;
use afresh_testkit::pki::{Pair, params};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rustix::pty::{self, OpenptFlags};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use crate::server::Manner::Tls;
use crate::server::Server;
use crate::{Scene, afresh, report, run, scan, scan_command};

const PAIR: &[&str] = &["--cert", "tls.crt", "--key", "tls.key"];

#[test]
fn a_server_is_current_and_after_a_renewal_stale() {
    let scene = Scene::new();
    let pair = scene.install("tls", scene.ca.issue());
    let server = scene.start("app", PAIR, Tls(vec![pair.clone()]));
    let mut row = json!({
        "pid": server.pid(), "process": "app", "container": false,
        "addresses": [format!("127.0.0.1:{}", server.port)],
        "subject": "CN=localhost", "names": ["localhost"],
        "fingerprint": CertificateInfo::from_der(&pair.der).unwrap().fingerprint,
        "not_after": "4096-01-01T00:00:00Z", "expired": false,
        "state": "current", "file": scene.path("tls.crt"), "reason": null,
    });
    assert_eq!(report(&[&server]), json!({"certificates": [row], "unseen": []}));
    let table = scan(&[&server], &[]);
    assert_eq!((table.code, &*table.stderr), (0, ""));

    scene.install("tls", scene.ca.issue());
    row["state"] = "stale".into();
    assert_eq!(report(&[&server])["certificates"], json!([row]));
    let table = scan(&[&server], &[]);
    assert!(table.stdout.ends_with(&format!("stale  {}\n", scene.path("tls.crt").display())));
    assert_eq!(table.code, 1);
}

#[test]
fn an_expired_certificate_fails_even_with_no_file() {
    let scene = Scene::new();
    let mut params = params("old", &["old.test"]);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let server = scene.start("app", &[], Tls(vec![scene.ca.issue_with(params)]));
    let table = scan(&[&server], &[]);
    for words in ["EXPIRED", "unknown", "lead to no config or certificate file"] {
        assert!(table.stdout.contains(words), "{}", table.stdout);
    }
    assert_eq!(table.code, 1);
    assert!(scan(&[&server], &["--rules"]).stderr.contains("there is no rule to print"));
}

#[test]
fn rules_have_unique_names_and_a_pid_file_only_if_it_is_right() {
    let scene = Scene::new();
    let pair = scene.install("tls", scene.ca.issue());
    let arguments = [PAIR, &["--pid-file", "app.pid"]].concat();
    let first = scene.start("app", &arguments, Tls(vec![pair.clone()]));
    let same_port = TcpListener::bind(("127.0.0.2", first.port)).unwrap();
    let servers =
        [first, Server::on(same_port, scene.directory.path(), "app", &arguments, Tls(vec![pair]))];
    scene.write("app.pid", servers[0].pid().to_string());
    let rules = scan(&servers.each_ref(), &["--rules"]).stdout;
    for line in [
        format!("pid-file = {:?}", scene.path("app.pid")),
        format!("pid = {}", servers[1].pid()),
        format!("verify = \"tls://127.0.0.2:{}\"", servers[1].port),
        format!("name = \"app-{}-2\"", servers[1].port),
    ] {
        assert_eq!(rules.lines().filter(|it| *it == line).count(), 1, "{line}\n{rules}");
    }
    assert!(rules.contains("# This rule only reports") && !rules.contains("preset"), "{rules}");
    assert!(scene.dry_run(&rules).contains("tls.key"));
}

#[test]
fn only_the_rule_of_a_stale_server_catches_up() {
    let scene = Scene::new();
    let pair = scene.install("tls", scene.ca.issue());
    let arguments = ["--certfile", "tls.crt", "--keyfile", "tls.key"];
    let server = scene.start("gunicorn", &arguments, Tls(vec![pair]));
    let rules = scan(&[&server], &["--rules"]).stdout;
    assert!(rules.contains("[[rule]]") && !rules.contains("catch-up"), "{rules}");
    scene.install("tls", scene.ca.issue());
    let rules = scan(&[&server], &["--rules"]).stdout;
    assert!(rules.contains("\ncatch-up = true\n"), "{rules}");
}

#[test]
fn a_server_that_a_reload_would_break_gets_no_rule() {
    let scene = Scene::new();
    let pair = scene.install("tls", scene.ca.issue());
    let arguments = ["--certfile", "tls.crt", "--keyfile", "tls.key"];
    let server = scene.start("gunicorn", &arguments, Tls(vec![pair]));
    assert!(scan(&[&server], &["--rules"]).stdout.contains("preset = \"gunicorn\""));
    scene.write("tls.key", scene.ca.issue().key);
    let rules = scan(&[&server], &["--rules"]).stdout;
    assert!(!rules.contains("[[rule]]") && rules.contains("no rule until"), "{rules}");
}

#[test]
fn a_keystore_opens_with_the_process_s_password_which_is_never_shown() {
    let scene = Scene::new();
    let pair = scene.ca.issue();
    scene.write("tls.p12", keystore(&pair, "hunter2"));
    scene.write("secret", "hunter2\n");
    scene.write("app.yml", "ssl:\n  key-store: tls.p12\n  password: hunter2\n  key: /hunter2");
    let start = |arguments| scene.start("app", arguments, Tls(vec![pair.clone()]));
    let servers = [
        start(&["--config", "app.yml"]),
        start(&["-Dkeystore=tls.p12", "-Dkeystore.password.file=secret"]),
        start(&["hunter2", "tls.p12"]),
    ];
    let outputs =
        [&[][..], &["--json"], &["--rules"]].map(|it| scan(&servers.each_ref(), it).stdout);
    assert!(outputs.iter().all(|it| !it.contains("hunter2")), "{outputs:#?}");
    let [table, _, rules] = outputs;
    assert_eq!(table.matches(" current ").count(), 2, "{table}");
    assert!(table.contains("no password that the process was given opens"), "{table}");
    assert!(rules.contains("\npassword-file = "), "{rules}");
    assert!(rules.contains("add `key` or `password-file`.\nfile = "), "{rules}");
    scene.dry_run(&rules);
}

#[test]
fn outside_text_is_escaped_in_each_form() {
    const ODD: &str = "\"\n\u{1b}[2J\u{7f}\u{202e}\\";
    let scene = Scene::new();
    let pair = scene.install(ODD, scene.ca.issue_with(params(ODD, &[])));
    let known = scene.start(&format!("a{ODD}"), &[&format!("{ODD}.crt")], Tls(vec![pair.clone()]));
    let unknown = scene.start(&format!("a{ODD}"), &[], Tls(vec![pair]));
    let outputs =
        [&[][..], &["--json"], &["--rules"]].map(|it| scan(&[&known, &unknown], it).stdout);
    for output in &outputs {
        assert!(!output.contains(['\u{1b}', '\u{7f}', '\u{202e}']), "{output:?}");
    }
    assert_eq!(outputs[0].lines().count(), 5, "{}", outputs[0]);
    let file = scene.path(&format!("{ODD}.crt"));
    assert_eq!(report(&[&known])["certificates"][0]["file"], json!(file));
    let config: toml::Table = toml::from_str(&outputs[2]).unwrap();
    assert_eq!(config["rule"][0]["file"].as_str(), file.to_str());
}

#[test]
fn progress_shows_on_a_terminal_and_is_wiped() {
    let scene = Scene::new();
    let server = scene.start("app", &[], Tls(vec![scene.ca.issue()]));
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).unwrap();
    pty::unlockpt(&master).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
    let table = run(scan_command(&[&server], &[]).env("TERM", "xterm").stderr(terminal)).stdout;
    let mut shown = Vec::new();
    // It ends with an error, once the other side is closed.
    let _ = File::from(master).read_to_end(&mut shown);
    assert!(
        shown.ends_with(b"\rscanning servers: 1 of 1\x1b[K\r\x1b[K"),
        "{}",
        shown.escape_ascii()
    );
    assert!(table.starts_with("PID"), "{table}");
}

#[test]
fn a_process_that_does_not_exist_is_an_error() {
    // Above the kernel's highest ID.
    let outcome = run(afresh().args(["scan", "--pid", "5000000"]));
    assert!(outcome.stderr.contains("there is no process 5000000"), "{}", outcome.stderr);
    assert_eq!(outcome.code, 1);
}

fn keystore(pair: &Pair, password: &str) -> Vec<u8> {
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
    let key = PrivateKey::from_der(key.secret_der()).unwrap();
    let chain = PrivateKeyChain::new("id", key, [Certificate::from_der(&pair.der).unwrap()]);
    let mut store = KeyStore::new();
    store.add_entry("server", KeyStoreEntry::PrivateKeyChain(chain));
    store.writer(password).write().unwrap()
}
