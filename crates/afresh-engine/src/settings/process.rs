//! What a process was started with, and where its paths lead.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::root::Root;
use crate::process::procfs;

/// It has no `Debug`, since arguments and variables may be secrets.
pub struct Process {
    pub pid: u32,
    /// Without the program's own name.
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub root: Root,
    /// This and `open_files` are relative to the process's root.
    pub directory: PathBuf,
    pub open_files: Vec<PathBuf>,
    pub started: SystemTime,
    /// The process has its own mount namespace, and also its own root, network or PID namespace.
    pub is_contained: bool,
}

impl Process {
    pub fn read(pid: u32) -> io::Result<Self> {
        let proc = PathBuf::from(format!("/proc/{pid}"));
        let link = |name: &str| fs::read_link(proc.join(name));
        let differs = |name: &str| {
            let identity = |of: &Path| fs::metadata(of.join(name)).map(|it| (it.dev(), it.ino()));
            identity(&proc).ok() != identity("/proc/self".as_ref()).ok()
        };
        // A process whose program lies outside its root has read its files before its chroot.
        let is_jailed = !differs("ns/mnt") && !link("exe")?.starts_with(link("root")?);
        let (root, top) = match is_jailed {
            true => (Root::open("/")?, PathBuf::from("/")),
            false => (Root::open(proc.join("root"))?, link("root")?),
        };
        let inside = |path: PathBuf| {
            let text = path.strip_prefix(&top).ok()?.to_str()?;
            // The path of a deleted file is where its replacement is.
            Some(Path::new("/").join(text.strip_suffix(" (deleted)").unwrap_or(text)))
        };
        let descriptors = fs::read_dir(proc.join("fd"))?.flatten().take(MOST_DESCRIPTORS);
        let variable = |it: String| it.split_once('=').map(|(a, b)| (a.to_owned(), b.to_owned()));
        let age = procfs::uptime().saturating_sub(procfs::started(pid).unwrap_or_default());
        Ok(Self {
            pid,
            started: SystemTime::now() - age,
            arguments: arguments(strings(&proc.join("cmdline"))?),
            environment: strings(&proc.join("environ"))?.into_iter().filter_map(variable).collect(),
            root,
            directory: inside(link("cwd")?).unwrap_or_else(|| "/".into()),
            open_files: descriptors
                .filter_map(|it| inside(fs::read_link(it.path()).ok()?))
                .collect(),
            is_contained: differs("ns/mnt")
                && ["root", "ns/net", "ns/pid"].into_iter().any(differs),
        })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
    }
}

/// Some programs join their arguments into a title: `nginx: master process nginx -c FILE`.
fn arguments(mut strings: Vec<String>) -> Vec<String> {
    if let [title] = &strings[..] {
        strings = title.split_whitespace().map(str::to_owned).collect();
    }
    strings.into_iter().skip(1).collect()
}

fn strings(path: &Path) -> io::Result<Vec<String>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LONGEST).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.split('\0').filter(|it| !it.is_empty()).map(str::to_owned).collect())
}

const LONGEST: u64 = 1 << 20;
const MOST_DESCRIPTORS: usize = 4096;
