//! The annotations and labels that afresh reads or writes on pods and workloads.

use serde_json::Value;

// On a pod or its template.
pub const RELOAD: &str = "afresh/reload";
pub const INJECT: &str = "afresh/inject";
pub const CONTAINER: &str = "afresh/container";
pub const ARGS: &str = "afresh/args";
pub const STAGE: &str = "afresh/stage";
pub const OF_POD: [&str; 5] = [RELOAD, INJECT, CONTAINER, ARGS, STAGE];

// On a workload.
pub const ROLL: &str = "afresh/roll";
pub const WINDOW: &str = "afresh/window";
pub const OF_WORKLOAD: [&str; 2] = [ROLL, WINDOW];

// Written by afresh.
/// A label rather than an annotation, so that the controller can watch only injected pods.
pub const INJECTED: &str = "afresh/injected";
pub const NUDGED_AT: &str = "afresh/nudged-at";
pub const ROLLED_AT: &str = "afresh/rolled-at";
pub const RECORD: &str = "afresh/record";
pub const WRITTEN: [&str; 3] = [NUDGED_AT, ROLLED_AT, RECORD];

/// An empty value counts as unset, since templates often leave one empty.
pub fn get<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    let value = object["metadata"]["annotations"][key].as_str();
    value.map(str::trim).filter(|value| !value.is_empty())
}

pub fn flag(value: &str) -> Option<bool> {
    value.to_ascii_lowercase().parse().ok()
}
