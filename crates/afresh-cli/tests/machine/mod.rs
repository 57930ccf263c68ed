//! A directory that stands in for a machine's root, and free ports for its well-known ones.

// Each test binary uses its own part.
#![allow(dead_code)]

mod checks;
pub mod isolation;
pub mod programs;
pub mod renewals;

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use afresh_testkit::pki::Ca;
use afresh_testkit::process::{Running, http_get, rule_status, stdout_of};
use afresh_testkit::{free_port, wait_for, wait_until, writers};
use tempfile::TempDir;

pub struct Machine {
    root: TempDir,
    pub ca: Ca,
    /// Stands in for the server's usual port.
    pub port: u16,
    pub status_port: u16,
}

impl Machine {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        // Servers drop their privileges.
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(root.path().join("run")).unwrap();
        Self { root, ca: Ca::new("recipes"), port: free_port(), status_port: free_port() }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    /// Moves the paths and ports of `text` to this machine.
    pub fn localise(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for top in ["/etc/", "/run/", "/var/"] {
            text = text.replace(&format!(" {top}"), &format!(" {}", self.path(top).display()));
        }
        // Free ports have five digits, and may begin like a well-known one.
        for (start, _) in text.clone().rmatch_indices(LOOPBACK) {
            let at = start + LOOPBACK.len();
            let digits = text[at..].bytes().take_while(u8::is_ascii_digit).count();
            if (1..5).contains(&digits) {
                text.replace_range(at..at + digits, "PORT");
            }
        }
        let socket = self.path("/run/slapd/ldapi").display().to_string().replace('/', "%2F");
        text = text.replace("ldapi:///", &format!("ldapi://{socket}"));
        text.replace("PORT", &self.port.to_string())
    }

    /// Replaces a file with the localised `text`.
    pub fn write(&self, path: &str, text: &str) {
        self.write_exactly(path, &self.localise(text));
    }

    pub fn write_exactly(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        writers::replace(&self.path(path), text);
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// Makes a directory for a server that runs as `nobody`.
    pub fn give_to_nobody(&self, path: &str) {
        fs::create_dir_all(self.path(path)).unwrap();
        chown(self.path(path), Some(NOBODY), Some(NOBODY)).unwrap();
    }

    /// Runs the localised `line`, which must succeed, and gives its stdout.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        stdout_of(&mut self.command(line))
    }

    /// The localised `line`, with afresh on the PATH.
    pub fn command(&self, line: &str) -> Command {
        let built = Path::new(env!("CARGO_BIN_EXE_afresh")).parent().unwrap();
        let path = format!("{}:{}:/usr/sbin", built.display(), env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {}", self.localise(line))]).current_dir(&self.root);
        // Caddy saves its config there.
        command.env("XDG_CONFIG_HOME", self.path("/var/config"));
        command.env("PATH", path).env_remove("KUBERNETES_SERVICE_HOST");
        command
    }

    pub fn start(&self, line: &str) -> Running {
        // Start times are kept in ticks of 10 ms, so a file from the same tick would count as newer.
        std::thread::sleep(Duration::from_millis(30));
        Running::start(&mut self.command(line))
    }

    /// Starts a server with the mounts that systemd makes for a line `BindReadOnlyPaths=`.
    pub fn start_with(&self, setting: &str, line: &str) -> Running {
        let binds = setting.strip_prefix("BindReadOnlyPaths=").unwrap().split_whitespace();
        let mounts =
            binds.map(|bind| format!("mount -n --bind -o ro {}\n", bind.replace(':', " ")));
        self.write("/run/unit", &format!("{}exec {line}", String::from_iter(mounts)));
        self.start("unshare --mount sh -e /run/unit")
    }

    /// Starts an afresh command, and waits until it has read its files.
    pub fn afresh(&self, line: &str) -> Running {
        let address = format!("127.0.0.1:{}", self.status_port);
        let mut afresh = Running::start(self.command(line).env("AFRESH_STATUS_ADDR", address));
        wait_until("afresh to get ready", || {
            assert!(afresh.is_running(), "afresh has exited");
            http_get(self.status_port, "/readyz").is_some()
        });
        afresh
    }

    #[track_caller]
    pub fn wait_for_target(&self) -> u64 {
        wait_for("a target", || rule_status(self.status_port)?["pid"].as_u64())
    }
}

pub const NOBODY: u32 = 65534;
const LOOPBACK: &str = "127.0.0.1:";
