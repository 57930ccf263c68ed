//! The audit policy, by the API server's own rules.

use afresh_engine::dns_name;

use super::decode::Decoder::Lenient;
use super::decode::{Validator, type_of};
use super::field::{Checked, Field};
use crate::knowledge::Release;

/// If the release is unknown, accepts whatever any release accepts.
pub fn check(validator: &mut Validator, policy: &Field) -> Checked {
    let ((version, kind), release) = (type_of(policy)?, validator.release);
    let retired = matches!(version, "audit.k8s.io/v1alpha1" | "audit.k8s.io/v1beta1");
    let is_served = retired && !validator.is_from(24);
    ensure!(version == "audit.k8s.io/v1" || is_served, "apiVersion must be audit.k8s.io/v1");
    ensure!(matches!(kind, "Policy" | ""), "kind must be Policy");
    validator.of_type(policy, "audit.k8s.io/v1 Policy", Lenient, |_, _| Ok(()))?;
    check_stages(policy)?;
    let rules = policy.get("rules");
    rules.required()?.items().try_for_each(|rule| check_rule(&rule, release))
}

fn check_rule(rule: &Field, release: Option<Release>) -> Checked {
    rule.get("level").one_of(&["None", "Metadata", "Request", "RequestResponse"])?;
    check_stages(rule)?;
    let (urls, resources) = (rule.get("nonResourceURLs"), rule.get("resources"));
    for url in urls.items().filter(|url| url.text() != "*") {
        let start = url.text().strip_suffix('*').unwrap_or(url.text());
        if !start.starts_with('/') || start.contains('*') {
            bail!("{url} must start with /, and may have * only at its end");
        }
    }
    if urls.is_set() && (resources.is_set() || rule.get("namespaces").is_set()) {
        bail!("{urls} cannot go with resources or namespaces; make it two rules");
    }
    for resource in resources.items() {
        let group = resource.get("group");
        let wildcard = group.text() == "*" && release.is_none_or(|it| it >= Release(1, 36));
        if group.is_set() && !wildcard && !dns_name::is_valid(group.text()) {
            bail!("{group} must be an API group without a version, such as apps, or \"\"");
        }
        if resource.get("resourceNames").is_set() && !resource.get("resources").is_set() {
            bail!("{resource} has resourceNames, and so needs resources");
        }
    }
    Ok(())
}

fn check_stages(holder: &Field) -> Checked {
    let stages = ["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"];
    holder.get("omitStages").items().try_for_each(|stage| stage.one_of(&stages).map(drop))
}
