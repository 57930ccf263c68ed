//! Where a program listens, by its probes and flags.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use afresh_engine::net::Address;
use afresh_kube::yaml::{items, text};
use serde_json::Value;

use super::program::Program;
use crate::knowledge::Component;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub tls: bool,
    pub address: Address,
}

impl Endpoint {
    /// Replaces a wildcard address with IPv4 loopback. For `::`, Go listens on IPv4 too, and only
    /// on IPv4 where IPv6 is off.
    fn new(tls: bool, host: &str, port: u16) -> Self {
        let host = match host.trim_matches(['[', ']']) {
            host if is_wildcard(host) => "127.0.0.1",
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

/// How to tell that a program is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub endpoint: Endpoint,
    /// If `None`, an open port counts as ready.
    pub path: Option<String>,
}

/// One of a container's probes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    tls: bool,
    host: String,
    port: u16,
    /// `None` unless it is a plain GET.
    path: Option<String>,
}

impl Probe {
    pub fn of(container: &Value) -> Option<Self> {
        let names = ["readinessProbe", "livenessProbe", "startupProbe"].into_iter();
        names.map(|name| &container[name]).find_map(|probe| {
            let http = &probe["httpGet"];
            let handler = if http.is_object() { http } else { &probe["tcpSocket"] };
            let is_plain = http.is_object() && items(&http["httpHeaders"]).is_empty();
            Some(Self {
                tls: http["scheme"] == "HTTPS",
                host: text(&handler["host"]).to_owned(),
                port: port(container, &handler["port"])?,
                path: is_plain.then(|| format!("/{}", text(&http["path"]).trim_start_matches('/'))),
            })
        })
    }
}

/// The manifest's probe if afresh can run it, or else the component's known health endpoint.
pub fn health(program: &Program) -> Option<Health> {
    let at = |endpoint, path: &str| Some(Health { endpoint, path: Some(path.to_owned()) });
    match (program.component, declared(program)) {
        // The API server listens, and is live, long before it is ready. So always use `/readyz`.
        (Some(Component::ApiServer), Some(Health { endpoint, path: Some(path) }))
            if path.starts_with("/readyz") =>
        {
            at(endpoint, &path)
        }
        (Some(Component::ApiServer), _) => at(serving(program)?, "/readyz"),
        // etcd's liveness paths answer before the member has joined the others.
        (Some(Component::Etcd), Some(Health { endpoint, path: Some(path) })) => {
            at(endpoint, if path.starts_with("/readyz") { &path } else { "/health" })
        }
        (Some(Component::Etcd), _) => at(etcd_http(program)?, "/health"),
        (_, Some(health)) => Some(health),
        (Some(Component::Kubelet), None) => match port_of(program, "healthz-port", 10248) {
            Some(port) => {
                let host = program.flags.value("healthz-bind-address").unwrap_or_default();
                at(Endpoint::new(false, host, port), "/healthz")
            }
            None => Some(Health { endpoint: serving(program)?, path: None }),
        },
        (Some(_), None) => at(serving(program)?, "/healthz"),
        (None, None) => None,
    }
}

/// The component's main port.
pub fn serving(program: &Program) -> Option<Endpoint> {
    let port = match program.component.filter(|_| program.host_network)? {
        Component::ApiServer => port_of(program, "secure-port", 6443),
        Component::ControllerManager => port_of(program, "secure-port", 10257),
        Component::Scheduler => port_of(program, "secure-port", 10259),
        Component::Kubelet => port_of(program, "port", 10250),
        Component::Etcd => return first_url(program, "listen-client-urls"),
    }?;
    let probed = declared(program).map(|it| it.endpoint.address).filter(|it| it.port == port);
    Some(Endpoint::new(true, probed.as_ref().map_or(bound(program), |it| &it.host), port))
}

/// Where etcd serves `/health` and `/metrics`. With a separate HTTP port, the client port serves
/// only gRPC.
pub fn etcd_http(program: &Program) -> Option<Endpoint> {
    let apart = ["listen-metrics-urls", "listen-client-http-urls"];
    apart.iter().find_map(|flag| first_url(program, flag)).or_else(|| serving(program))
}

/// The API server as other nodes reach it.
pub fn advertised(program: &Program) -> Option<SocketAddr> {
    let serving = serving(program).filter(|_| program.component == Some(Component::ApiServer))?;
    let host = program.flags.value("advertise-address").unwrap_or(&serving.address.host);
    Some(SocketAddr::new(host.parse::<IpAddr>().ok()?, serving.address.port))
}

/// The first usable URL in one of etcd's URL lists.
pub fn first_url(program: &Program, flag: &str) -> Option<Endpoint> {
    let urls = program.flags.value(flag).filter(|_| program.host_network)?;
    urls.split(',').find_map(Endpoint::of_url)
}

/// Zero turns the port off.
fn port_of(program: &Program, flag: &str, usual: u16) -> Option<u16> {
    program.flags.value(flag).map_or(Some(usual), |port| port.parse().ok()).filter(|it| *it != 0)
}

fn bound(program: &Program) -> &str {
    let is_kubelet = program.component == Some(Component::Kubelet);
    program.flags.value(if is_kubelet { "address" } else { "bind-address" }).unwrap_or_default()
}

/// The manifest's probe. Without a host, use the program's bind address, or else the node's address
/// as the kubelet does.
fn declared(program: &Program) -> Option<Health> {
    let Probe { tls, host, port, path } = program.probe.clone()?;
    let node = program.node_address.map(|it| it.to_string()).unwrap_or_default();
    let host = [&host, bound(program), &node].into_iter().find(|host| !is_wildcard(host));
    Some(Health { endpoint: Endpoint::new(tls, host.unwrap_or_default(), port), path })
}

fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
}

fn port(container: &Value, port: &Value) -> Option<u16> {
    let ports = items(&container["ports"]);
    let named = || ports.iter().find(|known| port.is_string() && known["name"] == *port);
    port.as_u64().or_else(|| named()?["containerPort"].as_u64())?.try_into().ok()
}
