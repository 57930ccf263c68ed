//! Getting systemd to start a unit anew.

use afresh_engine::deadline::Deadline;
use afresh_engine::failure::Failure;
use afresh_engine::process::Instance;
use afresh_engine::progress::Progress;
use afresh_engine::{blocking, duration};

use crate::host::systemd;
use crate::service::Service;

/// Returns once `old` is gone. The unit says how it is stopped, and how long that may take.
pub async fn replace(
    service: &Service,
    old: &Instance,
    progress: &Progress,
) -> Result<(), Failure> {
    let (unit, pid) = (service.title.clone(), old.pid());
    blocking::run(move || systemd::restart(&unit)).await?;
    service.activity.restarted.set(true);
    let limit = service.node.args.start_timeout;
    let deadline = Deadline::after(limit);
    let reason = format!("waiting for systemd to stop process {pid}, until --start-timeout");
    progress.waiting(reason, Some(deadline.at()));
    deadline.limit(old.exited()).await.ok_or_else(|| {
        let (limit, unit) = (duration::format(limit), &service.title);
        failure!("systemd did not stop process {pid} within {limit}; see `systemctl status {unit}`")
    })
}
