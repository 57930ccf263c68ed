//! Where the socket is, and who may use it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;

use rustix::process::geteuid;

/// Returns the socket and the lock that makes it ours, or `None` while another afresh has the lock.
/// This blocks.
pub fn bind(state_dir: &Path) -> io::Result<Option<(UnixListener, File)>> {
    let path = state_dir.join(DIRECTORY);
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let directory = File::open(&path)?;
    if directory.metadata()?.uid() != geteuid().as_raw() {
        return Err(io::Error::other(format!("{} belongs to another user", path.display())));
    }
    // A volume's `fsGroup` may have given a group access.
    directory.set_permissions(Permissions::from_mode(0o700))?;
    match directory.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        result => result?,
    }
    // An earlier afresh may have left its socket behind.
    let _ = fs::remove_file(path.join(NAME));
    let listener = UnixListener::bind_addr(&address(&path, &directory)?)?;
    fs::set_permissions(path.join(NAME), Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(Some((listener, directory)))
}

pub fn connect(state_dir: &Path) -> io::Result<UnixStream> {
    let path = state_dir.join(DIRECTORY);
    let directory = File::open(&path)?;
    UnixStream::connect_addr(&address(&path, &directory)?)
}

/// A second check, in case someone has loosened the modes.
pub fn is_owner(client: &tokio::net::UnixStream) -> bool {
    client.peer_cred().is_ok_and(|peer| [0, geteuid().as_raw()].contains(&peer.uid()))
}

/// A socket path is limited to 107 bytes, and the path of a pod's volume is longer.
fn address(path: &Path, directory: &File) -> io::Result<SocketAddr> {
    SocketAddr::from_pathname(path.join(NAME)).or_else(|_| {
        SocketAddr::from_pathname(format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd()))
    })
}

const DIRECTORY: &str = "control";
const NAME: &str = "socket";
