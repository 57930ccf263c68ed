//! Watches a rule's files, in the target's root if need be, and turns what it sees into revisions.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::{Held, Observation, Root, Version, Watch};
use afresh_rules::{Disk, Record, Revision, Time};

use super::work::{Inbox, Message};
use super::{Rule, now};
use crate::process::Instance;
use crate::targets::foreign;

pub struct Files {
    pub watches: Vec<Rc<Watch>>,
    /// The last valid contents of each set, which hooks and probes work on.
    pub newest: Vec<Option<(Arc<Version>, Arc<Revision>)>>,
    pub rooting: Rooting,
    pub root: Option<Root>,
    /// What each set was holding when afresh last ran. `None` if starting afresh ends the holds.
    held: Option<Vec<Option<Arc<Held>>>>,
}

/// Whether the watches are in the target's root. Observations are ignored until they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rooting {
    Rooted,
    NoProcess,
    TryAt(Instant),
}

impl Rooting {
    pub fn retry(self) -> Option<Instant> {
        if let Self::TryAt(time) = self { Some(time) } else { None }
    }
}

impl Files {
    pub fn new(rule: &Rule) -> Self {
        let rooting = if rule.in_target { Rooting::NoProcess } else { Rooting::Rooted };
        let newest = vec![None; rule.sets.len()];
        Self { watches: Vec::new(), newest, rooting, root: None, held: None }
    }

    /// A hold outlasts a restart of afresh, which may be an upgrade or a crash. There are two
    /// exceptions: without `afresh ctl` a restart is the only way to accept, and a child with no
    /// stage starts on the files anyway.
    pub fn resuming(rule: &Rule, record: Option<&Record>, has_control: bool) -> Self {
        let is_child = rule.target.as_ref().is_some_and(|target| target.kind().is_child());
        let keeps_holds = has_control && (rule.stage.is_some() || !is_child);
        let held = rule.sets.iter().map(|set| record?.held(&set.name));
        Self { held: keeps_holds.then(|| held.collect()), ..Self::new(rule) }
    }

    /// `previous` is the version in the stage.
    pub fn watch(
        &mut self,
        rule: &Rule,
        root: Option<Root>,
        previous: Option<Arc<Version>>,
        inbox: &Inbox,
    ) {
        for (set, files) in rule.sets.iter().enumerate() {
            let (mut spec, inbox) = (files.spec.clone(), inbox.clone());
            (spec.root, spec.previous) = (root.clone().or(spec.root), previous.clone());
            spec.start_accepts = self.held.is_none();
            spec.held = self.held.as_ref().and_then(|held| held[set].clone());
            let sink = move |seen| inbox.send(Message::Observed(set, seen, now()));
            self.watches.push(Rc::new(afresh_core::watch(spec, sink)));
        }
    }

    /// Moves the watches into the root of `process`. The error says why we cannot read there.
    pub fn enter(&mut self, process: &Instance, rule: &Rule, inbox: &Inbox) -> Result<(), String> {
        let path = format!("/proc/{}/root", process.pid());
        match Root::open(&path) {
            // The PID may have been reused. The target will report the exit shortly.
            _ if process.has_exited() => self.rooting = Rooting::NoProcess,
            Ok(root) => {
                (self.rooting, self.root) = (Rooting::Rooted, Some(root.clone()));
                self.watches.iter().for_each(|watch| watch.set_root(root.clone()));
                if self.watches.is_empty() {
                    self.watch(rule, Some(root), None, inbox);
                }
            }
            Err(error) => {
                self.rooting = Rooting::TryAt(Instant::now() + Duration::from_secs(1));
                let cause = foreign::unreadable(process.pid());
                return Err(cause.unwrap_or(format!("{path}: {error}")));
            }
        }
        Ok(())
    }

    /// `reader` is the process through whose root the files were read.
    pub fn take(&mut self, set: usize, seen: Observation, reader: Option<u32>, at: Time) -> Disk {
        match seen {
            Observation::Valid(version) => {
                let before = self.newest[set].as_ref().map(|(version, it)| (&**version, &**it));
                let revision = Arc::new(Revision::of(&version, before));
                self.newest[set] = Some((version, revision.clone()));
                Disk::Valid(revision)
            }
            Observation::Invalid(problem) if problem.is_permission_denied() => Disk::Unreadable(
                reader.and_then(foreign::unreadable).unwrap_or(problem.to_string()),
            ),
            Observation::Invalid(problem) if problem.is_shortage() => {
                Disk::NotReady { reason: problem.to_string(), until: None }
            }
            Observation::Invalid(problem) => Disk::Invalid(problem),
            Observation::NotReady { reason, until, .. } => {
                Disk::NotReady { reason, until: until.map(|until| at.instant_of(until)) }
            }
        }
    }

    pub fn version(&self, set: usize) -> Option<Arc<Version>> {
        self.newest[set].as_ref().map(|(version, _)| version.clone())
    }
}
