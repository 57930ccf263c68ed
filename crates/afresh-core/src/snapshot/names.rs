//! Which entries of a directory belong to a set.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::spec::Spec;

/// The symlink that the kubelet moves to publish a volume's next generation.
pub(super) const KUBELET_LINK: &str = "..data";

/// The filter for directory entries that `spec` asks for.
pub(super) fn filter(spec: &Spec) -> fn(&OsStr) -> bool {
    if spec.lists_all { |name| !name.as_bytes().starts_with(b"..") } else { is_member }
}

/// False for dot-names, editor leftovers and the names under which writers stage a file.
pub(crate) fn is_member(name: &OsStr) -> bool {
    const SUFFIXES: [&str; 9] =
        ["~", ".new", ".tmp", "_tmp", ".swp", ".swo", ".swx", "___jb_tmp___", "___jb_old___"];
    match name.as_bytes() {
        [b'.', ..] | [b'#', .., b'#'] | b"lost+found" => false,
        name => !SUFFIXES.iter().any(|suffix| name.ends_with(suffix.as_bytes())),
    }
}
