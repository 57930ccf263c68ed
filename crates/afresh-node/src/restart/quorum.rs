//! Whether an etcd cluster can spare this member.

use std::sync::Arc;
use std::time::Duration;

use afresh_engine::net::prometheus::samples;
use afresh_engine::net::{self, Trust, Url};
use afresh_kube::yaml::{items, text};
use bytes::Bytes;
use futures_util::future::join_all;
use http::Method;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use crate::contents::read_file;
use crate::discovery::Manifest;
use crate::discovery::endpoints::{self, Endpoint};
use crate::validate::pem;

/// The error says what is waited for. Whatever cannot be asked counts as down.
pub async fn survives(manifest: &Manifest) -> Result<(), String> {
    if leads_alone(manifest).await {
        return Ok(());
    }
    let unknown = |cause| format!("waiting to learn the members of etcd: {cause}");
    let members = members(manifest).await.map_err(unknown)?;
    let voters = Vec::from_iter(items(&members).iter().filter(|it| it["isLearner"] != true));
    let own_name = manifest.flags.value("name").unwrap_or("default");
    let own_urls = manifest.flags.value("initial-advertise-peer-urls").unwrap_or_default();
    let is_own_url = |url: &Value| own_urls.split(',').any(|own| url == own);
    let is_own =
        |it: &Value| it["name"] == own_name || items(&it["peerURLs"]).iter().any(is_own_url);
    let others: Vec<&Value> = voters.iter().copied().filter(|member| !is_own(member)).collect();
    match (voters.len(), voters.len() - others.len()) {
        (1, 1) => return Ok(()),
        (_, 1) => {}
        (_, 0) if items(&members).iter().any(is_own) => return Ok(()),
        _ => bail!("waiting for etcd to list exactly one member named {own_name}"),
    }
    let answers = join_all(others.iter().map(|member| health(manifest, member))).await;
    let (healthy, needed) = (answers.iter().flatten().count(), voters.len() / 2 + 1);
    if healthy >= needed {
        return Ok(());
    }
    let cause = answers.into_iter().find_map(Result::err);
    let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    Err(format!(
        "waiting for etcd's quorum to be safe: it takes {needed} members, and {healthy} of the others are healthy{cause}"
    ))
}

/// A leader that has never spoken to a peer has none. This needs no credentials, which may be new.
async fn leads_alone(manifest: &Manifest) -> bool {
    let Some(endpoint) = endpoints::first_url(manifest, "listen-metrics-urls") else {
        return false;
    };
    let Ok(metrics) = get(manifest, &format!("{endpoint}/metrics"), "").await else { return false };
    let metrics = String::from_utf8_lossy(&metrics);
    let has = |name| samples(&metrics, name).any(|(_, value)| value > 0.0);
    has("etcd_server_is_leader")
        && !has("etcd_network_peer_sent_bytes_total")
        && !has("etcd_network_peer_received_bytes_total")
}

/// From the peer port, where the member's own peer certificate is sure to be welcome.
async fn members(manifest: &Manifest) -> Result<Value, String> {
    let urls = manifest.flags.value("initial-advertise-peer-urls").unwrap_or_default();
    let listening = || endpoints::first_url(manifest, "listen-peer-urls");
    let endpoint = urls.split(',').find_map(Endpoint::of_url).or_else(listening);
    let endpoint = endpoint.ok_or("its peer URL is not known")?;
    let body = get(manifest, &format!("{endpoint}/members"), "peer-").await?;
    serde_json::from_slice(&body).map_err(|_| format!("{endpoint}/members is not JSON"))
}

async fn health(manifest: &Manifest, member: &Value) -> Result<(), String> {
    let mut cause = "a member has never started".to_owned();
    // A loopback address of another host's member would lead back to this one.
    let own = manifest.flags.value("listen-client-urls").unwrap_or_default();
    let urls = items(&member["clientURLs"]).iter().map(text);
    for url in urls.filter(|url| !own.split(',').any(|own| own == *url)) {
        // A server certificate is not always good for a client, and the peer CA is not always trusted.
        for identity in ["", "peer-"] {
            match get(manifest, &format!("{url}/health"), identity).await {
                Ok(_) => return Ok(()),
                Err(reason) => cause = reason,
            }
        }
    }
    Err(cause)
}

/// `identity` is the prefix of the flags that name the certificate, the key and the CA.
async fn get(manifest: &Manifest, url: &str, identity: &'static str) -> Result<Bytes, String> {
    let manifest = manifest.clone();
    let config = afresh_engine::blocking::run(move || tls_config(&manifest, identity)).await;
    let trust = config.map_or(Trust::Any, Trust::Config);
    let url: Url = url.parse().map_err(|_| "etcd has a URL that is not HTTP".to_owned())?;
    let response =
        net::request(Method::GET, &url, trust, TIMEOUT).await.map_err(|it| it.to_string())?;
    ensure!(response.status().is_success(), "{url} answered {}", response.status());
    Ok(response.into_body())
}

fn tls_config(manifest: &Manifest, identity: &str) -> Option<Arc<ClientConfig>> {
    let read = |flag: &str| {
        read_file(&manifest.host_path(&manifest.absolute(manifest.flags.value(flag)?))?).ok()
    };
    let mut roots = RootCertStore::empty();
    for bundle in ["trusted-ca-file", "peer-trusted-ca-file"].into_iter().filter_map(read) {
        roots.add_parsable_certificates(pem::certificates(&bundle));
    }
    let pair = |of: &str| read(&format!("{of}cert-file")).zip(read(&format!("{of}key-file")));
    let pair = pair(&format!("{identity}client-")).or_else(|| pair(identity));
    let (cert, key) = pair.filter(|_| !roots.is_empty())?;
    let config = net::tls::builder().ok()?.with_root_certificates(roots);
    Some(
        config
            .with_client_auth_cert(pem::certificates(&cert), pem::private_key(&key)?)
            .ok()?
            .into(),
    )
}

const TIMEOUT: Duration = Duration::from_secs(10);
