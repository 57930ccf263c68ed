//! What a stage adds to its rule's status.

use std::time::Instant;

use super::trial::describe_rollback;
use crate::Disk;
use crate::machine::restart::Permit;
use crate::machine::state::{Judgement, because};
use crate::machine::{Delivery, Machine};
use crate::status::State::{Invalid, Pending, Stale};
use crate::time::Alarm;

impl Machine {
    /// The state that the stage gives the rule. `None` if the source's revision is in place.
    pub(crate) fn judge_stage(&self, now: Instant) -> Option<Judgement> {
        let stage = self.stage.as_ref()?;
        let (flaw, obstacle) = (stage.source.disk.flaw(), stage.obstacle());
        Some(match (&stage.source.disk, obstacle, self.rollback_problem()) {
            (disk, None, None) if disk.suspicion().is_some() => (Pending, flaw, None),
            (Disk::Invalid(_) | Disk::Unreadable(_), ..) => (Invalid, flaw, None),
            (_, Some(it), _) => {
                let state = if stage.refusal().is_some() { Invalid } else { Stale };
                (state, Some(it.reason.clone()), Some(it.retry))
            }
            (.., Some(reason)) => (Stale, Some(reason), None),
            (Disk::NotReady { until, .. }, ..) => (Pending, flaw, *until),
            (Disk::Unread, ..) => (Pending, flaw, None),
            _ => stage.pending().map(|_| self.judge_pending(now))?,
        })
    }

    pub(crate) fn rollback_problem(&self) -> Option<String> {
        self.stage.as_ref()?.rollback_cause().map(describe_rollback)
    }

    fn judge_pending(&self, now: Instant) -> Judgement {
        let time = self.staging_at().filter(|&time| time > now);
        let splay = self.stage.as_ref().and_then(|stage| stage.splay_ends);
        let awaited = match (&self.delivery, self.permit, time) {
            (Delivery::Validating(..), ..) => return because(Pending, "validating"),
            (_, Permit::Asked(_), _) => "its turn to restart",
            (.., Some(_)) if time == self.next_reload || time == self.next_restart => {
                "--min-interval"
            }
            (.., Some(_)) if time == splay => "--splay",
            (.., Some(_)) => "the files to settle",
            _ if self.stage_may_move(&mut Alarm { now, next: None }) => {
                return because(Pending, "staging");
            }
            _ => "the process to load the last change and stay up with it",
        };
        (Pending, Some(format!("waiting for {awaited}")), time)
    }
}
