//! Waiting for a pod's new process.

use std::time::Duration;

use afresh_engine::deadline::Deadline;
use afresh_engine::failure::Failure;
use afresh_engine::process::Instance;
use afresh_engine::progress::Progress;
use afresh_engine::{blocking, duration};
use tokio::time::{sleep, timeout};

use crate::host::kubelet::Container;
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
    let (deadline, mut container) = (Deadline::after(limit), None);
    let mut last = "the kubelet has started no process".to_owned();
    let wait = async {
        loop {
            match service.process() {
                Some(process) => {
                    let reason = format!("waiting for process {} to get ready", process.pid());
                    progress.waiting(reason, Some(deadline.at()));
                    container = Container::of_process(process.pid()).or(container.take());
                    match service.check_ready(&process).await {
                        Ok(()) if !process.has_exited() => return Some(process),
                        Ok(()) => {}
                        Err(failure) => last = failure.to_string(),
                    }
                }
                None if service.keeps_exiting() => return None,
                None => progress
                    .waiting("waiting for the kubelet to start the pod", Some(deadline.at())),
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    let cause = match deadline.limit(wait).await {
        Some(Some(process)) => return Ok(process),
        Some(None) => "keeps exiting".to_owned(),
        None => format!("was not ready within {} ({last})", duration::format(limit)),
    };
    let logs = blocking::run(|| container?.logs()).await;
    let place = logs.map(|logs| format!(" in {}", logs.display())).unwrap_or_default();
    Err(failure!("{} {cause}; see its log{place}", service.title))
}
