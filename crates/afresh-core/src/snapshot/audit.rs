//! Compares a snapshot with the disk, which costs far less than taking a new one.

use std::io::Read;
use std::path::PathBuf;

use zeroize::Zeroizing;

use super::file::hash_rest;
use super::pass::is_unchanged;
use super::request::Depth;
use super::state::{Entry, Listing, Snapshot};
use crate::disk::Disk;
use crate::spec::Spec;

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
    let mut buffer = Zeroizing::new(vec![0; 16 * 1024]);
    let mut has_same_content = |entry: &Entry| {
        disk.open(&entry.real, entry.stamp).is_ok_and(|(file, now)| {
            // The extra byte shows a file that has grown, or that misstates its size.
            now == entry.stamp
                && hash_rest(&[], file.take(now.size + 1), &mut buffer).ok()
                    == Some(entry.file.bytes_digest())
        })
    };
    let mut is_unmodified = |entry: &Entry| {
        disk.stat(&entry.real) == Ok(entry.stamp)
            && if depth == Depth::Stat { entry.trusts_stat() } else { has_same_content(entry) }
    };
    let entries = snapshot.entries.values();
    entries.filter(|entry| !is_unmodified(entry)).map(|entry| entry.real.to_path_buf()).collect()
}
