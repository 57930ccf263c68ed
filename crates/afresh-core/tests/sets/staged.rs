//! Sets that are copied for their reader: their permissions, broken pairs, and stored copies.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use afresh_core::{Observation, Role, Spec, StoredFile, Version};
use afresh_testkit::pki::Pair;
use afresh_testkit::writers::{CERT, KEY, replace, replace_pair, write_pair};
use tempfile::TempDir;

use crate::support::{CA, Observer, listed, spec, valid};

#[test]
fn a_broken_pair_keeps_its_files_and_its_ca_while_the_rest_moves_on() {
    let damages: [fn(&Path); 4] = [
        |dir| replace(&dir.join(CERT), CA.issue().cert),
        |dir| replace(&dir.join(KEY), "junk"),
        |dir| replace(&dir.join(CERT), &CA.issue().cert[..200]),
        |dir| fs::remove_file(dir.join(KEY)).unwrap(),
    ];
    for damage in damages {
        let (dir, first) = two_sites();
        let observer = Observer::started(staged(listed(dir.path())));
        damage(&dir.path().join("a"));
        replace(&dir.path().join("a/ca.crt"), CA.pem.repeat(2));
        let renewed = CA.issue();
        replace_pair(&dir.path().join("b"), &renewed);
        let version = observer.valid_where(|version| serves(version, &renewed));
        assert!(serves(&version, &first));
        assert_eq!(content(&version, "a/ca.crt"), Some(CA.pem.as_bytes()));
        assert!(matches!(version.flaw(), Some(Observation::Invalid(_))));

        let mended = CA.issue();
        replace_pair(&dir.path().join("a"), &mended);
        observer.valid_where(|version| serves(version, &mended) && version.flaw().is_none());
    }
}

#[test]
fn a_broken_pair_holds_up_no_key_of_another_in_its_directory() {
    let dir = TempDir::new().unwrap();
    let write = |name: &str, pair: &Pair| {
        replace(&dir.path().join(format!("{name}.key")), &pair.key);
        replace(&dir.path().join(format!("{name}.crt")), &pair.cert);
    };
    ["a", "b"].iter().for_each(|name| write(name, &CA.issue()));
    let observer = Observer::started(staged(listed(dir.path())));
    replace(&dir.path().join("a.crt"), CA.issue().cert);
    let renewed = CA.issue();
    write("b", &renewed);
    assert!(observer.valid_where(|version| serves(version, &renewed)).flaw().is_some());
}

#[test]
fn a_new_pair_that_is_broken_is_left_out_with_the_config_that_may_name_it() {
    let (dir, _) = two_sites();
    replace(&dir.path().join("conf"), "two sites");
    let observer = Observer::started(staged(listed(dir.path())));
    write_pair(&dir.path().join(".c"), &Pair { key: CA.issue().key, ..CA.issue() });
    fs::rename(dir.path().join(".c"), dir.path().join("c")).unwrap();
    replace(&dir.path().join("conf"), "three sites");
    let renewed = CA.issue();
    replace_pair(&dir.path().join("b"), &renewed);
    let version = observer.valid_where(|version| serves(version, &renewed));
    assert_eq!(content(&version, "conf"), Some(&b"two sites"[..]));
    assert_eq!((content(&version, "c/tls.crt"), content(&version, "c/tls.key")), (None, None));
}

#[test]
fn stored_copies_give_the_same_version_and_the_next_has_to_follow_it() {
    let (dir, first) = two_sites();
    let inputs = [(dir.path().to_owned(), Role::File), (dir.path().join("a/ca.crt"), Role::Ca)];
    let spec = staged(spec(inputs));
    let original = valid(&spec);
    let stored = Vec::from_iter(original.files().map(|file| StoredFile {
        path: file.path().to_owned(),
        bytes: file.bytes().unwrap().to_vec().into(),
        access: file.permissions().unwrap().file,
    }));
    let previous = Version::from_stored(&spec, &stored).unwrap();
    assert!(previous.digest() == original.digest() && serves(&previous, &first));

    replace(&dir.path().join("a").join(CERT), "");
    Observer::new(Spec { previous: Some(Arc::new(previous)), ..spec }).objects("a/tls.crt");
}

#[test]
fn a_chmod_of_a_file_or_of_its_directory_is_told() {
    let (dir, _) = two_sites();
    let observer = Observer::started(staged(listed(dir.path())));
    let key = |version: &Version| {
        let file = version.files().find(|file| file.path().ends_with("a/tls.key"));
        file.unwrap().permissions().unwrap().clone()
    };
    fs::set_permissions(dir.path().join("a/tls.key"), Permissions::from_mode(0o440)).unwrap();
    observer.valid_where(|version| key(version).file.mode == 0o440);
    fs::set_permissions(dir.path().join("a"), Permissions::from_mode(0o710)).unwrap();
    observer.valid_where(|version| key(version).directories.iter().any(|it| it.mode == 0o710));
}

fn staged(spec: Spec) -> Spec {
    Spec { is_staged: true, ..spec }
}

/// With the pair of `a/`.
fn two_sites() -> (TempDir, Pair) {
    let (dir, first) = (TempDir::new().unwrap(), CA.issue());
    write_pair(&dir.path().join("a"), &first);
    write_pair(&dir.path().join("b"), &CA.issue());
    replace(&dir.path().join("a/ca.crt"), &CA.pem);
    (dir, first)
}

fn serves(version: &Version, pair: &Pair) -> bool {
    version.pairs().iter().any(|it| it.chain()[0].as_ref() == pair.der)
}

fn content<'a>(version: &'a Version, name: &str) -> Option<&'a [u8]> {
    version.files().find(|file| file.path().ends_with(name))?.bytes()
}
