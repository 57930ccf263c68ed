//! Kubernetes Events, sent from a bounded queue by a task of their own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use afresh_engine::failure::Failure;
use afresh_engine::options::Reporting;
use afresh_engine::report::text::{escape, shorten};
use afresh_engine::report::{self, NoticeText};
use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{sleep, sleep_until, timeout};
use tracing::Level;

use crate::workloads::{Id, Kind, POD};
use crate::{Api, ApiError, ThisPod};

#[derive(Default)]
pub struct Events {
    waiting: RefCell<VecDeque<Event>>,
    state: watch::Sender<SenderState>,
}

impl Events {
    pub fn on_pod(options: &Reporting) -> Result<Rc<Self>, Failure> {
        let in_context = |cause| failure!("--kube-events: {cause}");
        let api = Api::connect(options.kubeconfig.as_deref()).map_err(in_context)?;
        let ThisPod { name, namespace, uid } =
            ThisPod::find(options.namespace.as_deref(), api.namespace()).map_err(in_context)?;
        Ok(Self::start(api, Some(Subject { kind: POD, name, namespace: Some(namespace), uid })))
    }

    pub fn on_node(client: Option<kube::Client>, node: &str) -> Result<Rc<Self>, Failure> {
        let client = client.ok_or_else(|| {
            Failure::new("--kube-events: found no way to the Kubernetes API; give a kubeconfig")
        })?;
        // The kubelet uses a Node's name as the uid in its Events, and `kubectl describe node`
        // searches for that.
        let (name, uid) = (node.to_owned(), Some(node.to_owned()));
        Ok(Self::start(Api(client), Some(Subject { kind: NODE, name, namespace: None, uid })))
    }

    /// Has no default subject, so use it only with [`record_on`](Self::record_on).
    pub fn on_workloads(api: Api) -> Rc<Self> {
        Self::start(api, None)
    }

    pub fn record_on(&self, id: &Id, uid: &str, wording: &NoticeText) {
        let (namespace, uid) = (Some(id.namespace.clone()), Some(uid.to_owned()));
        let subject = Subject { kind: id.kind, name: id.name.clone(), namespace, uid };
        self.queue(Some(subject), wording, &wording.message);
    }

    fn queue(&self, subject: Option<Subject>, wording: &NoticeText, message: &str) {
        let Some(reason) = wording.event else { return };
        let mut waiting = self.waiting.borrow_mut();
        if waiting.len() >= QUEUE {
            let expendable = waiting.iter().position(|event| !event.warning);
            waiting.remove(expendable.unwrap_or(0));
        }
        waiting.push_back(Event {
            subject,
            reason,
            warning: wording.level != Level::INFO,
            message: shorten(escape(message), LONGEST_MESSAGE),
            time: Timestamp::now(),
            id: fastrand::u32(..),
        });
        if *self.state.borrow() == SenderState::Idle {
            self.state.send_replace(SenderState::Sending);
        }
    }

    fn start(api: Api, subject: Option<Subject>) -> Rc<Self> {
        let queue = Rc::<Self>::default();
        spawn_local(Sender { api, subject, queue: queue.clone(), last_error: None }.run());
        queue
    }
}

#[async_trait(?Send)]
impl report::Events for Events {
    fn record(&self, rule: &str, wording: &NoticeText) {
        self.queue(None, wording, &format!("[{rule}] {}", wording.message));
    }

