//! Answers an AdmissionReview. It never refuses an object.

use std::time::Duration;

use afresh_engine::report::text::escape;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Webhook;
use crate::inject::inject;
use crate::workloads::{owner, template_pointer};
use crate::yaml::text;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    uid: String,
    namespace: String,
    operation: String,
    object: Value,
}

/// `None` if `body` is no AdmissionReview.
pub async fn answer(body: &[u8], webhook: &Webhook) -> Option<Value> {
    let Review { request } = serde_json::from_slice(body).ok()?;
    let Request { uid, namespace, operation, mut object } = request;
    let mut response = json!({"uid": uid, "allowed": true});
    let is_pod = object["kind"] == "Pod";
    // Skip kube-system: the pods that the cluster needs must not depend on afresh's image.
    if namespace != "kube-system" && (!is_pod || operation == "CREATE") {
        let mut outcome = inject(&mut object, &webhook.settings);
        if is_pod && outcome.is_changed {
            let paths = ["/spec", "/metadata/labels", "/metadata/annotations"];
            let patch =
                paths.map(|path| json!({"op": "add", "path": path, "value": object.pointer(path)}));
            response["patchType"] = "JSONPatch".into();
            response["patch"] = STANDARD.encode(json!(patch).to_string()).into();
        }
        // Nobody reads the warnings about a pod that a controller creates.
        if let Some(lease) = outcome.lease.filter(|_| !is_pod || owner(&object).0 == "Pod") {
            outcome.warnings.extend(missing_rights(webhook, &namespace, &object, &lease).await);
        }
        response["warnings"] = outcome.warnings.iter().map(|warning| escape(warning)).collect();
    }
    Some(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}

async fn missing_rights(
    Webhook { api, name, .. }: &Webhook,
    namespace: &str,
    object: &Value,
    lease: &str,
) -> Option<String> {
    let spec = &object.pointer(template_pointer(text(&object["kind"])))?["spec"];
    let account =
        spec["serviceAccountName"].as_str().filter(|it| !it.is_empty()).unwrap_or("default");
    let (home, lease) = lease.split_once('/').unwrap_or((namespace, lease));
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": format!("system:serviceaccount:{namespace}:{account}"),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
        "resourceAttributes": {
            "namespace": home, "verb": "update", "group": "coordination.k8s.io", "resource": "leases", "name": lease,
        },
    }});
    let asking = api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
    let answer = timeout(Duration::from_secs(1), asking).await.ok()?.ok()?;
    (answer["status"]["allowed"] != true).then(|| {
        format!(
            "restarts will wait, as the pods may not use their Lease; run: kubectl -n {home} create \
             rolebinding afresh-{account} --clusterrole={name}-restarts --serviceaccount={namespace}:{account}"
        )
    })
}
