//! Which directories may become a stage, and the lock that keeps one to a single rule.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use super::revision::{OPEN, make_directory};

/// Why `root` cannot be a stage, if it exists.
pub fn check(root: &Path) -> io::Result<()> {
    let owner = match root.join(OWN).symlink_metadata() {
        Ok(own) if own.is_dir() => own.uid(),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ if !root.exists() || list(root)?.iter().all(|name| name == "lost+found") => return Ok(()),
        _ => {
            return Err(refusal(
                "it is not empty, and is not a stage; give a new or empty directory",
            ));
        }
    };
    match owner == rustix::process::geteuid().as_raw() {
        true => Ok(()),
        false => Err(refusal(&format!(
            "it is a stage of user {owner}; run as that user, or give another"
        ))),
    }
}

/// Makes `root` a stage, unless it is one, and locks it.
pub fn claim(root: &Path) -> io::Result<File> {
    check(root)?;
    let own = root.join(OWN);
    for directory in Vec::from_iter(own.ancestors().take_while(|it| !it.exists())).into_iter().rev()
    {
        match make_directory(directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result?,
        }
    }
    let (lock, asked) = (File::open(own)?, Instant::now());
    lock.set_permissions(fs::Permissions::from_mode(OPEN))?;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if asked.elapsed() > HANDOVER => {
                return Err(refusal("another afresh, or another rule, has it; give each its own"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(HANDOVER / 50),
        }
    }
}

/// `text` must include the remedy.
fn refusal(text: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, text)
}

pub fn list(directory: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// Its presence makes a directory a stage.
pub const OWN: &str = "..afresh";
/// How long to wait for the lock, since an earlier afresh may be about to exit.
const HANDOVER: Duration = Duration::from_secs(1);
