//! One replica at a time, by a Kubernetes Lease.
//!
//! `turns` makes the decisions, from the Lease (parsed by `record`) and the health checks in
//! `replicas`. `worker` is the task that does the I/O and the waiting.

mod record;
mod replicas;
mod status;
pub(crate) mod store;
mod turns;
mod worker;

use std::rc::Rc;

use afresh_engine::drain::PodReadiness;
use afresh_engine::failure::Failure;
use afresh_engine::permit::Permit;

use crate::{Api, ThisPod};

/// The permit for `--lease` in `run` and `watch`. It does not wait for the API.
pub fn for_replica(lease: &str, rule: &str) -> Result<Rc<dyn Permit>, Failure> {
    let in_context = |cause| failure!("--lease {lease}: {cause}");
    let api = Api::connect(None).map_err(in_context)?;
    let pod = ThisPod::find(None, api.namespace()).map_err(in_context)?;
    let store = store::LeaseStore::new(api.clone(), lease, &pod.namespace);
    Ok(worker::start(store, Box::new(replicas::Pods::new(api, pod)), rule))
}

/// This pod's readiness, for `--drain`. `None` in the cases where [`for_replica`] fails.
pub fn own_pod() -> Option<Rc<dyn PodReadiness>> {
    let api = Api::connect(None).ok()?;
    let pod = ThisPod::find(None, api.namespace()).ok()?;
    Some(Rc::new(replicas::Pods::new(api, pod)))
}

/// The permit of one rule of `afresh node`. It does not wait for the API.
///
/// `api_server` is where other nodes reach this node's kube-apiserver, if it has one.
pub fn for_node(
    lease: &str,
    rule: &str,
    client: kube::Client,
    node: &str,
    api_server: Option<std::net::SocketAddr>,
) -> Result<Rc<dyn Permit>, Failure> {
    let api = Api(client);
    let store = store::LeaseStore::new(api.clone(), lease, "kube-system");
    Ok(worker::start(store, Box::new(replicas::Nodes::new(api, node, api_server)?), rule))
}
