//! Waiting for a service's new process.

use std::time::Duration;

use afresh_engine::deadline::Deadline;
use afresh_engine::duration;
use afresh_engine::failure::Failure;
use afresh_engine::process::Instance;
use afresh_engine::progress::Progress;
use tokio::time::{sleep, timeout};

use crate::service::Service;

pub async fn appears(service: &Service, limit: Duration) -> bool {
    let mut presence = service.presence();
    let running = presence.wait_for(|now| now.process().is_some_and(|it| !it.has_exited()));
    timeout(limit, running).await.is_ok()
}

/// One exit is not a failure yet: the port or the data directory may still have been in use.
pub async fn until_ready(
    service: &Service,
    limit: Duration,
    progress: &Progress,
) -> Result<Instance, Failure> {
    let deadline = Deadline::after(limit);
    let owner = if service.plan().owner.unit().is_some() { "systemd" } else { "the kubelet" };
    let mut last = format!("{owner} has started no process");
    let waiting = |what: String| {
        progress.waiting(format!("waiting for {what}, until --start-timeout"), Some(deadline.at()));
    };
    let wait = async {
        loop {
            match service.process() {
                Some(process) => {
                    waiting(format!("process {} to get ready", process.pid()));
                    match service.check_ready(&process).await {
                        Ok(()) if !process.has_exited() => return Some(process),
                        Ok(()) => {}
                        Err(failure) => last = failure.to_string(),
                    }
                }
                None if service.keeps_exiting() => return None,
                None => waiting(format!("{owner} to start the {}", service.plan().owner.noun())),
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    let cause = match deadline.limit(wait).await {
        Some(Some(process)) => return Ok(process),
        Some(None) => "keeps exiting".to_owned(),
        None => format!("was not ready within {} ({last})", duration::format(limit)),
    };
    service.find_log().await;
    Err(failure!("{} {cause}; {}", service.title, service.log_hint()))
}
