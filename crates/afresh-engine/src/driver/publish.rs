//! Publishes a rule's status, and logs each change once.

use afresh_rules::status::State::{Current, Invalid, Stale, Unverified};
use afresh_rules::status::{Action, ActionResult, ActionStatus, Notice, Problem, RuleStatus};
use afresh_rules::{Activity, Disk, Machine, Wait, WaitEnd};
use jiff::Timestamp;
use tokio::sync::watch;

use super::handle::View;
use super::work::CRASHED;
use super::{Rule, now};
use crate::report::RuleReporter;

pub struct Publisher {
    pub reporter: RuleReporter,
    pub view: watch::Sender<View>,
    /// Sent with the next status.
    pub notices: Vec<Notice>,
    last_action: Option<ActionStatus>,
    /// The reason for `stale` that was last logged.
    logged_stale: Option<String>,
}

impl Publisher {
    pub fn new(rule: &Rule, reporter: RuleReporter) -> Self {
        let status = RuleStatus {
            name: rule.name.clone(),
            reason: Disk::Unread.flaw(),
            since: Timestamp::now(),
            target: rule.target.as_ref().map(|target| target.describe()),
            ..RuleStatus::default()
        };
        reporter.publish(status.clone());
        let view = watch::Sender::new(View { status, ..View::default() });
        Self { reporter, view, notices: Vec::new(), last_action: None, logged_stale: None }
    }

    pub fn acted(&mut self, action: Action, result: Result<String, String>) {
        let (result, detail) = match result {
            Ok(detail) => (ActionResult::Success, detail),
            Err(reason) => (ActionResult::Failure, self.logged_stale.insert(reason).clone()),
        };
        let status = ActionStatus { action, result, at: Timestamp::now(), detail };
        self.notices.push(Notice::Acted(self.last_action.insert(status).clone()));
    }

    /// Publishes the final status of a rule that has panicked, since its old status would go out of
    /// date.
    pub fn crashed(&self) {
        let since = Timestamp::now();
        let message = format!("{CRASHED}; this rule does nothing more until afresh is restarted");
        self.view.send_modify(|View { status, activity, .. }| {
            *activity =
                Activity { is_at_rest: true, is_down: activity.is_down, ..Activity::default() };
            status.until = None;
            (status.state, status.reason, status.since) = (Stale, Some(message.clone()), since);
            status.problems = vec![Problem { kind: Problem::STUCK.into(), message, since }];
            self.reporter.publish(status.clone());
        });
    }

    pub fn publish(&mut self, machine: &Machine) {
        let (mut status, activity) = (machine.status(now()), machine.activity());
        let (view, notices) = (&self.view, &mut self.notices);
        view.send_modify(|view| {
            let old = std::mem::take(&mut view.status);
            // Strip the reason for the current wait, which is appended to the cause.
            let cause = status.reason.as_deref().and_then(|reason| reason.split("; now ").next());
            let is_logged = |reason: &str| {
                let mut problems = status.problems.iter();
                problems.any(|it| it.kind == Problem::ROLLED_BACK && it.message == *reason)
                    && self.last_action.is_some()
            };
            match (status.state, cause) {
                (Stale, Some(cause)) if is_logged(cause) => {}
                (Stale, Some(cause)) if self.logged_stale.as_deref() != Some(cause) => {
                    notices.push(Notice::Stale(self.logged_stale.insert(cause.into()).clone()));
                }
                (Current | Unverified, _) => self.logged_stale = None,
                _ => {}
            }
            // Do not announce `current` again after the files were briefly invalid.
            if status.state == Current && !matches!(old.state, Current | Invalid) {
                notices.push(Notice::Verified);
            }
            let logged = view.activity.wait.as_ref().map(|wait| &wait.reason);
            let is_problem = |reason: &String| {
                status.problems.iter().any(|it| it.kind == Problem::HELD && it.message == *reason)
            };
            let wait = activity.wait.clone();
            let wait =
                wait.filter(|wait| Some(&wait.reason) != logged && !is_problem(&wait.reason));
            notices.extend(wait.map(|Wait { reason, end }| match end {
                WaitEnd::ByRecovery => Notice::Halted(reason),
                _ => Notice::Waiting(reason),
            }));
            for Problem { kind, message, since } in &mut status.problems {
                match old.problems.iter().find(|known| known.kind == *kind) {
                    Some(known) => *since = known.since,
                    None if HAVE_OWN_NOTICES.contains(&&**kind) => {}
                    None => notices.push(Notice::Warning(format!("{kind}: {message}"))),
                }
            }
            status.since = if status.state == old.state { old.since } else { Timestamp::now() };
            (status.name, status.target) = (old.name, old.target);
            status.last_action.clone_from(&self.last_action);
            self.reporter.publish(status.clone());
            *view = View { status, activity, disk: machine.disk(), last_record: None };
        });
        self.notices.drain(..).for_each(|notice| self.reporter.notice(notice));
    }
}

const HAVE_OWN_NOTICES: [&str; 4] =
    [Problem::MISCONFIGURED, Problem::HALTED, Problem::ROLLED_BACK, Problem::SUSPICIOUS];
