//! Sets in which files may be missing.

use std::fs;

use afresh::{ErrorKind, Files, Live, Snapshot};
use afresh_testkit::writers::kubelet_publish;

use crate::support::{Dir, rotate, spoil};

fn contents(files: Files) -> Result<Live<String>, afresh::Error> {
    files.watch(|files: &Snapshot<'_>| {
        Ok(files.iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)).collect())
    })
}

#[test]
fn removing_the_last_file_of_an_allow_list_empties_it() {
    let dir = Dir::new();
    let list = dir.join("allowed");
    let files = Files::new().maybe_empty(&list);
    assert_eq!(contents(files.clone()).unwrap_err().kind(), ErrorKind::NotFound);
    fs::create_dir(&list).unwrap();
    let allowed = contents(files).unwrap();
    assert_eq!(*allowed.get(), "");

    rotate(&allowed, || dir.put("allowed/a", "a"));
    assert_eq!(*allowed.get(), "a");
    rotate(&allowed, || fs::remove_file(list.join("a")).unwrap());
    assert_eq!((allowed.get().as_str(), allowed.last_error()), ("", None));

    rotate(&allowed, || dir.put("allowed/b", "b"));
    let error = spoil(&allowed, || fs::rename(&list, dir.join("gone")).unwrap());
    assert_eq!((allowed.get().as_str(), error.kind()), ("b", ErrorKind::NotFound));
}

#[test]
fn a_kubernetes_volume_may_lose_its_last_key() {
    let dir = Dir::new();
    kubelet_publish(dir.path(), &[("a", "a")]);
    let allowed = contents(Files::new().maybe_empty(dir.path())).unwrap();
    rotate(&allowed, || kubelet_publish(dir.path(), &[]));
    assert_eq!(*allowed.get(), "");
    rotate(&allowed, || kubelet_publish(dir.path(), &[("b", "b")]));
    assert_eq!(*allowed.get(), "b");
}

#[test]
fn an_optional_file_may_come_and_go_and_a_required_one_may_not() {
    let dir = Dir::new();
    let files = Files::new().required(dir.put("base", "base")).optional(dir.join("local/more"));
    let config = contents(files).unwrap();
    assert_eq!(*config.get(), "base");

    fs::create_dir(dir.join("local")).unwrap();
    rotate(&config, || dir.put("local/more", "+more"));
    assert_eq!(*config.get(), "base+more");
    rotate(&config, || fs::remove_dir_all(dir.join("local")).unwrap());
    assert_eq!(*config.get(), "base");

    spoil(&config, || fs::remove_file(dir.join("base")).unwrap());
    assert_eq!(*config.get(), "base");
}

#[test]
fn an_optional_file_that_cannot_be_read_is_not_taken_for_absent() {
    let dir = Dir::new();
    let config = contents(Files::new().optional(dir.put("deny", "all"))).unwrap();
    spoil(&config, || afresh_testkit::writers::repoint(&dir.join("deny"), "deny"));
    assert_eq!(*config.get(), "all");
}
