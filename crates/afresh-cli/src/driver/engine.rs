//! What the rules of one process share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::siblings::Siblings;
use super::store::{self, Store};
use super::{Rule, RuleHandle, task};
use crate::blocking;
use crate::cli::options::Reporting;
use crate::failure::Failure;
use crate::process::Signals;
use crate::report::Reporter;

#[derive(Default)]
pub struct Engine {
    pub reporter: Reporter,
    state_dir: Option<PathBuf>,
    _claim: Option<File>,
    /// One action at a time for each target, by its description.
    targets: RefCell<HashMap<String, Arc<Mutex<()>>>>,
    siblings: Rc<Siblings>,
}

impl Engine {
    pub async fn start(options: &Reporting) -> Result<Self, Failure> {
        let engine = Self::with_reporter(Reporter::start(options)?, options.state_dir.clone());
        let directory = options.state_dir.clone();
        let claim = blocking::promptly(move || store::claim(&directory?)).await;
        Ok(Self { _claim: claim.flatten(), ..engine })
    }

    pub fn with_reporter(reporter: Reporter, state_dir: Option<PathBuf>) -> Self {
        Self { reporter, state_dir, ..Self::default() }
    }

    /// Runs a rule until its handle is stopped or dropped.
    pub fn spawn(&self, rule: Rule) -> RuleHandle {
        let target = rule.target.as_ref().map(|target| target.describe());
        let lock = target.map(|name| self.targets.borrow_mut().entry(name).or_default().clone());
        let store = rule.state_dir(self.state_dir.as_deref());
        let store = store.map(|directory| Store::new(&directory, &rule.name).into());
        let reporter = self.reporter.rule(&rule.name);
        task::spawn(rule, lock.unwrap_or_default(), self.siblings.clone(), store, reporter)
    }
}

/// Resolves at SIGTERM or SIGINT, which are caught from the call on.
pub fn shutdown_requested() -> impl Future<Output = ()> {
    let signals = Signals::catch([libc::SIGTERM, libc::SIGINT]);
    async move {
        // A signal that cannot be caught ends the process by itself.
        let Ok(mut signals) = signals else { return std::future::pending().await };
        signals.next().await;
    }
}
