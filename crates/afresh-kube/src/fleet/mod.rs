//! `afresh status -A`: queries every workload that afresh keeps current, through the API.

mod table;

use std::collections::BTreeMap;

use afresh_engine::failure::Failure;
use afresh_rules::status::{Overview, Problem, RuleStatus, State};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use strum::AsRefStr;

use crate::annotations::{self, RELOAD};
use crate::controller::is_rolled;
use crate::inject::{self, PORT_NAME};
use crate::workloads::{Id, Kind, POD, ROLLED, containers, owner};
use crate::yaml::text;
use crate::{Api, ApiError};

/// The document of `--json`.
#[derive(Serialize)]
pub struct Fleet {
    /// The worst first.
    workloads: Vec<Workload>,
}

#[derive(Serialize)]
struct Workload {
    namespace: String,
    kind: String,
    name: String,
    /// The worst state among the members.
    state: MemberState,
    members: Vec<Member>,
}

/// One source of status: a pod, or the workload itself (its rollout or its annotations).
#[derive(Serialize)]
struct Member {
    /// `None` for the workload as a whole.
    pod: Option<String>,
    state: MemberState,
    /// Why `rules` is empty.
    reason: Option<String>,
    rules: Vec<RuleStatus>,
}

/// The states of a rule, plus states for members without rules. Ordered from least to most urgent.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, AsRefStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum MemberState {
    /// The workload is scaled to zero.
    #[default]
    Idle,
    Current,
    Unverified,
    Pending,
    Unknown,
    /// The pod has `afresh/reload`, but afresh was not injected.
    Uninjected,
    Stale,
    Invalid,
}

/// Namespace, kind and name.
type Key = [String; 3];

struct Pod {
    id: Id,
    workload: Key,
    is_controller: bool,
    /// The pod's status port, or why it cannot be queried.
    port: Result<u64, (MemberState, String)>,
}

impl Fleet {
    /// Queries one namespace, or the whole cluster if `namespace` is `None`.
    pub async fn survey(api: &Api, namespace: Option<&str>) -> Result<Self, Failure> {
        let unlisted = |what: &str, error| {
            failure!("cannot list {what}: {error}; check the kubeconfig and its rights")
        };
        let (mut members, mut rolled) = (BTreeMap::<Key, Vec<Member>>::new(), Vec::new());
        let mut fallbacks = BTreeMap::new();
        for kind in ROLLED {
            let take = |object: Value| {
                let id = Id::of(kind, &object);
                if let Some(without_pods) = without_pods(kind, &object) {
                    fallbacks.insert(key(&id), without_pods);
                }
                if is_rolled(&object, true) {
                    // Reloader's annotations count only under `--reloader-annotations`. A record
                    // shows that the controller acts on them.
                    let is_ours = is_rolled(&object, false)
                        || annotations::get(&object, annotations::RECORD).is_some();
                    rolled.push((id, is_ours));
                }
            };
            api.for_each(&kind.collection(namespace), "", take)
                .await
                .map_err(|it| unlisted(kind.plural, it))?;
        }
        let mut pods = Vec::new();
        let listed =
            api.for_each(&POD.collection(namespace), "", |pod| pods.extend(Pod::of(&pod))).await;
        listed.map_err(|error| unlisted("pods", error))?;
        let mut absence =
            "no controller reports on it; check that one runs, and for this namespace".to_owned();
        if namespace.is_some() && !rolled.is_empty() {
            let elsewhere = |pod: &Pod| Some(&*pod.id.namespace) != namespace;
            let take = |pod| pods.extend(Pod::of(&pod).filter(elsewhere));
            if let Err(error) = api.for_each(&POD.collection(None), CONTROLLERS, take).await {
                absence = format!("cannot find the controller: {error}; see the workload's Events");
            }
        }

        let mut rollouts = BTreeMap::new();
        let mut answers =
            stream::iter(pods).map(async |pod| (pod.ask(api).await, pod)).buffered(AT_ONCE);
        while let Some((mut member, pod)) = answers.next().await {
            if pod.is_controller {
                let of_workloads = member.rules.extract_if(.., |rule| rule.target.is_some());
                rollouts.extend(of_workloads.map(|rule| (rule.name.clone(), rule)));
                if member.reason.is_none() {
                    member = Member::with(member.pod, member.rules);
                }
            }
            let is_wanted = namespace.is_none_or(|name| name == pod.id.namespace);
            if is_wanted && (!pod.is_controller || member.state > MemberState::Current) {
                members.entry(pod.workload).or_default().push(member);
            }
        }
        for (key, fallback) in fallbacks {
            members.entry(key).or_insert(fallback);
        }
        for (id, is_ours) in rolled {
            let member = match rollouts.remove(&id.full()) {
                Some(rule) => Member::with(None, vec![rule]),
                None if is_ours => Member::without(None, MemberState::Unknown, absence.clone()),
                None => continue,
            };
            members.entry(key(&id)).or_default().push(member);
        }
        let workloads = members.into_iter().map(|([namespace, kind, name], members)| {
            let state = members.iter().map(|member| member.state).max().unwrap_or_default();
            Workload { namespace, kind, name, state, members }
        });
        let mut workloads = Vec::from_iter(workloads);
        workloads.sort_by_key(|it| {
            std::cmp::Reverse((!it.is_healthy(), it.state, it.problems().next().is_some()))
        });
        Ok(Self { workloads })
    }

