//! What is noticed, by which means, and what is left alone.

use std::fs;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use afresh_core::{Input, Observation, Role, Spec, read_once};
use afresh_testkit::writers::*;
use afresh_testkit::{logs, wait_until};
use rustix::fs::inotify;

use crate::support::*;

#[test]
fn five_swaps_arrive_through_a_link_from_another_directory() {
    let top = tempfile::tempdir().unwrap();
    let (volume, link) = (top.path().join("volume"), top.path().join("config"));
    kubelet_publish(&volume, &[("app.conf", "0")]);
    symlink("volume/app.conf", &link).unwrap();
    let observer = Observer::started(opaque(&link));
    for content in ["1", "2", "3", "4", "5"] {
        kubelet_publish(&volume, &[("app.conf", content)]);
        assert!(observer.holds(content).is_whole());
    }
}

#[test]
fn polling_alone_finds_new_content_of_the_same_size_and_mtime() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("config");
    fs::write(&path, "0").unwrap();
    let poll = Duration::from_millis(10);
    let observer = Observer::started(Spec { events: false, poll, ..opaque(&path) });
    for content in ["1", "2", "3"] {
        let mut file = fs::File::options().write(true).open(&path).unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(!observer.holds(content).is_whole());
    }
}

#[test]
fn a_refresh_reads_without_any_event() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("config");
    fs::write(&path, "old").unwrap();
    let observer = Observer::started(Spec { events: false, ..opaque(&path) });
    fs::write(&path, "new").unwrap();
    assert!(matches!(&observer.settle()[..], [Observation::Valid(new)] if bytes(new) == b"new"));
}

/// Gives a function that counts the times that anyone has opened `path` since its last call.
fn opens_of(path: &Path) -> impl FnMut() -> usize + use<> {
    let spy =
        inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    // Equal events in a row are merged, so the closes keep the opens apart.
    inotify::add_watch(&spy, path, inotify::WatchFlags::OPEN | inotify::WatchFlags::CLOSE).unwrap();
    move || {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut reader = inotify::Reader::new(&spy, &mut buffer);
        let events = std::iter::from_fn(|| reader.next().ok().map(|event| event.events()));
        events.filter(|flags| flags.contains(inotify::ReadFlags::OPEN)).count()
    }
}

#[test]
fn neither_reads_nor_a_sibling_cause_a_read() {
    for siblings in [0, 300] {
        let dir = tempfile::tempdir().unwrap();
        for name in (0..siblings).map(|n| format!("z{n}")).chain(["a".into(), "quiet".into()]) {
            fs::write(dir.path().join(name), "0").unwrap();
        }
        let mut opens = opens_of(&dir.path().join("quiet"));
        let observer = Observer::started(opaque(dir.path()));
        for content in ["1", "2", "3"] {
            fs::read(dir.path().join("quiet")).unwrap();
            replace(&dir.path().join("a"), content);
            observer.holds(content);
        }
        assert_eq!(opens(), 1 + 3);
    }
}

#[test]
fn a_moving_link_never_gives_a_mixed_set() {
    let top = tempfile::tempdir().unwrap();
    let current = top.path().join("current");
    for generation in ["a", "b"] {
        fs::create_dir(top.path().join(generation)).unwrap();
        for name in ["one", "two"] {
            fs::write(top.path().join(generation).join(name), generation).unwrap();
        }
    }
    symlink("a", &current).unwrap();
    let inputs = ["one", "two"].map(|name| (current.join(name), Role::Opaque));
    let spec = Spec { keep_bytes: true, ..spec(inputs) };
    let stop = AtomicBool::new(false);
    let versions: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            for target in ["b", "a"].iter().cycle().take_while(|_| !stop.load(Ordering::Relaxed)) {
                repoint(&current, target);
                std::thread::sleep(Duration::from_micros(100));
            }
        });
        let seen = (0..1000).map(|_| read_once(&spec)).collect();
        stop.store(true, Ordering::Relaxed);
        seen
    });
    let mut whole = 0;
    for seen in versions {
        match seen {
            Observation::Valid(version) => {
                assert!(version.files().all(|file| file.bytes() == Some(bytes(&version))));
                whole += 1;
            }
            Observation::NotReady { .. } => {}
            Observation::Invalid(problem) => panic!("{problem}"),
        }
    }
    assert!(whole > 0);
}

#[test]
fn an_open_writer_is_awaited_but_not_for_ever() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("config");
    fs::write(&path, "old").unwrap();
    let observer = Observer::started(opaque(&path));

    let mut file = fs::File::create(&path).unwrap();
    file.write_all(b"ha").unwrap();
    observer.objects("still open for writing");
    file.write_all(b"lves").unwrap();
    drop(file);
    assert_eq!(bytes(&observer.valid()), b"halves");

    let opened = Instant::now();
    let mut file = fs::File::create(&path).unwrap();
    file.write_all(b"never closed").unwrap();
    assert_eq!(bytes(&observer.valid()), b"never closed");
    assert!(opened.elapsed() >= Duration::from_secs(5));
}

#[test]
fn a_log_that_grows_without_end_does_not_block_its_set() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("config"), "old").unwrap();
    let mut log = fs::File::create(dir.path().join("log")).unwrap();
    let observer = Observer::started(opaque(dir.path()));
    log.write_all(b"started\n").unwrap();
    replace(&dir.path().join("config"), "new");
    wait_until("the new configuration", || {
        log.write_all(b"line\n").unwrap();
        let is_new = |seen| matches!(seen, Observation::Valid(new) if bytes(&new) == b"new");
        observer.settle().into_iter().any(is_new)
    });
}

#[test]
fn an_optional_file_may_come_and_go() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("extra");
    let input = Input { optional: true, ..Input::new(&path, Role::File) };
    let observer = Observer::new(Spec { inputs: vec![input], ..listed(&path) });
    let absent = observer.valid();
    replace(&path, "here");
    assert_eq!(observer.valid().changed_since(&absent), [path.as_path()]);
    fs::remove_file(&path).unwrap();
    assert_eq!(observer.valid().digest(), absent.digest());
}

#[test]
fn a_new_link_makes_an_old_file_new() {
    let dir = tempfile::tempdir().unwrap();
    let link = dir.path().join("link");
    fs::write(dir.path().join("file"), "x").unwrap();
    let written = valid(&opaque(&dir.path().join("file"))).modified();
    wait_until("a later link", || {
        repoint(&link, "file");
        valid(&opaque(&link)).modified() > written
    });
}

#[test]
fn an_overflowing_queue_loses_no_change_and_is_reported_once() {
    alone("exec", || {
        logs::record();
        let dir = tempfile::tempdir().unwrap();
        sh(dir.path(), "printf 0 >config");
        let observer = Observer::started(opaque(&dir.path().join("config")));
        for content in ["1", "2"] {
            // Two events a round at least, while this process is stopped and cannot read them.
            let flood = "n=$(cat /proc/sys/fs/inotify/max_queued_events); kill -STOP $PPID
                         while grep -sv ') T ' /proc/$PPID/task/*/stat | grep -q .; do :; done
                         while [ $n -gt -99 ]; do : >>a; : >>b; n=$((n - 2)); done";
            sh(dir.path(), &format!("{flood}; printf {content} >config; kill -CONT $PPID"));
            observer.holds(content);
        }
        replace(&dir.path().join("config"), "3");
        observer.holds("3");
        let lines = logs::lines();
        assert!(matches!(&lines[..], [line] if line.contains("overflowed")), "{lines:?}");
    });
}
