//! Tells whether another process has opened a file.
//!
//! inotify does not say who opened a file, so this process counts its own opens and subtracts them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::{Disk, for_each_event};

/// Some files, watched for opens until this is dropped.
#[derive(Default)]
pub struct Reads {
    files: Vec<Watched>,
    /// The overflow count at the last call of [`Self::take`].
    overflows: u64,
}

struct Watched {
    /// The file's index in the caller's list.
    index: usize,
    watch: i32,
    /// The number of opens already reported to the caller.
    known: i64,
}

impl Reads {
    /// Each file comes with its index and its real path.
    pub(crate) fn of(
        disk: &Disk,
        files: impl Iterator<Item = (usize, PathBuf, Identity)>,
    ) -> Option<Self> {
        let (instance, overflows) = (instance()?, current_counts().overflows);
        let mut reads = Self { files: Vec::new(), overflows };
        for (index, real, identity) in files {
            let mask = WatchFlags::OPEN | WatchFlags::CLOSE | WatchFlags::MODIFY;
            let watch = match inotify::add_watch(instance, &*disk.reachable(&real), mask) {
                Err(rustix::io::Errno::NOENT) => continue,
                result => result.ok()?,
            };
            let mut counts = current_counts();
            counts.watches.insert(identity, watch);
            let inode =
                counts.inodes.entry(watch).or_insert(Inode { identity, ..Inode::default() });
            inode.users += 1;
            reads.files.push(Watched { index, watch, known: inode.opens });
        }
        Some(reads)
    }

    /// The indices of the files that another process has opened since the last call. `None` if the
    /// kernel's queue has overflowed meanwhile.
    pub fn take(&mut self) -> Option<Vec<usize>> {
        let mut opened = Vec::new();
        if self.files.is_empty() {
            return Some(opened);
        }
        let counts = current_counts();
        let has_overflowed =
            std::mem::replace(&mut self.overflows, counts.overflows) < counts.overflows;
        for Watched { index, watch, known } in &mut self.files {
            let opens = counts.inodes.get(watch).map_or(*known, |inode| inode.opens);
            opened.extend((opens > *known).then_some(*index));
            // After an overflow, start from the current count: we may have subtracted opens of our
            // own whose events were lost.
            *known = if has_overflowed { opens } else { opens.max(*known) };
        }
        (!has_overflowed).then_some(opened)
    }

    /// The indices of the files that another process has opened since they were last written, or
    /// since they have been watched without a gap.
    pub fn since_last_write(&self) -> Vec<usize> {
        let counts = current_counts();
        let is_read =
            |it: &&Watched| counts.inodes.get(&it.watch).is_some_and(|it| it.opens > it.at_write);
        self.files.iter().filter(is_read).map(|file| file.index).collect()
    }
}

impl Drop for Reads {
    fn drop(&mut self) {
        let mut counts = counts();
        for Watched { watch, .. } in &self.files {
            let Some(inode) = counts.inodes.get_mut(watch) else { continue };
            inode.users -= 1;
            if inode.users == 0 {
                let identity = inode.identity;
                counts.inodes.remove(watch);
                counts.watches.remove(&identity);
                INSTANCE.get().map(|instance| inotify::remove_watch(instance, *watch));
            }
        }
    }
}

/// Opens a file for reading, without any [`Reads`] counting it as another process's open.
pub fn open_as_own(path: &Path) -> io::Result<File> {
    let metadata = path.metadata()?;
    as_own((metadata.dev(), metadata.ino()), || File::open(path))
}

/// While another process has `marker` open, [`Reads::since_last_write`] ignores all opens. A second
/// afresh holds the marker open while it reads the same files.
pub fn discount_reads_during(marker: &Path) -> Option<()> {
    let watch = inotify::add_watch(instance()?, marker, WatchFlags::OPEN | WatchFlags::CLOSE);
    counts().marker = Some((watch.ok()?, false));
    Some(())
}

