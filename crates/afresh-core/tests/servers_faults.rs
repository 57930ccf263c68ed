//! Faults that take a private user and mount namespace, or much time, to bring about.

#![cfg(all(feature = "tls", target_os = "linux"))]

mod support;

use std::fs;
use std::process::Command;
use std::time::Duration;

use afresh_core::{Observation, Root, Spec};
use afresh_testkit::logs;
use afresh_testkit::process::Running;
use afresh_testkit::writers::*;
use support::*;

const NAMESPACE: &str = "exec unshare --user --map-root-user --mount";

fn with_limit(limit: &str, value: u32, remedy: &str) {
    alone(NAMESPACE, || {
        // These are the limits of the namespace, and not of the machine.
        let set = |value: u32| fs::write(format!("/proc/sys/user/{limit}"), value.to_string());
        set(value).unwrap();
        logs::record();
        let dir = tempfile::tempdir().unwrap();
        write_pair(dir.path(), &CA.issue());
        let polled =
            Observer::started(Spec { poll: Duration::from_millis(20), ..named(dir.path()) });
        let unpolled = Observer::started(listed(dir.path()));
        for pair in [CA.issue(), CA.issue()] {
            replace_pair(dir.path(), &pair);
            polled.serves(&pair);
        }
        let lines = logs::lines();
        assert!(matches!(&lines[..], [line] if line.contains(remedy)), "{lines:?}");

        // Events are used again as soon as they can be had.
        set(100).unwrap();
        unpolled.settle();
        let pair = CA.issue();
        replace_pair(dir.path(), &pair);
        unpolled.serves(&pair);
    });
}

#[test]
#[ignore = "needs unshare"]
fn with_no_inotify_instance_it_polls_and_says_so_once() {
    with_limit("max_inotify_instances", 0, "max_user_instances");
}

#[test]
#[ignore = "needs unshare"]
fn with_too_few_watches_it_polls_and_says_so_once() {
    with_limit("max_inotify_watches", 1, "max_user_watches");
}

#[test]
#[ignore = "needs unshare and mount"]
fn a_mount_over_the_directory_is_noticed_and_so_is_its_end() {
    alone(NAMESPACE, || {
        let top = tempfile::tempdir().unwrap();
        let (dir, first) = (top.path().join("tls"), CA.issue());
        write_pair(&dir, &first);
        let observers = [named(&dir), listed(&dir)].map(Observer::started);
        for volume in ["a", "b"] {
            let pair = CA.issue();
            write_pair(&top.path().join(volume), &pair);
            sh(top.path(), &format!("mount -n --bind {volume} tls"));
            observers.iter().for_each(|observer| _ = observer.serves(&pair));
        }
        sh(top.path(), "umount -nl tls; umount -nl tls");
        observers.iter().for_each(|observer| _ = observer.serves(&first));
    });
}

#[test]
#[ignore = "needs unshare and mount"]
fn a_single_file_mount_is_named_and_still_followed_in_place() {
    alone(NAMESPACE, || {
        let dir = tempfile::tempdir().unwrap();
        sh(
            dir.path(),
            "mkdir host pod; touch host/conf pod/conf; mount -n --bind host/conf pod/conf",
        );
        let observer = Observer::new(opaque(&dir.path().join("pod/conf")));
        let version = observer.valid();
        assert_says(&version.warnings()[0], "pod/conf: is a subPath or single-file mount");
        assert_says(&version.warnings()[0], "mount its directory");
        fs::write(dir.path().join("host/conf"), "new").unwrap();
        observer.holds("new");
    });
}

#[test]
#[ignore = "needs unshare and mount"]
fn files_and_mounts_in_another_namespace_are_followed() {
    let dir = tempfile::tempdir().unwrap();
    // The FIFO stays open for writing too, so that a writer's close is never an end of file.
    let script = "mkfifo go; exec <>go; mkdir private next; printf mounted >next/file
                  mount -nt tmpfs none private; printf 0 >private/file; echo ready
                  read -r _; printf 1 >private/file
                  read -r _; mount -n --bind next private; exec sleep 600";
    let mut command = Command::new("unshare");
    let target = Running::start(command.args(["-Urm", "sh", "-ec", script]).current_dir(&dir));
    target.wait_for_output("ready");
    let root = Root::open(format!("/proc/{}/root", target.pid())).unwrap();
    let spec = Spec { root: Some(root), ..opaque(&dir.path().join("private/file")) };
    let observer = Observer::started(spec);
    for content in ["1", "mounted"] {
        fs::write(dir.path().join("go"), "\n").unwrap();
        observer.holds(content);
    }
}

