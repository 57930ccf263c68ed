//! The process table, read once for all the rules that look at the same moment.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::names::NameSources;

pub struct Table {
    entries: HashMap<u32, Entry>,
    by_name: HashMap<String, Vec<u32>>,
    /// When the scan ended, and how long it took.
    taken: Instant,
    cost: Duration,
}

impl Table {
    /// A scan that ended at `moment` or later.
    pub fn since(moment: Instant) -> io::Result<Rc<Self>> {
        LATEST.with_borrow_mut(|latest| match latest {
            Some(table) if table.taken >= moment => Ok(table.clone()),
            _ => Ok(latest.insert(Rc::new(Self::scan()?)).clone()),
        })
    }

    #[cfg(test)]
    pub fn with_same_name(name: &str, all: &[Entry]) -> Self {
        let entries = all.iter().map(|entry| (entry.pid, entry.clone())).collect();
        let by_name = [(name.to_owned(), all.iter().map(|entry| entry.pid).collect())].into();
        Self { entries, by_name, taken: Instant::now(), cost: Duration::ZERO }
    }

    /// How long the last scan took.
    pub fn cost() -> Duration {
        LATEST.with_borrow(|latest| latest.as_ref().map_or(Duration::ZERO, |table| table.cost))
    }

    fn scan() -> io::Result<Self> {
        let started = Instant::now();
        let mut entries = HashMap::new();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for item in fs::read_dir("/proc")? {
            let pid = item?.file_name().to_str().and_then(|name| name.parse().ok());
            let Some((entry, names)) = pid.and_then(Entry::read_with_names) else { continue };
            for name in names {
                by_name.entry(name).or_default().push(entry.pid);
            }
            entries.insert(entry.pid, entry);
        }
        Ok(Self { entries, by_name, taken: Instant::now(), cost: started.elapsed() })
    }

    pub fn get(&self, pid: u32) -> Option<&Entry> {
        self.entries.get(&pid)
    }

    pub fn children(&self, parent: u32) -> impl Iterator<Item = u32> {
        self.entries.values().filter(move |entry| entry.parent == parent).map(|entry| entry.pid)
    }

    /// In the order of their IDs.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Entry> {
        self.by_name.get(name).into_iter().flatten().filter_map(|&pid| self.get(pid))
    }

    /// Its parent, that one's parent, and so on.
    pub fn ancestors<'a>(&'a self, entry: &Entry) -> impl Iterator<Item = &'a Entry> + use<'a> {
        // A PID that was reused during the scan could close a loop.
        std::iter::successors(self.get(entry.parent), |entry| self.get(entry.parent))
            .take(self.entries.len())
    }
}

/// A live process that is no kernel thread.
#[derive(Clone, Debug)]
pub struct Entry {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    pub start_ticks: u64,
    /// It was forked and has executed nothing since, as a worker is.
    pub only_forked: bool,
    pub is_shell: bool,
}

impl Entry {
    /// The process as it is now, and what it is called.
    pub fn read_with_names(pid: u32) -> Option<(Self, Vec<String>)> {
        let exe = || fs::read_link(format!("/proc/{pid}/exe")).ok();
        let cmdline = || read_start(pid, "cmdline").unwrap_or_default();
        Self::parse(pid, &read_start(pid, "stat")?, exe, cmdline)
    }

    /// `exe` and `cmdline` give those files of the process, and are called only if they matter.
    pub fn parse(
        pid: u32,
        stat: &str,
        exe: impl FnOnce() -> Option<PathBuf>,
        cmdline: impl FnOnce() -> String,
    ) -> Option<(Self, Vec<String>)> {
        // The name may hold anything, parentheses too.
        let (comm, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        // Numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let id = |number| u32::try_from(field(number)?).ok();
        let (flags, threads) = (field(9)?, field(20)?);
        // A main thread that has exited shows as a zombie while the other threads run.
        if flags & KERNEL_THREAD != 0 || (matches!(fields[0], "Z" | "X") && threads <= 1) {
            return None;
        }
        let exe = exe();
        let exe = exe.as_ref().map(|path| path.to_string_lossy());
        let sources = NameSources { comm, exe: exe.as_deref() };
        let names = sources.names(|| cmdline().split_terminator('\0').map(str::to_owned).collect());
        let entry = Self {
            pid,
            parent: id(4)?,
            group: id(5)?,
            session: id(6)?,
            start_ticks: field(22)?,
            only_forked: flags & FORKED_WITHOUT_EXEC != 0,
            is_shell: sources.is_shell(),
        };
        Some((entry, names))
    }
}

/// The first page of a file in `/proc/PID`, which one read gives whole.
fn read_start(pid: u32, file: &str) -> Option<String> {
    let mut page = [0; 4096];
    let length = File::open(format!("/proc/{pid}/{file}")).ok()?.read(&mut page).ok()?;
    Some(String::from_utf8_lossy(&page[..length]).into_owned())
}

thread_local! {
    static LATEST: RefCell<Option<Rc<Table>>> = const { RefCell::new(None) };
}

// PF_FORKNOEXEC and PF_KTHREAD.
const FORKED_WITHOUT_EXEC: u64 = 0x40;
const KERNEL_THREAD: u64 = 0x20_0000;
