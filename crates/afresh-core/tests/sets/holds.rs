//! Replacements that clients would probably refuse.

use std::time::{Duration, SystemTime};

use afresh_core::{Observation, Role, Spec};
use afresh_testkit::pki::{Pair, params};
use afresh_testkit::writers::{CERT, replace, replace_pair, write_pair};
use rcgen::date_time_ymd;

use crate::secret::*;
use crate::support::{CA, Observer, assert_says, leaf, listed, spec, valid};

fn doubtful() -> [(Pair, &'static str); 2] {
    [
        (MID.issue(), "tls.crt: no longer has the intermediate certificate CN=test intermediate"),
        (
            Pair::self_signed(params("localhost", &["localhost", "127.0.0.1"])),
            "tls.crt: holds a self-signed certificate in place of an issued one",
        ),
    ]
}

fn sound() -> Pair {
    MID.issue().with_chain(&[&MID])
}

#[test]
fn the_binary_holds_until_the_file_is_mended_and_the_library_warns() {
    for (pair, cause) in doubtful() {
        let mut secret = Secret::new(&files(&sound()), as_binary);
        assert_says(secret.renew(&pair).held(), cause);
        assert_says(secret.held(), ", or let it through with `afresh ctl accept`");
        secret.renew(&sound()).clean();

        let suspicion = Secret::new(&files(&sound()), as_library).renew(&pair).suspicion();
        assert_says(&suspicion, cause);
        assert!(!suspicion.contains("restart"), "{suspicion}");
    }
}

#[test]
fn accepting_lets_the_held_file_through_and_no_later_one() {
    for (pair, cause) in doubtful() {
        let mut secret = Secret::new(&files(&sound()), as_binary);
        secret.accept().clean();
        secret.renew(&pair).held();
        assert_eq!(leaf(&secret.accept().valid()), pair.der);
        assert_says(secret.suspicion(), cause);
        secret.renew(&sound()).valid();
        secret.renew(&pair).held();
    }
}

#[test]
fn an_emptied_ca_file_is_held_and_for_the_library_invalid() {
    let pair = sound();
    let with_ca = |ca| [files(&pair), vec![("ca.crt", ca)]].concat();
    let mut secret = Secret::new(&with_ca(&CA.pem), as_binary);
    assert_says(secret.publish(&with_ca("")).held(), "ca.crt: has become empty");
    secret.publish(&with_ca("junk")).invalid();
    Secret::new(&with_ca(&CA.pem), as_library).publish(&with_ca("")).invalid();

    let as_trust = |it: Spec| as_binary(spec([(it.inputs[0].path.join("ca.crt"), Role::Ca)]));
    Secret::new(&with_ca(&CA.pem), as_trust).publish(&with_ca("")).invalid();
}

#[test]
fn a_restart_accepts_what_was_held_and_nothing_later() {
    let dir = tempfile::tempdir().unwrap();
    write_pair(dir.path(), &sound());
    replace(&dir.path().join("ca.crt"), &CA.pem);
    let spec = Spec { is_staged: true, ..as_binary(listed(dir.path())) };
    let previous = Some(valid(&spec));
    let [(bare, cause), (own, later)] = doubtful();
    write_pair(dir.path(), &bare);
    replace(&dir.path().join("ca.crt"), "");

    let observer = Observer::new(Spec { previous, ..spec });
    let version = observer.valid();
    assert_eq!((leaf(&version), version.suspicions().len()), (&bare.der[..], 2));
    assert_says(&version.suspicions()[0], "ca.crt: has become empty");
    assert_says(&version.suspicions()[1], cause);
    replace_pair(dir.path(), &own);
    assert!(matches!(observer.objects(later), Observation::Invalid(it) if it.is_suspicion()));
}

#[test]
fn a_hold_ends_when_the_certificate_in_use_expires() {
    let mut short = params("localhost", &["localhost"]);
    let end = SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(3);
    short.not_after = date_time_ymd(1970, 1, 1) + end;
    let mut secret = Secret::new(&files(&MID.issue_with(short).with_chain(&[&MID])), as_binary);
    let end = secret.valid().pairs()[0].leaf().not_after;
    let [(bare, cause), _] = doubtful();
    // On a slow machine the certificate has expired by now.
    let version = match secret.renew(&bare).seen() {
        Observation::Valid(version) => version.clone(),
        _ => secret.observer.serves(&bare),
    };
    assert!(SystemTime::now() > end);
    assert_says(&version.suspicions()[0], cause);
}

#[test]
fn with_a_stage_a_held_pair_holds_up_no_other_nor_is_freed_by_its_expiry() {
    let (dir, first) = (tempfile::tempdir().unwrap(), sound());
    let mut expired = params("localhost", &[]);
    expired.not_after = date_time_ymd(2001, 1, 1);
    write_pair(&dir.path().join("a"), &first);
    write_pair(&dir.path().join("b"), &CA.issue_with(expired));
    let observer = Observer::started(Spec { is_staged: true, ..as_binary(listed(dir.path())) });
    replace_pair(&dir.path().join("a"), &MID.issue());
    observer.objects("no longer has the intermediate");

    let renewed = CA.issue();
    replace_pair(&dir.path().join("b"), &renewed);
    let version = observer.valid_where(|version| *version.pairs()[1].chain()[0] == renewed.der);
    assert_eq!(leaf(&version), first.der);
    let Some(Observation::Invalid(flaw)) = version.flaw() else { panic!("{version:?}") };
    assert!(flaw.is_suspicion() && flaw.path() == Some(&dir.path().join("a").join(CERT)));
}
