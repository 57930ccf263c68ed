//! Which set is looked at next. It does no I/O and reads no clock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::mailbox::SetId;

/// A look that takes this long is reported as hanging.
pub(super) const STALL: Duration = Duration::from_secs(5);

/// Jobs run one at a time. If a job is slow, it keeps its thread and the next job starts on
/// another.
pub(super) struct Schedule<T> {
    slots: BTreeMap<SetId, Slot<T>>,
    ready: VecDeque<Job>,
    timers: BTreeSet<(Instant, SetId)>,
    running: usize,
    /// The job that others wait for, and until when.
    current: Option<(Job, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Look(SetId),
    ReportStall(SetId),
}

/// When to look at a set next.
#[derive(Clone, Copy)]
pub(super) struct Next {
    /// The next look, unless an event comes sooner.
    pub due: Instant,
    /// The earliest next look, even after an event.
    pub earliest: Instant,
    /// The earliest low-priority look, such as after a change to a mount table.
    pub low_priority_at: Instant,
}

impl<T: Clone> Schedule<T> {
    pub const fn new() -> Self {
        Self {
            slots: BTreeMap::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            running: 0,
            current: None,
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn insert(&mut self, id: SetId, task: T) {
        self.slots.insert(id, Slot { task, phase: Phase::Queued, timer: None });
        self.ready.push_back(Job::Look(id));
    }

    pub fn remove(&mut self, id: SetId) -> Option<T> {
        self.set_timer(id, None);
        self.slots.remove(&id).map(|slot| slot.task)
    }

    pub fn wake(&mut self, id: SetId, now: Instant) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        match slot.phase {
            Phase::Idle(next) if now < next.earliest => self.advance_timer(id, next.earliest),
            Phase::Idle(_) => {
                slot.phase = Phase::Queued;
                self.ready.push_back(Job::Look(id));
                self.set_timer(id, None);
            }
            Phase::Queued => {}
            Phase::Running { .. } => slot.phase = Phase::Running { again: Again::Soon },
        }
    }

    /// Schedules a low-priority look at every set. Sets woken by events go first.
    pub fn recheck_all(&mut self, now: Instant) {
        let slots: Vec<_> = self.slots.iter().map(|(&id, slot)| (id, slot.phase)).collect();
        for (id, phase) in slots {
            match phase {
                Phase::Idle(next) => self.advance_timer(id, next.low_priority_at.max(now)),
                Phase::Queued => {}
                Phase::Running { again } => {
                    self.set_phase(id, Phase::Running { again: again.max(Again::LowPriority) })
                }
            }
        }
    }

    /// The job to start now, if any. Every job given out must come back through `finish`.
    pub fn start(&mut self, now: Instant) -> Option<(Job, T)> {
        if self.current.is_some_and(|(_, until)| now < until) {
            return None;
        }
        loop {
            // Events go before timers, so a round of polling does not delay a real change.
            let job = self.ready.pop_front().or_else(|| self.expired(now))?;
            let (Job::Look(id) | Job::ReportStall(id)) = job;
            let Some(slot) = self.slots.get_mut(&id) else { continue };
            let task = slot.task.clone();
            if job == Job::Look(id) {
                slot.phase = Phase::Running { again: Again::No };
            }
            self.set_timer(id, Some(now + STALL));
            // When a file system hangs under many sets, get past them quickly.
            let time_slice = Duration::from_millis(if self.running < 4 { 20 } else { 2 });
            self.current = Some((job, now + time_slice));
            self.running += 1;
            return Some((job, task));
        }
    }

    pub fn finish(&mut self, job: Job, next: Option<Next>, now: Instant) {
        self.running -= 1;
        self.current.take_if(|(current, _)| *current == job);
        let (Job::Look(id), Some(next)) = (job, next) else { return };
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let phase = std::mem::replace(&mut slot.phase, Phase::Idle(next));
        self.set_timer(id, Some(next.due.max(next.earliest)));
        match phase {
            Phase::Running { again: Again::Soon } => self.wake(id, now),
            Phase::Running { again: Again::LowPriority } => {
                self.advance_timer(id, next.low_priority_at)
            }
            _ => {}
        }
    }

    /// When `start` will next have a job.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let due = if self.ready.is_empty() { self.timers.first()?.0 } else { now };
        Some(self.current.map_or(due, |(_, until)| until.max(due)))
    }

    fn expired(&mut self, now: Instant) -> Option<Job> {
        let &(_, id) = self.timers.first().filter(|(at, _)| *at <= now)?;
        self.set_timer(id, None);
        Some(match self.slots.get(&id)?.phase {
            Phase::Running { .. } => Job::ReportStall(id),
            _ => Job::Look(id),
        })
    }

    fn advance_timer(&mut self, id: SetId, at: Instant) {
        let timer = self.slots.get(&id).and_then(|slot| slot.timer);
        self.set_timer(id, Some(timer.map_or(at, |timer| timer.min(at))));
    }

    fn set_phase(&mut self, id: SetId, phase: Phase) {
        self.slots.entry(id).and_modify(|slot| slot.phase = phase);
    }

    fn set_timer(&mut self, id: SetId, at: Option<Instant>) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        if let Some(old) = std::mem::replace(&mut slot.timer, at) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(at.map(|at| (at, id)));
    }
}

struct Slot<T> {
    task: T,
    phase: Phase,
    timer: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Phase {
    Idle(Next),
    Queued,
    Running { again: Again },
}

/// Whether something has happened since a look began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Again {
    No,
    LowPriority,
    Soon,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_sets(count: SetId) -> (Schedule<()>, Instant) {
        let mut schedule = Schedule::new();
        (0..count).for_each(|id| schedule.insert(id, ()));
        (schedule, Instant::now())
    }

    #[test]
    fn a_slow_job_is_left_behind_and_then_reported() {
        let (mut schedule, start) = with_sets(2);
        assert_eq!(schedule.start(start), Some((Job::Look(0), ())));
        assert_eq!(schedule.start(start), None);
        let later = schedule.deadline(start).unwrap();
        assert_eq!(schedule.start(later), Some((Job::Look(1), ())));
        let next = Next { due: later + 2 * STALL, earliest: later, low_priority_at: later };
        schedule.finish(Job::Look(1), Some(next), later);
        assert_eq!(schedule.deadline(later), Some(start + STALL));
        assert_eq!(schedule.start(start + STALL), Some((Job::ReportStall(0), ())));
    }

    #[test]
    fn an_event_during_a_look_brings_another_after_the_rest() {
        let (mut schedule, start) = with_sets(1);
        let (job, ()) = schedule.start(start).unwrap();
        schedule.wake(0, start);
        let earliest = start + Duration::from_millis(3);
        schedule.finish(
            job,
            Some(Next { due: start + STALL, earliest, low_priority_at: earliest }),
            start,
        );
        assert_eq!(schedule.start(start), None);
        assert_eq!(schedule.start(earliest), Some((Job::Look(0), ())));
    }

    #[test]
    fn a_low_priority_check_of_a_costly_set_waits_and_an_event_does_not() {
        let (mut schedule, start) = with_sets(1);
        let (job, ()) = schedule.start(start).unwrap();
        let low_priority_at = start + Duration::from_secs(1);
        schedule.finish(
            job,
            Some(Next { due: start + STALL, earliest: start, low_priority_at }),
            start,
        );
        schedule.recheck_all(start);
        assert_eq!(schedule.deadline(start), Some(low_priority_at));
        schedule.wake(0, start);
        assert_eq!(schedule.start(start), Some((job, ())));
    }
}
