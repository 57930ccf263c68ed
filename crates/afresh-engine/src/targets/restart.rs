//! What a target is given to restart with.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};

use crate::deadline::{Deadline, within};
use crate::duration;
use crate::failure::Failure;
use crate::probe::Ready;
use crate::process::{Instance, InstanceId, reaper};
use crate::progress::Progress;

pub struct Restart {
    /// The process to replace. `None` if there was none.
    pub old: Option<InstanceId>,
    pub ready: Option<Rc<dyn Ready>>,
    /// How long the successor may take to appear and to get ready.
    pub start_timeout: Duration,
    pub min_healthy: Duration,
    pub progress: Progress,
    /// Newer files wait, which may be the remedy for a successor that does not get ready.
    pub is_outdated: Rc<Cell<bool>>,
}

impl Restart {
    /// Waits until `process` is ready. Fails if it exits first, or at `deadline`.
    ///
    /// With no probe, a process that stays up for a moment counts as ready.
    pub async fn until_ready(
        &self,
        process: &Instance,
        deadline: &Deadline,
    ) -> Result<(), Failure> {
        let pid = process.pid();
        let mut last = None;
        let ready = async {
            let Some(probe) = &self.ready else {
                return sleep_until((process.started() + MIN_UPTIME).into()).await;
            };
            let reason = format!("waiting for process {pid} to get ready, until --start-timeout");
            self.progress.waiting(reason, Some(deadline.at()));
            let asked = Instant::now();
            while let Err(failure) = probe.check(Some(process)).await {
                last = Some(failure);
                sleep((asked.elapsed() / 5).clamp(QUICKEST, SLOWEST)).await;
            }
        };
        let outdated = async {
            sleep_until((process.started() + self.start_timeout / 10).into()).await;
            while !(self.is_outdated.get() && self.ready.is_some()) {
                sleep(SLOWEST).await;
            }
        };
        let outcome = async {
            tokio::select! {
                biased;
                () = process.exited() => Err(exit(process, "before").await),
                () = ready => Ok(()),
                () = outdated => Err(format!("process {pid} was not ready when newer files came; see its log")),
            }
        };
        let outcome =
            if self.ready.is_some() { deadline.limit(outcome).await } else { Some(outcome.await) };
        let Some(outcome) = outcome else {
            let limit = duration::format(self.start_timeout);
            let last = last.map(|failure| format!(" ({failure})")).unwrap_or_default();
            bail!(
                "process {pid} was not ready within {limit}{last}; see its log, or raise --start-timeout"
            );
        };
        Ok(outcome?)
    }

    /// Waits until `process` has been ready for `min_healthy`. A server may say that it is ready
    /// before its workers have read their files.
    pub async fn until_healthy(
        &self,
        process: &Instance,
        deadline: &Deadline,
    ) -> Result<(), Failure> {
        self.until_ready(process, deadline).await?;
        let reason = format!("waiting for process {} to stay up (--min-healthy)", process.pid());
        self.progress.waiting(reason, Some(Instant::now() + self.min_healthy));
        if within(self.min_healthy, process.exited()).await.is_some() {
            return Err(exit(process, "soon after").await.into());
        }
        // One that is alive may have stopped being ready.
        self.until_ready(process, &Deadline::after(self.start_timeout)).await
    }
}

async fn exit(process: &Instance, when: &str) -> String {
    process.reaped().await;
    let status = process.exit_status().map(|status| format!(" ({})", reaper::status_of(status)));
    let (pid, status) = (process.pid(), status.unwrap_or_default());
    format!("process {pid} exited {when} it was ready{status}; {}", process.log_hint())
}

/// A program that refuses its new files mostly does so within this time.
const MIN_UPTIME: Duration = Duration::from_millis(500);
const QUICKEST: Duration = Duration::from_millis(10);
const SLOWEST: Duration = Duration::from_millis(500);
