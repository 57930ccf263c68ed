//! What the controller knows of one workload between two decisions. It does no I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::decide::Timing;
use super::record::{Evidence, WorkloadRecord};
use super::selection::Use;
use super::workload::{Rollout, Workload};
use crate::annotations::RECORD;
use crate::controller::objects::Objects;
use crate::workloads::Id;

pub struct Followed {
    pub workload: Workload,
    /// May name newer resource versions than the annotation does.
    pub record: Result<Option<WorkloadRecord>, String>,
    /// A template change by someone else that is not in the record yet.
    pub restart: Option<Restart>,
    /// The `afresh/rolled-at` that this controller is writing.
    pub own_stamp: Option<String>,
    /// The times of the first and last change that have not settled yet.
    burst: Option<(Instant, Instant)>,
    /// The recent times at which we found no record of ours and wrote a new one.
    adoptions: Vec<Instant>,
}

/// Someone else has changed the template.
pub struct Restart {
    /// The versions of the objects that were written before the template change.
    pub versions: BTreeMap<Id, String>,
    pub evidence: Evidence,
}

/// The inputs of one decision.
pub struct Task {
    pub version: String,
    pub record: Option<WorkloadRecord>,
    pub uses: BTreeMap<Id, Use>,
    pub timing: Timing,
    pub restart: Option<Restart>,
    pub template_written: Option<Timestamp>,
    pub is_settled: bool,
    pub has_running_pods: bool,
}

impl Followed {
    pub fn new(workload: Workload, record: Result<Option<WorkloadRecord>, String>) -> Self {
        Self {
            workload,
            record,
            restart: None,
            own_stamp: None,
            burst: None,
            adoptions: Vec::new(),
        }
    }

    /// Applies a newer state of the workload. Returns whether a new decision is needed.
    pub fn update(
        &mut self,
        id: &Id,
        workload: Workload,
        record: Result<Option<WorkloadRecord>, String>,
        objects: &Objects,
    ) -> bool {
        // The watch may deliver an older state than the response to our own write did.
        if workload.generation < self.workload.generation {
            return false;
        }
        let old = std::mem::replace(&mut self.workload, workload);
        let new = &self.workload;
        let is_own = self.own_stamp.take_if(|own| new.rolled_at.as_ref() == Some(own)).is_some();
        let is_restamped = new.rolled_at != old.rolled_at && !is_own;
        let is_replaced = new.template != old.template || is_restamped;
        if is_replaced {
            let [before, now] = [&self.record, &record].map(|it| it.as_ref().ok()?.as_ref());
            let uses =
                new.settings.iter().flat_map(|(it, _)| it.uses(id, objects, before)).flatten();
            // `kubectl rollout undo` brings back the earlier stamp, and a Deployment's earlier record.
            let goes_back = is_restamped && new.template == old.template
                || before.zip(now).is_some_and(|(before, now)| before.has_other_contents(now));
            // The workload watch may lag behind the object watch, so skip objects newer than the
            // template. An undo leaves no write time to compare with.
            let older = uses.filter(|(id, _)| goes_back || !objects.is_newer(id, new.written));
            let versions =
                older.filter_map(|(id, _)| Some((id.clone(), objects.version(&id)?.to_owned())));
            let keeps_old_pods = matches!(old.rollout, Rollout::UnderWay(_) | Rollout::Stalled(_));
            let evidence =
                if goes_back && keeps_old_pods { Evidence::Undone } else { Evidence::Started };
            self.restart = Some(Restart { versions: versions.collect(), evidence });
        }
        let has_changed = is_replaced || new.annotations != old.annotations;
        if has_changed {
            self.record = record;
        }
        has_changed
    }

    pub fn uses(&self, object: &Id) -> bool {
        self.workload.settings.as_ref().is_ok_and(|(selection, _)| selection.may_include(object))
    }

    pub fn object_changed(&mut self, now: Instant) {
        self.burst = Some((self.burst.map_or(now, |(first, _)| first), now));
    }

    pub fn settled(&self) -> Option<Instant> {
        self.burst.map(|(first, last)| (last + SETTLE).min(first + LONGEST_BURST))
    }

    /// Notes that we found no record of ours and wrote a new one.
    pub fn adopted(&mut self, now: Instant) {
        self.adoptions.push(now);
    }

    /// Collects the inputs of the next decision. An error describes a misconfiguration.
    pub fn task(&mut self, id: &Id, objects: &Objects, now: Instant) -> Result<Task, String> {
        if self.settled().is_some_and(|at| at <= now) {
            self.burst = None;
        }
        self.adoptions.retain(|&at| now - at < ADOPTION_WINDOW);
        ensure!(
            self.adoptions.len() < MOST_ADOPTIONS,
            "something keeps replacing its annotation {RECORD}; look for a second controller, or an operator"
        );
        let (selection, timing) = self.workload.settings.as_ref().map_err(String::clone)?;
        let record = self.record.clone()?;
        Ok(Task {
            version: self.workload.version.clone(),
            uses: selection.uses(id, objects, record.as_ref())?,
            record,
            timing: timing.clone(),
            restart: self.restart.take(),
            template_written: self.workload.written,
            is_settled: self.burst.is_none(),
            has_running_pods: self.workload.has_ready_pods,
        })
    }
}

/// `kubectl apply` and Helm write related objects one after the other.
const SETTLE: Duration = Duration::from_secs(5);
const LONGEST_BURST: Duration = Duration::from_secs(60);
/// After this many adoptions within `ADOPTION_WINDOW`, the controller leaves the workload alone
/// until the oldest falls out of the window.
const MOST_ADOPTIONS: usize = 5;
const ADOPTION_WINDOW: Duration = Duration::from_secs(300);
