//! A running rule, as the command that built it sees it.

use std::rc::Rc;

use afresh_rules::status::RuleStatus;
use afresh_rules::{Activity, Disk, Event, Finding};
use tokio::sync::watch;

use super::store::Store;
use super::work::{Inbox, Message};
use crate::report::RuleReporter;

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
    /// Of a set that is unread, if any is, and else of the first.
    pub disk: Disk,
}

impl RuleHandle {
    pub fn status(&self) -> RuleStatus {
        self.reporter.with_lists(self.view.borrow().status.clone())
    }

    /// Waits until the reads of a process that starts now would be seen.
    pub async fn traced(&self) {
        let _ = self.is_tracing.clone().wait_for(|is_tracing| *is_tracing).await;
    }

    pub fn activity(&self) -> Activity {
        self.view.borrow().activity.clone()
    }

    pub fn disk(&self) -> Disk {
        self.view.borrow().disk.clone()
    }

    /// Replaces the findings among the status's notes, and warns of the new ones.
    pub fn set_findings(&self, findings: Vec<Finding>) {
        let _ = self.inbox.send(Event::Findings(findings).into());
    }

    pub async fn disk_where(&self, condition: impl Fn(&Disk) -> bool) {
        let _ = self.view.clone().wait_for(|view| condition(&view.disk)).await;
    }

    /// Waits until every set has been read once, whatever it holds.
    pub async fn first_read(&self) {
        self.disk_where(|disk| !matches!(disk, Disk::Unread)).await;
    }

    /// Waits until what the rule knows is in the state directory, if there is one.
    pub async fn saved(&self) {
        if let Some(store) = &self.store {
            store.flushed().await;
        }
    }

    /// Lets what is under way go on, and begins nothing more.
    pub fn wind_down(&self) {
        let _ = self.inbox.send(Message::WindDown);
    }

    /// Gives a reload, the permits and the record a moment to finish, and ends the rule.
    pub async fn stop(&self) {
        let _ = self.inbox.send(Message::Stop);
        self.ended().await;
    }

    /// Unless it was stopped, only a panic ends a rule.
    pub async fn ended(&self) {
        let _ = self.view.clone().wait_for(|_| false).await;
    }
}

impl Drop for RuleHandle {
    fn drop(&mut self) {
        let _ = self.inbox.send(Message::Stop);
    }
}
