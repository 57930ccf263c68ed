//! A child's `NOTIFY_SOCKET`, which carries its readiness and its messages for the service manager.

use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::rc::Rc;

use async_trait::async_trait;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use tempfile::TempDir;
use tokio::io::Interest;
use tokio::net::UnixDatagram;

use super::Ready;
use crate::failure::Failure;
use crate::process::Instance;
use crate::systemd::{self, MOST_DESCRIPTORS};

#[derive(Default)]
pub struct NotifyReady {
    /// The running processes that have sent `READY=1`.
    ready: RefCell<Vec<Instance>>,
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

/// Each child has its own socket, so that the old child cannot report the new one ready.
pub struct NotifySocket {
    socket: UnixDatagram,
    /// The value of `NOTIFY_SOCKET`.
    pub address: String,
    _directory: Option<TempDir>,
}

impl NotifySocket {
    /// Listens to one child for as long as it lives.
    pub async fn serve(self, process: Instance, probe: Option<Rc<NotifyReady>>) {
        let listen = async {
            while let Ok((message, descriptors)) = self.receive().await {
                let says_ready =
                    message.split(|&byte| byte == b'\n').any(|line| line == b"READY=1");
                if let Some(probe) = probe.as_ref().filter(|_| says_ready) {
                    probe.ready.borrow_mut().retain(|other| *other != process);
                    probe.ready.borrow_mut().push(process.clone());
                }
                systemd::manager().inspect(|it| it.relay(&process, &message, &descriptors));
            }
        };
        tokio::select! {
            biased;
            () = listen => process.exited().await,
            () = process.exited() => {}
        }
        probe.inspect(|probe| probe.ready.borrow_mut().retain(|other| *other != process));
    }

    async fn receive(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let receive = || {
            let mut message = [0; 4096];
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let (text, flags) = (&mut [IoSliceMut::new(&mut message)], RecvFlags::CMSG_CLOEXEC);
            let length = rustix::net::recvmsg(&self.socket, text, &mut control, flags)?.bytes;
            let descriptors = control.drain().filter_map(|part| match part {
                RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
                _ => None,
            });
            Ok((message[..length].to_vec(), descriptors.flatten().collect()))
        };
        self.socket.async_io(Interest::READABLE, receive).await
    }

    /// Some clients support only paths, so an abstract name is the fallback if nothing is writable.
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

    /// A child that drops its privileges can still write to the socket, but nobody can list its
    /// name.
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
