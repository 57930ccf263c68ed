//! Processes that exist only as arguments and a directory, which is their root.

mod configs;
mod limits;
mod verdicts;

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use afresh_engine::settings::process::Process;
use afresh_engine::settings::programs::Program;
use afresh_engine::settings::root::Root;
use afresh_testkit::pki::{Ca, Pair};
use tempfile::TempDir;

use super::files::Files;

struct Fixture {
    root: TempDir,
    ca: Ca,
    started: SystemTime,
}

impl Fixture {
    fn new() -> Self {
        Self { root: TempDir::new().unwrap(), ca: Ca::new("scan"), started: SystemTime::UNIX_EPOCH }
    }

    fn path(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(path), content).unwrap();
    }

    /// Writes a new certificate and its key to one file.
    fn issue(&self, path: &str) -> Pair {
        let pair = self.ca.issue();
        self.write(path, pair.cert.clone() + &pair.key);
        pair
    }

    /// `line` may start with variables. The process runs in `/work`, and has four ports.
    fn files(&self, line: &str) -> Files {
        fs::create_dir_all(self.path("/work")).unwrap();
        let mut words = line.split(' ').map(|word| word.replace('+', " ")).peekable();
        let variables = std::iter::from_fn(|| words.next_if(|word| word.contains('=')));
        let variable = |word: String| word.split_once('=').map(|(a, b)| (a.into(), b.into()));
        let environment = variables.filter_map(variable).collect();
        let program = Program::of(&[words.next().unwrap()]);
        let process = Process {
            pid: 7,
            arguments: words.collect(),
            environment,
            root: Root::open(self.root.path()).unwrap(),
            directory: "/work".into(),
            open_files: ["/open/tls.pem", "/open/tls.old.pem"].map(PathBuf::from).into(),
            started: self.started,
            is_contained: false,
        };
        Files::of(&process, program, &[1001, 1002, 1003, 9100])
    }

    /// The certificate files that it leads to.
    fn found(&self, line: &str) -> String {
        let files = self.files(line);
        Vec::from_iter(files.candidates.iter().map(|it| it.path.display().to_string())).join(" ")
    }
}
