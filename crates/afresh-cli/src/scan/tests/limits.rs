//! Files that could mislead the scan, or make it hang.

use std::fs::File;
use std::os::unix::fs::symlink;

use proptest::prelude::proptest;
use rustix::fs::{CWD, Mode, mkfifoat};

use super::Scene;

#[test]
fn links_and_dots_stay_inside_the_root() {
    let (scene, outside) = (Scene::new(), Scene::new());
    outside.issue("/tls.pem");
    let escape = outside.path("/tls.pem");
    symlink(&escape, scene.path("/absolute.pem")).unwrap();
    symlink(format!("../../../..{}", escape.display()), scene.path("/relative.pem")).unwrap();
    symlink("loop.pem", scene.path("/loop.pem")).unwrap();
    let line = format!("app /absolute.pem /relative.pem /loop.pem ../../../..{}", escape.display());
    assert_eq!(scene.found(&line), "");

    scene.issue(escape.to_str().unwrap());
    assert_eq!(scene.found("app /absolute.pem"), "/absolute.pem");
    assert_eq!(scene.found("app /relative.pem"), "/relative.pem");
}

#[test]
fn dots_behind_a_link_are_kept() {
    let scene = Scene::new();
    scene.issue("/real/tls.pem");
    scene.issue("/tls.pem");
    scene.write("/real/conf/x", "");
    symlink("real/conf", scene.path("/conf")).unwrap();
    assert_eq!(scene.found("app /conf/../tls.pem"), "/conf/../tls.pem");
}

#[test]
fn a_fifo_is_not_opened_and_a_huge_config_is_reported() {
    let scene = Scene::new();
    scene.issue("/tls.pem");
    mkfifoat(CWD, scene.path("/fifo"), Mode::RWXU).unwrap();
    File::create(scene.path("/huge")).unwrap().set_len(1 << 32).unwrap();
    let config = "include /fifo; ssl_certificate /fifo; include /huge; ssl_certificate /tls.pem;";
    scene.write("/etc/nginx/nginx.conf", config);
    assert_eq!(scene.found("nginx"), "/tls.pem");
    assert_eq!(scene.files("nginx").gaps, ["cannot read /huge: file too large"]);
}

#[test]
fn includes_end_at_a_depth() {
    let scene = Scene::new();
    (0..50).for_each(|at| scene.write(&format!("/{at}"), format!("include /{};", at + 1)));
    assert_eq!(
        scene.files("nginx -c /0").gaps,
        ["its configs are too large, or nested too deeply"]
    );
}

proptest! {
    #[test]
    fn no_text_hides_the_certificate_of_an_argument(text in r#"([ \n"'`\\${}<>=;:,#/*\[é]|include |crt |cert){0,40}"#) {
        let scene = Scene::new();
        scene.issue("/tls.pem");
        scene.write("/a.conf", &text);
        for line in [
            "app /a.conf /tls.pem",
            "nginx -c /a.conf --ssl-certificate /tls.pem",
            "master -c /a.conf --smtpd-tls-cert-file /tls.pem",
            "httpd -f /a.conf --sslcertificatefile /tls.pem",
        ] {
            assert_eq!(scene.found(line), "/tls.pem");
        }
    }
}
