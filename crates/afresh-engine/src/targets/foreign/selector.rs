//! The ways to say which process is meant.

use std::fmt;
use std::path::PathBuf;

use rustix::io::Errno;

use crate::options::TargetOptions;
use crate::preset::Preset;
use crate::process::Instance;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Pid(u32),
    PidFile(PathBuf),
    Name(String),
    /// The name counts while the file names no live process.
    PidFileOrName(PathBuf, String),
    Preset(&'static Preset),
}

impl Selector {
    pub fn of(options: &TargetOptions) -> Option<Self> {
        match (options.pid, options.pid_file.clone(), options.process_name.clone()) {
            (Some(pid), _, _) => Some(Self::Pid(pid)),
            (None, Some(path), Some(name)) => Some(Self::PidFileOrName(path, name)),
            (None, Some(path), None) => Some(Self::PidFile(path)),
            (None, None, name) => name.map(Self::Name),
        }
    }

    /// Whether a later process can be selected. The next owner of a PID is a stranger.
    pub fn has_successors(&self) -> bool {
        !matches!(self, Self::Pid(_))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pid(pid) => write!(f, "process {pid}"),
            Self::PidFile(path) => write!(f, "the process in {}", path.display()),
            Self::Name(name) => write!(f, "the process named {name}"),
            Self::Preset(preset) => write!(f, "the process named {}", preset.programs.join(" or ")),
            Self::PidFileOrName(path, name) => {
                write!(f, "the process in {}, or else the one named {name}", path.display())
            }
        }
    }
}

/// The live process that has `pid` now, if there is one.
pub fn open(pid: u32) -> Result<Option<Instance>, String> {
    match Instance::open(pid) {
        Ok(process) => Ok(Some(process).filter(|process| !process.has_exited())),
        Err(error) => match Errno::from_io_error(&error) {
            // The ID of a thread gives one of the last two, by the kernel's version.
            Some(Errno::SRCH | Errno::NOENT | Errno::INVAL) => Ok(None),
            Some(Errno::MFILE) => {
                Err(format!("cannot open process {pid}: too many open files; raise `ulimit -n`"))
            }
            _ => Err(format!("cannot open process {pid}: {error}")),
        },
    }
}
