//! What a workload's pods were started with, in its annotation `afresh/record`.
//!
//! One write both updates the record and starts the rollout, so a crash can neither repeat nor lose
//! a rollout.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::annotations::RECORD;
use crate::workloads::{CONFIG_MAP, Id, SECRET};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkloadRecord {
    format: u64,
    /// Which key made the digests.
    pub key: String,
    pub evidence: Evidence,
    /// By kind and name, as in `secret/tls`.
    pub objects: BTreeMap<String, Entry>,
}

/// The evidence that the pods have the recorded contents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// Nothing is known to have changed.
    Assumed,
    /// A rollout started with these contents.
    Started,
    /// The rollout was undone. The pods that it did not replace have older contents.
    Undone,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// A resource version with these contents. An object at this version need not be read again.
    pub version: String,
    /// `None` if the controller never saw the contents that the pods have.
    pub digest: Option<String>,
    /// The object does not exist yet. The pods will start with it once it is created.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaited: bool,
    /// The keys that the digest covers. `None` for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<BTreeSet<String>>,
    /// The TLS material in each key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tls: BTreeMap<String, MaterialSummary>,
}

/// The public facts that a replacement is judged by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MaterialSummary {
    pub traits: BTreeSet<Trait>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validity: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trait {
    Certificate,
    Key,
    RevocationList,
    Paired,
    Bundle,
    SelfSigned,
    Intermediate,
}

impl MaterialSummary {
    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }
}

impl WorkloadRecord {
    pub fn new(key: String) -> Self {
        Self { format: FORMAT, key, evidence: Evidence::Assumed, objects: BTreeMap::new() }
    }

    pub fn read(text: &str) -> Result<Self, String> {
        let damaged = |_| format!("its annotation {RECORD} is damaged; remove it");
        let value: Value = serde_json::from_str(text).map_err(damaged)?;
        if let Some(format) = value["format"].as_u64().filter(|&format| format > FORMAT) {
            bail!("a newer afresh wrote its {RECORD} in format {format}; upgrade the controller");
        }
        serde_json::from_value(value).map_err(damaged)
    }

    pub fn ids(&self, namespace: &str) -> impl Iterator<Item = Id> {
        self.objects.keys().filter_map(move |short| {
            let (kind, name) = short.split_once('/')?;
            let kind =
                [SECRET, CONFIG_MAP].into_iter().find(|it| it.name.eq_ignore_ascii_case(kind))?;
            Some(Id { namespace: namespace.to_owned(), kind, name: name.to_owned() })
        })
    }

    /// Whether any object has different contents in the two records.
    pub fn has_other_contents(&self, other: &Self) -> bool {
        let differs = |(name, entry): (&String, &Entry)| {
            other
                .objects
                .get(name)
                .is_some_and(|it| it.keys == entry.keys && it.digest != entry.digest)
        };
        self.objects.iter().any(differs)
    }

    /// Compares without resource versions: a new version of the same contents needs no write.
    pub fn equals_ignoring_versions(&self, other: &Self) -> bool {
        let without_versions = |record: &Self| {
            let mut record = record.clone();
            record.objects.values_mut().for_each(|entry| entry.version.clear());
            record
        };
        without_versions(self) == without_versions(other)
    }
}

const FORMAT: u64 = 1;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("format-1.json");
        let again = serde_json::to_value(WorkloadRecord::read(stored).unwrap()).unwrap();
        assert_eq!(again, serde_json::from_str::<Value>(stored).unwrap());
        assert!(WorkloadRecord::read(r#"{"format":2}"#).unwrap_err().contains("upgrade"));
    }
}
