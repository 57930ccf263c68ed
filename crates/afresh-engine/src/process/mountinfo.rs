//! The mounts that a process sees.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub struct Mount {
    /// What is mounted, as a path in its own file system.
    pub source: PathBuf,
    pub point: PathBuf,
}

/// The mounts of `pid`, or our own. Empty if they cannot be read.
pub fn read(pid: Option<u32>) -> Vec<Mount> {
    let process = pid.map_or_else(|| "self".to_owned(), |pid| pid.to_string());
    parse(&fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default())
}

/// Parses proc_pid_mountinfo(5). The procfs crate's parser needs UTF-8, and paths need not be.
pub fn parse(table: &[u8]) -> Vec<Mount> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(3);
        let source = fields.next()?;
        // The kubelet deletes the directory behind a subPath mount at the volume's first update.
        let source = source.strip_suffix(b"//deleted").unwrap_or(source);
        Some(Mount { source: unescape(source), point: unescape(fields.next()?) })
    };
    table.split(|&byte| byte == b'\n').filter_map(mount).collect()
}

/// Spaces, tabs, newlines and backslashes are written as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.extend(str::from_utf8(digits).ok().and_then(|it| u8::from_str_radix(it, 8).ok()));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}
