//! A running rule, as the command that built it sees it.

use std::rc::Rc;

use afresh_rules::status::{Notice, RuleStatus, State};
use afresh_rules::{Activity, Disk, Event, Finding, Order, Pause, Record};
use tokio::sync::{oneshot, watch};

use super::store::Store;
use super::work::{Inbox, Message};
use crate::report::RuleReporter;
use crate::systemd::{self, Phase};

/// Dropping it stops the rule.
pub struct RuleHandle {
    /// For notices of the caller's own.
    pub reporter: RuleReporter,
    pub(super) view: watch::Receiver<View>,
    pub(super) inbox: Inbox,
    pub(super) store: Option<Rc<Store>>,
    pub(super) is_tracing: watch::Receiver<bool>,
}

#[derive(Default)]
pub(super) struct View {
    pub status: RuleStatus,
    pub activity: Activity,
    /// The state of an unread set if there is one, or else of the first set.
    pub disk: Disk,
    /// Set once the rule has ended.
    pub last_record: Option<Box<Record>>,
}

impl RuleHandle {
    pub fn status(&self) -> RuleStatus {
        self.reporter.with_lists(self.view.borrow().status.clone())
    }

    /// Waits until file opens are being traced, so that those of a new process are not missed.
    pub async fn traced(&self) {
        let _ = self.is_tracing.clone().wait_for(|is_tracing| *is_tracing).await;
    }

    pub fn activity(&self) -> Activity {
        self.view.borrow().activity.clone()
    }

    /// Tells systemd when the target is ready, and when it is being reloaded or restarted.
    pub async fn report_phases(&self) {
        let (Some(manager), mut view) = (systemd::manager(), self.view.clone()) else { return };
        loop {
            let Activity { is_ready, is_acting, .. } = view.borrow_and_update().activity;
            manager.enter(if is_ready && !is_acting { Phase::Ready } else { Phase::Reloading });
            if view.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn disk(&self) -> Disk {
        self.view.borrow().disk.clone()
    }

    /// Replaces the findings among the status's notes, and warns of the new ones.
    pub fn set_findings(&self, findings: Vec<Finding>) {
        self.inbox.send(Event::Findings(findings).into());
    }

    pub(super) fn set_pause(&self, pause: Option<Pause>) {
        let until = pause.and_then(|pause| jiff::Timestamp::try_from(pause.until?).ok());
        let end = until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
        let verb = if pause.is_some() { "paused" } else { "resumed" };
        self.reporter.notice(Notice::Ordered(format!("{verb} by an operator{end}")));
        self.inbox.send(Event::Paused(pause).into());
    }

    /// Returns once the action has been made, or with the reason why it was not.
    pub async fn order(&self, order: Order) -> Result<(), String> {
        let (sender, answer) = oneshot::channel();
        self.inbox.send(Message::Order(order, sender));
        answer.await.unwrap_or_else(|_| Err("the rule has ended".to_owned()))
    }

    /// Ends the rule's holds, and returns a description of each.
    pub async fn accept(&self) -> Vec<String> {
        let (sender, answer) = oneshot::channel();
        self.inbox.send(Message::Accept(sender));
        answer.await.unwrap_or_default()
    }

    /// Waits until the probes have answered, or the rule has nothing left to do.
    pub async fn judged(&self) {
        let is_judged =
            |view: &View| view.status.state != State::Pending || view.activity.is_at_rest;
        let _ = self.view.clone().wait_for(is_judged).await;
    }

    /// The final record of a rule that has ended, for the rule that replaces it.
    pub fn last_record(&self) -> Option<Record> {
        self.view.borrow().last_record.as_deref().cloned()
    }

    pub async fn disk_where(&self, condition: impl Fn(&Disk) -> bool) {
        let _ = self.view.clone().wait_for(|view| condition(&view.disk)).await;
    }

    /// Waits until every set has been read once, whatever it holds.
    pub async fn first_read(&self) {
        self.disk_where(|disk| !matches!(disk, Disk::Unread)).await;
    }

    /// Waits until the rule's record is in the state directory, if there is one.
    pub async fn saved(&self) {
        if let Some(store) = &self.store {
            store.flushed().await;
        }
    }

    /// Lets running actions finish, and starts no new ones.
    pub fn wind_down(&self) {
        self.inbox.send(Message::WindDown);
    }

    /// Gives a reload, the permits and the record a moment to finish, and ends the rule.
    pub async fn stop(&self) {
        self.inbox.send(Message::Stop);
        self.ended().await;
    }

    /// Unless it was stopped, only a panic ends a rule.
    pub async fn ended(&self) {
        let _ = self.view.clone().wait_for(|_| false).await;
    }
}

impl Drop for RuleHandle {
    fn drop(&mut self) {
        self.inbox.send(Message::Stop);
    }
}
