//! `afresh scan --pid`, on servers of the test's own.

mod output;
mod ports;
mod server;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use afresh_testkit::pki::{Ca, Pair};
use serde_json::Value;
use tempfile::TempDir;

use self::server::{Manner, Server};

struct Scene {
    directory: TempDir,
    ca: Ca,
}

struct Outcome {
    stdout: String,
    stderr: String,
    code: i32,
}

impl Scene {
    fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), ca: Ca::new("scan") }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Writes `NAME.crt` and `NAME.key`.
    fn install(&self, name: &str, pair: Pair) -> Pair {
        self.write(&format!("{name}.crt"), &pair.cert);
        self.write(&format!("{name}.key"), &pair.key);
        pair
    }

    fn start(&self, name: &str, arguments: &[&str], manner: Manner) -> Server {
        Server::start(self.directory.path(), name, arguments, manner)
    }

    /// Has `afresh watch` check a config, and gives what it says.
    fn dry_run(&self, rules: &str) -> String {
        self.write("afresh.toml", rules);
        let outcome =
            run(afresh().args(["watch", "--dry-run", "--config"]).arg(self.path("afresh.toml")));
        assert_eq!(outcome.code, 0, "{rules}\n{}{}", outcome.stdout, outcome.stderr);
        outcome.stdout
    }
}

fn afresh() -> Command {
    Command::new(env!("CARGO_BIN_EXE_afresh"))
}

/// Never without `--pid`, which would scan the whole machine.
fn scan_command(servers: &[&Server], flags: &[&str]) -> Command {
    assert!(!servers.is_empty());
    let mut command = afresh();
    command.arg("scan").args(flags).args(servers.iter().map(|it| format!("--pid={}", it.pid())));
    command
}

fn scan(servers: &[&Server], flags: &[&str]) -> Outcome {
    run(&mut scan_command(servers, flags))
}

fn report(servers: &[&Server]) -> Value {
    serde_json::from_str(&scan(servers, &["--json"]).stdout).unwrap()
}

fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Outcome { stdout, stderr, code: output.status.code().unwrap() }
}
