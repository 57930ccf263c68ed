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
    /// `Name` and `Preset` may also have a container to look in.
    Name(String, Option<String>),
    /// The name is used while the file names no live process.
    PidFileOrName(PathBuf, String),
    Preset(&'static Preset, Option<String>),
    /// Its main process.
    Container(String),
}

impl Selector {
    pub fn of(options: &TargetOptions, preset: Option<&'static Preset>) -> Option<Self> {
        let container = options.container.clone();
        match (options.pid, options.pid_file.clone(), options.process_name.clone()) {
            (Some(pid), _, _) => Some(Self::Pid(pid)),
            (None, Some(path), Some(name)) => Some(Self::PidFileOrName(path, name)),
            (None, Some(path), None) => Some(Self::PidFile(path)),
            (None, None, Some(name)) => Some(Self::Name(name, container)),
            (None, None, None) => match preset {
                Some(preset) => Some(Self::Preset(preset, container)),
                None => container.map(Self::Container),
            },
        }
    }

    pub fn container(&self) -> Option<&str> {
        match self {
            Self::Name(_, container) | Self::Preset(_, container) => container.as_deref(),
            Self::Container(name) => Some(name),
            Self::Pid(_) | Self::PidFile(_) | Self::PidFileOrName(..) => None,
        }
    }

    /// Whether a later process can be selected. The next owner of a PID is unrelated.
    pub fn has_successors(&self) -> bool {
        !matches!(self, Self::Pid(_))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pid(pid) => write!(f, "process {pid}"),
            Self::PidFile(path) => write!(f, "the process in {}", path.display()),
            Self::Name(name, _) => write!(f, "the process named {name}"),
            Self::Preset(preset, _) => {
                write!(f, "the process named {}", preset.programs.join(" or "))
            }
            Self::Container(_) => write!(f, "the main process"),
            Self::PidFileOrName(path, name) => {
                write!(f, "the process in {}, or else the one named {name}", path.display())
            }
        }?;
        self.container().map_or(Ok(()), |name| write!(f, " in the container {name}"))
    }
}

/// The live process that has `pid` now, if there is one.
pub fn open(pid: u32) -> Result<Option<Instance>, String> {
    match Instance::open(pid) {
        Ok(process) => Ok(Some(process).filter(|process| !process.has_exited())),
        Err(error) => match Errno::from_io_error(&error) {
            // A thread's ID gives ENOENT or EINVAL, depending on the kernel's version.
            Some(Errno::SRCH | Errno::NOENT | Errno::INVAL) => Ok(None),
            Some(Errno::MFILE) => {
                Err(format!("cannot open process {pid}: too many open files; raise `ulimit -n`"))
            }
            _ => Err(format!("cannot open process {pid}: {error}")),
        },
    }
}
