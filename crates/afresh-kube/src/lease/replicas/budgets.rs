//! PodDisruptionBudgets, read as the API reads them for an eviction.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::lease::turns::Budget;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DisruptionBudget {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

/// Whether the namespace's budgets allow disrupting a pod with these labels.
pub fn judge(budgets: &[DisruptionBudget], labels: &BTreeMap<String, String>) -> Budget {
    let selects =
        |it: &&DisruptionBudget| it.spec.selector.as_ref().is_some_and(|it| it.selects(labels));
    budgets.iter().filter(selects).find_map(refusal).map_or(Budget::Allows, Budget::Forbids)
}

fn refusal(DisruptionBudget { metadata, status, .. }: &DisruptionBudget) -> Option<String> {
    let Status { observed_generation, disruptions_allowed, current_healthy, desired_healthy } =
        status;
    let why = if *observed_generation < metadata.generation {
        "has no current status yet".to_owned()
    } else if *disruptions_allowed < 1 {
        format!("allows no disruption: it needs {desired_healthy} ready, and has {current_healthy}")
    } else {
        return None;
    };
    Some(format!("the PodDisruptionBudget {}, which {why}", metadata.name))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    /// An empty selector matches every pod, and a missing selector matches none.
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let holds = |Expression { key, operator, values }: &Expression| {
            let is_listed = labels.get(key).is_some_and(|value| values.contains(value));
            match &**operator {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "DoesNotExist" => !labels.contains_key(key),
                _ => labels.contains_key(key),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn allows(selector: Value, status: Value) -> bool {
        let budget = json!({"metadata": {"generation": 2}, "spec": {"selector": selector}, "status": status});
        let labels = [("app".to_owned(), "web".to_owned())].into();
        judge(&[serde_json::from_value(budget).unwrap()], &labels) == Budget::Allows
    }

    #[test]
    fn only_a_budget_that_selects_the_pod_counts() {
        let expression = |key, operator| json!({"matchExpressions": [{"key": key, "operator": operator, "values": ["web"]}]});
        for (selector, selects) in [
            (json!(null), false),
            (json!({}), true),
            (json!({"matchLabels": {"app": "web"}}), true),
            (json!({"matchLabels": {"app": "web", "tier": "a"}}), false),
            (expression("app", "In"), true),
            (expression("app", "NotIn"), false),
            (expression("tier", "NotIn"), true),
            (expression("tier", "Exists"), false),
            (expression("tier", "DoesNotExist"), true),
        ] {
            assert_eq!(
                allows(selector.clone(), json!({"observedGeneration": 2})),
                !selects,
                "{selector}"
            );
        }
    }

    #[test]
    fn the_status_of_an_earlier_spec_allows_nothing() {
        let status = |seen| json!({"observedGeneration": seen, "disruptionsAllowed": 1});
        assert!(allows(json!({}), status(2)));
        assert!(!allows(json!({}), status(1)));
    }
}