    async fn flush(&self) {
        _ = timeout(FLUSH_LIMIT, self.state.subscribe().wait_for(|it| *it != SenderState::Sending))
            .await;
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SenderState {
    #[default]
    Idle,
    Sending,
    /// The API is out of reach, so a flush has nothing to wait for.
    Stuck,
}

struct Event {
    subject: Option<Subject>,
    reason: &'static str,
    warning: bool,
    message: String,
    time: Timestamp,
    id: u32,
}

struct Subject {
    kind: &'static Kind,
    name: String,
    namespace: Option<String>,
    uid: Option<String>,
}

struct Sender {
    api: Api,
    /// The subject of Events that have none of their own.
    subject: Option<Subject>,
    queue: Rc<Events>,
    /// The kind of error last logged, so that it is logged only once.
    last_error: Option<std::mem::Discriminant<ApiError>>,
}

impl Sender {
    async fn run(mut self) {
        // Rate limit: the time at which all Events so far would have been sent at the steady rate.
        let mut paid_until = Instant::now();
        loop {
            let next = self.queue.waiting.borrow_mut().pop_front();
            let Some(mut event) = next else {
                self.queue.state.send_replace(SenderState::Idle);
                let _ = self.queue.state.subscribe().wait_for(|it| *it != SenderState::Idle).await;
                continue;
            };
            paid_until = paid_until.max(Instant::now()) + STEADY_GAP;
            if let Some(turn) = paid_until.checked_sub(STEADY_GAP * BURST) {
                sleep_until(turn.into()).await;
            }
            self.deliver(&mut event).await;
        }
    }

    async fn deliver(&mut self, event: &mut Event) {
        let mut pause = Duration::from_secs(1);
        loop {
            let error = match self.send(event).await {
                // A conflict means that an earlier attempt did arrive.
                Ok(()) | Err(ApiError::Conflict) => break self.last_error = None,
                Err(error) => error,
            };
            let kind = std::mem::discriminant(&error);
            if self.last_error.replace(kind) != Some(kind) {
                let remedy = match error {
                    ApiError::Forbidden(_) => "; grant create on events",
                    ApiError::Unavailable(_) => "; the newest are kept until it answers",
                    _ => "",
                };
                tracing::warn!("cannot record Kubernetes Events: {error}{remedy}");
            }
            if !matches!(error, ApiError::Unavailable(_)) {
                break;
            }
            self.queue.state.send_replace(SenderState::Stuck);
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        self.queue.state.send_replace(SenderState::Sending);
    }

    async fn send(&mut self, event: &mut Event) -> Result<(), ApiError> {
        let subject = event.subject.as_mut().or(self.subject.as_mut());
        let Some(Subject { kind, name, namespace, uid }) = subject else { return Ok(()) };
        let home = namespace.as_deref().unwrap_or("default");
        if uid.is_none() {
            // `kubectl describe pod` shows only Events that carry the pod's uid.
            match self.api.get::<Value>(&format!("/api/v1/namespaces/{home}/pods/{name}")).await {
                Ok(pod) => *uid = pod["metadata"]["uid"].as_str().map(str::to_owned),
                Err(error @ ApiError::Unavailable(_)) => return Err(error),
                Err(error) => {
                    tracing::warn!(
                        "cannot look up the pod {name}: {error}; for its Events to show in \
                         `kubectl describe`, set POD_NAME and POD_UID"
                    );
                    *uid = Some(String::new());
                }
            }
        }
        let stem = name.get(..name.len().min(200)).unwrap_or_default().trim_end_matches(['.', '-']);
        let time = format!("{:.0}", event.time);
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            // Events of one second are listed by name, so the name carries the exact time.
            "metadata": {"name": format!("{stem}.{:x}{:08x}", event.time.as_nanosecond(), event.id)},
            "involvedObject": {
                "apiVersion": kind.api, "kind": kind.name, "name": name, "namespace": namespace, "uid": uid,
            },
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "afresh"},
            "reportingComponent": "afresh",
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        self.api.create(&format!("/api/v1/namespaces/{home}/events"), &body).await.map(drop)
    }
}

const NODE: &Kind = &Kind { name: "Node", api: "v1", plural: "nodes" };
const QUEUE: usize = 64;
/// A flapping file must not fill etcd: after a burst, Events keep a steady gap.
const BURST: u32 = 50;
const STEADY_GAP: Duration = Duration::from_secs(5);
const LONGEST_MESSAGE: usize = 1024;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
