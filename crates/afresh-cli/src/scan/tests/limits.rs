//! Files that could mislead the scan, or make it hang.

use std::fs::File;
use std::os::unix::fs::symlink;

use proptest::prelude::proptest;
use rustix::fs::{CWD, Mode, mkfifoat};

use super::Fixture;

#[test]
fn links_and_dots_stay_inside_the_root() {
    let (fixture, outside) = (Fixture::new(), Fixture::new());
    outside.issue("/tls.pem");
    let escape = outside.path("/tls.pem");
    symlink(&escape, fixture.path("/absolute.pem")).unwrap();
    symlink(format!("../../../..{}", escape.display()), fixture.path("/relative.pem")).unwrap();
    symlink("loop.pem", fixture.path("/loop.pem")).unwrap();
    let line = format!("app /absolute.pem /relative.pem /loop.pem ../../../..{}", escape.display());
    assert_eq!(fixture.found(&line), "");

    fixture.issue(escape.to_str().unwrap());
    assert_eq!(fixture.found("app /absolute.pem"), "/absolute.pem");
    assert_eq!(fixture.found("app /relative.pem"), "/relative.pem");
}

#[test]
fn dots_behind_a_link_are_kept() {
    let fixture = Fixture::new();
    fixture.issue("/real/tls.pem");
    fixture.issue("/tls.pem");
    fixture.write("/real/conf/x", "");
    symlink("real/conf", fixture.path("/conf")).unwrap();
    assert_eq!(fixture.found("app /conf/../tls.pem"), "/conf/../tls.pem");
}

#[test]
fn a_fifo_is_not_opened_and_a_huge_config_is_reported() {
    let fixture = Fixture::new();
    fixture.issue("/tls.pem");
    mkfifoat(CWD, fixture.path("/fifo"), Mode::RWXU).unwrap();
    File::create(fixture.path("/huge")).unwrap().set_len(1 << 32).unwrap();
    let config = "include /fifo; ssl_certificate /fifo; include /huge; ssl_certificate /tls.pem;";
    fixture.write("/etc/nginx/nginx.conf", config);
    assert_eq!(fixture.found("nginx"), "/tls.pem");
    assert_eq!(fixture.files("nginx").gaps, ["cannot read /huge: file too large"]);
}

#[test]
fn includes_end_at_a_depth() {
    let fixture = Fixture::new();
    (0..50).for_each(|at| fixture.write(&format!("/{at}"), format!("include /{};", at + 1)));
    assert_eq!(
        fixture.files("nginx -c /0").gaps,
        ["its configs are too large, or nested too deeply"]
    );
}

proptest! {
    #[test]
    fn no_text_hides_the_certificate_of_an_argument(text in r#"([ \n"'`\\${}<>=;:,#/*\[é]|include |crt |cert){0,40}"#) {
        let fixture = Fixture::new();
        fixture.issue("/tls.pem");
        fixture.write("/a.conf", &text);
        for line in [
            "app /a.conf /tls.pem",
            "nginx -c /a.conf --ssl-certificate /tls.pem",
            "master -c /a.conf --smtpd-tls-cert-file /tls.pem",
            "httpd -f /a.conf --sslcertificatefile /tls.pem",
        ] {
            assert_eq!(fixture.found(line), "/tls.pem");
        }
    }
}
