//! Writes the files that only afresh may read.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// Replaces a file by fsync and rename. It has mode 0600, and new directories have 0700.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    // tempfile's own errors contain the random file name, so the same error would never repeat.
    let create = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
    let file = tempfile::Builder::new().make_in(directory, create)?;
    file.as_file().write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(directory)?.sync_all()
}
