//! What afresh tells its service manager, as `sd_notify` does, for itself and for its child.
//!
//! No call blocks. A message that cannot be sent now is sent later, or replaced by the next one.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::rc::Rc;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::process::Instance;
use crate::report::text::{escape, shorten};

/// The manager that `NOTIFY_SOCKET` names, if there is one.
pub fn manager() -> Option<Rc<Manager>> {
    thread_local!(static MANAGER: Option<Rc<Manager>> = Manager::connect().map(Rc::new));
    MANAGER.with(Clone::clone)
}

/// The watchdog's timeout, if the manager has enabled it for this process.
pub fn watchdog() -> Option<Duration> {
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
    let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
    number("WATCHDOG_USEC").filter(|&limit| is_ours && limit > 0).map(Duration::from_micros)
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Starting,
    Ready,
    /// A reload or a restart is under way, or has not led to a ready process yet.
    Reloading,
}

pub struct Manager {
    name: OsString,
    socket: UnixDatagram,
    phase: Cell<Phase>,
    /// The phase last sent to the manager.
    sent_phase: Cell<Phase>,
    sent_status: RefCell<String>,
    watchdog: Cell<Option<Duration>>,
    child: RefCell<ChildReports>,
    /// The status or the watchdog's limit may have changed.
    pub changed: Notify,
    has_warned: Cell<bool>,
}

/// What a child has reported. Each report is valid while that child lives.
#[derive(Default)]
struct ChildReports {
    status: Option<(Instance, String)>,
    reloading: Option<Instance>,
    pinging: Option<Instance>,
}

impl Manager {
    fn connect() -> Option<Self> {
        let name = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty())?;
        Some(Self {
            name,
            socket: UnixDatagram::unbound().ok()?,
            phase: Cell::default(),
            sent_phase: Cell::default(),
            sent_status: RefCell::default(),
            watchdog: watchdog().into(),
            child: RefCell::default(),
            changed: Notify::new(),
            has_warned: Cell::default(),
        })
    }

    /// Keeps the manager informed from now on. `status` sums up the rules.
    pub fn start_reporting(self: Rc<Self>, status: impl Fn() -> String + 'static) {
        spawn_local(async move {
            loop {
                let is_sent = self.send_phase() && self.send_status(status());
                self.ping();
                let next_ping = self.watchdog.get().map_or(Duration::MAX, |limit| limit / 3);
                sleep(STATUS_INTERVAL.min(next_ping)).await;
                let pause = if is_sent { next_ping } else { next_ping.min(RETRY) };
                let _ =
                    timeout(pause.saturating_sub(STATUS_INTERVAL), self.changed.notified()).await;
            }
        });
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.set(phase);
        self.send_phase();
        self.changed.notify_one();
    }

    /// Call this before exiting: systemd before 249 does not notice an exit during a reload.
    pub fn end_reload(&self) {
        if self.sent_phase.get() == Phase::Reloading {
            self.child.take();
            self.enter(Phase::Ready);
        }
    }

    /// Handles a child's message. Only afresh itself reports the unit's main process and its exit.
    pub fn relay(&self, from: &Instance, message: &[u8], descriptors: &[OwnedFd]) {
        let (message, mut passed) = (String::from_utf8_lossy(message), String::new());
        for (name, value) in message.lines().filter_map(|line| line.split_once('=')) {
            let child = &mut *self.child.borrow_mut();
            match name {
                "STATUS" => child.status = Some((from.clone(), value.to_owned())),
                "RELOADING" => child.reloading = Some(from.clone()),
                "READY" => _ = child.reloading.take_if(|it| it == from),
                "WATCHDOG" => child.pinging = Some(from.clone()),
                "STOPPING" => _ = child.pinging.take_if(|it| it == from),
                "WATCHDOG_USEC" => {
                    let limit = value.parse().ok().filter(|&limit| limit > 0);
                    self.watchdog.set(limit.map(Duration::from_micros));
                }
                _ => {}
            }
            if PASSED_ON.contains(&name) {
                passed += &format!("{name}={value}\n");
            }
        }
        if !passed.is_empty() {
            self.send(&passed, descriptors);
        }
        self.enter(self.phase.get());
    }

    /// Pings the watchdog, unless a child pings it. During a reload or restart, afresh always
    /// pings.
    fn ping(&self) {
        let is_childs = self.phase.get() == Phase::Ready && is_alive(&self.child.borrow().pinging);
        if self.watchdog.get().is_some() && !is_childs {
            self.send("WATCHDOG=1\n", &[]);
        }
    }

    fn send_phase(&self) -> bool {
        let phase = match (self.phase.get(), self.sent_phase.get()) {
            (Phase::Reloading, Phase::Starting) => Phase::Starting,
            (Phase::Ready, sent)
                if sent != Phase::Starting && is_alive(&self.child.borrow().reloading) =>
            {
                Phase::Reloading
            }
            (phase, _) => phase,
        };
        let now = || Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        let is_sent = match phase {
            _ if phase == self.sent_phase.get() => true,
            Phase::Starting => true,
            Phase::Ready => self.send("READY=1\n", &[]),
            Phase::Reloading => {
                self.send(&format!("RELOADING=1\nMONOTONIC_USEC={}\n", now().as_micros()), &[])
            }
        };
        self.sent_phase.update(|sent| if is_sent { phase } else { sent });
        is_sent
    }

    fn send_status(&self, own: String) -> bool {
        let status = match &self.child.borrow().status {
            Some((child, text)) if !child.has_exited() => format!("{text}; afresh: {own}"),
            _ => own,
        };
        let status = shorten(escape(&status).to_string(), LONGEST_STATUS);
        let is_sent =
            *self.sent_status.borrow() == status || self.send(&format!("STATUS={status}\n"), &[]);
        if is_sent {
            self.sent_status.replace(status);
        }
        is_sent
    }

    fn send(&self, message: &str, descriptors: &[OwnedFd]) -> bool {
        let result = self.try_send(message, descriptors);
        if let Err(error) = &result
            && error.kind() != io::ErrorKind::WouldBlock
            && !self.has_warned.replace(true)
        {
            tracing::warn!("cannot report to NOTIFY_SOCKET {}: {error}", self.name.display());
        }
        result.is_ok()
    }

    fn try_send(&self, message: &str, descriptors: &[OwnedFd]) -> io::Result<usize> {
        let address = match self.name.as_encoded_bytes() {
            [b'@', name @ ..] => SocketAddrUnix::new_abstract_name(name),
            _ => SocketAddrUnix::new(&self.name),
        }?;
        let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        let (text, flags) = ([IoSlice::new(message.as_bytes())], SendFlags::DONTWAIT);
        Ok(rustix::net::sendmsg_addr(&self.socket, &address, &text, &mut control, flags)?)
    }
}

fn is_alive(process: &Option<Instance>) -> bool {
    process.as_ref().is_some_and(|process| !process.has_exited())
}

const PASSED_ON: [&str; 8] = [
    "WATCHDOG",
    "WATCHDOG_USEC",
    "EXTEND_TIMEOUT_USEC",
    "ERRNO",
    "FDSTORE",
    "FDSTOREREMOVE",
    "FDNAME",
    "FDPOLL",
];
/// The kernel's limit for one message.
pub const MOST_DESCRIPTORS: usize = 253;
const LONGEST_STATUS: usize = 1000;
/// The status is summed up at most this often.
const STATUS_INTERVAL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);
