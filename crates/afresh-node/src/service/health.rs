//! Whether a service is ready.

use std::time::Duration;

use afresh_engine::failure::Failure;
use afresh_engine::net::{self, Trust, Url};
use afresh_engine::process::Instance;
use http::{Method, StatusCode};

use super::Service;
use crate::discovery::endpoints::{self, Health};
use crate::etcd;
use crate::knowledge::Component;

impl Service {
    pub fn health(&self) -> Option<Health> {
        endpoints::health(self.plan().running())
    }

    /// Checks once. A ready process resets the count of exits.
    pub async fn check_ready(&self, process: &Instance) -> Result<(), Failure> {
        self.check_health(Some(process)).await?;
        if self.process().as_ref() == Some(process) && !self.was_ready.replace(true) {
            self.exits.set(0);
        }
        Ok(())
    }

    /// Checks once. Without `process`, checks only whether anything answers at the service's
    /// endpoint.
    pub async fn check_health(&self, process: Option<&Instance>) -> Result<(), Failure> {
        let health = self.health();
        let age = process.map_or(Duration::MAX, |process| process.started().elapsed());
        // Some programs open their health port first, and read their config next.
        let least = if health.is_some() { LEAST_UPTIME } else { LEAST_UPTIME_WITHOUT_PROBE };
        ensure!(age >= least, "it has only just started");
        let Some(Health { endpoint, path }) = health else { return Ok(()) };
        let Some(path) = path else {
            let accepted = endpoint.address.accepts(TIMEOUT).await;
            return accepted.map_err(|error| failure!("{}: {error}", endpoint.address));
        };
        let Ok(url) = format!("{endpoint}{path}").parse::<Url>() else {
            bail!("the manifest's probe is not a URL")
        };
        // etcd's client port requires a client certificate.
        if self.component() == Some(Component::Etcd) && endpoint.tls {
            return Ok(
                etcd::check_health(self.plan().running(), &format!("{endpoint}{path}")).await?
            );
        }
        let api = &self.node.api;
        let can_authenticate =
            self.component() == Some(Component::ApiServer) && api.has_credentials.get();
        match net::status_of(Method::GET, &url, Trust::Any, TIMEOUT).await? {
            status if status.is_success() || status.is_redirection() => Ok(()),
            // Anonymous requests are off. 403 is different: it means that RBAC is not loaded yet.
            StatusCode::UNAUTHORIZED if can_authenticate => {
                Ok(api.get(&endpoint, &path).await.map(drop)?)
            }
            StatusCode::UNAUTHORIZED if age >= ASSUMED_READY_AFTER => Ok(()),
            status => Err(failure!("{url} answered {status}")),
        }
    }
}

const TIMEOUT: Duration = Duration::from_secs(5);
const LEAST_UPTIME: Duration = Duration::from_secs(1);
const LEAST_UPTIME_WITHOUT_PROBE: Duration = Duration::from_secs(3);
/// After this long, an API server that answers 401 counts as ready if we have no credentials to ask
/// it with.
const ASSUMED_READY_AFTER: Duration = Duration::from_secs(15);
