//! What `stat` says about a file.

use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Stat};

use super::Access;

/// Enough of `stat` to tell that a file has changed. Equal stamps do not prove that it has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub kind: FileType,
    /// Device and inode.
    pub identity: (u64, u64),
    pub size: u64,
    pub has_other_names: bool,
    pub access: Access,
    mtime: SystemTime,
    ctime: SystemTime,
}

impl Stamp {
    /// The later of mtime and ctime. An mtime in the future is ignored, since anyone can set it.
    pub fn modified(&self) -> SystemTime {
        if self.mtime > SystemTime::now() { self.ctime } else { self.mtime.max(self.ctime) }
    }

    /// When a file in `parent` got its contents. A `chmod` sets its ctime alone, while a rename sets
    /// the parent's mtime too.
    pub fn written(&self, parent: Option<&Self>) -> SystemTime {
        let may_have_moved = parent.is_none_or(|parent| parent.modified() >= self.ctime);
        if may_have_moved { self.modified() } else { self.mtime.min(self.ctime) }
    }

    /// When a directory may have been renamed into `parent`. A rename sets the directory's ctime
    /// and the parent's mtime, and no time of the files inside.
    pub fn moved_into(&self, parent: Option<&Self>) -> Option<SystemTime> {
        let may_have_moved = self.kind == FileType::Directory
            && self.ctime > self.mtime
            && parent.is_none_or(|parent| parent.modified() >= self.ctime);
        may_have_moved.then_some(self.ctime)
    }

    /// Whether this is the directory of `before`, with the same access, and was not just renamed.
    pub fn only_members_differ(&self, before: &Self) -> bool {
        let fixed = |it: &Self| (it.kind, it.identity, it.access);
        self.kind == FileType::Directory && fixed(self) == fixed(before) && self.ctime <= self.mtime
    }

    /// Whether a write at `now` could leave the stamp as it is, because file times are coarse.
    pub fn is_racy(&self, now: SystemTime) -> bool {
        let since_epoch = self.ctime.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let tick = if since_epoch.subsec_nanos() == 0 { 2000 } else { 20 };
        now.duration_since(self.ctime).is_ok_and(|age| age < Duration::from_millis(tick))
    }
}

impl From<Stat> for Stamp {
    // The types of these fields differ between systems.
    #[allow(clippy::unnecessary_cast)]
    fn from(stat: Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(stat.st_mode as _),
            identity: (stat.st_dev as u64, stat.st_ino as u64),
            size: stat.st_size as u64,
            has_other_names: stat.st_nlink > 1,
            access: Access {
                mode: stat.st_mode as u32 & 0o777,
                owner: stat.st_uid,
                group: stat.st_gid,
            },
            mtime: time(stat.st_mtime as i64, stat.st_mtime_nsec as u64),
            ctime: time(stat.st_ctime as i64, stat.st_ctime_nsec as u64),
        }
    }
}

fn time(seconds: i64, nanos: u64) -> SystemTime {
    let since_epoch = Duration::from_secs(seconds.max(0) as u64) + Duration::from_nanos(nanos);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH)
}
