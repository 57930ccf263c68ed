//! Which Secrets and ConfigMaps a workload is rolled for, and which of their keys it uses.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::{Regex, RegexBuilder};
use serde_json::Value;

use super::record::WorkloadRecord;
use crate::annotations::{self, ROLL};
use crate::controller::objects::{Object, Objects};
use crate::inject::{SIDECAR, followed_container};
use crate::workloads::{
    CONFIG_MAP, Id, Kind, Reference, SECRET, containers, is_followable, is_partial, volume_of,
};
use crate::yaml::{items, text};

pub struct Selection {
    references: BTreeMap<Id, Use>,
    /// `None` under `afresh/roll`, which selects every reference.
    reloader: Option<Reloader>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Use {
    /// The keys in use. `None` for all.
    pub keys: Option<BTreeSet<String>>,
    /// The keys without which no pod starts. `None` if the whole object is optional.
    pub required: Option<BTreeSet<String>>,
    /// Whether a change starts a rollout. If not, afresh in the pod delivers the change, and here
    /// the object can only block a rollout.
    pub rolls: bool,
}

/// Whether the controller follows a workload.
pub fn is_rolled(workload: &Value, honours_reloader: bool) -> bool {
    match annotations::get(workload, ROLL) {
        Some(value) => annotations::flag(value) != Some(false),
        None => honours_reloader && Reloader::annotated(workload).is_some(),
    }
}

impl Selection {
    pub fn of(workload: &Value, namespace: &str, has_webhook: bool) -> Result<Self, String> {
        let annotated =
            Reloader::annotated(workload).filter(|_| annotations::get(workload, ROLL).is_none());
        let reloader = annotated.map(Reloader::read).transpose()?;
        let template = &workload["spec"]["template"];
        let followed = followed_container(template, has_webhook && namespace != "kube-system");
        Ok(Self { references: references(&template["spec"], namespace, followed), reloader })
    }

    /// Whether a change of `id` may matter.
    pub fn may_include(&self, id: &Id) -> bool {
        self.references.contains_key(id) || self.reloader.as_ref().is_some_and(|it| it.names(id))
    }

    /// The objects that the workload uses. A recorded object stays selected after its deletion, so
    /// that its re-creation can count as a change.
    pub fn uses(
        &self,
        workload: &Id,
        objects: &Objects,
        record: Option<&WorkloadRecord>,
    ) -> Result<BTreeMap<Id, Use>, String> {
        let mut uses = self.references.clone();
        let recorded = record.into_iter().flat_map(|record| record.ids(&workload.namespace));
        let gone = BTreeSet::from_iter(recorded.filter(|id| objects.version(id).is_none()));
        if let Some(reloader) = &self.reloader {
            let has_patterns = reloader.kinds.iter().any(|it| !it.patterns.is_empty());
            let present = workload
                .in_same_namespace(&objects.0)
                .take_while(|_| has_patterns)
                .map(|(id, _)| id);
            let named = present.filter(|id| reloader.names(id)).take(MOST_OBJECTS + 1);
            for id in named
                .chain(gone.iter().take(MOST_OBJECTS))
                .chain(self.references.keys())
                .filter(|id| reloader.names(id))
            {
                // An object selected by name counts with all its keys.
                let required = uses.remove(id).and_then(|it| it.required);
                uses.insert(id.clone(), Use { keys: None, required, rolls: true });
            }
            uses.retain(|id, _| {
                let absent = Object { is_match: gone.contains(id), ..Object::default() };
                reloader.selects(id, objects.0.get(id).unwrap_or(&absent))
            });
        }
        ensure!(
            uses.keys().filter(|id| !gone.contains(id)).count() <= MOST_OBJECTS,
            "it follows more than {MOST_OBJECTS} Secrets and ConfigMaps; use fewer"
        );
        Ok(uses)
    }
}

/// `followed` is the container whose volumes afresh follows in the pod.
fn references(spec: &Value, namespace: &str, followed: Option<String>) -> BTreeMap<Id, Use> {
    let mut uses = BTreeMap::<Id, Use>::new();
    let mut add = |reference: &Reference<'_>, used: Option<BTreeSet<&str>>, rolls| {
        let owned =
            |keys: &BTreeSet<&str>| BTreeSet::from_iter(keys.iter().map(|&key| key.to_owned()));
        let none = Use { keys: Some(BTreeSet::new()), required: None, rolls: false };
        let known = uses.entry(reference.id(namespace)).or_insert(none);
        known.keys = known.keys.take().zip(used).map(|(known, used)| &known | &owned(&used));
        if reference.is_required {
            known.required.get_or_insert_default().extend(reference.keys.iter().flat_map(owned));
        }
        known.rolls |= rolls;
    };
    for container in containers(spec) {
        let name = text(&container["name"]);
        let is_followed = followed.as_ref().is_some_and(|it| it == name || name == SIDECAR);
        for reference in Reference::of_environment(container) {
            add(&reference, reference.keys.clone(), true);
        }
        for mount in items(&container["volumeMounts"]) {
            let volume = volume_of(spec, mount);
            let rolls = is_partial(mount) || !is_followed || !is_followable(volume);
            let all = Reference::of_volume(volume);
            // Without `items`, a subPath is a key's name. In a projected volume, any source may
            // have that key.
            let key =
                Some(text(&mount["subPath"]).trim_start_matches("./")).filter(|it| is_key(it));
            for reference in
                all.iter().filter(|it| it.name != "kube-root-ca.crt" || is_followable(volume))
            {
                add(reference, reference.keys.clone().or(key.map(|key| [key].into())), rolls);
            }
        }
    }
    uses
}

