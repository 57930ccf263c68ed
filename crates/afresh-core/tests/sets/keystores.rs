//! Java's keystores, several passwords, and what counts as a change of a keystore.

use std::fs;
use std::path::Path;

use afresh_core::{Digest, Material, Observation, Role, Spec};
use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::writers::replace;
use p12_keystore::EncryptionAlgorithm::{
    PbeWithHmacSha256AndAes256, PbeWithShaAnd3KeyTripleDesCbc,
};
use sha1::{Digest as _, Sha1};

use crate::encodings::{der, key_der};
use crate::material::archive;
use crate::support::*;

#[test]
fn a_jks_key_may_have_another_password_than_its_store() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), CA.issue());
    let store = jks("outer", &[trusted("a", &Ca::new("other").der), key("b", &pair, "inner")]);
    for role in [Role::Cert, Role::File] {
        let version = valid(&set(dir.path(), &store, role, &["inner", "unused", "outer"]));
        assert!(leaf(&version) == pair.der && version.pairs()[0].chain()[1][..] == CA.der);
    }
    for (passwords, cause) in [
        (&[][..], "give its password"),
        (&["outer"], "wrong password"),
        (&["inner"], "wrong password"),
    ] {
        assert_says(invalid(&set(dir.path(), &store, Role::Cert, passwords)), cause);
        assert_says(&valid(&set(dir.path(), &store, Role::File, passwords)).warnings()[0], cause);
    }
}

#[test]
fn a_trust_store_is_read_with_no_password_and_checked_with_one() {
    let dir = tempfile::tempdir().unwrap();
    let [mut store, usual] = ["secret", "changeit"].map(|it| jks(it, &[trusted("ca", &CA.der)]));
    for (store, passwords) in [(&store, &[][..]), (&store, &["secret"]), (&usual, &["other"])] {
        assert_eq!(
            valid(&set(dir.path(), store, Role::Ca, passwords)).authorities()[0][..],
            CA.der
        );
    }
    // In the certificate's signature, where only the hash shows it.
    let at = store.len() - 21;
    store[at] ^= 1;
    assert_says(invalid(&set(dir.path(), &store, Role::Ca, &["secret"])), "or damaged");
}

#[test]
fn a_cut_or_damaged_jks_is_invalid_with_no_password() {
    let dir = tempfile::tempdir().unwrap();
    let store = jks("secret", &[key("a", &CA.issue(), "secret"), trusted("b", &CA.der)]);
    assert_every_cut_is_damage(&store, 4);
    let changed = |at: usize, byte: u8| [&store[..at], &[byte], &store[at + 1..]].concat();
    let hole = [&store[..store.len() - 300], &[0; 280], &store[store.len() - 20..]].concat();
    // Too few entries, too many, far too many, and one of an unknown kind.
    for broken in [changed(11, 1), changed(11, 3), changed(8, 0xff), changed(15, 9), hole] {
        assert_says(invalid(&set(dir.path(), &broken, Role::File, &[])), "damaged or cut-off");
    }
}

#[test]
fn each_file_is_opened_by_the_password_that_fits_and_each_password_is_followed() {
    let (dir, pairs) = (tempfile::tempdir().unwrap(), [CA.issue(), CA.issue()]);
    let [a, b, one, two] = ["a", "b", "one", "two"].map(|name| dir.path().join(name));
    replace(&a, archive(&pairs[0], "first", PbeWithHmacSha256AndAes256));
    replace(&b, jks("second", &[key("b", &pairs[1], "second")]));
    replace(&one, "first");
    replace(&two, "second");
    let inputs =
        [(&a, Role::Cert), (&b, Role::Cert), (&one, Role::Password), (&two, Role::Password)];
    let observer = Observer::new(spec(inputs));
    assert_eq!(observer.valid().pairs().len(), 2);
    replace(&two, "third");
    observer.objects("wrong password");
    replace(&b, jks("third", &[key("b", &pairs[1], "third")]));
    assert_eq!(observer.valid().pairs().len(), 2);
}

#[test]
fn only_what_a_program_would_see_changes_the_digest() {
    let (dir, pair, next) = (tempfile::tempdir().unwrap(), CA.issue(), CA.issue());
    let builders: [&dyn Fn() -> Vec<u8>; 11] = [
        &|| jks("a", &[key("app", &pair, "a")]),
        &|| jks("b", &[key("app", &pair, "a")]),
        &|| jks("a", &[key("app", &pair, "b")]),
        &|| jks("a", &[key("other", &pair, "a")]),
        &|| jks("a", &[key("app", &next, "a")]),
        &|| jks("a", &[key("app", &pair, "a"), trusted("ca", &CA.der)]),
        &|| jks("changeit", &[trusted("ca", &CA.der)]),
        &|| archive(&pair, "a", PbeWithHmacSha256AndAes256),
        &|| archive(&pair, "b", PbeWithHmacSha256AndAes256),
        &|| archive(&next, "a", PbeWithHmacSha256AndAes256),
        &|| archive(&pair, "a", PbeWithShaAnd3KeyTripleDesCbc),
    ];
    let digest = |store: &[u8]| {
        let version = valid(&set(dir.path(), store, Role::File, &["a", "b"]));
        let file = version.files().next().unwrap();
        assert_eq!(file.bytes_digest(), Digest::of(store));
        file.digest()
    };
    let mut seen = Vec::new();
    for (index, build) in builders.iter().enumerate() {
        let [first, second] = [build(), build()];
        assert!(first != second && digest(&first) == digest(&second), "{index}");
        assert!(!seen.contains(&digest(&first)), "{index}");
        seen.push(digest(&first));
    }
    let reordered = jks("a", &[trusted("ca", &CA.der), key("app", &pair, "a")]);
    assert_eq!(digest(&reordered), seen[5]);
}

