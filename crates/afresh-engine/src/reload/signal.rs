//! Reloads by a signal, which kills a program that does not expect it.

use std::cell::{Cell, RefCell};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use afresh_core::Digest;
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
    /// A restart can replace the signal, so nothing is lost by no longer sending it.
    has_fallback: bool,
    sent: RefCell<Option<Sent>>,
    /// Evidence that the signal kills the program. `None` once a process has survived until the
    /// next signal.
    strikes: Cell<Option<u8>>,
}

/// The last time that the signal was sent.
struct Sent {
    to: Instance,
    at: Instant,
    /// How long the exit was waited for.
    window: Duration,
    files: Digest,
    /// Strikes that count only if a later process starts on `files`, which shows that the files did
    /// not cause the exit.
    pending_strikes: u8,
}

impl SignalReload {
    pub fn new(signal: Signal, presence: watch::Receiver<Presence>, has_fallback: bool) -> Self {
        Self { signal, presence, has_fallback, sent: None.into(), strikes: Some(0).into() }
    }

    /// Whether our signal may be what ended a child.
    pub fn killed(&self, process: &Instance, status: ExitStatus) -> bool {
        let mut sent = self.sent.borrow_mut();
        let Some(sent) = sent.as_mut().filter(|sent| sent.to == *process) else { return false };
        // A JVM runs its shutdown hooks first, and then exits with 128 plus the signal.
        let by_signal = i32::from(reaper::exit_code(status)) == 128 + self.signal.number();
        let is_ours = sent.at.elapsed()
            < match status.code() {
                _ if by_signal => SLOW_SHUTDOWN,
                _ if reaper::was_stopped_by_signal(status) => return false,
                // Some programs treat the signal as a request to stop, and exit cleanly.
                Some(0) if self.strikes.get().is_some() => GRACEFUL_SHUTDOWN,
                Some(0) => return false,
                _ => sent.window,
            };
        if is_ours && by_signal {
            self.strike(MAX_STRIKES);
        } else if is_ours && self.has_fallback && status.code() > Some(0) {
            sent.pending_strikes = MAX_STRIKES;
        }
        is_ours
    }

    fn strike(&self, weight: u8) {
        self.strikes.update(|strikes| Some(strikes?.saturating_add(weight)));
    }

    fn is_fatal(&self) -> bool {
        self.strikes.get() >= Some(MAX_STRIKES)
    }

    fn can_take(&self, process: &Instance) -> bool {
        self.is_fatal()
            || process.started().elapsed() >= STARTUP_TIME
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
        progress.waiting(reason, Some(process.started() + STARTUP_TIME));
        while !self.can_take(process) {
            sleep(Duration::from_millis(20)).await;
        }
        true
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let signal = self.signal;
        let remedy = "give the signal that the program reloads on, or use --restart";
        if let Some(sent) = &mut *self.sent.borrow_mut() {
            let files_are_sound = change.in_use.as_ref().is_some_and(|it| it.digest == sent.files);
            self.strike(std::mem::take(&mut sent.pending_strikes) * u8::from(files_are_sound));
            if Some(&sent.to) == change.process.as_ref() && !self.is_fatal() {
                self.strikes.set(None);
            }
        }
        ensure!(
            !self.is_fatal(),
            "--signal: {signal} ended the process before, so it is not sent again until afresh restarts; {remedy}"
        );
        let Some(process) = &change.process else {
            bail!("--signal: there is no process to send it to")
        };
        let pid = process.pid();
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
        let (to, at, files) = (process.clone(), Instant::now(), change.version.digest());
        // A program with a handler may die of its new files, or of something else.
        let pending_strikes = u8::from(age >= STARTUP_TIME);
        self.sent.replace(Some(Sent { to, at, window, files, pending_strikes }));
        if timeout(window, process.exited()).await.is_err() {
            self.sent.borrow_mut().iter_mut().for_each(|sent| sent.pending_strikes = 0);
            self.strikes.update(|strikes| strikes.and(Some(0)));
            return Ok(());
        }
        self.strike(if has_handler { 0 } else { MAX_STRIKES });
        bail!("--signal: process {pid} exited after {signal}; {remedy}")
    }

    async fn preflight(&self) -> Vec<Finding> {
        let (signal, process) = (self.signal, self.presence.borrow().process().cloned());
        let unhandled = process.filter(|it| {
            it.started().elapsed() >= STARTUP_TIME && !it.catches(signal) && !it.awaits_signals()
        });
        let Some(pid) = unhandled.map(|process| process.pid()) else { return Vec::new() };
        vec![Finding::Doubtful(format!(
            "--signal: process {pid} shows no handler for {signal}, so the signal may end it or do \
             nothing; check which signal it reloads on, or use --restart"
        ))]
    }
}

/// By this age a program has installed its signal handlers. One that uses `sigwait` shows none.
pub const STARTUP_TIME: Duration = Duration::from_secs(5);
/// How long after the signal an exit counts as its result.
const EXIT_WINDOW: Duration = Duration::from_millis(200);
const LONG_EXIT_WINDOW: Duration = Duration::from_secs(2);
const GRACEFUL_SHUTDOWN: Duration = Duration::from_secs(10);
const SLOW_SHUTDOWN: Duration = Duration::from_secs(30);
/// With this many strikes the signal is not sent again.
const MAX_STRIKES: u8 = 3;
