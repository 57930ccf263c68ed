//! The audit policy, by the API server's own rules.

use afresh_engine::dns_name;
use afresh_kube::yaml::{items, text};
use serde_json::Value;

use super::shape::Shape::{Flag, List, Object, Table, Text, Time};
use super::shape::{Shape, TEXTS, type_of};
use crate::knowledge::Release;

/// With no `release`, whatever some release accepts passes.
pub fn check(policy: &Value, release: Option<Release>) -> Result<(), String> {
    let (version, kind) = type_of(policy)?;
    let retired = matches!(version, "audit.k8s.io/v1alpha1" | "audit.k8s.io/v1beta1");
    let is_served = retired && release.is_none_or(|release| release < Release(1, 24));
    ensure!(version == "audit.k8s.io/v1" || is_served, "apiVersion must be audit.k8s.io/v1");
    ensure!(matches!(kind, "Policy" | ""), "kind must be Policy");
    POLICY.check(policy, "")?;
    check_stages(policy, "")?;
    let rules = items(&policy["rules"]);
    ensure!(!rules.is_empty(), "it has no rules; to log nothing, give one with level: None");
    (0..).zip(rules).try_for_each(|(n, rule)| check_rule(rule, &format!("rules[{n}]."), release))
}

fn check_rule(rule: &Value, at: &str, release: Option<Release>) -> Result<(), String> {
    let level = text(&rule["level"]);
    ensure!(LEVELS.contains(&level), "{at}level must be one of {}", LEVELS.join(", "));
    check_stages(rule, at)?;
    let (urls, resources) = (items(&rule["nonResourceURLs"]), items(&rule["resources"]));
    for (n, url) in urls.iter().map(text).enumerate().filter(|(_, url)| *url != "*") {
        if !url.starts_with('/') || url.strip_suffix('*').unwrap_or(url).contains('*') {
            bail!("{at}nonResourceURLs[{n}] must start with /, and may have * only at its end");
        }
    }
    let for_resources = !resources.is_empty() || !items(&rule["namespaces"]).is_empty();
    if for_resources && !urls.is_empty() {
        bail!("{at}nonResourceURLs cannot go with resources or namespaces; make it two rules");
    }
    for (n, resource) in resources.iter().enumerate() {
        let group = text(&resource["group"]);
        let wildcard = group == "*" && release.is_none_or(|release| release >= Release(1, 36));
        if !(group.is_empty() || wildcard || dns_name::is_valid(group)) {
            bail!(
                "{at}resources[{n}].group must be an API group without a version, such as apps, or \"\""
            );
        }
        let has = |field| !items(&resource[field]).is_empty();
        if has("resourceNames") && !has("resources") {
            bail!("{at}resources[{n}] has resourceNames, and so needs resources");
        }
    }
    Ok(())
}

fn check_stages(holder: &Value, at: &str) -> Result<(), String> {
    match items(&holder["omitStages"]).iter().position(|stage| !STAGES.contains(&text(stage))) {
        Some(n) => Err(format!("{at}omitStages[{n}] must be one of {}", STAGES.join(", "))),
        None => Ok(()),
    }
}

const LEVELS: [&str; 4] = ["None", "Metadata", "Request", "RequestResponse"];
const STAGES: [&str; 4] = ["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"];

const POLICY: Shape = Object(&[
    ("metadata", METADATA),
    ("rules", List(&RULE)),
    ("omitStages", TEXTS),
    ("omitManagedFields", Flag),
]);
const METADATA: Shape = Object(&[
    ("name", Text),
    ("namespace", Text),
    ("resourceVersion", Text),
    ("creationTimestamp", Time),
    ("labels", Table(&Text)),
    ("annotations", Table(&Text)),
]);
const RESOURCE: Shape = Object(&[("group", Text), ("resources", TEXTS), ("resourceNames", TEXTS)]);
const RULE: Shape = Object(&[
    ("level", Text),
    ("users", TEXTS),
    ("userGroups", TEXTS),
    ("verbs", TEXTS),
    ("resources", List(&RESOURCE)),
    ("namespaces", TEXTS),
    ("nonResourceURLs", TEXTS),
    ("omitStages", TEXTS),
    ("omitManagedFields", Flag),
]);
