//! Files that their names show to belong together, files that come and go, and sealed ones.

use std::fs;

use afresh_core::Observation;
use afresh_testkit::writers::{CERT, KEY, replace, replace_pair, write_pair};

use crate::secret::*;
use crate::support::{CA, Observer, assert_says, leaf, listed};

#[test]
fn namesakes_have_to_match() {
    let (pair, other) = (CA.issue(), CA.issue());
    for (cert, key) in [
        ("x.crt", "x.key"),
        ("x.crt", "x.crt.key"),
        ("a.test.pem", "a.test.pem.key"),
        ("x.pem", "x-key.pem"),
        ("x-cert.pem", "x-key.pem"),
        ("x_cert.pem", "x_key.pem"),
        ("x.cert.pem", "x.key.pem"),
        ("cert.pem", "key.pem"),
        ("cert.pem", "privkey.pem"),
        ("fullchain.pem", "privkey.pem"),
        ("certificate.crt", "private.key"),
    ] {
        let secret = Secret::new(&[(cert, &pair.cert), (key, &other.key)], as_binary);
        assert_says(secret.invalid(), &format!("{cert}: the certificate does not match"));
    }
}

#[test]
fn other_lone_files_need_not_match() {
    let (pair, other, bundle) = (CA.issue(), CA.issue(), CA.pem.clone() + &MID.pem);
    for (cert, content, key) in [
        ("mon.crt", &pair.cert, "monkey.pem"),
        ("a.crt", &pair.cert, "b.key"),
        ("ca.crt", &CA.pem, "key.pem"),
        ("chain.pem", &MID.pem, "privkey.pem"),
        ("chain.pem", &CA.pem, "privkey.pem"),
        ("cert.pem", &bundle, "key.pem"),
    ] {
        Secret::new(&[(cert, content), (key, &other.key)], as_binary).clean();
    }
}

#[test]
fn certbots_previous_links_neither_delay_a_renewal_nor_let_half_of_one_pass() {
    let (dir, old, new) = (tempfile::tempdir().unwrap(), MID.issue(), MID.issue());
    let put = |name: &str, content: &str| replace(&dir.path().join(name), content);
    let files = [
        ("cert.pem", old.cert.clone()),
        ("privkey.pem", old.key.clone()),
        ("chain.pem", MID.pem.clone()),
        ("fullchain.pem", old.cert.clone() + &MID.pem),
    ];
    files.iter().for_each(|(name, content)| put(name, content));
    let observer = Observer::started(as_binary(listed(dir.path())));
    files.iter().for_each(|(name, content)| put(&format!("previous_{name}"), content));
    observer.settle();

    put("cert.pem", &new.cert);
    put("privkey.pem", &new.key);
    observer.objects("fullchain.pem: the certificate does not match");
    put("fullchain.pem", &(new.cert.clone() + &MID.pem));
    let version = observer.valid();
    assert_eq!((leaf(&version), version.certificate_facts().len()), (&new.der[..], 2));
    for (name, _) in files {
        fs::remove_file(dir.path().join(format!("previous_{name}"))).unwrap();
        assert!(matches!(observer.settle().last(), Some(Observation::Valid(_))));
    }
}

#[test]
fn a_copy_that_came_and_went_is_not_waited_for() {
    let (dir, old, new) = (tempfile::tempdir().unwrap(), CA.issue(), CA.issue());
    write_pair(dir.path(), &old);
    let observer = Observer::started(listed(dir.path()));
    write_pair(&dir.path().join("saved"), &old);
    observer.settle();
    replace_pair(dir.path(), &new);
    observer.settle();
    for name in [KEY, CERT] {
        fs::remove_file(dir.path().join("saved").join(name)).unwrap();
    }
    let Some(Observation::Valid(version)) = observer.settle().pop() else { panic!() };
    assert_eq!((leaf(&version), version.files().len()), (&new.der[..], 2));
}

#[test]
fn what_could_not_be_opened_may_not_become_empty_foreign_or_cut() {
    let sealed = || {
        let pair = CA.issue();
        let header = "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,";
        let header = format!("{header}{}\n\n{}\n", "0".repeat(32), "A".repeat(64));
        let key = format!("-----BEGIN EC PRIVATE {header}-----END EC PRIVATE KEY-----\n");
        (pair.cert.clone() + &key, pair)
    };
    let mut secret = Secret::new(&[("both.pem", &sealed().0)], as_binary);
    assert_says(secret.warning(), "is not checked");
    let (whole, pair) = sealed();
    for broken in ["", "junk", &whole[..whole.len() - 40], &pair.cert] {
        assert_says(secret.publish(&[("both.pem", broken)]).invalid(), "both.pem: ");
    }
    assert_says(secret.publish(&[("both.pem", &whole)]).warning(), "is not checked");
    secret.publish(&[("both.pem", &(pair.cert + &pair.key))]).clean();
}
