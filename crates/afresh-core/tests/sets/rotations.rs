//! Each way of replacing a pair, with the files named and with their directory named.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use afresh_core::{Observation, Spec};
use afresh_testkit::pki::Pair;
use afresh_testkit::writers::*;

use crate::support::*;

/// Publishes four pairs in `app/tls`. Each must arrive whole, with no other version in between.
fn rotate(publish: impl Fn(&Path, usize, &Pair)) {
    for spec in [named, listed] {
        let top = tempfile::tempdir().unwrap();
        let dir = top.path().join("app/tls");
        publish(&dir, 0, &CA.issue());
        let observer = Observer::new(spec(&dir));
        let mut current = observer.valid();
        for round in 1..4 {
            let pair = CA.issue();
            publish(&dir, round, &pair);
            current = observer.valid_where(|version| version.digest() != current.digest());
            assert_eq!(leaf(&current), pair.der);
            assert!(current.is_whole());
        }
    }
}

fn files(pair: &Pair) -> [(&'static str, &str); 2] {
    [(CERT, &pair.cert), (KEY, &pair.key)]
}

#[test]
fn overwritten_in_place() {
    rotate(|dir, _, pair| write_pair(dir, pair));
}

#[test]
fn written_slowly() {
    rotate(|dir, _, pair| {
        fs::create_dir_all(dir).unwrap();
        let mut open =
            files(pair).map(|(name, text)| (fs::File::create(dir.join(name)).unwrap(), text));
        for eighth in 0..8 {
            for (file, text) in &mut open {
                let [from, to] = [eighth, eighth + 1].map(|part| text.len() * part / 8);
                file.write_all(&text.as_bytes()[from..to]).unwrap();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    });
}

#[test]
fn renamed_into_place() {
    rotate(|dir, _, pair| {
        fs::create_dir_all(dir).unwrap();
        replace_pair(dir, pair);
    });
}

#[test]
fn deleted_and_created() {
    rotate(|dir, _, pair| {
        [CERT, KEY].iter().for_each(|name| _ = fs::remove_file(dir.join(name)));
        write_pair(dir, pair);
    });
}

#[test]
fn published_by_the_kubelet() {
    rotate(|dir, _, pair| kubelet_publish_pair(dir, pair));
}

#[test]
fn relinked_by_certbot() {
    rotate(|dir, round, pair| {
        write_pair(&dir.join(format!("../archive/{round}")), pair);
        for name in [CERT, KEY] {
            let _ = fs::remove_file(dir.join(name));
            symlink(format!("../archive/{round}/{name}"), dir.join(name)).unwrap();
        }
    });
}

fn through(link: fn(&Path, &Path) -> std::io::Result<()>) {
    rotate(|dir, round, pair| {
        let store = dir.with_file_name("store");
        write_pair(&store, pair);
        if round == 0 {
            fs::create_dir(dir).unwrap();
            [CERT, KEY].iter().for_each(|name| link(&store.join(name), &dir.join(name)).unwrap());
        }
    });
}

#[test]
fn overwritten_behind_symlinks() {
    through(|from, to| symlink(from, to));
}

#[test]
fn overwritten_through_hard_links() {
    through(|from, to| fs::hard_link(from, to));
}

#[test]
fn directory_renamed() {
    rotate(|dir, round, pair| {
        write_pair(&dir.with_file_name("staged"), pair);
        let _ = fs::rename(dir, dir.with_file_name(format!("old{round}")));
        fs::rename(dir.with_file_name("staged"), dir).unwrap();
    });
}

#[test]
fn ancestor_renamed() {
    rotate(|dir, round, pair| {
        let app = dir.parent().unwrap();
        let _ = fs::rename(app, app.with_file_name(format!("old{round}")));
        write_pair(dir, pair);
    });
}

#[test]
fn ancestor_link_flipped() {
    rotate(|dir, round, pair| {
        let app = dir.parent().unwrap();
        write_pair(&app.with_file_name(format!("release{round}/tls")), pair);
        repoint(app, format!("release{round}"));
    });
}

#[test]
fn directory_removed_and_made_again() {
    rotate(|dir, _, pair| {
        let _ = fs::remove_dir_all(dir.parent().unwrap());
        write_pair(dir, pair);
    });
}

#[test]
fn same_inode_size_and_mtime() {
    rotate(|dir, _, pair| {
        fs::create_dir_all(dir).unwrap();
        for (name, text) in files(pair) {
            let mut options = fs::File::options();
            let mut file = options.write(true).create(true).open(dir.join(name)).unwrap();
            file.write_all(format!("{text:\n<1024}").as_bytes()).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
    });
}

/// Gives a test an observer of a valid pair, once for each way of naming it.
fn with_pair(test: impl Fn(&Path, &Observer, &Pair)) {
    for spec in [named as fn(&Path) -> Spec, listed] {
        let (dir, pair) = (tempfile::tempdir().unwrap(), CA.issue());
        write_pair(dir.path(), &pair);
        test(dir.path(), &Observer::started(spec(dir.path())), &pair);
    }
}

#[test]
fn half_a_renewal_is_invalid_until_the_other_half_comes() {
    with_pair(|dir, observer, _| {
        for order in [[0, 1], [1, 0]] {
            let pair = CA.issue();
            let [first, second] = order.map(|index| files(&pair)[index]);
            replace(&dir.join(first.0), first.1);
            observer.objects("does not match the key in");
            replace(&dir.join(second.0), second.1);
            assert_eq!(leaf(&observer.valid()), pair.der);
        }
    });
}

#[test]
fn garbage_is_invalid_and_the_same_pair_is_then_told_again() {
    with_pair(|dir, observer, pair| {
        let broken = [
            ("not a certificate\n", "is not a certificate"),
            ("", "is empty"),
            (&pair.cert[..300], "cut off"),
        ];
        for (content, cause) in broken {
            replace(&dir.join(CERT), content);
            observer.objects(cause);
            replace(&dir.join(CERT), &pair.cert);
            assert_eq!(leaf(&observer.valid()), pair.der);
        }
    });
}

#[test]
fn the_same_bytes_are_no_news() {
    with_pair(|dir, observer, pair| {
        // A write may have hidden other contents, and so counts, if it is the second since a look, or
        // if a look that is under way finds it before its event. So the watcher comes to rest first.
        let assert_no_news = || (0..3).for_each(|_| assert!(observer.settle().is_empty()));
        assert_no_news();
        sh(dir, "touch tls.crt tls.key; echo x >tls.crt.new; echo x >.hidden; echo x >tls.key~");
        assert_no_news();
        fs::set_permissions(dir.join(KEY), fs::Permissions::from_mode(0o640)).unwrap();
        assert_no_news();
        replace_pair(dir, pair);
        assert_no_news();
    });
}

#[test]
fn a_burst_ends_on_its_last_pair() {
    with_pair(|dir, observer, _| {
        let pairs: Vec<_> = (0..50).map(|_| CA.issue()).collect();
        pairs.iter().for_each(|pair| replace_pair(dir, pair));
        observer.serves(&pairs[49]);
        assert!(observer.settle().is_empty());
    });
}

#[test]
fn files_may_be_absent_at_the_start() {
    for spec in [named, listed] {
        let top = tempfile::tempdir().unwrap();
        let dir = top.path().join("not/yet");
        let observer = Observer::new(spec(&dir));
        let Observation::Invalid(problem) = observer.objects("does not exist") else { panic!() };
        assert!(problem.is_missing());
        let pair = CA.issue();
        write_pair(&dir, &pair);
        observer.serves(&pair);
    }
}
