//! Reloads by a signal, which kills a program that does not expect it.

use std::cell::{Cell, RefCell};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use afresh_rules::Finding;
use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Change, Step};
use crate::failure::Failure;
use crate::process::{Instance, Signal, reaper};
use crate::progress::Progress;
use crate::targets::Presence;

pub struct SignalReload {
    signal: Signal,
    presence: watch::Receiver<Presence>,
    /// A restart can take the signal's place, so giving it up loses nothing.
    has_fallback: bool,
    /// The last process that was sent the signal, when, and how long its exit was waited for.
    sent: RefCell<Option<(Instance, Instant, Duration)>>,
    /// What speaks for the signal being deadly. `None` once a process has lived until its second.
    strikes: Cell<Option<u8>>,
}

impl SignalReload {
    pub fn new(signal: Signal, presence: watch::Receiver<Presence>, has_fallback: bool) -> Self {
        Self { signal, presence, has_fallback, sent: None.into(), strikes: Some(0).into() }
    }

    /// Whether our signal may be what ended a child.
    pub fn killed(&self, process: &Instance, status: ExitStatus) -> bool {
        let sent = self.sent.borrow();
        let Some((_, at, window)) = sent.as_ref().filter(|(to, ..)| to == process) else {
            return false;
        };
        // A JVM runs its shutdown hooks first, and then exits with 128 plus the signal.
        let by_signal = i32::from(reaper::exit_code(status)) == 128 + self.signal.number();
        let (is_ours, is_deadly) = match status.code() {
            _ if by_signal => (at.elapsed() < SLOW_SHUTDOWN, true),
            _ if reaper::was_told_to_end(status) => (false, false),
            // Some programs take it for a request to stop, and do so in good order.
            Some(0) => (self.strikes.get().is_some() && at.elapsed() < GRACEFUL_SHUTDOWN, false),
            code => (at.elapsed() < *window, code.is_some() && self.has_fallback),
        };
        self.strike(if is_ours && is_deadly { DEADLY } else { 0 });
        is_ours
    }

    fn strike(&self, weight: u8) {
        self.strikes.update(|strikes| Some(strikes?.saturating_add(weight)));
    }

    fn is_deadly(&self) -> bool {
        self.strikes.get() >= Some(DEADLY)
    }

    fn can_take(&self, process: &Instance) -> bool {
        self.is_deadly()
            || process.started().elapsed() >= YOUTH
            || process.has_exited()
            || process.catches(self.signal)
    }
}

#[async_trait(?Send)]
impl Step for SignalReload {
    fn describe(&self) -> String {
        format!("send {}", self.signal)
    }

    async fn hold(&self, change: &Change, progress: &Progress) -> bool {
        let Some(process) = change.process.as_ref().filter(|it| !self.can_take(it)) else {
            return false;
        };
        let reason = format!("waiting for process {} to handle {}", process.pid(), self.signal);
        progress.waiting(reason, Some(process.started() + YOUTH));
        while !self.can_take(process) {
            sleep(Duration::from_millis(20)).await;
        }
        true
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let signal = self.signal;
        let remedy = "give the signal that the program reloads on, or use --restart";
        if self.is_deadly() {
            bail!("--signal: {signal} ended the process before, so it is not sent again; {remedy}");
        }
        let Some(process) = &change.process else {
            bail!("--signal: there is no process to send it to")
        };
        let pid = process.pid();
        if self.sent.borrow().as_ref().is_some_and(|(to, ..)| to == process) {
            self.strikes.set(None);
        }
        let (has_handler, age) = (process.catches(signal), process.started().elapsed());
        let is_trusted = has_handler || self.strikes.get().is_none();
        let window = if is_trusted { EXIT_WINDOW } else { LONG_EXIT_WINDOW };
        if let Err(error) = process.signal(signal) {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => "; run afresh as the same user",
                _ => "",
            };
            bail!("--signal: cannot send {signal} to process {pid}: {error}{remedy}");
        }
        self.sent.replace(Some((process.clone(), Instant::now(), window)));
        if timeout(window, process.exited()).await.is_err() {
            return Ok(());
        }
        // A program with a handler may have died of its new files, or of something else.
        self.strike(if !has_handler { DEADLY } else { u8::from(age >= YOUTH) });
        bail!("--signal: process {pid} exited after {signal}; {remedy}")
    }

    async fn preflight(&self) -> Vec<Finding> {
        let (signal, process) = (self.signal, self.presence.borrow().process().cloned());
        let deaf = process.filter(|it| it.started().elapsed() >= YOUTH && !it.catches(signal));
        let Some(pid) = deaf.map(|process| process.pid()) else { return Vec::new() };
        vec![Finding::Doubtful(format!(
            "--signal: process {pid} shows no handler for {signal}, so the signal may end it or do \
             nothing; check which signal it reloads on, or use --restart"
        ))]
    }
}

/// By this age a program has the handlers that it will have. One that uses `sigwait` shows none.
const YOUTH: Duration = Duration::from_secs(5);
/// How long after the signal an exit counts as its result.
const EXIT_WINDOW: Duration = Duration::from_millis(200);
const LONG_EXIT_WINDOW: Duration = Duration::from_secs(2);
const GRACEFUL_SHUTDOWN: Duration = Duration::from_secs(10);
const SLOW_SHUTDOWN: Duration = Duration::from_secs(30);
/// With this many strikes the signal is not sent again.
const DEADLY: u8 = 3;
