//! Whether an etcd cluster can spare this member.

use afresh_engine::net::prometheus::samples;
use afresh_kube::yaml::{items, text};
use futures_util::future::join_all;
use serde_json::Value;

use crate::discovery::Program;
use crate::discovery::endpoints::{self, Endpoint};
use crate::etcd::{self, Identity, get};

/// The error says what the restart waits for. A member that cannot be queried counts as down.
pub async fn survives(program: &Program) -> Result<(), String> {
    if leads_alone(program).await {
        return Ok(());
    }
    let unknown = |cause| format!("waiting to learn the members of etcd: {cause}");
    let members = members(program).await.map_err(unknown)?;
    let voters = Vec::from_iter(items(&members).iter().filter(|it| it["isLearner"] != true));
    let own_name = program.flags.value("name").unwrap_or("default");
    let own_urls = program.flags.value("initial-advertise-peer-urls").unwrap_or_default();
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
    let answers = join_all(others.iter().map(|member| health(program, member))).await;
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

/// A leader with no peer traffic is the only member. This uses the metrics port, which needs no
/// credentials, since those may just have been replaced.
async fn leads_alone(program: &Program) -> bool {
    let Some(endpoint) = endpoints::etcd_http(program) else {
        return false;
    };
    let Ok(metrics) = get(program, &format!("{endpoint}/metrics"), Identity::Client).await else {
        return false;
    };
    let metrics = String::from_utf8_lossy(&metrics);
    let has = |name| samples(&metrics, name).any(|(_, value)| value > 0.0);
    has("etcd_server_is_leader")
        && !has("etcd_network_peer_sent_bytes_total")
        && !has("etcd_network_peer_received_bytes_total")
}

/// Lists the members through the peer port, which is sure to accept the member's own peer
/// certificate.
async fn members(program: &Program) -> Result<Value, String> {
    let urls = program.flags.value("initial-advertise-peer-urls").unwrap_or_default();
    let listening = || endpoints::first_url(program, "listen-peer-urls");
    let endpoint = urls.split(',').find_map(Endpoint::of_url).or_else(listening);
    let endpoint = endpoint.ok_or("its peer URL is not known")?;
    let body = get(program, &format!("{endpoint}/members"), Identity::Peer).await?;
    serde_json::from_slice(&body).map_err(|_| format!("{endpoint}/members is not JSON"))
}

async fn health(program: &Program, member: &Value) -> Result<(), String> {
    let mut cause = "a member has never started".to_owned();
    // A loopback address of another host's member would lead back to this one.
    let own = program.flags.value("listen-client-urls").unwrap_or_default();
    let urls = items(&member["clientURLs"]).iter().map(text);
    for url in urls.filter(|url| !own.split(',').any(|own| own == *url)) {
        // A member does not advertise a separate HTTP port, so fall back to gRPC.
        let answer = match etcd::check_health(program, &format!("{url}/health")).await {
            Err(cause) => etcd::check_by_grpc(program, url).await.map_err(|_| cause),
            healthy => healthy,
        };
        match answer {
            Ok(()) => return Ok(()),
            Err(reason) => cause = reason,
        }
    }
    Err(cause)
}
