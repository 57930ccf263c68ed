//! A directory in which a test types command lines, as a user would.
//!
//! It starts with a pair in `tls/`. Hooks and children report by adding lines to `journal`.

// Each test binary uses its own part.
#![allow(dead_code)]

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::process::{Running, http_get, rule_status, wait_for_state};
use afresh_testkit::{free_port, tls, wait_for, wait_until, writers};
use serde_json::Value;
use tempfile::TempDir;

pub struct Scene {
    dir: TempDir,
    pub ca: Ca,
    pub first: Pair,
    /// For the server under test. Command lines know it as `$PORT`.
    pub port: u16,
    pub status_port: u16,
}

impl Scene {
    pub fn new() -> Self {
        let scene = Self::bare();
        writers::write_pair(&scene.path("tls"), &scene.first);
        scene
    }

    /// With no `tls/` yet.
    pub fn bare() -> Self {
        let ca = Ca::new("scene");
        let (dir, first) = (TempDir::new().unwrap(), ca.issue());
        let scene = Self { dir, ca, first, port: free_port(), status_port: free_port() };
        scene.write("journal", "");
        scene.write("hook", HOOK);
        scene.write("app", APP);
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        writers::replace(&self.path(name), content);
    }

    /// Writes a file whose time is clearly after the start of every process so far.
    pub fn write_later(&self, name: &str, content: impl AsRef<[u8]>) {
        // Both times are kept in ticks of up to 10 ms.
        let later = SystemTime::now() + Duration::from_millis(30);
        wait_until("the file's time to move on", || {
            self.write(name, &content);
            self.path(name).metadata().unwrap().modified().unwrap() > later
        });
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Renames a new pair into `tls/`.
    pub fn rotate(&self) -> Pair {
        let pair = self.ca.issue();
        writers::replace_pair(&self.path("tls"), &pair);
        pair
    }

    /// A shell line, in which `afresh` is the binary under test.
    ///
    /// `$PAIR` names the files in `tls/`, and `$QUICK` takes the waiting out of the pacing.
    pub fn shell(&self, line: &str) -> Command {
        let binary = PathBuf::from(env!("CARGO_BIN_EXE_afresh"));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let dirs =
            [binary.parent().unwrap().into()].into_iter().chain(std::env::split_paths(&path));
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(self.dir.path());
        command
            .env("PATH", std::env::join_paths(dirs.chain(["/usr/sbin".into()])).unwrap())
            .env("AFRESH_STATUS_ADDR", format!("127.0.0.1:{}", self.status_port))
            .env("PAIR", "--cert tls/tls.crt --key tls/tls.key")
            .env("QUICK", "--settle 10ms --min-interval 0s")
            .env("PORT", self.port.to_string())
            .env("TESTS", std::env::current_exe().unwrap());
        command
    }

    /// Starts one command, with no shell left around it.
    #[track_caller]
    pub fn spawn(&self, line: &str) -> Running {
        Running::start(&mut self.shell(&format!("exec {line}")))
    }

    /// Starts an afresh, and waits until it has the files and nothing to do.
    #[track_caller]
    pub fn start(&self, line: &str) -> Running {
        let mut afresh = self.spawn(line);
        wait_until("afresh to come up", || {
            assert!(afresh.is_running(), "afresh has exited");
            self.is_at_rest()
        });
        afresh
    }

    /// Runs one command to its end, and gives its exit code and all that it printed.
    #[track_caller]
    pub fn finish(&self, line: &str) -> (Option<i32>, String) {
        let mut running = self.spawn(line);
        (running.wait().code(), running.output())
    }

    /// Runs `afresh ctl` on the state directory `state`. It must succeed.
    #[track_caller]
    pub fn ctl(&self, words: &str) -> String {
        let (code, output) = self.finish(&format!("afresh ctl {words} --state-dir state"));
        assert_eq!(code, Some(0), "{output}");
        output
    }

    /// The same, and it must fail with 1.
    #[track_caller]
    pub fn ctl_refused(&self, words: &str) -> String {
        let (code, output) = self.finish(&format!("afresh ctl {words} --state-dir state"));
        assert_eq!(code, Some(1), "{output}");
        output
    }

    /// The rest of each line in the journal that starts with the word `kind`.
    pub fn entries(&self, kind: &str) -> Vec<String> {
        let journal = fs::read_to_string(self.path("journal")).unwrap();
        journal
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(|line| line.split_once(' ').unwrap_or((line, "")))
            .filter(|&(word, _)| word == kind)
            .map(|(_, rest)| rest.to_owned())
            .collect()
    }

    /// The first word of every line in the journal.
    pub fn story(&self) -> String {
        let journal = fs::read_to_string(self.path("journal")).unwrap();
        journal.lines().filter_map(|line| line.split(' ').next()).collect::<Vec<_>>().join(" ")
    }

    /// Waits for the entry of a kind with this number, counted from 1.
    #[track_caller]
    pub fn entry(&self, kind: &str, number: usize) -> String {
        wait_for(&format!("{kind} number {number}"), || {
            self.entries(kind).into_iter().nth(number - 1)
        })
    }

    /// Waits until the latest run of `sh hook` has seen `pair`.
    #[track_caller]
    pub fn wait_for_hook(&self, pair: &Pair) {
        wait_until("the hook to see the pair", || self.entries("hook").pop() == Some(seen(pair)));
    }

    #[track_caller]
    pub fn wait_until_served(&self, pair: &Pair) {
        wait_until("the certificate to be served", || self.serves(pair));
    }

    pub fn serves(&self, pair: &Pair) -> bool {
        tls::served_leaf(self.port, &self.ca).as_ref() == Some(&pair.der)
    }

    #[track_caller]
    pub fn wait_for_state(&self, state: &str) -> Value {
        wait_for_state(self.status_port, state)
    }

    #[track_caller]
    pub fn wait_for_status(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || rule_status(self.status_port).filter(&condition))
    }

