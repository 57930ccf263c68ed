//! Decides whether a change is known to be complete, or more writes may follow.

use super::files::Files;
use super::generation::Version;
use super::scope::Scope;
use crate::snapshot::File;
use crate::spec::Role;

/// Counts the files that are not published atomically through the kubelet's `..data`.
#[derive(Clone, Copy, Default)]
pub(super) struct UncommittedCounts {
    all: usize,
    listed: usize,
    /// Files that no parser checks, so that a partial write cannot be detected.
    unchecked: usize,
}

impl UncommittedCounts {
    /// The counts for `new`. `self` must be the counts for `old`.
    pub fn after(mut self, old: &Files, new: &Files, scope: &Scope) -> Self {
        let removed = scope.old_positions().map(|position| (old.at(position), -1));
        let added = scope.new_positions().map(|position| (new.at(position), 1));
        for (file, step) in added.chain(removed).filter(|(file, _)| !file.origin.is_committed) {
            let count = |count: &mut usize, applies: bool| {
                *count = count.saturating_add_signed(if applies { step } else { 0 });
            };
            count(&mut self.all, true);
            count(&mut self.listed, file.is_listed());
            count(&mut self.unchecked, !is_checked(file));
        }
        self
    }
}

pub(super) fn is_whole(version: &Version, scope: &Scope, is_first: bool) -> bool {
    let UncommittedCounts { all, listed, unchecked } = version.uncommitted;
    // At first, nothing tells whether a directory has all its files yet.
    let has_all_files = if is_first { listed == 0 } else { scope.has_same_paths };
    #[cfg(feature = "tls")]
    let has_unproven_pair = version.inventory.has_unproven_pair;
    #[cfg(not(feature = "tls"))]
    let has_unproven_pair = false;
    has_all_files && if has_unproven_pair { all == 0 } else { unchecked == 0 }
}

fn is_checked(file: &File) -> bool {
    #[cfg(feature = "tls")]
    if matches!(file.material(), Some(Ok(_))) {
        return true;
    }
    file.role() == Role::Password
}
