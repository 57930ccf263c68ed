//! What the test binaries of this crate share.

#![allow(dead_code)]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use afresh_core::{Input, Material, Observation, Problem, Role, Spec, Version, Watch, read_once};
use afresh_testkit::PATIENCE;
use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::process::stdout_of;
use afresh_testkit::writers::{CERT, KEY};

pub static CA: LazyLock<Ca> = LazyLock::new(|| Ca::new("test CA"));

/// Polls so rarely that only events can explain what a test sees.
pub fn spec<P: Into<PathBuf>>(inputs: impl IntoIterator<Item = (P, Role)>) -> Spec {
    let inputs = inputs.into_iter().map(|(path, role)| Input::new(path, role)).collect();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let keys = Some(provider.key_provider);
    let signatures = Some(provider.signature_verification_algorithms);
    Spec { poll: Duration::from_secs(3600), keys, signatures, ..Spec::new(inputs) }
}

pub fn named(dir: &Path) -> Spec {
    spec([(dir.join(CERT), Role::Cert), (dir.join(KEY), Role::Key)])
}

pub fn listed(dir: &Path) -> Spec {
    spec([(dir, Role::File)])
}

pub fn opaque(path: &Path) -> Spec {
    Spec { keep_bytes: true, ..spec([(path, Role::Opaque)]) }
}

#[track_caller]
pub fn valid(spec: &Spec) -> Arc<Version> {
    match read_once(spec) {
        Observation::Valid(version) => version,
        other => panic!("not valid: {other:?}"),
    }
}

#[track_caller]
pub fn invalid(spec: &Spec) -> Problem {
    match read_once(spec) {
        Observation::Invalid(problem) => problem,
        other => panic!("not invalid: {other:?}"),
    }
}

#[track_caller]
pub fn assert_says(message: impl fmt::Display, part: &str) {
    assert!(message.to_string().contains(part), "{part:?} is not in: {message}");
}

/// With no password. The first `telling` bytes are needed to know the format.
#[track_caller]
pub fn assert_every_cut_is_damage(bytes: &[u8], telling: usize) {
    for length in 0..bytes.len() {
        let problem = Material::parse("file", &bytes[..length], None).unwrap_err().to_string();
        assert!(length < telling || problem.contains("damaged or cut-off"), "{length}: {problem}");
    }
}

pub fn leaf(version: &Version) -> &[u8] {
    &version.pairs()[0].chain()[0]
}

pub fn bytes(version: &Version) -> &[u8] {
    version.files().next().unwrap().bytes().unwrap()
}

/// A watch, and everything that its sink is told.
pub struct Observer {
    pub watch: Watch,
    told: Receiver<Observation>,
}

impl Observer {
    pub fn new(spec: Spec) -> Self {
        let (sink, told) = mpsc::channel();
        Self { watch: afresh_core::watch(spec, move |seen| _ = sink.send(seen)), told }
    }

    /// Also waits for the first valid version.
    #[track_caller]
    pub fn started(spec: Spec) -> Self {
        let observer = Self::new(spec);
        observer.valid();
        observer
    }

    /// Passes over observations until `pick` takes one. Gives up before the re-read that comes
    /// every minute could hide a missed event.
    #[track_caller]
    pub fn until<T>(&self, mut pick: impl FnMut(&Observation) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE / 2;
        let mut last = None;
        while let Ok(seen) = self.told.recv_timeout(deadline - Instant::now()) {
            if let Some(picked) = pick(&seen) {
                return picked;
            }
            last = Some(seen);
        }
        panic!("timed out; the last observation was {last:?}");
    }

    #[track_caller]
    pub fn valid_where(&self, mut wanted: impl FnMut(&Version) -> bool) -> Arc<Version> {
        self.until(|seen| match seen {
            Observation::Valid(version) if wanted(version) => Some(version.clone()),
            _ => None,
        })
    }

    #[track_caller]
    pub fn valid(&self) -> Arc<Version> {
        self.valid_where(|_| true)
    }

    #[track_caller]
    pub fn serves(&self, pair: &Pair) -> Arc<Version> {
        self.valid_where(|version| !version.pairs().is_empty() && leaf(version) == pair.der)
    }

    #[track_caller]
    pub fn holds(&self, content: &str) -> Arc<Version> {
        self.valid_where(|version| bytes(version) == content.as_bytes())
    }

    /// Waits for a problem or a reason that says `part`. Nothing valid may come first.
    #[track_caller]
    pub fn objects(&self, part: &str) -> Observation {
        self.until(|seen| {
            let message = match seen {
                Observation::Valid(version) => panic!("delivered before {part:?}: {version:?}"),
                Observation::Invalid(problem) => problem.to_string(),
                Observation::NotReady { reason, .. } => reason.clone(),
            };
            message.contains(part).then(|| seen.clone())
        })
    }

    /// Everything told up to the end of a fresh look.
    pub fn settle(&self) -> Vec<Observation> {
        let (done, finished) = mpsc::channel();
        self.watch.refresh(move || _ = done.send(()));
        finished.recv_timeout(PATIENCE).unwrap();
        self.told()
    }

    /// Everything told so far.
    pub fn told(&self) -> Vec<Observation> {
        self.told.try_iter().collect()
    }
}

/// Runs the calling test in a process of its own, for what is shared by a whole process.
///
/// `launcher` is shell text that ends where a command can follow.
pub fn alone(launcher: &str, test: impl FnOnce()) {
    if env::var_os("AFRESH_TEST_ALONE").is_some() {
        return test();
    }
    let output = stdout_of(
        Command::new("sh")
            .args(["-ec", &format!("{launcher} \"$@\""), "sh"])
            .arg(env::current_exe().unwrap())
            .args([
                thread::current().name().unwrap(),
                "--exact",
                "--include-ignored",
                "--nocapture",
            ])
            .env("AFRESH_TEST_ALONE", "1"),
    );
    println!("{output}");
    assert_says(output, "1 passed");
}

#[track_caller]
pub fn sh(dir: &Path, script: &str) -> String {
    stdout_of(Command::new("sh").args(["-ec", script]).current_dir(dir))
}

/// The inotify instances of this process, and their watches.
pub fn inotify_use() -> (usize, usize) {
    let fds = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap());
    let instances: Vec<_> = fds
        .filter(|fd| fs::read_link(fd.path()).is_ok_and(|to| to.ends_with("anon_inode:inotify")))
        .map(|fd| fs::read_to_string(Path::new("/proc/self/fdinfo").join(fd.file_name())).unwrap())
        .collect();
    (instances.len(), instances.iter().map(|info| info.matches("inotify wd:").count()).sum())
}

pub fn count(dir: &str) -> usize {
    fs::read_dir(dir).unwrap().count()
}
