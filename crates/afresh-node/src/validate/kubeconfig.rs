//! Kubeconfigs: the syntax of the whole, and the cluster and user that are in use.

use afresh_kube::yaml::{items, text};
use serde_json::Value;

use super::decode::{Decoder, Validator, type_of};
use super::field::{Checked, Field};
use super::pem;

/// The cluster and the user of the current context. Each is null if there is none.
///
/// A missing name is the empty name, which is how webhook configs without a context work.
pub fn current(config: &Value) -> (&Value, &Value) {
    let context = named(config, "context", text(&config["current-context"]));
    let entry = |what| named(config, what, text(&context[what]));
    (entry("cluster"), entry("user"))
}

pub(super) fn check(validator: &mut Validator, document: &Field, needs_server: bool) -> Checked {
    let is_config = matches!(type_of(document)?, ("" | "v1", "" | "Config"));
    ensure!(is_config, "a kubeconfig has apiVersion v1 and kind Config");
    validator.of_type(document, "v1 Config", Decoder::Lenient, |_, _| Ok(()))?;
    let config = document.value;
    let (cluster, user) = current(config);
    let authority = inline(cluster, "certificate-authority-data");
    let (cert, key) = (inline(user, "client-certificate-data"), inline(user, "client-key-data"));
    if !needs_server {
        return Ok(());
    }
    let context = text(&config["current-context"]);
    let is_defined = items(&config["contexts"]).iter().any(|it| it["name"] == context);
    if text(&cluster["server"]).is_empty() || !(context.is_empty() || is_defined) {
        bail!("current-context must lead to a cluster that has a server");
    }
    let has = |holder: &Value, field: &str| !text(&holder[field]).is_empty();
    let sources =
        [(cluster, "certificate-authority"), (user, "client-certificate"), (user, "client-key")];
    let is_twice = |(holder, field): &(&Value, &str)| {
        has(holder, field) && has(holder, &format!("{field}-data"))
    };
    // A key counts only beside a certificate.
    let has_cert = !cert.is_empty() || has(user, "client-certificate");
    if let Some((_, field)) = sources.into_iter().take(2 + usize::from(has_cert)).find(is_twice) {
        bail!("{field} and {field}-data are both set; keep one");
    }
    if has_cert && key.is_empty() && !has(user, "client-key") {
        bail!("the client certificate has no key; add client-key or client-key-data");
    }
    // Without TLS, none of the rest is used.
    if text(&cluster["server"]).starts_with("http://") {
        return Ok(());
    }
    let has_authority = !authority.is_empty() || has(cluster, "certificate-authority");
    if has_authority && cluster["insecure-skip-tls-verify"] == true {
        bail!("insecure-skip-tls-verify rules out a certificate authority; keep one");
    }
    if !authority.is_empty() {
        pem::check_authorities(&authority)
            .map_err(|cause| format!("certificate-authority-data: {cause}"))?;
    }
    if cert.is_empty() || key.is_empty() {
        return Ok(());
    }
    pem::check_pair(&cert, &key)
        .map_err(|cause| format!("client-certificate-data and client-key-data: {cause}"))
}

fn named<'a>(config: &'a Value, what: &str, name: &str) -> &'a Value {
    let entry = items(&config[format!("{what}s")]).iter().rfind(|it| text(&it["name"]) == name);
    entry.map_or(&Value::Null, |entry| &entry[what])
}

fn inline(holder: &Value, field: &str) -> Vec<u8> {
    pem::decode_base64(text(&holder[field]), &['\r', '\n']).unwrap_or_default()
}
