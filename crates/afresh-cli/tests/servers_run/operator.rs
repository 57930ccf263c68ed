//! The webhook recipe with curl, and the control socket against another user.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;

use afresh_testkit::docs::code_block;
use afresh_testkit::{listener, wait_for};
use serde_json::Value;

use crate::scene::Scene;

#[test]
#[ignore = "needs curl"]
fn the_recipe_posts_to_a_webhook_and_tries_again_if_that_is_down() {
    let scene = Scene::new();
    scene.write("afresh.toml", "[[rule]]\nname = 'web'\nfile = 'tls'\n");
    let (webhook, port) = listener();
    webhook.set_nonblocking(true).unwrap();
    scene.write(
        "webhook",
        format!("url = \"http://127.0.0.1:{port}/secret-path\"\nnoproxy = \"*\"\n"),
    );
    let line = code_block("guides/operate.md", "## Get alerts", "sh").replace("/etc/afresh/", "");
    let afresh = scene.start(&line);
    scene.write("tls/tls.key", "garbage");
    for status in ["503 Busy", "200 OK"] {
        let mut request = BufReader::new(wait_for("a request", || webhook.accept().ok()).0);
        let head = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(head).join("\n").to_lowercase();
        assert!(
            head.starts_with("post /secret-path ")
                && head.contains("content-type: application/json"),
            "{head}"
        );
        let mut body = String::new();
        request.read_line(&mut body).unwrap();
        let alert: Value = serde_json::from_str(&body).unwrap();
        assert!(
            alert["event"] == "begin" && alert["text"].as_str().unwrap().contains("web: invalid: "),
            "{alert}"
        );
        write!(request.get_mut(), "HTTP/1.0 {status}\r\nContent-Length: 0\r\n\r\n").unwrap();
    }
    assert!(!afresh.output().contains("secret-path"));
}

#[test]
#[ignore = "needs root"]
fn another_user_cannot_use_the_socket_even_if_its_modes_are_opened() {
    let scene = Scene::new();
    let _afresh = scene.start("afresh watch $PAIR --exec 'sh hook' --state-dir state");
    // The build directory may be closed to others.
    fs::copy(env!("CARGO_BIN_EXE_afresh"), scene.path("copy")).unwrap();
    for (opened, cause) in [
        (["", "state"], "run this as the user"),
        (["state/control", "state/control/socket"], "refused this user"),
    ] {
        for name in opened {
            fs::set_permissions(scene.path(name), fs::Permissions::from_mode(0o777)).unwrap();
        }
        let (code, output) = scene.finish("setpriv --reuid 65534 --regid 65534 --clear-groups ./copy ctl reload --state-dir state");
        assert!(code == Some(1) && output.contains(cause), "{output}");
    }
    assert_eq!(scene.story(), "");
}