/// Keeps one `open` for reading out of the counts.
pub(super) fn as_own<T>(identity: Identity, open: impl FnOnce() -> T) -> T {
    if INSTANCE.get().is_none() || !counts().watches.contains_key(&identity) {
        return open();
    }
    // Drain the queue before and after, so that the kernel cannot merge another open with ours.
    let update = |change: fn(&mut Inode)| {
        let Counts { inodes, watches, .. } = &mut *current_counts();
        watches.get(&identity).and_then(|watch| inodes.get_mut(watch)).map(change);
    };
    update(|inode| (inode.opens, inode.opening) = (inode.opens - 1, inode.opening + 1));
    let opened = open();
    update(|inode| inode.opening = (inode.opening - 1).max(0));
    opened
}

struct Counts {
    inodes: BTreeMap<i32, Inode>,
    watches: BTreeMap<Identity, i32>,
    overflows: u64,
    /// The marker file's watch descriptor, and whether the marker is open.
    marker: Option<(i32, bool)>,
}

#[derive(Default)]
struct Inode {
    identity: Identity,
    users: usize,
    /// The number of opens, less our own and those of writers that have closed the file.
    opens: i64,
    /// The number of our own opens in progress.
    opening: i64,
    /// How many of `opens` came before the last write. A reader need not wait for the writer's close.
    at_write: i64,
    /// `at_write` includes the open of a writer that has not closed the file yet.
    has_writer: bool,
}

/// Applies all queued events and returns the counts. The kernel merges identical consecutive
/// events, so we also subscribe to closes, which separate one open from the next.
fn current_counts() -> MutexGuard<'static, Counts> {
    let mut counts = counts();
    let Some(instance) = INSTANCE.get() else { return counts };
    for_each_event(instance, |event| {
        let flags = event.events();
        let is_marked = counts.marker.is_some_and(|(_, is_open)| is_open);
        if let Some((_, is_open)) = counts.marker.as_mut().filter(|it| it.0 == event.wd()) {
            *is_open = flags.contains(ReadFlags::OPEN);
        }
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            counts.overflows += 1;
            counts
                .inodes
                .values_mut()
                .for_each(|inode| inode.at_write = inode.opens + inode.opening);
        } else if let Some(inode) = counts.inodes.get_mut(&event.wd()) {
            let is_open = flags.contains(ReadFlags::OPEN);
            inode.opens += i64::from(is_open);
            inode.at_write += i64::from(is_open && is_marked && inode.opening == 0);
            if flags.contains(ReadFlags::MODIFY) {
                (inode.at_write, inode.has_writer) = (inode.opens + inode.opening, true);
            } else if flags.contains(ReadFlags::CLOSE_WRITE) {
                inode.opens -= 1;
                inode.at_write -= i64::from(std::mem::take(&mut inode.has_writer));
            }
        }
    });
    counts
}

fn counts() -> MutexGuard<'static, Counts> {
    COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A separate inotify instance from the one that watches for changes. Otherwise every open would
/// wake the watcher's thread.
fn instance() -> Option<&'static OwnedFd> {
    if INSTANCE.get().is_none() {
        let _ = INSTANCE.set(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?);
    }
    INSTANCE.get()
}

/// Device and inode.
type Identity = (u64, u64);

static INSTANCE: OnceLock<OwnedFd> = OnceLock::new();
static COUNTS: Mutex<Counts> = Mutex::new(Counts {
    inodes: BTreeMap::new(),
    watches: BTreeMap::new(),
    overflows: 0,
    marker: None,
});

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn a_read_counts_from_the_last_write_though_the_writer_is_not_done() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        fs::write(&path, "old").unwrap();
        let reads = crate::watch_reads(vec![path.clone()], None).unwrap();
        let is_read = || !reads.since_last_write().is_empty();

        let mut writer = File::create(&path).unwrap();
        fs::read(&path).unwrap();
        writer.write_all(b"new").unwrap();
        drop(open_as_own(&path).unwrap());
        assert!(!is_read());
        fs::read(&path).unwrap();
        drop(writer);
        assert!(is_read());

        fs::write(&path, "newer").unwrap();
        drop(File::options().write(true).open(&path).unwrap());
        assert!(!is_read());
    }
}
