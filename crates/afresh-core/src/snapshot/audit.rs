//! Compares a snapshot with the disk, which costs far less than taking a new one.

use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use zeroize::Zeroizing;

use super::file::hash_rest;
use super::pass::is_unchanged;
use super::request::Depth;
use super::state::{Entry, Listing, Snapshot};
use crate::disk::Disk;
use crate::spec::Spec;

/// Whether a full scan would find what `snapshot` holds. False when in doubt.
///
/// With `trusts_watches`, the directories on the way to a file are not examined.
pub(super) fn is_current(
    disk: &Disk,
    spec: &Spec,
    snapshot: &Snapshot,
    depth: Depth,
    trusts_watches: bool,
) -> bool {
    let Snapshot { entries, resolver, .. } = snapshot;
    let is_entry = |real: &Path| entries.values().any(|it| it.real.as_os_str() == real.as_os_str());
    snapshot.problem.is_none()
        && !snapshot.is_half_linked
        && resolver.is_unchanged(disk, |real, kind| match kind {
            FileType::Directory => trusts_watches,
            kind => kind == FileType::RegularFile && is_entry(real),
        })
        && changed_listing(disk, spec, snapshot).is_none()
        && files_to_reread(disk, snapshot, depth).is_empty()
}

/// The first listed directory whose entries have changed since the snapshot.
pub(super) fn changed_listing<'a>(
    disk: &Disk,
    spec: &Spec,
    snapshot: &'a Snapshot,
) -> Option<&'a Listing> {
    snapshot.listings.values().flatten().find(|listing| !is_unchanged(disk, spec, listing))
}

/// The real paths of the files that have to be read again.
pub(super) fn files_to_reread(disk: &Disk, snapshot: &Snapshot, depth: Depth) -> Vec<PathBuf> {
    let has_same_content = |entry: &Entry| {
        disk.open(&entry.real, entry.stamp).is_ok_and(|(file, now)| {
            let mut buffer = Zeroizing::new(vec![0; now.size.clamp(255, 16 * 1024) as usize + 1]);
            // The extra byte shows a file that has grown, or that misstates its size.
            now == entry.stamp
                && hash_rest(&[], file.take(now.size + 1), &mut buffer).ok()
                    == Some(entry.file.bytes_digest())
        })
    };
    let is_unmodified = |entry: &Entry| {
        disk.stat(&entry.real) == Ok(entry.stamp)
            && if depth == Depth::Stat { entry.trusts_stat() } else { has_same_content(entry) }
    };
    let entries = snapshot.entries.values();
    entries.filter(|entry| !is_unmodified(entry)).map(|entry| entry.real.to_path_buf()).collect()
}
