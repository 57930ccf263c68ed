//! Readiness by the child's own word: `READY=1` on its `NOTIFY_SOCKET`.

use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::rc::Rc;

use async_trait::async_trait;
use tempfile::TempDir;
use tokio::net::UnixDatagram;

use super::Ready;
use crate::failure::Failure;
use crate::process::Instance;

#[derive(Default)]
pub struct NotifyReady {
    /// The living processes that have said so.
    ready: RefCell<Vec<Instance>>,
}

impl NotifyReady {
    /// Listens to one child for as long as it lives.
    pub fn attend(self: &Rc<Self>, socket: NotifySocket, process: Instance) {
        let probe = self.clone();
        tokio::task::spawn_local(async move {
            // Taken whole, so that its directory lasts as long as this task.
            let socket = socket;
            let listen = async {
                let mut message = [0; 4096];
                while let Ok(length) = socket.socket.recv(&mut message).await {
                    let mut ready = probe.ready.borrow_mut();
                    let mut lines = message[..length].split(|&byte| byte == b'\n');
                    if lines.any(|line| line == b"READY=1") && !ready.contains(&process) {
                        ready.push(process.clone());
                    }
                }
            };
            tokio::select! {
                () = listen => process.exited().await,
                () = process.exited() => {}
            }
            probe.ready.borrow_mut().retain(|other| *other != process);
        });
    }
}

#[async_trait(?Send)]
impl Ready for NotifyReady {
    fn describe(&self) -> String {
        "it sends READY=1 to NOTIFY_SOCKET".to_owned()
    }

    async fn check(&self, process: Option<&Instance>) -> Result<(), Failure> {
        let is_ready = process.is_some_and(|process| self.ready.borrow().contains(process));
        ensure!(is_ready, "it has not sent READY=1 to NOTIFY_SOCKET");
        Ok(())
    }
}

/// Each child has its own, so that the old one cannot speak for the new one.
pub struct NotifySocket {
    socket: UnixDatagram,
    /// The value of `NOTIFY_SOCKET`.
    pub address: String,
    _directory: Option<TempDir>,
}

impl NotifySocket {
    /// Some clients know only paths, so an abstract name is for where nothing is writable.
    pub fn bind() -> io::Result<Self> {
        let name = format!("{:016x}", fastrand::u64(..));
        let places = [std::env::temp_dir(), "/dev/shm".into(), "/run".into()];
        if let Some(socket) = places.iter().find_map(|place| Self::bind_in(place, &name).ok()) {
            return Ok(socket);
        }
        let name = format!("afresh/{name}");
        let socket = net::UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        let socket = UnixDatagram::from_std(socket)?;
        Ok(Self { socket, address: format!("@{name}"), _directory: None })
    }

    /// A child that drops its privileges can still write to it, but nobody can list its name.
    fn bind_in(place: &Path, name: &str) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("afresh-").tempdir_in(place)?;
        fs::set_permissions(&directory, Permissions::from_mode(0o711))?;
        let path = directory.path().join(name);
        let socket = UnixDatagram::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        let address = path.to_str().ok_or(io::ErrorKind::InvalidFilename)?.to_owned();
        Ok(Self { socket, address, _directory: Some(directory) })
    }
}
