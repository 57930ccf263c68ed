//! Reads an object's data, and keeps only a digest and public facts of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use afresh_core::{Access, Input, Role, Spec, StoredFile, Version};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::Value;
use zeroize::Zeroizing;

use super::key::Signer;
use super::record::{Entry, MaterialSummary, Trait};
use super::selection::Use;
use crate::workloads::{Id, SECRET};
use crate::yaml::text;

pub struct Contents {
    pub entry: Entry,
    /// Why no pod would start with this data, or no program could use it.
    pub flaw: Option<String>,
    /// The keys that were judged.
    pub keys: BTreeSet<String>,
}

type Data<'a> = BTreeMap<&'a str, Zeroizing<Vec<u8>>>;

impl Contents {
    /// Pass `Value::Null` for an object that does not exist.
    pub fn of(id: &Id, object: &Value, usage: &Use, signer: &Signer) -> Self {
        let mut data = data(id, object);
        let is_used = |key: &str| usage.keys.as_ref().is_none_or(|keys| keys.contains(key));
        // Include the object's name, so that equal data in two objects has different digests.
        let name = id.full();
        let used = data.iter().filter(|(key, _)| is_used(key));
        let parts = used.flat_map(|(key, bytes)| [key.as_bytes(), bytes]);
        let digest = signer.digest([name.as_bytes()].into_iter().chain(parts));
        let missing = usage.required.iter().flatten().find(|key| !data.contains_key(key.as_str()));
        let missing =
            missing.map(|key| format!("{id} has no key {key}, which the pods need; restore it"));

        let uses_pair = PAIR.iter().any(|(key, _)| is_used(key));
        data.retain(|key, _| is_used(key) || uses_pair && PAIR.iter().any(|(name, _)| name == key));
        let present = data.keys().map(|&key| key.to_owned()).collect();
        let judged = outlines(id, data, object["type"] == "kubernetes.io/tls");
        let flaw = missing.or(judged.as_ref().err().cloned());
        let version = text(&object["metadata"]["resourceVersion"]).to_owned();
        let (keys, tls) = (usage.keys.clone(), judged.unwrap_or_default());
        Self {
            entry: Entry { version, digest: Some(digest), awaited: false, keys, tls },
            flaw,
            keys: present,
        }
    }
}

fn data<'a>(id: &Id, object: &'a Value) -> Data<'a> {
    let mut data = Data::new();
    for (field, is_encoded) in [("data", id.kind == SECRET), ("binaryData", true)] {
        for (key, value) in object[field].as_object().into_iter().flatten() {
            let bytes = match is_encoded {
                true => STANDARD.decode(text(value)).unwrap_or_default(),
                false => text(value).into(),
            };
            data.insert(key, Zeroizing::new(bytes));
        }
    }
    data
}

/// Validates the data as if its keys were files in a directory.
fn outlines(
    id: &Id,
    data: Data<'_>,
    is_tls: bool,
) -> Result<BTreeMap<String, MaterialSummary>, String> {
    let directory = id.short();
    let directory = Path::new(&directory);
    let role =
        |key: &str| PAIR.iter().find(|(name, _)| is_tls && *name == key).map(|&(_, role)| role);
    let named = data.keys().filter_map(|key| Some(Input::new(directory.join(key), role(key)?)));
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let spec = Spec {
        keys: Some(provider.key_provider),
        signatures: Some(provider.signature_verification_algorithms),
        ..Spec::new(named.chain([Input::new(directory, Role::File)]).collect())
    };
    let access = Access { mode: 0o400, owner: 0, group: 0 };
    let files = data.into_iter().map(|(key, bytes)| StoredFile {
        path: directory.join(key),
        bytes,
        access,
    });
    let version =
        Version::from_stored(&spec, &Vec::from_iter(files)).map_err(|it| it.to_string())?;
    let outline = |(position, file): (usize, &afresh_core::File)| {
        let key = file.path().file_name()?.to_str()?.to_owned();
        Some((key, MaterialSummary::from(version.outline(&spec, position)?)))
    };
    Ok(version.files().enumerate().filter_map(outline).collect())
}

impl From<afresh_core::MaterialSummary> for MaterialSummary {
    fn from(outline: afresh_core::MaterialSummary) -> Self {
        let traits = [
            (Trait::Certificate, outline.has_certificate),
            (Trait::Key, outline.has_key),
            (Trait::RevocationList, outline.has_list),
            (Trait::Paired, outline.is_paired),
            (Trait::Bundle, outline.is_bundle),
            (Trait::SelfSigned, outline.is_self_signed),
            (Trait::Intermediate, outline.has_intermediate),
        ];
        // A certificate may expire at the end of 9999, which is just past `Timestamp::MAX`.
        let time = |time| Timestamp::try_from(time).unwrap_or(Timestamp::MAX);
        Self {
            traits: BTreeSet::from_iter(
                traits.into_iter().filter_map(|(it, has)| has.then_some(it)),
            ),
            issuer: outline.issuer,
            validity: outline.validity.map(|(start, end)| (time(start), time(end))),
        }
    }
}

const PAIR: [(&str, Role); 2] = [("tls.crt", Role::Cert), ("tls.key", Role::Key)];
