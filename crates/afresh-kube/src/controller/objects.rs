//! The cached metadata of each Secret and ConfigMap. Annotations are not cached, since one may hold
//! a copy of all the data.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::ObjectMeta;

use super::watch::WatchEvent;
use crate::annotations;
use crate::workloads::Id;

#[derive(Default)]
pub struct Objects(pub BTreeMap<Id, Object>);

#[derive(Default, PartialEq)]
pub struct Object {
    pub version: String,
    /// The latest time at which its data may have been written, by the API's clock.
    pub written: Option<Timestamp>,
    /// This field and the next are Reloader's `match` and `ignore` annotations.
    pub is_match: bool,
    pub is_ignored: bool,
}

impl Objects {
    /// Applies a watch event. Returns the object's ID if it changed or was deleted.
    pub fn take(&mut self, seen: WatchEvent<ObjectMeta>) -> Option<Id> {
        match seen {
            WatchEvent::Present(id, metadata) => {
                let object = Object::of(metadata);
                (self.0.get(&id) != Some(&object)).then(|| {
                    self.0.insert(id.clone(), object);
                    id
                })
            }
            WatchEvent::Gone(id) => self.0.remove(&id).map(|_| id),
            WatchEvent::Listed => None,
        }
    }

    /// Whether the object was written after `than`. False if either time is unknown.
    pub fn is_newer(&self, id: &Id, than: Option<Timestamp>) -> bool {
        than.is_some() && self.0.get(id).and_then(|object| object.written) > than
    }

    pub fn version(&self, id: &Id) -> Option<&str> {
        self.0.get(id).map(|object| object.version.as_str())
    }
}

impl Object {
    fn of(metadata: ObjectMeta) -> Self {
        let is_set = |key| {
            let value = metadata.annotations.as_ref().and_then(|all| all.get(key));
            value.and_then(|value| annotations::flag(value)) == Some(true)
        };
        let owns_data = |entry: &&ManagedFieldsEntry| {
            let mut fields = entry.fields_v1.iter().flat_map(|it| DATA.map(|name| &it.0[name]));
            fields.any(|field| field.is_object())
        };
        let writes = metadata
            .managed_fields
            .iter()
            .flatten()
            .filter(owns_data)
            .filter_map(|it| it.time.as_ref());
        Self {
            written: writes.map(|time| time.0).max(),
            is_match: is_set("reloader.stakater.com/match"),
            is_ignored: is_set("reloader.stakater.com/ignore"),
            version: metadata.resource_version.unwrap_or_default(),
        }
    }
}

const DATA: [&str; 3] = ["f:data", "f:binaryData", "f:stringData"];
