//! Going back to the configs with which a pod last worked.

use std::sync::Arc;

use afresh_core::Version;
use afresh_engine::failure::Failure;
use afresh_engine::progress::Progress;
use afresh_engine::targets::Rollback;
use afresh_rules::RollbackResult;
use async_trait::async_trait;

use super::{ServiceTarget, stop, successor};
use crate::state::{self, ServiceFiles};

#[async_trait(?Send)]
impl Rollback for ServiceTarget {
    fn is_enabled(&self) -> bool {
        self.service.node.args.rollback
    }

    async fn keep(&self, version: Arc<Version>) {
        if let Err(reason) = self.service.on_disk(move |files| files.keep_good_copy(&version)).await
        {
            tracing::warn!("{reason}");
        }
    }

    async fn is_unfinished(&self) -> bool {
        self.service.on_disk(ServiceFiles::unfinished_rollback).await.is_some()
    }

    async fn accept_rejected(&self) -> bool {
        self.service.on_disk(ServiceFiles::accept_rejected).await
    }

    async fn roll_back(&self, progress: &Progress) -> RollbackResult {
        let service = &*self.service;
        if !(service.keeps_exiting() || self.is_unfinished().await) {
            return RollbackResult::Skipped(None);
        }
        let was_held = self.permit.lock_node(progress).await;
        let failed_start = service
            .last_failed_start
            .get()
            .filter(|_| service.keeps_exiting() && self.is_enabled());
        let open = move |files: &ServiceFiles| {
            files.unfinished_rollback().map_or_else(|| files.begin_rollback(failed_start), Ok)
        };
        let rollback = match service.on_disk(open).await {
            Ok(rollback) => rollback,
            Err(reason) => {
                self.permit.node.borrow_mut().take_if(|_| !was_held);
                return RollbackResult::Skipped(Some(reason));
            }
        };
        let files = Vec::from_iter(rollback.rejected.keys().map(|path| path.display().to_string()));
        let (files, kept) = (files.join(" and "), service.files().rejected(&rollback));
        let (title, kept) = (&service.title, kept.display());
        let (log, record) = (service.last_log.borrow().clone(), rollback.clone());
        let log = service.on_disk(move |files| files.keep_log(&record, &log?)).await;
        let log = if log.is_some() { " with its pod.log" } else { "" };
        let cause = format!("{title} kept exiting with the new {files}, now kept in {kept}{log}");
        match self.go_back(rollback, progress).await {
            Ok(()) => RollbackResult::Restored(format!(
                "{cause}; the last good version is restored and running"
            )),
            Err(failure) => {
                service.on_disk(|files| files.amend_unfinished(|it| it.inconclusive = true)).await;
                RollbackResult::Failed(format!("{cause}; going back failed too: {failure}"))
            }
        }
    }
}

impl ServiceTarget {
    async fn go_back(&self, rollback: state::Rollback, progress: &Progress) -> Result<(), Failure> {
        let (service, mark) = (&*self.service, rollback.id.clone());
        stop::wait_out_pause(service, progress).await;
        let restored = service.on_disk(move |files| files.restore(&rollback)).await?;
        service.activity.rolled_back.set(true);
        service.exits.set(0);
        match service.process() {
            Some(process) if process.started_at() > restored => {}
            Some(old) => stop::replace(service, &old, progress).await?,
            None => stop::skip_back_off(service, mark, progress).await,
        }
        successor::until_ready(service, service.node.args.start_timeout, progress).await.map(drop)
    }
}