    pub fn is_healthy(&self) -> bool {
        self.workloads.iter().all(Workload::is_healthy)
    }
}

impl Workload {
    fn rules(&self) -> impl Iterator<Item = &RuleStatus> {
        self.members.iter().flat_map(|member| &member.rules)
    }

    fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.rules().flat_map(|rule| &rule.problems)
    }

    fn is_healthy(&self) -> bool {
        self.state < MemberState::Unknown && !self.problems().any(Problem::is_failure)
    }
}

impl Member {
    fn with(pod: Option<String>, rules: Vec<RuleStatus>) -> Self {
        let state = match rules.iter().map(|rule| rule.state).max() {
            None | Some(State::Current) => MemberState::Current,
            Some(State::Unverified) => MemberState::Unverified,
            Some(State::Pending) => MemberState::Pending,
            Some(State::Stale) => MemberState::Stale,
            Some(State::Invalid) => MemberState::Invalid,
        };
        Self { pod, state, reason: None, rules }
    }

    fn without(pod: Option<String>, state: MemberState, reason: String) -> Self {
        Self { pod, state, reason: Some(reason), rules: Vec::new() }
    }
}

impl Pod {
    /// `None` if the pod has ended or does not use afresh.
    fn of(pod: &Value) -> Option<Self> {
        let (metadata, phase) = (&pod["metadata"], text(&pod["status"]["phase"]));
        if matches!(phase, "Succeeded" | "Failed") || !metadata["deletionTimestamp"].is_null() {
            return None;
        }
        // Skip pods that serve their status only on loopback, as the chart of `afresh node` does by
        // default.
        if containers(&pod["spec"]).any(|it| {
            it["readinessProbe"]["httpGet"]["host"] == "127.0.0.1"
                && it["ports"][0]["name"] == PORT_NAME
        }) {
            return None;
        }
        let port = match inject::status_port(pod).and_then(|it| it["containerPort"].as_u64()) {
            Some(_) if phase == "Pending" => {
                Err((MemberState::Pending, "it has not started".to_owned()))
            }
            Some(port) => Ok(port),
            None => {
                annotations::get(pod, RELOAD)?;
                let missed = "it was created without the webhook; once that runs, replace the pod";
                Err((
                    MemberState::Uninjected,
                    inject::refusal(pod).unwrap_or_else(|| missed.to_owned()),
                ))
            }
        };
        let (id, (kind, name)) = (Id::of(POD, pod), owner(pod));
        let is_controller = metadata["labels"]["afresh/controller"].is_string();
        Some(Self {
            workload: [&id.namespace, kind, name].map(str::to_owned),
            id,
            is_controller,
            port,
        })
    }

    async fn ask(&self, api: &Api) -> Member {
        let name = Some(self.id.name.clone());
        let port = match self.port.clone() {
            Ok(port) => port,
            Err((state, reason)) => return Member::without(name, state, reason),
        };
        match api.get::<Overview>(&format!("{}:{port}/proxy/status", self.id.path())).await {
            Ok(Overview { ready: false, rules, .. }) if rules.is_empty() => {
                Member::without(name, MemberState::Pending, "afresh is still starting".to_owned())
            }
            Ok(overview) => Member::with(name, overview.rules),
            Err(error) => {
                let reason = match error {
                    ApiError::Forbidden(_) => {
                        "you may not ask it for its status; get the right to `get` pods/proxy"
                            .to_owned()
                    }
                    ApiError::Unavailable(cause)
                    | ApiError::Refused(cause)
                    | ApiError::NotFound(cause) => {
                        format!(
                            "it does not answer: {cause}; the API server has to reach its port {port}"
                        )
                    }
                    ApiError::Conflict => error.to_string(),
                };
                Member::without(name, MemberState::Unknown, reason)
            }
        }
    }
}

/// The members to show for a workload with our annotations when none of its pods reports a status.
fn without_pods(kind: &Kind, workload: &Value) -> Option<Vec<Member>> {
    let (spec, template) = (&workload["spec"], &workload["spec"]["template"]);
    let outline = json!({"kind": kind.name, "metadata": workload["metadata"], "spec": {"template": template}});
    let asks = annotations::get(template, RELOAD).is_some();
    let misplaced = || inject::misplaced_annotations(&outline).into_iter().next().filter(|_| !asks);
    if let Some(reason) = inject::refusal(template).or_else(misplaced) {
        return Some(vec![Member::without(None, MemberState::Uninjected, reason)]);
    }
    let wanted =
        spec["replicas"].as_u64().or(workload["status"]["desiredNumberScheduled"].as_u64());
    let reason = "none of its pods exists; see its Events, and those of its ReplicaSet";
    let member =
        (wanted > Some(0)).then(|| Member::without(None, MemberState::Unknown, reason.to_owned()));
    asks.then(|| Vec::from_iter(member))
}

fn key(id: &Id) -> Key {
    [&id.namespace, id.kind.name, &id.name].map(str::to_owned)
}

const CONTROLLERS: &str = "labelSelector=afresh%2Fcontroller";
const AT_ONCE: usize = 32;
