//! File locks that all afresh processes on the host share. They are released when the holder exits.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Held until dropped. It excludes other holders in this process too.
pub struct Lock(File);

impl Lock {
    /// `None` while someone else holds it.
    pub async fn try_take(path: PathBuf) -> io::Result<Option<Self>> {
        afresh_engine::blocking::run(move || Self::open(&path)).await
    }

    fn open(path: &Path) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let file = File::options().append(true).create(true).mode(0o600).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
