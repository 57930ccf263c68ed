//! The few fields that we read of a Pod or a Node.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use crate::{Api, ApiError};

#[derive(Deserialize)]
pub struct Object {
    pub metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    pub status: Status,
}

impl Object {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True")
    }

    /// Whether the pod is unready for a reason other than afresh, whose container is unready while
    /// it restarts or drains.
    pub fn is_unready_by_itself(&self) -> bool {
        let containers = self.spec.containers.iter().chain(&self.spec.init_containers);
        let follows_afresh = |it: &&Container| {
            // Match the name too, since a service mesh rewrites the probe's path.
            it.readiness_probe["httpGet"]["path"] == "/serving" || it.name.contains("afresh")
        };
        let ours = Vec::from_iter(containers.filter(follows_afresh).map(|it| &it.name));
        let statuses =
            self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        let unready = Vec::from_iter(statuses.filter(|it| !it.ready).map(|it| &it.name));
        // With every container ready, the cause is a readiness gate.
        !self.is_ready() && (unready.is_empty() || unready.iter().any(|name| !ours.contains(name)))
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

/// In a pod's spec, or in its status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    readiness_probe: serde_json::Value,
    ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

/// `query` goes into the URL as it is.
pub async fn list_pods(api: &Api, namespace: &str, query: &str) -> Result<Vec<Object>, ApiError> {
    api.list(&format!("/api/v1/namespaces/{namespace}/pods"), query).await
}
