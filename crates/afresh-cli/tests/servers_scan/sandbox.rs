//! Private PID, network and mount namespaces, so that a scan meets only the test's own servers.

use std::process::Command;
use std::{env, fs};

use afresh_testkit::process::stdout_of;

/// Starts the calling test again in new namespaces, and runs `body` there.
pub fn run(body: fn()) {
    let own = ["pid", "net", "mnt"]
        .map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap().display().to_string());
    if let Ok(outer) = env::var(OUTER) {
        assert!(own.iter().all(|it| !outer.contains(it)), "not in namespaces of its own");
        assert_eq!(rustix::process::getppid().map(|it| it.as_raw_pid()), Some(1));
        stdout_of(
            Command::new("sh").args(["-ec", "ip link set lo up; mount -nt tmpfs tmpfs /run"]),
        );
        return body();
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--net", "--mount-proc", "--kill-child"]);
    // The shell stays, as the first process that reaps orphans. Its end ends every server.
    unshare.args(["sh", "-c", "\"$@\"; exit $?", "sh"]).arg(env::current_exe().unwrap());
    unshare.args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()]);
    unshare.env(OUTER, own.join(" ")).env("PATH", env::var("PATH").unwrap() + ":/usr/sbin");
    let output = unshare.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    println!("{said}");
}

const OUTER: &str = "AFRESH_TEST_OUTER_NAMESPACES";
