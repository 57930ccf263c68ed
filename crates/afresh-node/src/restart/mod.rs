//! Restarting a service: the permit, the stop, the wait for the new process, and rollback.

pub mod conditions;
mod etcd_data;
mod permit;
mod quorum;
mod rollback;
mod stop;
mod successor;
mod unit;

use std::rc::Rc;
use std::time::Duration;

use afresh_engine::failure::Failure;
use afresh_engine::process::Instance;
use afresh_engine::targets::{Presence, Restart, Rollback, Target};
use afresh_rules::TargetKind;
use async_trait::async_trait;
pub use permit::RestartPermit;
use tokio::sync::watch;

use super::service::Service;
use super::state::ServiceFiles;

pub struct ServiceTarget {
    pub service: Rc<Service>,
    pub permit: Rc<RestartPermit>,
}

impl ServiceTarget {
    fn is_unit(&self) -> bool {
        self.service.plan().owner.unit().is_some()
    }
}

#[async_trait(?Send)]
impl Target for ServiceTarget {
    fn describe(&self) -> String {
        let kind = if self.is_unit() { "unit" } else { "static pod" };
        format!("the {kind} {}", self.service.title)
    }

    fn kind(&self) -> TargetKind {
        // Without a probe, a pod that is down cannot be told from one that afresh does not see.
        // A unit that is down is systemd's to start, or was stopped on purpose.
        if self.service.health().is_some() && !self.is_unit() {
            TargetKind::Repairable
        } else {
            TargetKind::Followed
        }
    }

    fn presence(&self) -> watch::Receiver<Presence> {
        self.service.presence()
    }

    fn log_hint(&self) -> Option<String> {
        Some(self.service.log_hint())
    }

    async fn restart(&self, restart: &Restart) -> Result<Instance, Failure> {
        let (service, progress) = (&*self.service, &restart.progress);
        // A restart that an earlier run began is resumed without its permits, so take the node's
        // lock here.
        self.permit.lock_node(progress).await;
        service.on_disk(ServiceFiles::remove_leftover).await;
        if self.is_enabled() && self.is_unfinished().await {
            bail!("another afresh has left a rollback unfinished");
        }
        service.exits.set(0);
        let mark = || jiff::Timestamp::now().as_second().to_string();
        match service.process() {
            Some(old) if Some(old.id()) == restart.old.as_ref() && self.is_unit() => {
                unit::replace(service, &old, progress).await?
            }
            Some(old) if Some(old.id()) == restart.old.as_ref() => {
                stop::replace(service, &old, progress).await?
            }
            // Someone else has started a new one.
            Some(_) => {}
            None if restart.old.is_some() && successor::appears(service, USUAL_GAP).await => {}
            None => stop::skip_back_off(service, mark(), progress).await,
        }
        successor::until_ready(service, restart.start_timeout, progress).await
    }
}

/// How long the kubelet takes to start a container again, when it does not back off.
const USUAL_GAP: Duration = Duration::from_secs(5);
