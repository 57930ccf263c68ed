//! A preset finds its server by name, so its tests must see no other process or port.

use std::process::Command;
use std::{env, thread};

/// Runs the calling test again in new PID and network namespaces, and `test` only there.
pub fn isolated(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    let name = thread::current().name().unwrap().to_owned();
    let output = Command::new("unshare")
        .args(["--pid", "--net", "--fork", "--mount-proc", "--kill-child", "sh", "-ec"])
        // The shell stays, to reap orphans.
        .args(["PATH=$PATH:/usr/sbin; ip link set lo up; \"$@\"; exit", "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", &name, "--ignored", "--nocapture"])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let text = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    assert!(output.status.success() && text[0].contains("1 passed"), "{}", text.concat());
}

const INSIDE: &str = "AFRESH_TEST_IS_ISOLATED";