fn is_key(path: &str) -> bool {
    !path.is_empty() && path != "." && !path.starts_with("..") && !path.contains('/')
}

/// What Reloader's annotations ask for.
struct Reloader {
    searches: bool,
    kinds: [OfKind; 2],
}

struct OfKind {
    kind: &'static Kind,
    is_auto: bool,
    patterns: Vec<Regex>,
    excluded: Vec<String>,
}

impl Reloader {
    /// The object with Reloader's annotations: the workload, or else its pod template.
    fn annotated(workload: &Value) -> Option<&Value> {
        let asks = |object: &&Value| {
            let lists =
                ["secret.", "configmap."].iter().any(|it| get(object, it, "reload").is_some());
            let autos = ["", "secret.", "configmap."].iter().any(|it| is_set(object, it, "auto"));
            lists || autos || is_set(object, "", "search")
        };
        let is_off =
            |object: &Value| get(object, "", "auto").and_then(annotations::flag) == Some(false);
        let found = [workload, &workload["spec"]["template"]].into_iter().find(asks);
        found.filter(|object| !is_off(workload) && !is_off(object))
    }

    fn read(object: &Value) -> Result<Self, String> {
        let of_kind = |kind: &'static Kind| {
            let list = |prefix: &str| {
                let names =
                    get(object, prefix, "reload").unwrap_or_default().split(',').map(str::trim);
                Vec::from_iter(names.filter(|name| !name.is_empty()).map(str::to_owned))
            };
            let prefix = kind.name.to_lowercase() + ".";
            let pattern = |text: &String| {
                let regex =
                    RegexBuilder::new(&format!("^(?:{text})$")).size_limit(LARGEST_PATTERN).build();
                regex.map_err(|_| {
                    format!("{prefix}{RELOADER}/reload has the bad pattern {text}; correct it")
                })
            };
            Ok::<_, String>(OfKind {
                kind,
                is_auto: is_set(object, "", "auto") || is_set(object, &prefix, "auto"),
                patterns: list(&prefix)
                    .iter()
                    .take(MOST_OBJECTS + 1)
                    .map(pattern)
                    .collect::<Result<_, _>>()?,
                excluded: list(&format!("{}.exclude.", kind.plural)),
            })
        };
        Ok(Self {
            searches: is_set(object, "", "search"),
            kinds: [of_kind(SECRET)?, of_kind(CONFIG_MAP)?],
        })
    }

    fn names(&self, id: &Id) -> bool {
        let mut patterns =
            self.kinds.iter().filter(|it| it.kind == id.kind).flat_map(|it| &it.patterns);
        patterns.any(|pattern| pattern.is_match(&id.name))
    }

    /// Whether to follow an object that the template references or an annotation names.
    fn selects(&self, id: &Id, object: &Object) -> bool {
        self.kinds.iter().filter(|it| it.kind == id.kind).any(|of_kind| {
            let is_wanted = of_kind.is_auto || self.names(id) || self.searches && object.is_match;
            is_wanted && !object.is_ignored && !of_kind.excluded.contains(&id.name)
        })
    }
}

fn get<'a>(object: &'a Value, prefix: &str, name: &str) -> Option<&'a str> {
    annotations::get(object, &format!("{prefix}{RELOADER}/{name}"))
}

fn is_set(object: &Value, prefix: &str, name: &str) -> bool {
    get(object, prefix, name).and_then(annotations::flag) == Some(true)
}

const RELOADER: &str = "reloader.stakater.com";
/// The record has to fit into an annotation.
const MOST_OBJECTS: usize = 100;
const LARGEST_PATTERN: usize = 64 << 10;
