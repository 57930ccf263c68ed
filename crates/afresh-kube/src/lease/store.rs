//! The Lease object in the API.

use serde_json::{Value, json};

use crate::{Api, ApiError};

pub struct LeaseStore {
    api: Api,
    namespace: String,
    pub name: String,
}

impl LeaseStore {
    /// `lease` is `NAME` or `NAMESPACE/NAME`.
    pub fn new(api: Api, lease: &str, default_namespace: &str) -> Self {
        let (namespace, name) = lease.split_once('/').unwrap_or((default_namespace, lease));
        Self { api, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// A Lease that does not exist reads as a blank one.
    pub async fn read(&self) -> Result<Value, ApiError> {
        match self.api.get(&format!("{}/{}", self.collection(), self.name)).await {
            Err(ApiError::NotFound(_)) => Ok(json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": self.name},
            })),
            answer => checked(answer?),
        }
    }

    /// Succeeds only if nobody has written since `object` was read.
    pub async fn write(&self, object: &Value) -> Result<Value, ApiError> {
        if object["metadata"]["resourceVersion"].is_null() {
            return checked(self.api.create(&self.collection(), object).await?);
        }
        checked(self.api.replace(&format!("{}/{}", self.collection(), self.name), object).await?)
    }

    /// The command with which an operator clears any wait or halt in the Lease.
    pub fn clearing_command(&self) -> String {
        format!("kubectl -n {} delete lease {}", self.namespace, self.name)
    }

    fn collection(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace)
    }
}

/// Rejects a response that would panic when indexed for writing, or be mistaken for a free Lease.
fn checked(object: Value) -> Result<Value, ApiError> {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    let metadata = &object["metadata"];
    if object["kind"] == "Lease"
        && metadata["resourceVersion"].is_string()
        && is_map(&metadata["annotations"])
        && is_map(&object["spec"])
    {
        return Ok(object);
    }
    Err(ApiError::Unavailable("its answer is not a Lease".to_owned()))
}
