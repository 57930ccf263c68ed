//! Where a pod listens, by its probes and flags.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use afresh_engine::net::Address;
use afresh_kube::yaml::{items, text};
use serde_json::Value;

use super::manifest::Manifest;
use crate::knowledge::Component;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub tls: bool,
    pub address: Address,
}

impl Endpoint {
    /// An address that stands for all of the node's becomes loopback.
    fn new(tls: bool, host: &str, port: u16) -> Self {
        let host = match host.trim_matches(['[', ']']) {
            "" | "0.0.0.0" => "127.0.0.1",
            "::" => "::1",
            host => host,
        };
        Self { tls, address: Address { host: host.to_owned(), port } }
    }

    pub fn of_url(url: &str) -> Option<Self> {
        let uri: http::Uri = url.trim().parse().ok()?;
        let tls = uri.scheme_str()? == "https";
        Some(Self::new(tls, uri.host()?, uri.port_u16()?))
    }
}

/// A URL without a path.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.address)
    }
}

/// How to tell that a pod is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub endpoint: Endpoint,
    /// With none, an open port has to do.
    pub path: Option<String>,
}

/// The kubelet's own probe where afresh can make it, else what the component is known to serve.
pub fn health(manifest: &Manifest) -> Option<Health> {
    let at = |endpoint, path: &str| Some(Health { endpoint, path: Some(path.to_owned()) });
    match (manifest.component, declared(manifest)) {
        // It is live long before it is ready, and listens before it is either.
        (Some(Component::ApiServer), Some(Health { endpoint, path: Some(path) }))
            if path.starts_with("/readyz") =>
        {
            at(endpoint, &path)
        }
        (Some(Component::ApiServer), _) => at(serving(manifest)?, "/readyz"),
        // etcd's liveness paths answer before the member has joined the others.
        (Some(Component::Etcd), Some(Health { endpoint, path: Some(path) })) => {
            at(endpoint, if path.starts_with("/readyz") { &path } else { "/health" })
        }
        (Some(Component::Etcd), _) => {
            at(first_url(manifest, "listen-metrics-urls").or(serving(manifest))?, "/health")
        }
        (_, Some(health)) => Some(health),
        (Some(_), None) => at(serving(manifest)?, "/healthz"),
        (None, None) => None,
    }
}

/// The component's main port.
pub fn serving(manifest: &Manifest) -> Option<Endpoint> {
    let usual = match manifest.component.filter(|_| manifest.host_network)? {
        Component::ApiServer => 6443,
        Component::ControllerManager => 10257,
        Component::Scheduler => 10259,
        Component::Etcd => return first_url(manifest, "listen-client-urls"),
    };
    let port = manifest.flags.value("secure-port").map_or(Some(usual), |port| port.parse().ok())?;
    let probed = declared(manifest).map(|it| it.endpoint.address).filter(|it| it.port == port);
    let host = probed.as_ref().map_or(bound(manifest), |probed| &probed.host);
    (port != 0).then(|| Endpoint::new(true, host, port))
}

/// The API server as other nodes reach it.
pub fn advertised(manifest: &Manifest) -> Option<SocketAddr> {
    let serving = serving(manifest).filter(|_| manifest.component == Some(Component::ApiServer))?;
    let host = manifest.flags.value("advertise-address").unwrap_or(&serving.address.host);
    Some(SocketAddr::new(host.parse::<IpAddr>().ok()?, serving.address.port))
}

/// From one of etcd's lists of URLs.
pub fn first_url(manifest: &Manifest, flag: &str) -> Option<Endpoint> {
    let urls = manifest.flags.value(flag).filter(|_| manifest.host_network)?;
    urls.split(',').find_map(Endpoint::of_url)
}

fn bound(manifest: &Manifest) -> &str {
    manifest.flags.value("bind-address").unwrap_or_default()
}

fn declared(manifest: &Manifest) -> Option<Health> {
    // Any other pod has an address that only the kubelet knows.
    let names = ["readinessProbe", "livenessProbe", "startupProbe"].into_iter();
    names.filter(|_| manifest.host_network).map(|name| &manifest.container[name]).find_map(
        |probe| {
            let http = &probe["httpGet"];
            let handler = if http.is_object() { http } else { &probe["tcpSocket"] };
            let host = handler["host"].as_str().unwrap_or(bound(manifest));
            let port = port(manifest, &handler["port"])?;
            let plain_get = http.is_object() && items(&http["httpHeaders"]).is_empty();
            let path =
                plain_get.then(|| format!("/{}", text(&http["path"]).trim_start_matches('/')));
            Some(Health { endpoint: Endpoint::new(http["scheme"] == "HTTPS", host, port), path })
        },
    )
}

fn port(manifest: &Manifest, port: &Value) -> Option<u16> {
    let ports = items(&manifest.container["ports"]);
    let named = || ports.iter().find(|known| port.is_string() && known["name"] == *port);
    port.as_u64().or_else(|| named()?["containerPort"].as_u64())?.try_into().ok()
}
