//! Restarting a static pod: the turn for it, the stop, the wait for the successor, and the way back.

pub mod conditions;
mod quorum;
mod rollback;
mod stop;
mod successor;
mod turn;

use std::rc::Rc;
use std::time::Duration;

use afresh_engine::failure::Failure;
use afresh_engine::process::Instance;
use afresh_engine::targets::{Presence, Restart, Rollback, Target};
use afresh_rules::TargetKind;
use async_trait::async_trait;
use tokio::sync::watch;
pub use turn::Turn;

use super::host::replace::remove_leftover;
use super::pod::Pod;

pub struct StaticPod {
    pub pod: Rc<Pod>,
    pub turn: Rc<Turn>,
}

#[async_trait(?Send)]
impl Target for StaticPod {
    fn describe(&self) -> String {
        format!("the static pod {}", self.pod.title)
    }

    fn kind(&self) -> TargetKind {
        // Without a probe, a pod that is down cannot be told from one that afresh does not see.
        if self.pod.health().is_some() { TargetKind::Repairable } else { TargetKind::Followed }
    }

    fn presence(&self) -> watch::Receiver<Presence> {
        self.pod.presence()
    }

    async fn restart(&self, restart: &Restart) -> Result<Instance, Failure> {
        let (pod, progress) = (&*self.pod, &restart.progress);
        // A restart that an earlier run began comes here without its permits.
        self.turn.hold_node(progress).await;
        pod.on_disk(|files| remove_leftover(&files.plan.manifest.path)).await;
        if self.is_enabled() && self.is_unfinished().await {
            bail!("another afresh has left a rollback unfinished");
        }
        pod.exits.set(0);
        let mark = || jiff::Timestamp::now().as_second().to_string();
        match pod.process() {
            Some(old) if Some(old.id()) == restart.old.as_ref() => {
                stop::replace(pod, &old, progress).await?
            }
            // Someone else has started a new one.
            Some(_) => {}
            None if restart.old.is_some() && successor::appears(pod, USUAL_GAP).await => {}
            None => stop::revive(pod, mark(), progress).await,
        }
        successor::until_ready(pod, restart.start_timeout, progress).await
    }
}

/// How long the kubelet takes to start a container again, when it does not back off.
const USUAL_GAP: Duration = Duration::from_secs(5);
