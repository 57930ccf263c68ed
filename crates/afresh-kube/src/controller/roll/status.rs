//! Reports a workload as a rule in the controller's status, metrics, log and Events.

use afresh_engine::report::{NoticeText, RuleReporter};
use afresh_rules::status::{
    Action, ActionResult, ActionStatus, Notice, Problem, RuleStatus, State,
};
use jiff::Timestamp;

use super::decide::Obstacle;
use super::record::Evidence;
use super::workload::{Rollout, Workload};
use crate::annotations::ROLL;
use crate::controller::Context;
use crate::workloads::Id;

pub struct Publisher {
    id: Id,
    reporter: RuleReporter,
    status: RuleStatus,
    /// This field and the next two come from the last decision.
    pub obstacle: Option<Obstacle>,
    pub is_behind: bool,
    pub evidence: Evidence,
}

impl Publisher {
    pub fn new(context: &Context, id: &Id) -> Self {
        let status = RuleStatus {
            name: id.full(),
            target: Some(id.to_string()),
            since: Timestamp::now(),
            ..RuleStatus::default()
        };
        let reporter = context.reporter.rule(&status.name, None);
        Self {
            id: id.clone(),
            reporter,
            status,
            obstacle: Some(Obstacle::Settling),
            is_behind: false,
            evidence: Evidence::Assumed,
        }
    }

    pub fn rolled(&mut self, context: &Context, workload: &Workload, changed: &[Id]) {
        let detail = format!(
            "changed the pod template for {}",
            Vec::from_iter(changed.iter().map(Id::short)).join(", ")
        );
        let action = ActionStatus {
            action: Action::Restart,
            result: ActionResult::Success,
            at: Timestamp::now(),
            detail,
        };
        self.status.last_action = Some(action.clone());
        self.notify(context, workload, Notice::Acted(action));
    }

    pub fn publish(&mut self, context: &Context, workload: &Workload) {
        let (old, now) = (&self.status, Timestamp::now());
        let (state, reason, kind, until) = self.judge(workload);
        let is_paused = workload.settings.as_ref().is_ok_and(|(_, timing)| timing.is_paused);
        let is_window = matches!(self.obstacle, Some(Obstacle::Window(..)));
        let hold =
            is_paused.then_some(RuleStatus::PAUSE).or(is_window.then_some(RuleStatus::WINDOW));
        let is_rolling = self.evidence == Evidence::Started
            && matches!(workload.rollout, Rollout::UnderWay(_) | Rollout::Stalled(_));
        let problem = kind.zip(reason.clone()).map(|(kind, message)| {
            let known = old.problems.iter().find(|it| it.kind == kind);
            Problem { kind: kind.to_owned(), message, since: known.map_or(now, |it| it.since) }
        });
        let notice = reason.clone().filter(|_| reason != old.reason).and_then(|reason| {
            Some(match &self.obstacle {
                Some(Obstacle::Invalid(_)) => Notice::Warning(format!("no rollout: {reason}")),
                Some(Obstacle::Misconfigured(_)) => Notice::Broken(reason),
                Some(Obstacle::Suspicious(..) | Obstacle::Failed(_)) => Notice::Warning(reason),
                Some(Obstacle::Window(..) | Obstacle::Paused | Obstacle::NotValidYet(..)) => {
                    Notice::Waiting(reason)
                }
                None if kind == Some(Problem::HALTED) => Notice::Halted(reason),
                None if kind.is_some() => Notice::Stale(reason),
                None | Some(Obstacle::Settling) => return None,
            })
        });
        self.status = RuleStatus {
            since: if state == old.state { old.since } else { now },
            behind_since: (self.is_behind || is_rolling || self.evidence == Evidence::Undone)
                .then(|| old.behind_since.unwrap_or(now)),
            halted: kind == Some(Problem::HALTED),
            hold: hold.map(str::to_owned),
            problems: Vec::from_iter(problem),
            state,
            reason,
            until,
            ..old.clone()
        };
        self.reporter.publish(self.status.clone());
        notice.into_iter().for_each(|notice| self.notify(context, workload, notice));
    }

    /// The state, its reason, the kind of problem, and when the wait ends.
    fn judge(
        &self,
        workload: &Workload,
    ) -> (State, Option<String>, Option<&'static str>, Option<Timestamp>) {
        let (state, reason, problem, until) = match (self.obstacle.clone(), &workload.rollout) {
            (Some(Obstacle::Failed(reason)), _) => {
                (State::Stale, reason, Some(Problem::STUCK), None)
            }
            (Some(Obstacle::Misconfigured(reason)), _) => {
                (State::Stale, reason, Some(Problem::MISCONFIGURED), None)
            }
            (Some(Obstacle::Invalid(reason)), _) => (State::Invalid, reason, None, None),
            (Some(Obstacle::Suspicious(reason, until)), _) => {
                let reason = format!(
                    "{reason}, or accept it with `kubectl rollout restart {}`",
                    self.id.short()
                );
                (State::Pending, reason, Some(Problem::HELD), Some(until))
            }
            (Some(Obstacle::Paused), _) => (
                State::Pending,
                format!("a change waits, as {ROLL} is \"paused\"; set it to \"true\""),
                None,
                None,
            ),
            (Some(Obstacle::Window(reason, until) | Obstacle::NotValidYet(reason, until)), _) => {
                (State::Pending, reason, None, Some(until))
            }
            (Some(Obstacle::Settling), _) => {
                (State::Pending, "waiting for changes to settle".to_owned(), None, None)
            }
            (None, _) if self.evidence == Evidence::Undone => {
                let reason = "its rollout was undone, so old pods have the earlier contents and a new pod \
                              would get the present ones; mend the Secret or ConfigMap";
                (State::Stale, reason.to_owned(), Some(Problem::ROLLED_BACK), None)
            }
            (None, _) if self.evidence == Evidence::Assumed => (
                State::Unverified,
                "nothing has changed since the controller began to follow it".to_owned(),
                None,
                None,
            ),
            (None, Rollout::Stalled(reason)) => {
                (State::Stale, reason.clone(), Some(Problem::HALTED), None)
            }
            (None, Rollout::UnderWay(reason)) => (State::Pending, reason.clone(), None, None),
            (None, Rollout::Unavailable(reason)) => (State::Unverified, reason.clone(), None, None),
            (None, Rollout::Complete) => return (State::Current, None, None, None),
        };
        (state, Some(reason), problem, until)
    }

    fn notify(&self, context: &Context, workload: &Workload, notice: Notice) {
        let mut wording = NoticeText::from(notice.clone());
        if matches!(self.obstacle, Some(Obstacle::Invalid(_))) {
            wording.event = Some("FilesInvalid");
        }
        context.events.record_on(&self.id, &workload.uid, &wording);
        self.reporter.notice(notice);
    }
}