    #[track_caller]
    pub fn wait_for_rest(&self) {
        wait_until("afresh to come to rest", || self.is_at_rest());
    }

    /// A page of the status server.
    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        wait_for(path, || http_get(self.status_port, path))
    }

    fn is_at_rest(&self) -> bool {
        rule_status(self.status_port)
            .is_some_and(|rule| rule["state"] == "current" || rule["state"] == "unverified")
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- journal ---\n{}", self.story());
        }
    }
}

/// What `sh hook` records when it reads `pair`.
pub fn seen(pair: &Pair) -> String {
    format!("{}{}", pair.cert, pair.key).replace('\n', "")
}

/// Leaves time for something that must not happen. A slow machine can only make the test pass.
pub fn give_it_a_chance() {
    std::thread::sleep(Duration::from_millis(300));
}

/// A field of `/proc/PID/status`. Zombies have them too.
pub fn process_field(pid: &str, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// Whether the process has ended and has been reaped.
pub fn is_gone(pid: &str) -> bool {
    process_field(pid, "State").is_none()
}

/// Whether the process has ended. Who reaps it once afresh has left is not afresh's business.
pub fn is_dead(pid: &str) -> bool {
    process_field(pid, "State").is_none_or(|state| state.starts_with(['Z', 'X']))
}

/// The children of a process, zombies included.
pub fn children(parent: u32) -> Vec<String> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .filter(|pid| process_field(pid, "PPid") == Some(parent.to_string()))
        .collect()
}

/// `sh hook [DIR]` records the pair that it finds.
const HOOK: &str = r#"
dir=${1:-tls}
echo "hook $(cat "$dir/tls.crt" "$dir/tls.key" | tr -d '\n')" >> journal
"#;

/// `sh app [SIGNAL...]` records its start, the signals named, and its end on TERM.
const APP: &str = r#"
trap 'echo "stop $$" >> journal; exit 0' TERM
for name; do trap "echo $name $$ >> journal" "$name"; done
echo "start $$" >> journal
while :; do sleep 1 & wait $!; done
"#;