#[test]
fn a_keystore_that_is_not_opened_in_full_counts_by_its_bytes() {
    let dir = tempfile::tempdir().unwrap();
    for entry in [trusted("ca", &CA.der), key("app", &CA.issue(), "secret")] {
        let store = jks("secret", &[entry]);
        let version = valid(&set(dir.path(), &store, Role::File, &[]));
        assert_eq!(version.files().next().unwrap().digest(), Digest::of(&store));
    }
}

#[test]
fn a_new_salt_is_not_reported_and_a_new_certificate_is() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), CA.issue());
    let build = |pair| archive(pair, "secret", PbeWithHmacSha256AndAes256);
    let observer = Observer::new(set(dir.path(), &build(&pair), Role::Cert, &["secret"]));
    let first = observer.valid();
    for _ in 0..3 {
        replace(&dir.path().join("keystore"), build(&pair));
        for seen in observer.settle() {
            let Observation::Valid(version) = seen else { panic!("{seen:?}") };
            assert_eq!((version.digest(), version.modified()), (first.digest(), first.modified()));
        }
    }
    let next = CA.issue();
    replace(&dir.path().join("keystore"), build(&next));
    assert_eq!(observer.serves(&next).changed_since(&first), [dir.path().join("keystore")]);
}

#[test]
fn only_the_digest_of_a_versions_bytes_shows_a_new_salt() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), CA.issue());
    let [first, second] = [(); 2].map(|()| {
        let store = archive(&pair, "secret", PbeWithHmacSha256AndAes256);
        valid(&set(dir.path(), &store, Role::Cert, &["secret"]))
    });
    assert_eq!(first.digest(), second.digest());
    assert_ne!(first.bytes_digest(), second.bytes_digest());
}

#[test]
fn a_mutated_jks_never_passes_with_its_password() {
    let mut random = fastrand::Rng::with_seed(13);
    let store = jks("secret", &[key("a", &CA.issue(), "secret"), trusted("b", &CA.der)]);
    for _ in 0..2000 {
        let mut bytes = store.clone();
        bytes[random.usize(..store.len())] ^= random.u8(1..);
        assert!(Material::parse("file", &bytes, Some(&"secret".into())).is_err());
    }
}

/// Writes `keystore`, which is the first file of the set, and a file for each password.
fn set(dir: &Path, store: &[u8], role: Role, passwords: &[&str]) -> Spec {
    fs::write(dir.join("keystore"), store).unwrap();
    let passwords = passwords.iter().map(|password| {
        let path = dir.join(format!("password-{password}"));
        fs::write(&path, password).unwrap();
        (path, Role::Password)
    });
    spec([(dir.join("keystore"), role)].into_iter().chain(passwords))
}

fn jks(password: &str, entries: &[Vec<u8>]) -> Vec<u8> {
    let body = [int(0xfeed_feed), int(2), int(entries.len()), entries.concat()].concat();
    let hash = hash(password, &[b"Mighty Aphrodite", &body[..]].concat());
    [body, hash].concat()
}

fn trusted(alias: &str, der: &[u8]) -> Vec<u8> {
    [entry_start(2, alias), certificate(der)].concat()
}

fn key(alias: &str, pair: &Pair, password: &str) -> Vec<u8> {
    let (plain, salt) = (key_der(pair), noise(20));
    let masks = std::iter::successors(Some(salt.clone()), |last| Some(hash(password, last)));
    let masked = plain.iter().zip(masks.skip(1).flatten()).map(|(byte, mask)| byte ^ mask);
    let data = [salt, masked.collect(), hash(password, &plain)].concat();
    let algorithm = der(0x30, b"\x06\x0a\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01\x05\x00");
    let info = der(0x30, &[algorithm, der(0x04, &data)].concat());
    let chain = [int(2), certificate(&pair.der), certificate(&CA.der)].concat();
    [entry_start(1, alias), int(info.len()), info, chain].concat()
}

/// With a new date each time.
fn entry_start(tag: usize, alias: &str) -> Vec<u8> {
    [int(tag), vec![0, alias.len() as u8], alias.into(), noise(8)].concat()
}

fn certificate(der: &[u8]) -> Vec<u8> {
    [b"\0\x05X.509", &int(der.len())[..], der].concat()
}

fn hash(password: &str, data: &[u8]) -> Vec<u8> {
    let password = Vec::from_iter(password.encode_utf16().flat_map(u16::to_be_bytes));
    Sha1::new_with_prefix(password).chain_update(data).finalize().to_vec()
}

fn int(number: usize) -> Vec<u8> {
    u32::try_from(number).unwrap().to_be_bytes().into()
}

fn noise(length: usize) -> Vec<u8> {
    (0..length).map(|_| fastrand::u8(..)).collect()
}
