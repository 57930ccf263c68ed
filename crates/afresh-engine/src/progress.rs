//! Lets a slow step say what it is waiting for.

use std::time::Instant;

use afresh_rules::{Wait, WaitEnd};
use tokio::sync::watch;

/// The current wait shows in the rule's status, and is logged once.
#[derive(Clone, Default)]
pub struct Progress(pub watch::Sender<Option<Wait>>);

impl Progress {
    /// `reason` is a whole phrase: "waiting for the Lease web, which web-1 holds".
    pub fn waiting(&self, reason: impl Into<String>, until: Option<Instant>) {
        self.set(Some(Wait { reason: reason.into(), end: WaitEnd::ByItself(until) }));
    }

    pub fn halted(&self, reason: impl Into<String>) {
        self.set(Some(Wait { reason: reason.into(), end: WaitEnd::ByRecovery }));
    }

    pub fn clear(&self) {
        self.set(None);
    }

    pub fn set(&self, wait: Option<Wait>) {
        self.0.send_if_modified(|current| std::mem::replace(current, wait) != *current);
    }
}
