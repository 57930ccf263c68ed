//! Stands in for inotify on other systems, where polling finds every change.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::mailbox::{Mailbox, SetId};
use crate::snapshot::WatchRegistrar;

pub(super) struct Subscriptions;

impl Subscriptions {
    pub fn new(_mailbox: Arc<Mailbox>) -> Self {
        static LOGGED: std::sync::Once = std::sync::Once::new();
        LOGGED.call_once(|| tracing::info!("changes are found by polling on this system"));
        Self
    }
}

impl WatchRegistrar for Subscriptions {
    fn has_gaps(&self) -> bool {
        true
    }
}

pub(super) fn descriptor() -> Option<BorrowedFd<'static>> {
    None
}

pub(super) fn drain() -> Vec<SetId> {
    Vec::new()
}

pub(super) fn report_overflow() {}
