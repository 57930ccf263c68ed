//! The cached summary of a rolled workload. The pod template itself is not kept.

use afresh_core::Digest;
use afresh_engine::options::window;
use jiff::Timestamp;
use serde_json::Value;

use super::decide::Timing;
use super::selection::Selection;
use crate::annotations::{self, ROLL, ROLLED_AT, WINDOW};
use crate::api::MANAGER;
use crate::workloads::Id;
use crate::yaml::{items, text};

pub struct Workload {
    pub uid: String,
    pub version: String,
    pub generation: u64,
    /// The digest of the pod template, without `rolled_at`.
    pub template: Digest,
    pub rolled_at: Option<String>,
    /// The latest time at which the template may have been written, by the API's clock.
    pub written: Option<Timestamp>,
    /// The digest of the annotations, which select the objects and hold the record.
    pub annotations: Digest,
    pub settings: Result<(Selection, Timing), String>,
    pub rollout: Rollout,
    pub has_ready_pods: bool,
}

/// The progress of the rollout of the current template.
#[derive(Debug, PartialEq)]
pub enum Rollout {
    Complete,
    /// The string in this and the following variants is the reason to report.
    UnderWay(String),
    Stalled(String),
    /// No old pod is left, and not all new ones are available.
    Unavailable(String),
}

impl Workload {
    pub fn read(id: &Id, mut object: Value, has_webhook: bool) -> Self {
        let settings = timing(&object)
            .and_then(|it| Ok((Selection::of(&object, &id.namespace, has_webhook)?, it)));
        let rolled_at = annotations::get(&object["spec"]["template"], ROLLED_AT).map(str::to_owned);
        let mut template = object["spec"]["template"].take();
        // Make a template without annotations equal to a template with only ours.
        template["metadata"]["annotations"][ROLLED_AT] = Value::Null;
        let (metadata, status) = (&object["metadata"], &object["status"]);
        // Skip our own managed-fields entry: writing the record also updates its time.
        let of_template = |it: &&Value| {
            it["manager"] != MANAGER && it["fieldsV1"]["f:spec"]["f:template"].is_object()
        };
        let times = items(&metadata["managedFields"])
            .iter()
            .filter(of_template)
            .map(|it| text(&it["time"]));
        let written = times.chain(rolled_at.as_deref()).filter_map(|time| time.parse().ok()).max();
        let digest = |value: &Value| Digest::of(value.to_string().as_bytes());
        Self {
            uid: text(&metadata["uid"]).to_owned(),
            version: text(&metadata["resourceVersion"]).to_owned(),
            generation: metadata["generation"].as_u64().unwrap_or_default(),
            template: digest(&template),
            annotations: digest(&metadata["annotations"]),
            has_ready_pods: ["readyReplicas", "numberReady"]
                .iter()
                .any(|it| status[it].as_u64() > Some(0)),
            rollout: rollout(id, &object),
            rolled_at,
            written,
            settings,
        }
    }
}

fn timing(workload: &Value) -> Result<Timing, String> {
    let roll = annotations::get(workload, ROLL);
    let is_paused = roll == Some("paused");
    ensure!(
        is_paused || roll.is_none_or(|value| annotations::flag(value).is_some()),
        "{ROLL} has to be \"true\", \"false\" or \"paused\""
    );
    let specs = annotations::get(workload, WINDOW).into_iter().flat_map(|all| all.split(';'));
    let windows = specs.map(window::parse).collect::<Result<_, _>>();
    Ok(Timing { is_paused, windows: windows.map_err(|cause| format!("{WINDOW}: {cause}"))? })
}

fn rollout(id: &Id, workload: &Value) -> Rollout {
    let (spec, status) = (&workload["spec"], &workload["status"]);
    let count = |value: &Value| value.as_u64().unwrap_or_default();
    let [present, updated, available, wanted] = match id.kind.name {
        "DaemonSet" => [
            "currentNumberScheduled",
            "updatedNumberScheduled",
            "numberAvailable",
            "desiredNumberScheduled",
        ]
        .map(|it| &status[it]),
        _ => [
            &status["replicas"],
            &status["updatedReplicas"],
            &status["availableReplicas"],
            &spec["replicas"],
        ],
    }
    .map(count);
    let progress = format!("{updated} of {wanted} pods are new");
    let is_late = |it: &Value| it["reason"] == "ProgressDeadlineExceeded";
    let strategy = &spec["updateStrategy"];
    if status["observedGeneration"].as_u64() < workload["metadata"]["generation"].as_u64() {
        Rollout::UnderWay("the rollout has not begun".to_owned())
    } else if items(&status["conditions"]).iter().any(is_late) {
        let remedy = format!(
            "see the new pods' logs, then mend the cause or run `kubectl rollout undo {}`",
            id.short()
        );
        Rollout::Stalled(format!(
            "the rollout has stopped, as {available} of {wanted} pods are available and {updated} are new; {remedy}"
        ))
    } else if present > updated {
        let why = match () {
            () if spec["paused"] == true => "the Deployment is paused",
            () if strategy["type"] == "OnDelete" => {
                "its pods are replaced only when they are deleted"
            }
            () if count(&strategy["rollingUpdate"]["partition"]) > 0 => {
                "the rollout has a partition"
            }
            () => "the rollout is under way",
        };
        Rollout::UnderWay(format!("{why}: {progress}"))
    } else if available < wanted {
        Rollout::Unavailable(format!("{available} of {wanted} pods are available"))
    } else {
        Rollout::Complete
    }
}
