//! `--on-problem`: runs a command when a problem, `stale` or `invalid` begins or ends.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use afresh_rules::status::{RuleStatus, State};
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use super::text::escape_json;
use crate::process::hook::Hook;

/// Keyed by rule name, so that a rule and its replacement report a problem only once.
#[derive(Default)]
pub struct Alerts(RefCell<HashMap<String, Rc<Alerter>>>);

struct Alerter {
    rule: String,
    hook: RefCell<Rc<Hook>>,
    /// By kind.
    conditions: RefCell<BTreeMap<String, Condition>>,
    /// Each pending alert holds a clone. The lock makes them run in order.
    queue: Rc<Mutex<()>>,
}

struct Condition {
    message: String,
    since: Timestamp,
    /// Whether the last alert for this condition was `begin`.
    is_reported: bool,
    /// When to send the next alert, if the condition has begun or ended since the last.
    due: Option<Instant>,
}

/// The JSON on the command's stdin.
#[derive(Serialize)]
struct Alert<'a> {
    event: &'a str,
    kind: &'a str,
    rule: &'a str,
    host: &'a str,
    message: &'a str,
    since: Timestamp,
    /// A one-line summary, in the field that chat webhooks expect.
    text: String,
}

impl Alerts {
    pub fn join(&self, rule: &str, hook: Option<Rc<Hook>>) {
        let mut alerters = self.0.borrow_mut();
        match (hook, alerters.get(rule)) {
            (Some(hook), Some(alerter)) => _ = alerter.hook.replace(hook),
            (Some(hook), None) => {
                let (conditions, queue) = Default::default();
                let alerter =
                    Alerter { rule: rule.to_owned(), hook: hook.into(), conditions, queue };
                alerters.insert(rule.to_owned(), alerter.into());
            }
            (None, _) => _ = alerters.remove(rule),
        }
    }

    pub fn publish(&self, rule: &str, status: &RuleStatus) {
        self.0.borrow().get(rule).into_iter().for_each(|alerter| alerter.update(status));
    }

    /// The problems of a rule end with it.
    pub fn leave(&self, rule: &str) {
        self.0
            .borrow_mut()
            .remove(rule)
            .into_iter()
            .for_each(|it| it.update(&RuleStatus::default()));
    }

    /// Before an exit: sends the pending `begin` alerts at once, and waits briefly for them.
    pub async fn flush(&self) {
        let alerters = Vec::from_iter(self.0.take().into_values());
        alerters.iter().for_each(|alerter| alerter.send_due(|condition| !condition.is_reported));
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        while alerters.iter().any(|it| Rc::strong_count(&it.queue) > 1) && Instant::now() < deadline
        {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Alerter {
    fn update(self: &Rc<Self>, status: &RuleStatus) {
        let state = status.reason.as_ref().filter(|_| status.state >= State::Stale);
        let state = state.map(|reason| (status.state.as_ref(), (reason, status.since)));
        let problems = status.problems.iter().map(|it| (&*it.kind, (&it.message, it.since)));
        let present = BTreeMap::from_iter(problems.chain(state));
        let mut conditions = self.conditions.borrow_mut();
        for (&kind, &(message, since)) in &present {
            let new = Condition { message: String::new(), since, is_reported: false, due: None };
            conditions.entry(kind.to_owned()).or_insert(new).message.clone_from(message);
        }
        conditions.retain(|kind, condition| {
            let is_present = present.contains_key(&**kind);
            let due = || condition.due.unwrap_or_else(|| self.schedule());
            condition.due = (is_present != condition.is_reported).then(due);
            is_present || condition.is_reported
        });
    }

    fn schedule(self: &Rc<Self>) -> Instant {
        let (this, due) = (self.clone(), Instant::now() + DEBOUNCE);
        spawn_local(async move {
            sleep_until(due).await;
            this.send_due(|condition| condition.due <= Some(due));
        });
        due
    }

    fn send_due(&self, is_due: impl Fn(&Condition) -> bool) {
        self.conditions.borrow_mut().retain(|kind, condition| {
            if condition.due.is_some() && is_due(condition) {
                (condition.is_reported, condition.due) = (!condition.is_reported, None);
                self.send(kind, condition);
            }
            condition.is_reported || condition.due.is_some()
        });
    }

    fn send(&self, kind: &str, Condition { message, since, is_reported, .. }: &Condition) {
        let (rule, queue, hook) =
            (self.rule.clone(), self.queue.clone(), self.hook.borrow().clone());
        if Rc::strong_count(&queue) > MOST_QUEUED {
            return tracing::warn!(
                rule,
                "--on-problem is too far behind to be told of {kind}; make it quicker"
            );
        }
        let host = &rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (event, text) = match is_reported {
            true => ("begin", format!("afresh on {host}: {rule}: {kind}: {message}")),
            false => ("end", format!("afresh on {host}: {rule}: {kind} has ended")),
        };
        let alert = Alert { event, kind, rule: &rule, host, message, since: *since, text };
        let json = escape_json(&serde_json::json!(alert).to_string())
            + "
";
        spawn_local(async move {
            let _turn = (queue.lock().await, RUNNING.acquire().await);
            if let Err(failure) = hook.run_with_input(json.into_bytes()).await {
                tracing::warn!(rule, "{failure}");
            }
        });
    }
}

/// How long a change must last before it is reported. Most rotations are invalid for a moment, and
/// a rule that retries passes through other states.
const DEBOUNCE: Duration = Duration::from_secs(2);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_QUEUED: usize = 100;
/// Thousands of rules may have a problem at once.
static RUNNING: Semaphore = Semaphore::const_new(8);
