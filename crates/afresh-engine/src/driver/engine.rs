//! What the rules of one process share.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use afresh_rules::{Pause, Record};
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::pauses::Pauses;
use super::siblings::Siblings;
use super::store::{self, Store};
use super::task::{self, Context};
use super::{Rule, RuleHandle};
use crate::blocking;
use crate::failure::Failure;
use crate::options::Reporting;
use crate::report::{Events, Reporter};

#[derive(Default)]
pub struct Engine {
    pub reporter: Reporter,
    state_dir: Option<PathBuf>,
    _claim: Option<File>,
    /// One action at a time for each target, by its description.
    targets: RefCell<HashMap<String, Arc<Mutex<()>>>>,
    siblings: Rc<Siblings>,
    rules: RefCell<BTreeMap<String, Weak<RuleHandle>>>,
    pauses: RefCell<Pauses>,
    /// Held while the pauses are written, so that the last edit is the one on disk.
    saving: Mutex<()>,
}

impl Engine {
    pub async fn start(
        options: &Reporting,
        events: Option<Rc<dyn Events>>,
    ) -> Result<Rc<Self>, Failure> {
        let engine = Self::open(Reporter::start(options, events)?, options.state_dir.clone()).await;
        let directory = options.state_dir.clone();
        let claim = blocking::run_with_timeout(move || store::claim(&directory?)).await;
        Ok(Rc::new(Self { _claim: claim.flatten(), ..engine }))
    }

    /// Like [`Self::start`], but does not lock the state directory, which another afresh may share.
    pub async fn open(mut reporter: Reporter, state_dir: Option<PathBuf>) -> Self {
        let mut pauses = None;
        if let Some(directory) = state_dir.clone() {
            reporter.keep_history(&directory);
            pauses = blocking::run_with_timeout(move || Pauses::load(&directory)).await;
        }
        Self { reporter, state_dir, pauses: pauses.unwrap_or_default().into(), ..Self::default() }
    }

    pub fn state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }

    /// Runs a rule until its handle is stopped or dropped.
    pub fn spawn(&self, rule: Rule) -> Rc<RuleHandle> {
        self.spawn_after(rule.into(), None)
    }

    /// Like [`Self::spawn`], for a rule that replaces one that ended with `record`.
    pub fn spawn_after(&self, rule: Rc<Rule>, record: Option<Record>) -> Rc<RuleHandle> {
        let (name, target) = (rule.name.clone(), rule.target.as_ref().map(|it| it.describe()));
        let lock = target.map(|name| self.targets.borrow_mut().entry(name).or_default().clone());
        let store = rule.state_dir(self.state_dir.as_deref());
        let context = Context {
            target_lock: lock.unwrap_or_default(),
            siblings: self.siblings.clone(),
            store: store.map(|directory| Store::new(&directory, &name).into()),
            reporter: self.reporter.rule(&name, rule.on_problem.clone()),
            record,
            pause: self.pause_of(&name),
            has_control: self.state_dir.is_some(),
        };
        let handle = Rc::new(task::spawn(rule, context));
        self.rules.borrow_mut().insert(name, Rc::downgrade(&handle));
        handle
    }

    /// The running rules, by name.
    pub fn rules(&self) -> BTreeMap<String, Rc<RuleHandle>> {
        let mut rules = self.rules.borrow_mut();
        rules.retain(|_, handle| handle.strong_count() > 0);
        rules.iter().filter_map(|(name, handle)| Some((name.clone(), handle.upgrade()?))).collect()
    }

    pub fn pause_of(&self, rule: &str) -> Option<Pause> {
        self.pauses.borrow().of(rule, Timestamp::now())
    }

    /// `edit` concerns `rule`, or all rules. It takes effect at once, even if it cannot be saved.
    pub async fn edit_pauses(
        &self,
        rule: Option<&str>,
        edit: impl FnOnce(&mut Pauses),
    ) -> Result<(), Failure> {
        let rules =
            self.rules().into_iter().filter(|(name, _)| rule.is_none_or(|rule| rule == name));
        let rules =
            Vec::from_iter(rules.map(|(name, handle)| (self.pause_of(&name), name, handle)));
        edit(&mut self.pauses.borrow_mut());
        for (before, name, handle) in rules {
            let pause = self.pause_of(&name);
            if pause.or(before).is_some() {
                handle.set_pause(pause);
            }
        }
        let _saving = self.saving.lock().await;
        let (pauses, Some(directory)) = (self.pauses.borrow().clone(), self.state_dir.clone())
        else {
            return Ok(());
        };
        let saved = blocking::run_with_timeout(move || pauses.save(&directory)).await;
        saved.unwrap_or(Err(std::io::ErrorKind::TimedOut.into())).map_err(|error| {
            failure!("the change lasts only until afresh is restarted, since it cannot be saved: {error}; check --state-dir")
        })
    }
}
