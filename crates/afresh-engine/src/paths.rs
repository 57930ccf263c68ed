//! Resolves paths, and tests whether one is watched. These calls block.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use afresh_core::{Glob, Input, Reach};

/// Whether `real`, which has no symlinks, would be among the files of the input `watched`.
pub fn is_watched(real: &Path, watched: &Input) -> bool {
    let is_hidden = |part: Component<'_>| part.as_os_str().as_encoded_bytes().starts_with(b".");
    let below = |top: &Path| {
        let rest = real.strip_prefix(resolve(&top.join("."))).ok();
        rest.filter(|rest| !rest.components().any(is_hidden))
    };
    let may_match = |glob: &Arc<Glob>| {
        below(glob.base()).is_some_and(|rest| glob.reach(&glob.base().join(rest)) != Reach::Outside)
    };
    below(&watched.path).is_some() || watched.glob.as_ref().is_some_and(may_match)
}

/// Resolves symlinks in the part of `path` that exists.
pub fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = |head: &Path| Some(head.canonicalize().ok()?.join(path.strip_prefix(head).ok()?));
    path.ancestors().find_map(real).as_ref().unwrap_or(&path).components().collect()
}
