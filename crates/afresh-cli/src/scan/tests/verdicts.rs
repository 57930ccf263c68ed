//! A renewal, and all that only looks like one.

use std::time::{Duration, SystemTime};

use afresh_core::Leaf;
use afresh_testkit::pki::{Ca, Pair, params};
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};

use super::Fixture;
use crate::scan::rules::hazard;
use crate::scan::verdict::{Verdict, judge};

/// The verdict on the first certificate of `served`.
fn verdict(fixture: &Fixture, line: &str, served: &[&Pair]) -> String {
    let leaves = Vec::from_iter(served.iter().map(|it| Leaf::from_der(&it.der).unwrap()));
    match judge(&leaves[0], &Vec::from_iter(&leaves), &fixture.files(line), SystemTime::now()) {
        Verdict::Current(file) => format!("current {}", file.path.display()),
        Verdict::Stale(file) => format!("stale {}", file.path.display()),
        Verdict::Unknown(reason) => reason,
    }
}

fn issue(ca: &Ca, change: impl FnOnce(&mut CertificateParams)) -> Pair {
    let mut params = params("localhost", &["localhost", "127.0.0.1"]);
    change(&mut params);
    ca.issue_with(params)
}

#[test]
fn one_holder_is_current_and_one_renewal_is_stale() {
    let fixture = Fixture::new();
    let served = fixture.issue("/a");
    std::fs::hard_link(fixture.path("/a"), fixture.path("/same")).unwrap();
    assert_eq!(verdict(&fixture, "app /a /same", &[&served]), "current /a");
    let wider = fixture.ca.issue_with(params("new", &["new.test", "LOCALHOST", "127.0.0.1"]));
    fixture.write("/a", wider.cert);
    assert_eq!(verdict(&fixture, "app /a", &[&served]), "stale /a");
}

#[test]
fn several_candidates_name_no_file() {
    let fixture = Fixture::new();
    let (served, other) = (fixture.issue("/a"), fixture.issue("/b"));
    fixture.write("/copy", &served.cert);
    assert_eq!(verdict(&fixture, "app /a /copy", &[&served]), "several files hold it: /a, /copy");
    assert_eq!(verdict(&fixture, "app /a /b", &[&served]), "/a holds it, but /b holds a renewal");
    assert_eq!(verdict(&fixture, "app /a /b", &[&served, &other]), "current /a");

    fixture.issue("/a");
    assert_eq!(verdict(&fixture, "app /a /b", &[&served, &other]), "stale /a");
    assert!(verdict(&fixture, "app /a /b", &[&served]).starts_with("several files could be"));
    assert!(verdict(&fixture, "app /a", &[&served, &other]).contains("another certificate"));
}

#[test]
fn a_look_alike_is_no_renewal() {
    let mut fixture = Fixture::new();
    let (ca, served) = (&fixture.ca, fixture.ca.issue());
    let for_clients = vec![ExtendedKeyUsagePurpose::ClientAuth];
    for (pair, reason) in [
        (issue(ca, |it| it.not_before = date_time_ymd(1974, 1, 1)), "is older"),
        (issue(ca, |it| it.not_before = date_time_ymd(4000, 1, 1)), "not valid now"),
        (issue(ca, |it| it.extended_key_usages = for_clients), "no config or certificate file"),
        (issue(ca, |it| it.subject_alt_names.truncate(1)), "no file that it names"),
        (Ca::new("other").issue(), "another issuer"),
    ] {
        fixture.write("/a", pair.cert);
        let verdict = verdict(&fixture, "app /a", &[&served]);
        assert!(verdict.contains(reason), "{reason}: {verdict}");
    }
    // A known setting leaves no doubt that the server has moved to another CA.
    assert_eq!(verdict(&fixture, "gunicorn --certfile /a", &[&served]), "stale /a");

    fixture.started = SystemTime::now() + Duration::from_secs(1);
    assert!(verdict(&fixture, "gunicorn --certfile /a", &[&served]).contains("has not changed"));
}

