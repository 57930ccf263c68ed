//! The pods of one workload, judged by their Ready condition.

use std::cell::Cell;
use std::time::Duration;

use afresh_engine::dns_name;
use afresh_engine::drain::PodReadiness;
use async_trait::async_trait;
use jiff::Timestamp;

use super::objects::{Object, list_pods};
use super::{Replicas, budgets, unanswered, unknowable};
use crate::lease::record::{LeaseRecord, Replica};
use crate::lease::turns::{Budget, Health, Peer};
use crate::{Api, ApiError, ThisPod};

pub struct Pods {
    api: Api,
    this: ThisPod,
    /// `None` outside a pod, or with no right to read pods.
    object: Option<Object>,
    has_warned: Cell<bool>,
}

impl Pods {
    pub fn new(api: Api, this: ThisPod) -> Self {
        Self { api, this, object: None, has_warned: Cell::new(false) }
    }

    async fn get(&self, namespace: &str, name: &str) -> Result<Object, ApiError> {
        self.api.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).await
    }

    async fn look_up(&self, namespace: &str, name: &str) -> Health {
        match self.get(namespace, name).await {
            Ok(pod) => health(&pod),
            Err(ApiError::NotFound(_)) => Health::Gone,
            Err(error) => unanswered(error),
        }
    }
}

#[async_trait(?Send)]
impl Replicas for Pods {
    fn lease_duration(&self) -> Duration {
        // The pods of a dead node still read as ready for 50 s.
        Duration::from_secs(60)
    }

    async fn identify(&mut self) -> Result<(Replica, Option<Timestamp>), ApiError> {
        let ThisPod { name, namespace, .. } = &self.this;
        match self.get(namespace, name).await {
            Ok(object) => self.object = Some(object),
            Err(error @ (ApiError::NotFound(_) | ApiError::Forbidden(_))) => tracing::warn!(
                "--lease: cannot read this pod: {error}; replicas still take turns, but one that \
                 vanishes in its turn holds the rest up; in a pod, grant get and list on pods"
            ),
            Err(error) => return Err(error),
        }
        let metadata = self.object.as_ref().map(|object| &object.metadata);
        let replica = Replica {
            name: name.clone(),
            namespace: Some(namespace.clone()),
            uid: metadata.map(|metadata| metadata.uid.clone()),
            ..Replica::default()
        };
        Ok((replica, metadata.and_then(|metadata| metadata.creation_timestamp)))
    }

    async fn own_health(&self) -> Health {
        match self.object {
            Some(_) => self.look_up(&self.this.namespace, &self.this.name).await,
            None => Health::Up,
        }
    }

    async fn health(&self, replica: &Replica) -> Health {
        let is_readable = replica.uid.is_some() && dns_name::is_valid(&replica.name);
        match replica.namespace.as_ref().filter(|it| is_readable && dns_name::is_valid(it)) {
            Some(namespace) => self.look_up(namespace, &replica.name).await,
            None => unknowable("it has no pod that afresh can read"),
        }
    }

    async fn peers(&self, _: &LeaseRecord) -> Result<Vec<Peer>, String> {
        let me = self.object.as_ref().ok_or("afresh cannot read its own pod")?;
        let labels = STABLE_LABELS.iter().filter_map(|key| me.metadata.labels.get_key_value(*key));
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        let selector = format!("labelSelector={}", labels.join(","));
        let pods = list_pods(&self.api, &self.this.namespace, &selector).await;
        let pods = pods.map_err(|error| error.to_string())?;
        let peer = |pod: &Object| Peer {
            name: pod.metadata.name.clone(),
            health: health(pod),
            created: pod.metadata.creation_timestamp,
        };
        Ok(pods.iter().filter(|pod| is_sibling(me, pod)).map(peer).collect())
    }

