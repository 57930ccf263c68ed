//! How paths lie to one another. These calls block.

use std::path::{Component, Path, PathBuf};

/// Whether `real`, which has no symlinks, would be among the files of the input `watched`.
pub fn is_watched(real: &Path, watched: &Path) -> bool {
    let is_hidden = |part: Component<'_>| part.as_os_str().as_encoded_bytes().starts_with(b".");
    real.strip_prefix(resolve(watched)).is_ok_and(|rest| !rest.components().any(is_hidden))
}

/// With no symlinks, as far as the path exists.
pub fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = |head: &Path| Some(head.canonicalize().ok()?.join(path.strip_prefix(head).ok()?));
    path.ancestors().find_map(real).as_ref().unwrap_or(&path).components().collect()
}