#[test]
fn half_a_rotation_does_not_call_for_a_reload() {
    let fixture = Fixture::new();
    let (served, next) = (fixture.ca.issue(), fixture.ca.issue());
    fixture.write("/a", &next.cert);
    fixture.write("/key", &served.key);
    assert!(verdict(&fixture, "app /a /key", &[&served]).contains("its key does not match"));
    fixture.write("/key", &next.key);
    assert_eq!(verdict(&fixture, "app /a /key", &[&served]), "stale /a");
}

#[test]
fn of_two_types_of_key_each_has_its_own_renewal() {
    let fixture = Fixture::new();
    let edwards = || {
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let params = params("localhost", &["localhost", "127.0.0.1"]);
        let cert = params.signed_by(&key, &fixture.ca.issuer).unwrap();
        Pair { cert: cert.pem(), key: key.serialize_pem(), der: cert.der().to_vec() }
    };
    let (ecdsa, other) = (fixture.ca.issue(), edwards());
    fixture.issue("/ecdsa");
    fixture.write("/other", edwards().cert);
    assert_eq!(verdict(&fixture, "app /ecdsa /other", &[&ecdsa, &other]), "stale /ecdsa");
    assert_eq!(verdict(&fixture, "app /ecdsa /other", &[&other, &ecdsa]), "stale /other");
}

#[test]
fn there_is_no_rule_while_any_pair_lacks_a_half() {
    let fixture = Fixture::new();
    let site = |name| format!("ssl_certificate /{name}.crt; ssl_certificate_key /{name}.key;");
    fixture.write("/etc/nginx/nginx.conf", site("a") + &site("b"));
    let (a, b) = (fixture.ca.issue(), fixture.ca.issue());
    fixture.write("/a.crt", &a.cert);
    fixture.write("/a.key", &a.key);
    let hazard = || hazard(&fixture.files("nginx"), &[], SystemTime::now());
    // The first has no key file yet.
    for (cert, key) in [(&*b.cert, None), (&b.cert, Some(&a.key)), (&b.key, Some(&b.key))] {
        fixture.write("/b.crt", cert);
        key.inspect(|key| fixture.write("/b.key", key));
        assert_eq!(hazard().unwrap(), "/b.crt is part of a matching pair of files");
    }
    fixture.write("/b.crt", &b.cert);
    assert_eq!(hazard(), None);
    fixture.write("/a.key", &b.key);
    fixture.write("/b.key", &a.key);
    assert_eq!(hazard().unwrap(), "/a.crt is part of a matching pair of files");
}

#[test]
fn there_is_no_rule_while_a_reload_would_load_a_bad_file() {
    let fixture = Fixture::new();
    let config = "ssl_certificate /a.crt; ssl_certificate_key /a.key; ssl_certificate /b.pem;";
    fixture.write("/etc/nginx/nginx.conf", config);
    let hazard = |served: &[&Leaf]| hazard(&fixture.files("nginx"), served, SystemTime::now());
    let pair = fixture.ca.issue();
    fixture.write("/a.crt", &pair.cert);
    fixture.issue("/b.pem");
    for damaged in ["", &pair.key[..100]] {
        fixture.write("/a.key", damaged);
        assert_eq!(hazard(&[]).unwrap(), "/a.crt and its key match");
    }
    fixture.write("/a.key", &pair.key);
    assert_eq!(hazard(&[]), None);

    let expired = issue(&fixture.ca, |it| it.not_after = date_time_ymd(2001, 1, 1));
    fixture.write("/b.pem", expired.cert + &expired.key);
    assert_eq!(hazard(&[]).unwrap(), "/b.pem holds a certificate that is valid now");
    // A reload makes nothing worse if that is served already.
    assert_eq!(hazard(&[&Leaf::from_der(&expired.der).unwrap()]), None);
}
