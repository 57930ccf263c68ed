//! Control-plane nodes, checked primarily by asking their API servers.
//!
//! A kubelet cannot report that its own API server is down, so the node's pods still show as ready.

use std::net::SocketAddr;
use std::time::Duration;

use afresh_engine::dns_name;
use afresh_engine::failure::Failure;
use afresh_engine::net::{self, Trust};
use async_trait::async_trait;
use futures_util::future::join_all;
use http::{Method, StatusCode};
use jiff::Timestamp;

use super::objects::{Object, list_pods};
use super::{Replicas, unanswered, unknowable};
use crate::lease::record::{LeaseRecord, Replica};
use crate::lease::turns::{Health, Peer};
use crate::{Api, ApiError};

pub struct Nodes {
    api: Api,
    this: Replica,
}

impl Nodes {
    pub fn new(api: Api, name: &str, api_server: Option<SocketAddr>) -> Result<Self, Failure> {
        if !dns_name::is_valid(name) {
            return Err(Failure::usage(format!(
                "{name} cannot be the name of a node; give the name that `kubectl get nodes` shows"
            )));
        }
        Ok(Self { api, this: Replica { name: name.to_owned(), api_server, ..Replica::default() } })
    }

    async fn get(&self, name: &str) -> Result<Option<Object>, ApiError> {
        match self.api.get(&format!("/api/v1/nodes/{name}")).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            answer => answer.map(Some),
        }
    }

    async fn examine(&self, replica: &Replica) -> Result<Health, ApiError> {
        let name = &replica.name;
        let node = self.get(name).await?;
        if node.is_none() && replica.uid.is_some() {
            return Ok(Health::Gone);
        }
        // Another node's loopback address would lead to our own server.
        let address =
            replica.api_server.filter(|it| !it.ip().is_loopback() || replica.is(&self.this));
        let first = match (address, node) {
            (Some(address), _) => ask(address).await,
            (None, Some(node)) if node.is_ready() => Health::Up,
            (None, Some(_)) => Health::Down("is not ready".to_owned()),
            (None, None) => unknowable("it has no Node and no API server"),
        };
        if first != Health::Up {
            return Ok(first);
        }
        // The other components listen on loopback, so only their mirror pods show their health.
        let selectors =
            format!("labelSelector=tier=control-plane&fieldSelector=spec.nodeName={name}");
        let pods = list_pods(&self.api, "kube-system", &selectors).await?;
        Ok(pods.iter().find(|pod| !pod.is_ready()).map_or(Health::Up, |pod| {
            Health::Down(format!("has the pod {}, which is not ready", pod.metadata.name))
        }))
    }
}

#[async_trait(?Send)]
impl Replicas for Nodes {
    fn lease_duration(&self) -> Duration {
        Duration::from_secs(30)
    }

    async fn identify(&mut self) -> Result<(Replica, Option<Timestamp>), ApiError> {
        match self.get(&self.this.name).await {
            Ok(node) => self.this.uid = node.map(|node| node.metadata.uid),
            Err(error @ ApiError::Forbidden(_)) => tracing::warn!(
                "--lease: cannot read this Node: {error}; nodes still take turns, but one that \
                 vanishes in its turn holds the rest up; grant get on nodes"
            ),
            Err(error) => return Err(error),
        }
        Ok((self.this.clone(), None))
    }

    async fn own_health(&self) -> Health {
        match self.this.api_server {
            Some(address) => ask(address).await,
            None => Health::Up,
        }
    }

    async fn health(&self, replica: &Replica) -> Health {
        if replica.namespace.is_some() || !dns_name::is_valid(&replica.name) {
            return unknowable("it is not a node");
        }
        self.examine(replica).await.unwrap_or_else(unanswered)
    }

    async fn peers(&self, record: &LeaseRecord) -> Result<Vec<Peer>, String> {
        let peers = record.nodes.iter().map(async |node| Peer {
            name: node.name.clone(),
            health: self.health(node).await,
            created: None,
        });
        Ok(join_all(peers).await)
    }
}

/// The address comes from the Lease, so the request carries no credential.
async fn ask(address: SocketAddr) -> Health {
    let Ok(url) = format!("https://{address}/readyz").parse() else {
        return unknowable(format_args!("{address} is no address to ask"));
    };
    match net::status_of(Method::GET, &url, Trust::Any, PROBE_LIMIT).await {
        // With anonymous access off, a refusal is the only sign that the server is up.
        Ok(StatusCode::OK | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Health::Up,
        Ok(status) => Health::Down(format!("is not ready ({url}: {status})")),
        Err(_) => Health::Down(format!("does not answer at {url}")),
    }
}

const PROBE_LIMIT: Duration = Duration::from_secs(3);
