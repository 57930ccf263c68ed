//! Identifies the pod that afresh runs in, without configuration or API requests.

use afresh_engine::dns_name;
use afresh_engine::failure::Failure;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

#[derive(Debug, PartialEq, Eq)]
pub struct ThisPod {
    pub name: String,
    pub namespace: String,
    pub uid: Option<String>,
}

impl ThisPod {
    /// Asks `POD_NAME`, `POD_NAMESPACE` and `POD_UID`, then the service account's token.
    ///
    /// The last resort is the host name, which is the pod's unless its spec says otherwise.
    pub fn find(namespace: Option<&str>, default_namespace: &str) -> Result<Self, Failure> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let bound = std::fs::read_to_string(TOKEN).ok().and_then(|token| Self::bound_to(&token));
        let name = variable("POD_NAME")
            .or_else(|| bound.as_ref().map(|pod| pod.name.clone()))
            .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().to_lowercase());
        let namespace = (namespace.map(str::to_owned))
            .or_else(|| variable("POD_NAMESPACE"))
            .or_else(|| bound.as_ref().map(|pod| pod.namespace.clone()))
            .unwrap_or_else(|| default_namespace.to_owned());
        if !dns_name::is_valid(&name) || !dns_name::is_valid(&namespace) {
            bail!("{namespace}/{name} cannot be the name of a pod; set POD_NAMESPACE and POD_NAME");
        }
        let bound = bound.filter(|pod| pod.name == name && pod.namespace == namespace);
        Ok(Self { name, namespace, uid: variable("POD_UID").or_else(|| bound?.uid) })
    }

    /// Reads the pod's identity from the claims of a token that the kubelet bound to it.
    fn bound_to(token: &str) -> Option<Self> {
        let payload = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&payload).ok()?;
        let claim = |path| Some(claims["kubernetes.io"].pointer(path)?.as_str()?.to_owned());
        let (name, uid) = (claim("/pod/name")?, claim("/pod/uid")?);
        Some(Self { name, namespace: claim("/namespace")?, uid: Some(uid) })
    }
}

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[cfg(test)]
mod tests {
    use super::*;

    fn token(claims: &str) -> String {
        format!("e30.{}.c2ln\n", URL_SAFE_NO_PAD.encode(claims))
    }

    #[test]
    fn only_a_bound_token_names_a_pod() {
        let bound = r#"{"kubernetes.io":{"namespace":"shop","pod":{"name":"web-1","uid":"7"}}}"#;
        let pod = ThisPod { name: "web-1".into(), namespace: "shop".into(), uid: Some("7".into()) };
        assert_eq!(ThisPod::bound_to(&token(bound)), Some(pod));
        for other in [&token(r#"{"kubernetes.io":{"namespace":"shop"}}"#), "opaque", "a.!.c", ""] {
            assert_eq!(ThisPod::bound_to(other), None);
        }
    }
}