#[test]
#[ignore = "needs unshare, mount and /dev/fuse"]
fn a_hung_file_system_stalls_only_its_own_sets() {
    alone(NAMESPACE, || {
        let top = tempfile::tempdir().unwrap();
        sh(top.path(), "mkdir hung; printf under >hung/file; printf 0 >healthy");
        // A FUSE mount whose server never answers.
        let script = "exec 3<>/dev/fuse
                      mount -nit fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none hung
                      echo mounted; exec sleep 600";
        let server = Running::start(Command::new("sh").args(["-ec", script]).current_dir(&top));
        server.wait_for_output("mounted");

        let hung: Vec<_> =
            (0..20).map(|_| Observer::new(opaque(&top.path().join("hung/file")))).collect();
        let healthy = Observer::started(opaque(&top.path().join("healthy")));
        replace(&top.path().join("healthy"), "1");
        healthy.holds("1");
        assert!(matches!(hung[0].settle()[..], [Observation::NotReady { .. }]));
        hung[1..].iter().for_each(|observer| _ = observer.objects("may hang"));

        drop(server);
        sh(top.path(), "umount -ncl \"$PWD/hung\"");
        hung.iter().for_each(|observer| _ = observer.holds("under"));
    });
}

#[test]
#[ignore = "needs unshare"]
fn a_file_that_becomes_readable_is_noticed() {
    // With no user mapped, even root has only the rights of the files' owner.
    alone("exec unshare --user", || {
        let top = tempfile::tempdir().unwrap();
        sh(top.path(), "mkdir dir; printf 0 >dir/file");
        for closed in ["dir/file", "dir"] {
            sh(top.path(), &format!("chmod 0 {closed}"));
            let observer = Observer::new(opaque(&top.path().join("dir/file")));
            let seen = observer.objects("permission denied");
            assert!(matches!(seen, Observation::Invalid(why) if why.is_permission_denied()));
            sh(top.path(), &format!("chmod 700 {closed}"));
            observer.holds("0");
        }
    });
}

#[test]
#[ignore = "needs unshare and mount"]
fn a_set_may_have_100_000_files() {
    alone(&format!("ulimit -d 131072; {NAMESPACE}"), || {
        let dir = tempfile::tempdir().unwrap();
        sh(dir.path(), "mount -nt tmpfs -o nr_inodes=0 none .");
        (0..100_000).for_each(|n| fs::write(dir.path().join(n.to_string()), "").unwrap());
        let observer = Observer::new(listed(dir.path()));
        assert_eq!(observer.valid().files().len(), 100_000);
        replace(&dir.path().join("one more"), "");
        let seen = observer.objects("more than 100,000 files");
        assert!(matches!(seen, Observation::Invalid(problem) if problem.is_permanent()));
    });
}

#[test]
#[ignore = "needs unshare and mount"]
fn a_set_may_have_100_000_directories() {
    // Twice the cap for files, since a directory costs twice as much.
    alone(&format!("ulimit -d 262144; {NAMESPACE}"), || {
        // Or the watches would use up the limit that other programs of this user share.
        fs::write("/proc/sys/user/max_inotify_watches", "1000").unwrap();
        let dir = tempfile::tempdir().unwrap();
        sh(dir.path(), "mount -nt tmpfs -o nr_inodes=0 none .");
        fs::write(dir.path().join("file"), "").unwrap();
        // The top one counts too.
        (1..100_000).for_each(|n| fs::create_dir(dir.path().join(n.to_string())).unwrap());
        let observer = Observer::new(listed(dir.path()));
        assert_eq!(observer.valid().files().len(), 1);
        fs::create_dir(dir.path().join("one more")).unwrap();
        let seen = observer.objects("more than 100,000 files or directories");
        assert!(matches!(seen, Observation::Invalid(problem) if problem.is_permanent()));
    });
}
