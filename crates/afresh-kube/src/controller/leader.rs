//! Leader election by a Lease. Two leaders for a moment do no harm, since each write carries a
//! resource version.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::lease::store::LeaseStore;
use crate::yaml::text;
use crate::{Api, ApiError, ThisPod};

pub struct Election {
    store: LeaseStore,
    identity: String,
}

/// The Lease's holder and renewal time, and when we first saw that pair, by the local clock.
type SeenRenewal = Option<([Value; 2], Instant)>;

impl Election {
    pub fn new(api: Api, name: &str, pod: &ThisPod) -> Self {
        // A restarted container gets the same identity, so it need not wait for its old Lease to
        // expire.
        let identity = format!("{}_{}", pod.name, std::process::id());
        Self { store: LeaseStore::new(api, name, &pod.namespace), identity }
    }

    /// Runs `work` while this replica leads, and drops the future when leadership is lost.
    pub async fn whenever_leading<F: Future>(&self, work: impl Fn() -> F) -> Infallible {
        let name = &self.store.name;
        loop {
            let (mut seen, mut last_error) = (None, None);
            loop {
                match self.try_to_hold(&mut seen).await {
                    Ok(true) => break,
                    Ok(false) | Err(ApiError::Conflict) => {}
                    Err(error) if last_error.replace(error.to_string()) == last_error => {}
                    Err(error) => tracing::warn!("cannot use the Lease {name} for now: {error}"),
                }
                sleep(RETRY_PERIOD).await;
            }
            tracing::info!("leading, by the Lease {name}");
            tokio::select! {
                _ = work() => {}
                () = self.keep() => tracing::warn!("no longer leading: the Lease {name} could not be renewed"),
            }
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) {
        let resign = async {
            let mut lease = self.store.read().await.ok()?;
            (lease["spec"]["holderIdentity"].take() == self.identity).then_some(())?;
            self.store.write(&lease).await.ok()
        };
        let _ = timeout(RETRY_PERIOD, resign).await;
    }

    async fn keep(&self) {
        let mut renewed = Instant::now();
        while renewed.elapsed() < RENEW_DEADLINE {
            sleep(RETRY_PERIOD).await;
            match self.try_to_hold(&mut None).await {
                Ok(true) => renewed = Instant::now(),
                Ok(false) => return,
                Err(_) => {}
            }
        }
    }

    async fn try_to_hold(&self, seen: &mut SeenRenewal) -> Result<bool, ApiError> {
        let mut lease = self.store.read().await?;
        let spec = &mut lease["spec"];
        let renewal = ["holderIdentity", "renewTime"].map(|field| spec[field].clone());
        let (is_free, is_ours) = (text(&renewal[0]).is_empty(), renewal[0] == self.identity);
        seen.take_if(|(known, _)| *known != renewal);
        let (_, since) = seen.get_or_insert((renewal, Instant::now()));
        if !is_free && !is_ours && since.elapsed() < LEASE_DURATION {
            return Ok(false);
        }
        let now = Value::from(format!("{:.6}", Timestamp::now()));
        if !is_ours {
            spec["acquireTime"] = now.clone();
        }
        spec["renewTime"] = now;
        spec["holderIdentity"] = self.identity.clone().into();
        spec["leaseDurationSeconds"] = LEASE_DURATION.as_secs().into();
        self.store.write(&lease).await.map(|_| true)
    }
}

// The same values as in Kubernetes' own controllers.
const RETRY_PERIOD: Duration = Duration::from_secs(2);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const LEASE_DURATION: Duration = Duration::from_secs(15);
