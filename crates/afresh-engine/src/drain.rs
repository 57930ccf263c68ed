//! `--drain`: takes the program out of service before it is stopped.

use std::rc::Rc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::OptionFuture;
use tokio::time::sleep;

use crate::progress::Progress;
use crate::report::serving::{self, Probes};

#[derive(Clone)]
pub struct Drain {
    /// How long to wait for load balancers to notice, and for running requests to end.
    pub duration: Duration,
    pub pod: Option<Rc<dyn PodReadiness>>,
}

/// The Ready condition of afresh's own pod.
#[async_trait(?Send)]
pub trait PodReadiness {
    /// `None` if the API cannot tell.
    async fn is_ready(&self) -> Option<bool>;
}

impl Drain {
    /// Call this while `/serving` fails.
    pub async fn wait(&self, progress: &Progress) {
        while self.is_still_ready().await {
            progress.waiting("draining: waiting for the pod to become unready", None);
            sleep(POLL).await;
        }
        if !self.duration.is_zero() {
            let end = Instant::now() + self.duration;
            progress.waiting("draining: waiting for traffic to move away (--drain)", Some(end));
            sleep(self.duration).await;
        }
    }

    async fn is_still_ready(&self) -> bool {
        // If no readiness probe asks for `/serving`, the pod would never become unready.
        let probes = serving::probes().filter(|probes| probes.last.elapsed() < LONGEST_PERIOD);
        let Some(Probes { failed, .. }) = probes else { return false };
        let answer = OptionFuture::from(self.pod.as_ref().map(|pod| pod.is_ready())).await;
        answer.flatten().unwrap_or(failed < FAILURE_THRESHOLD)
    }
}

const POLL: Duration = Duration::from_millis(250);
/// A kubelet that has not asked for this long is taken to have no such probe.
const LONGEST_PERIOD: Duration = Duration::from_secs(120);
/// The default of a probe's `failureThreshold`.
const FAILURE_THRESHOLD: u32 = 3;