    async fn budget(&self) -> Budget {
        let Some(identified) = &self.object else { return Budget::Allows };
        let present = self.get(&self.this.namespace, &self.this.name).await.ok();
        if present.as_ref().is_some_and(Object::is_unready_by_itself) {
            return Budget::AlreadyUnready;
        }
        let me = present.as_ref().unwrap_or(identified);
        let path =
            format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", self.this.namespace);
        match self.api.list(&path, "").await {
            Ok(all) => budgets::judge(&all, &me.metadata.labels),
            Err(error @ ApiError::Unavailable(_)) => {
                Budget::Forbids(format!("the PodDisruptionBudgets, which cannot be read: {error}"))
            }
            // Allow the restart: a Role written for an earlier release lacks this permission.
            Err(error) => {
                if !self.has_warned.replace(true) {
                    tracing::warn!(
                        "--lease: restarts ignore PodDisruptionBudgets: {error}; grant list on \
                         poddisruptionbudgets"
                    );
                }
                Budget::Allows
            }
        }
    }
}

#[async_trait(?Send)]
impl PodReadiness for Pods {
    async fn is_ready(&self) -> Option<bool> {
        self.get(&self.this.namespace, &self.this.name).await.ok().map(|pod| pod.is_ready())
    }
}

fn health(pod: &Object) -> Health {
    let is_ending = pod.metadata.deletion_timestamp.is_some()
        || matches!(&*pod.status.phase, "Succeeded" | "Failed");
    // These controllers create no replacement until the old pod is gone, so a replica is missing
    // until then.
    let keeps_its_place =
        pod.controller().is_some_and(|owner| matches!(&*owner.kind, "StatefulSet" | "DaemonSet"));
    match (is_ending, keeps_its_place) {
        (true, false) => Health::Gone,
        (true, true) => Health::Down("is being replaced".to_owned()),
        (false, _) if pod.is_ready() => Health::Up,
        (false, _) => Health::Down("is not ready".to_owned()),
    }
}

fn is_sibling(me: &Object, other: &Object) -> bool {
    match workload(me) {
        None => other.controller().is_none() && other.metadata.labels == me.metadata.labels,
        mine => workload(other) == mine,
    }
}

/// The kind and name of the controller, the same for all revisions of a Deployment.
fn workload(pod: &Object) -> Option<(&str, &str)> {
    let owner = pod.controller()?;
    let revision = pod.metadata.labels.get("pod-template-hash");
    let name = revision.and_then(|revision| owner.name.strip_suffix(revision));
    Some((&owner.kind, name.unwrap_or(&owner.name)))
}

/// Labels that all pods of a workload share. They are used only to narrow the listing.
const STABLE_LABELS: [&str; 4] =
    ["app", "k8s-app", "app.kubernetes.io/name", "app.kubernetes.io/instance"];

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(kind: &str, owner: &str, revision: &str) -> Object {
        serde_json::from_value(json!({
            "metadata": {
                "labels": {"pod-template-hash": revision},
                "ownerReferences": [{"kind": kind, "name": owner, "controller": true}],
                "deletionTimestamp": "2026-01-01T00:00:00Z",
            },
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }))
        .unwrap()
    }

    #[test]
    fn a_pod_is_not_unready_by_itself_while_only_afresh_is() {
        for (app, afresh, expected) in
            [(false, true, true), (false, false, true), (true, false, false), (true, true, true)]
        {
            let pod: Object = serde_json::from_value(json!({
                "metadata": {},
                "spec": {"containers": [{"name": "app"}], "initContainers": [{"name": "side", "readinessProbe": {"httpGet": {"path": "/serving"}}}]},
                "status": {"containerStatuses": [{"name": "app", "ready": app}], "initContainerStatuses": [{"name": "side", "ready": afresh}]},
            }))
            .unwrap();
            assert_eq!(pod.is_unready_by_itself(), expected, "{app} {afresh}");
        }
    }

    #[test]
    fn all_revisions_of_a_deployment_are_one_fleet() {
        let me = pod("ReplicaSet", "web-5d8f", "5d8f");
        assert!(is_sibling(&me, &pod("ReplicaSet", "web-77c4", "77c4")));
        assert!(!is_sibling(&me, &pod("ReplicaSet", "web-admin-77c4", "77c4")));
        assert!(!is_sibling(&me, &pod("Job", "web-5d8f", "5d8f")));
    }

    #[test]
    fn a_pod_being_deleted_is_gone_unless_its_successor_waits_for_it() {
        assert_eq!(health(&pod("ReplicaSet", "web-5d8f", "5d8f")), Health::Gone);
        assert!(matches!(health(&pod("StatefulSet", "web", "")), Health::Down(_)));
    }
}
