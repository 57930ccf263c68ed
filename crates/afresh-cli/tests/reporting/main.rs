//! The log, the status port, `afresh status` and readiness, as a user meets them.

#[cfg(feature = "kube")]
mod cluster;
mod log;
mod port;
mod status;
mod systemd;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use afresh_testkit::process::{Running, http_get};
use afresh_testkit::{free_port, wait_until, writers};
use tempfile::TempDir;

/// A directory with one file to follow, and a port for the status.
struct Site {
    dir: TempDir,
    port: u16,
}

impl Site {
    fn new() -> Self {
        let site = Self { dir: TempDir::new().unwrap(), port: free_port() };
        fs::write(site.path("app.conf"), "0").unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn afresh(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_afresh"));
        command.current_dir(&self.dir).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
            .env("AFRESH_STATUS_ADDR", self.address())
            .env("KUBECONFIG", self.path("kubeconfig"));
        command.args(args);
        command
    }

    /// A watcher that copies the file to `delivered`.
    fn copier(&self) -> Command {
        let mut command =
            self.afresh(&["watch", "--file", "app.conf", "--exec", "cp app.conf delivered"]);
        command.args(["--settle", "0", "--min-interval", "0"]);
        command
    }

    fn start(&self, command: &mut Command) -> Running {
        let running = Running::start(command);
        self.wait_until_ready();
        running
    }

    fn wait_until_ready(&self) {
        wait_until("readiness", || http_get(self.port, "/readyz").is_some());
    }

    /// Changes the file, and waits for the copier.
    fn deliver(&self, content: &str) {
        writers::replace(&self.path("app.conf"), content);
        wait_until("the delivery", || {
            fs::read_to_string(self.path("delivered")).is_ok_and(|copy| copy == content)
        });
    }
}

/// Quotes, a line end, a screen wipe in both its forms, and a mark that reverses text.
const HOSTILE: &str = "a\"\\b\nFORGED\u{1b}[2J\u{9b}2J\u{202e}";

#[track_caller]
fn assert_harmless(output: &str) {
    assert!(output.contains("FORGED"), "the name is missing from:\n{output}");
    assert!(
        !output.contains("\nFORGED") && !output.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
        "{output:?}"
    );
}
