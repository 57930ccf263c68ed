//! Follows a collection with kube's watcher. Keeps only the names, to detect deletions that
//! happened while the watch was down.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use afresh_engine::report::RuleReporter;
use afresh_rules::status::{Problem, RuleStatus, State};
use futures_util::StreamExt;
use jiff::Timestamp;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, PartialObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Error, Event, watcher};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Context;
use crate::api::root_cause;
use crate::workloads::{Id, Kind};

pub enum WatchEvent<T> {
    Present(Id, T),
    Gone(Id),
    /// The first list is complete.
    Listed,
}

pub struct Watcher<'a> {
    pub context: &'a Context,
    pub namespace: Option<&'a str>,
}

impl Watcher<'_> {
    /// Follows only the metadata, so the API never sends an object's data.
    pub async fn follow_metadata(
        &self,
        kind: &'static Kind,
        sink: impl FnMut(WatchEvent<ObjectMeta>),
    ) {
        self.run(kind, "", |it: PartialObjectMeta<DynamicObject>| it.metadata, sink).await
    }

    pub async fn follow(
        &self,
        kind: &'static Kind,
        labels: &str,
        sink: impl FnMut(WatchEvent<Value>),
    ) {
        let whole = |DynamicObject { metadata, mut data, .. }| {
            data["metadata"] = json!(metadata);
            data
        };
        self.run(kind, labels, whole, sink).await
    }

    async fn run<K, T>(
        &self,
        kind: &'static Kind,
        labels: &str,
        convert: fn(K) -> T,
        mut sink: impl FnMut(WatchEvent<T>),
    ) where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (client, resource) = (self.context.api.0.clone(), resource(kind));
        let api = match self.namespace {
            Some(namespace) => kube::Api::<K>::namespaced_with(client, namespace, &resource),
            None => kube::Api::all_with(client, &resource),
        };
        let config = Config::default().labels(labels).page_size(PAGE);
        let mut events = pin!(watcher(api, config).default_backoff());
        let (mut known, mut unconfirmed) = (HashSet::<Id>::new(), HashSet::new());
        let (mut is_listed, mut failure) = (false, None::<(String, RuleReporter)>);
        let id = |object: &K| {
            let ObjectMeta { namespace, name, .. } = object.meta();
            Id {
                namespace: namespace.clone().unwrap_or_default(),
                kind,
                name: name.clone().unwrap_or_default(),
            }
        };
        loop {
            // A watch that recovers emits no event, but a failing watch emits an error at each
            // retry. So a long silence means recovery.
            let event = match failure {
                Some(_) => timeout(LONGEST_BACKOFF, events.next()).await.ok().flatten(),
                None => events.next().await,
            };
            failure
                .take_if(|_| matches!(event, None | Some(Ok(Event::Apply(_) | Event::InitDone))));
            let Some(event) = event else { continue };
            match event {
                Ok(Event::Init) => unconfirmed.extend(known.drain()),
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    let id = id(&object);
                    unconfirmed.remove(&id);
                    known.insert(id.clone());
                    sink(WatchEvent::Present(id, convert(object)));
                }
                Ok(Event::Delete(object)) => {
                    known.remove(&id(&object));
                    sink(WatchEvent::Gone(id(&object)));
                }
                Ok(Event::InitDone) => {
                    std::mem::take(&mut unconfirmed)
                        .into_iter()
                        .for_each(|id| sink(WatchEvent::Gone(id)));
                    if !std::mem::replace(&mut is_listed, true) {
                        sink(WatchEvent::Listed);
                    }
                }
                Err(Error::InitialListFailed(error) | Error::WatchStartFailed(error)) => {
                    let message = self.explain(kind, &error);
                    if failure.as_ref().is_none_or(|(logged, _)| *logged != message) {
                        tracing::warn!("{message}");
                        failure = Some((message.clone(), self.report(kind, message)));
                    }
                }
                // Watches end from time to time, and the watcher restarts them.
                Err(_) => {}
            }
        }
    }

    fn explain(&self, kind: &Kind, error: &kube::Error) -> String {
        let is_forbidden = matches!(error, kube::Error::Api(status) if status.code == 403);
        let remedy = if is_forbidden { "; grant list and watch on them" } else { "" };
        format!("cannot follow {}: {}{remedy}", kind.plural, root_cause(error))
    }

    /// Shows the failure as a rule in the status until the returned reporter is dropped.
    fn report(&self, kind: &Kind, message: String) -> RuleReporter {
        let (name, since) =
            (format!("{}/{}", self.namespace.unwrap_or("*"), kind.plural), Timestamp::now());
        let reporter = self.context.reporter.rule(&name, None);
        let problems =
            vec![Problem { kind: Problem::STUCK.into(), message: message.clone(), since }];
        let status = RuleStatus {
            name,
            state: State::Stale,
            reason: Some(message),
            since,
            problems,
            ..RuleStatus::default()
        };
        reporter.publish(status);
        reporter
    }
}

fn resource(kind: &Kind) -> ApiResource {
    let (group, version) = kind.api.split_once('/').unwrap_or(("", kind.api));
    let [group, version, api_version, kind, plural] =
        [group, version, kind.api, kind.name, kind.plural].map(str::to_owned);
    ApiResource { group, version, api_version, kind, plural }
}

const LONGEST_BACKOFF: Duration = Duration::from_secs(75);
/// Bounds memory use, since each page is held whole.
const PAGE: u32 = 100;
