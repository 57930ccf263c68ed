//! Selects the files that have to be checked after a change.
//!
//! The scope is the changed files and all files tied to them. For the other files, the results of
//! the last good version are reused.

use super::files::{Files, Positions};
use super::generation::Version;
use crate::spec::Spec;

pub(super) struct Scope {
    /// In the order of their paths. Those that were removed are among them.
    pub files: Vec<Positions>,
    /// Nothing is taken over from the last good version.
    pub is_everything: bool,
    /// No file was added or removed, so each kept its position.
    pub has_same_paths: bool,
}

impl Scope {
    pub fn everything(old: &Version, new: &Files) -> Self {
        let files: Vec<_> = new.aligned_with(&old.files).collect();
        Self { has_same_paths: are_all_in_both(&files), files, is_everything: true }
    }

    /// The files that the two generations do not share, and those that are tied to them.
    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    pub fn changed(spec: &Spec, old: &Version, new: &Files) -> Self {
        let files = new.unshared_with(&old.files);
        let has_same_paths = are_all_in_both(&files);
        #[cfg(feature = "tls")]
        let files = {
            let Some(tied) = super::ties::reach(spec, old, new, &files) else {
                return Self::everything(old, new);
            };
            let with_position = |position| Positions {
                old: Some(position),
                new: if has_same_paths { Some(position) } else { new.position(old.file(position)) },
            };
            let mut files = files;
            files.extend(tied.into_iter().map(with_position));
            let file = |positions: &Positions| {
                let (before, file) = positions.files(&old.files, new);
                file.or(before).expect("a file is in one of the two generations")
            };
            files.sort_by(|a, b| super::files::order(file(a), file(b)));
            files
        };
        Self { files, is_everything: false, has_same_paths }
    }

    /// The positions in the new generation, in rising order.
    pub fn new_positions(&self) -> impl Iterator<Item = usize> + Clone {
        self.files.iter().filter_map(|positions| positions.new)
    }

    /// The positions in the old generation, in rising order.
    pub fn old_positions(&self) -> impl Iterator<Item = usize> + Clone {
        self.files.iter().filter_map(|positions| positions.old)
    }
}

fn are_all_in_both(files: &[Positions]) -> bool {
    files.iter().all(|positions| positions.old.is_some() && positions.new.is_some())
}
