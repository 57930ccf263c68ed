//! Sends a preset's reload to the server's process, and refuses if that process cannot handle it.

use std::rc::Rc;
use std::time::Duration;

use afresh_rules::Finding;
use async_trait::async_trait;
use tokio::time::sleep;

use super::server::Server;
use super::{Preset, Reload, caddy};
use crate::failure::Failure;
use crate::process::{Instance, procfs};
use crate::progress::Progress;
use crate::reload::{Change, Step};
use crate::targets::foreign::table::Entry;

pub struct GuardedReload {
    pub server: Rc<Server>,
    /// Gets each change with `process` set to the server.
    pub step: Rc<dyn Step>,
    /// A restart takes the place of a reload that fails.
    pub has_fallback: bool,
}

impl GuardedReload {
    fn receiver(&self, target: &Instance) -> Result<Instance, Failure> {
        let preset = self.server.preset;
        let process = self.server.process_of(target).map_err(|cause| {
            failure!("--preset: {cause}; name the server's own process, or give the reload with --signal or --exec")
        })?;
        let pid = process.pid();
        match preset.reload {
            Reload::MasterSignal(signal, remedy) => ensure!(
                procfs::children(pid).any(|child| Preset::of_process(child) == Some(preset)),
                "--preset: process {pid} has no workers, and {} reloads on {signal} only as their \
                 master; {remedy}, or restart it for each change with --restart",
                preset.name
            ),
            Reload::Caddy => {
                let arguments = self.server.arguments(&process);
                arguments
                    .iter()
                    .try_for_each(caddy::check_source)
                    .map_err(|cause| failure!("--preset: {cause}; give the reload with --exec"))?
            }
            _ => {}
        }
        Ok(process)
    }

    /// Waits until a newly started target can be reloaded. Returns whether it had to wait.
    async fn await_start(&self, target: &Instance) -> bool {
        let mut has_waited = false;
        while target.started().elapsed() < STARTUP_TIME
            && !target.has_exited()
            && self.receiver(target).is_err()
        {
            sleep(Duration::from_millis(100)).await;
            has_waited = true;
        }
        has_waited
    }

    fn for_server(&self, change: &Change) -> Result<Change, Failure> {
        let Some(target) = &change.process else {
            bail!("--preset: there is no process to reload")
        };
        Ok(Change { process: Some(self.receiver(target)?), ..change.clone() })
    }
}

#[async_trait(?Send)]
impl Step for GuardedReload {
    fn describe(&self) -> String {
        self.step.describe()
    }

    async fn hold(&self, change: &Change, progress: &Progress) -> bool {
        match (self.for_server(change), &change.process) {
            (Ok(change), _) => self.step.hold(&change, progress).await,
            (Err(_), Some(target)) => self.await_start(target).await,
            (Err(_), None) => false,
        }
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let change = self.for_server(change)?;
        // The preset's reload is the right one, so the advice about a wrong signal would mislead.
        self.step.perform(&change).await.map_err(|failure| match &change.process {
            Some(process) if process.has_exited() => {
                failure!(
                    "--preset: process {} exited in its reload; {}",
                    process.pid(),
                    process.log_hint()
                )
            }
            _ => failure,
        })
    }

    async fn preflight(&self) -> Vec<Finding> {
        let Some(target) = self.server.target() else { return Vec::new() };
        self.await_start(&target).await;
        // A start script may take minutes, for example to create a database.
        let is_script = Entry::read_with_names(target.pid()).is_none_or(|(it, _)| it.is_shell);
        match self.receiver(&target) {
            Ok(process) if process == target => self.step.preflight().await,
            Ok(_) => Vec::new(),
            Err(_) if target.has_exited() => Vec::new(),
            Err(failure) if is_script || self.has_fallback => {
                vec![Finding::Doubtful(failure.to_string())]
            }
            Err(failure) => vec![Finding::Broken(failure.to_string())],
        }
    }
}

/// By this age a start script has usually started its server, and the server its workers.
const STARTUP_TIME: Duration = Duration::from_secs(5);
