//! Inputs with wildcards.

use std::fs;
use std::path::Path;

use afresh_core::{Input, Role, Spec, Version};
use afresh_testkit::writers::replace;
use tempfile::TempDir;

use crate::support::{Observer, assert_says, invalid, valid};

fn matching(dir: &Path, pattern: &str) -> Spec {
    Spec::new(vec![Input::pattern(dir.join(pattern), Role::File)])
}

fn write(dir: &Path, name: &str, text: &str) {
    fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
    replace(&dir.join(name), text);
}

fn names(dir: &Path, version: &Version) -> String {
    let names = version.files().map(|it| it.path().strip_prefix(dir).unwrap().to_str().unwrap());
    Vec::from_iter(names).join(" ")
}

#[test]
fn a_pattern_stands_for_the_files_and_directories_that_match() {
    let dir = TempDir::new().unwrap();
    for name in ["a.conf", "a.log", ".b.conf", "c.conf/x", "d/e.conf", "d/f/g.conf", "d/h.log"] {
        write(dir.path(), name, "one");
    }
    for (pattern, expected) in [
        ("*.conf", "a.conf c.conf/x"),
        ("*/*.conf", "d/e.conf"),
        ("d/**/*.conf", "d/e.conf d/f/g.conf"),
        ("[ad].l?g", "a.log"),
    ] {
        assert_eq!(names(dir.path(), &valid(&matching(dir.path(), pattern))), expected);
    }
    assert_says(invalid(&matching(dir.path(), "*.pem")), "*.pem: matches no file");
}

#[test]
fn a_file_with_that_very_name_is_meant_and_no_other() {
    let dir = TempDir::new().unwrap();
    ["a[1].conf", "a1.conf"].iter().for_each(|name| write(dir.path(), name, "one"));
    assert_eq!(names(dir.path(), &valid(&matching(dir.path(), "a[1].conf"))), "a[1].conf");
}

#[test]
fn matches_that_come_and_go_are_followed_and_other_files_are_not() {
    // A large set is patched, and a small one read anew.
    for others in [0, 300] {
        let dir = TempDir::new().unwrap();
        (0..=others).for_each(|n| write(dir.path(), &format!("a/{n}.conf"), "one"));
        let observer = Observer::started(matching(dir.path(), "*/*.conf"));
        ["a/access.log", "top.conf"].iter().for_each(|name| write(dir.path(), name, "one"));
        assert!(observer.settle().is_empty());

        write(dir.path(), "new/b.conf", "one");
        observer.valid_where(|version| version.files().len() == others + 2);
        fs::remove_file(dir.path().join("a/0.conf")).unwrap();
        let version = observer.valid_where(|version| version.files().len() == others + 1);
        assert!(names(dir.path(), &version).ends_with("new/b.conf"));
    }
}
