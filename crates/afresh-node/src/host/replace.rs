//! Replacing a file so that a reader, or a crash, finds the old content or the new.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;
use tempfile::TempPath;

/// Replaces someone else's file if it still holds `expected`, and says whether it did.
///
/// Mode, owner and extended attributes stay, and so does a symlink that leads to the file.
pub fn replace_if_unchanged(path: &Path, expected: &[u8], content: &[u8]) -> io::Result<bool> {
    let path = fs::canonicalize(path)?;
    let original = fs::metadata(&path)?;
    let staging = staging_path(&path);
    let _ = fs::remove_file(&staging);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&staging)?;
    // Removed again unless it is renamed.
    let staging = TempPath::try_from_path(staging)?;
    file.write_all(content)?;
    fchown(&file, Some(original.uid()), Some(original.gid()))?;
    file.set_permissions(original.permissions())?;
    copy_attributes(&path, &file);
    file.sync_all()?;
    if fs::read(&path)? != expected {
        return Ok(false);
    }
    staging.persist(&path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all().map(|()| true)
}

/// Removes the temporary file that a crash in [`replace_if_unchanged`] left. Call only while
/// holding the node's lock.
pub fn remove_leftover(path: &Path) {
    if let Ok(path) = fs::canonicalize(path) {
        let _ = fs::remove_file(staging_path(&path));
    }
}

/// The kubelet ignores names that start with a dot, and would load any other as a manifest.
fn staging_path(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(".afresh");
    path.with_file_name(name)
}

/// Copies extended attributes, such as the SELinux label and ACLs. Where that is not allowed, the
/// directory's defaults apply.
fn copy_attributes(from: &Path, to: &File) {
    let (mut names, mut value) = (vec![0; ATTRIBUTE_LIMIT], vec![0; ATTRIBUTE_LIMIT]);
    let listed = rustix::fs::listxattr(from, &mut names[..]).unwrap_or(0);
    // The other security attributes are signatures of the old content.
    let is_copied = |name: &&[u8]| {
        *name == b"security.selinux" || !(name.is_empty() || name.starts_with(b"security."))
    };
    for name in names[..listed].split(|&byte| byte == 0).filter(is_copied) {
        if let Ok(length) = rustix::fs::getxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], XattrFlags::empty());
        }
    }
}

const ATTRIBUTE_LIMIT: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn keeps_mode_and_link_and_yields_to_another_writer() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        fs::write(&file, "a").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        symlink("file", &link).unwrap();

        assert!(replace_if_unchanged(&link, b"a", b"b").unwrap());
        assert!(!replace_if_unchanged(&link, b"a", b"c").unwrap());

        assert_eq!(fs::read(&file).unwrap(), b"b");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o640);
        assert!(link.is_symlink());
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    }
}
