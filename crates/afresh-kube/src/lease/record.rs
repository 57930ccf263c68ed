//! What a Lease says: its own fields, and afresh's record in an annotation.
//!
//! Different releases of afresh share a Lease during an upgrade. Older releases preserve fields
//! that they do not know. A change that they must not ignore raises `format`, which makes them
//! wait.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    pub holder: Option<String>,
    /// Set by the holder's clock, so only compared for equality.
    pub renewed: Option<Timestamp>,
    pub duration: Option<Duration>,
    pub record: LeaseRecord,
}

impl Lease {
    pub fn read(object: &Value) -> Result<Self, String> {
        let spec = &object["spec"];
        let annotation = object["metadata"]["annotations"][ANNOTATION].as_str();
        Ok(Self {
            holder: spec["holderIdentity"].as_str().filter(|id| !id.is_empty()).map(str::to_owned),
            renewed: spec["renewTime"].as_str().and_then(|time| time.parse().ok()),
            duration: spec["leaseDurationSeconds"].as_u64().map(Duration::from_secs),
            record: annotation.map(LeaseRecord::read).transpose()?.unwrap_or_default(),
        })
    }

    /// Updates afresh's fields in the object that `self` was read from, and leaves the rest alone.
    pub fn write(&self, object: &mut Value) {
        let renewed = self.renewed.map(|time| format!("{time:.6}"));
        let spec = &mut object["spec"];
        if self.holder.is_some() && spec["holderIdentity"].as_str() != self.holder.as_deref() {
            let transitions = spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1);
            spec["leaseTransitions"] = json!(transitions % i64::from(i32::MAX));
            spec["acquireTime"] = json!(renewed);
        }
        spec["holderIdentity"] = json!(self.holder);
        spec["renewTime"] = json!(renewed);
        spec["leaseDurationSeconds"] = json!(self.duration.map(|duration| duration.as_secs()));
        object["metadata"]["annotations"][ANNOTATION] = json!(json!(self.record).to_string());
    }

    /// The holder's turn. `None` if the holder is not afresh.
    pub fn turn(&self) -> Option<&Turn> {
        let turn = self.record.turn.as_ref()?;
        (self.holder == Some(turn.member.identity())).then_some(turn)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseRecord {
    format: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub halts: Vec<Halt>,
    /// The last few replicas whose restart succeeded, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarted: Vec<Restarted>,
    /// Nodes register here, since nothing else lists the nodes that take part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Replica>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl LeaseRecord {
    fn read(text: &str) -> Result<Self, String> {
        let damaged = |_| format!("its annotation {ANNOTATION} is damaged");
        let value: Value = serde_json::from_str(text).map_err(damaged)?;
        match value["format"].as_u64() {
            Some(format) if format > FORMAT => {
                Err(format!("a newer afresh wrote it in format {format}, so upgrade this one"))
            }
            _ => serde_json::from_value(value).map_err(damaged),
        }
    }
}

impl Default for LeaseRecord {
    fn default() -> Self {
        let (halts, restarted, nodes) = Default::default();
        Self { format: FORMAT, turn: None, halts, restarted, nodes, unknown: Unknown::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub member: Member,
    /// How often the holder's afresh has started since the turn began.
    #[serde(default)]
    pub starts: u32,
    /// The holder's pod was unready before the turn, so its readiness says nothing of the restart.
    #[serde(default, rename = "wasDown", skip_serializing_if = "std::ops::Not::not")]
    pub was_down: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Halt {
    pub member: Member,
    pub reason: String,
    /// The creation time of the workload's newest pod. Any newer pod started after the failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest_pod: Option<Timestamp>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restarted {
    pub replica: Replica,
    /// By that replica's clock.
    pub at: Timestamp,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// One rule on one replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub replica: Replica,
    pub rule: String,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Member {
    pub fn is(&self, other: &Self) -> bool {
        self.replica.is(&other.replica) && self.rule == other.rule
    }

    pub fn identity(&self) -> String {
        format!("{}/{}", self.replica.name, self.rule)
    }
}

/// A pod or a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    pub name: String,
    /// A node has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Set if the replica found its own object in the API. Only then does a missing object mean
    /// that the replica is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server: Option<SocketAddr>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Replica {
    /// Compares names, which stay the same when a container, a StatefulSet's pod or a node is
    /// replaced.
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name && self.namespace == other.namespace
    }
}

type Unknown = Map<String, Value>;

const ANNOTATION: &str = "afresh/rollout";
const FORMAT: u64 = 1;

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release has to read this file as it is.
    fn fixture() -> Value {
        serde_json::from_str(include_str!("format-1.json")).unwrap()
    }

    fn record_of(object: &Value) -> Value {
        serde_json::from_str(object["metadata"]["annotations"][ANNOTATION].as_str().unwrap())
            .unwrap()
    }

    #[test]
    fn reads_format_1() {
        let lease = Lease::read(&fixture()).unwrap();
        let turn = lease.turn().unwrap();
        assert_eq!((&*turn.member.identity(), turn.starts), ("web-1/nginx", 1));
        assert_eq!(turn.member.replica.namespace.as_deref(), Some("shop"));
        assert_eq!(turn.member.replica.uid.as_deref(), Some("u1"));
        assert_eq!(lease.duration, Some(Duration::from_secs(60)));
        assert_eq!(lease.renewed, "2026-01-01T00:00:20.000001Z".parse().ok());
        let halt = &lease.record.halts[0];
        assert_eq!((&*halt.member.identity(), &*halt.reason), ("web-2/nginx", "it exited"));
        assert_eq!(halt.newest_pod, "2025-12-01T00:00:00Z".parse().ok());
        assert_eq!(lease.record.restarted[0].replica.name, "web-0");
        assert_eq!(lease.record.nodes[0].api_server, "10.0.0.1:6443".parse().ok());
    }

    #[test]
    fn writes_back_every_field_known_or_not() {
        let mut object = fixture();
        Lease::read(&object).unwrap().write(&mut object);
        assert_eq!(record_of(&object), record_of(&fixture()));
        assert_eq!(object["spec"], fixture()["spec"]);
        assert_eq!(object["metadata"]["annotations"]["team"], "shop");
    }

    #[test]
    fn a_new_holder_is_a_transition() {
        let mut object = fixture();
        let mut lease = Lease::read(&object).unwrap();
        lease.holder = Some("someone else".to_owned());
        lease.write(&mut object);
        assert_eq!(object["spec"]["leaseTransitions"], 8);
        assert_eq!(object["spec"]["acquireTime"], object["spec"]["renewTime"]);
        assert_eq!(lease.turn(), None);
    }

    #[test]
    fn refuses_a_newer_format_and_damage() {
        let cases = [(r#"{"format":2,"halts":7}"#, "newer"), ("{", "damaged"), ("{}", "damaged")];
        for (text, cause) in cases {
            assert!(LeaseRecord::read(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
