//! Work that runs alongside the actions: probes, and the looks at the files that end a load.

use std::time::{Duration, Instant};

use super::Delivery::{Reloading, Restarting, RollingBack};
use super::Machine;
use super::target::Readiness;
use crate::set::GracePeriod;
use crate::time::{Alarm, ask_again};
use crate::{Answer, Command, InstanceId};

/// The probe under way. Its answer is dropped if the process or the epoch has changed meanwhile.
#[derive(PartialEq)]
pub enum PendingProbe {
    Ready(Option<InstanceId>),
    Verify { set: usize, epoch: u64 },
}

impl Machine {
    pub(super) fn probe(&mut self, alarm: &mut Alarm) {
        let mut probes = self.sets.iter().flat_map(|set| &set.probes);
        if probes.any(|it| matches!(it.grace, GracePeriod::Until(_))) {
            // Wake every second, since a late wake-up is the only way to notice that afresh was
            // frozen.
            alarm.reached(alarm.now + Duration::from_secs(1));
        }
        let is_acting = matches!(self.delivery, Reloading(_) | Restarting | RollingBack(_));
        if self.pending_probe.is_some() || is_acting || !self.is_up() {
            return;
        }
        match self.target.readiness {
            Readiness::Unasked => self.check_ready(),
            Readiness::NotReady { since, answered } => {
                if alarm.reached(ask_again(since, answered, SLOWEST_READY_CHECK)) {
                    self.check_ready();
                }
            }
            Readiness::Ready { .. } => {
                let sets = self.sets.iter().enumerate().filter(|(_, set)| set.is_worth_probing());
                let probes = sets.filter_map(|(index, set)| Some((index, set.probes.as_ref()?)));
                let next = probes.filter_map(|(set, it)| Some((it.next?, set, it.epoch))).min();
                if let Some((_, set, epoch)) = next.filter(|&(time, ..)| alarm.reached(time)) {
                    self.pending_probe = Some(PendingProbe::Verify { set, epoch });
                    self.commands.push(Command::Verify(set, self.sets[set].next_leaves()));
                }
            }
        }
    }

    pub(super) fn check_ready(&mut self) {
        if self.pending_probe.is_none() {
            self.pending_probe = Some(PendingProbe::Ready(self.target.id().cloned()));
            self.commands.push(Command::CheckReady);
        }
    }

    pub(super) fn readiness_answered(&mut self, is_ready: bool, now: Instant) {
        if self.pending_probe.take() == Some(PendingProbe::Ready(self.target.id().cloned())) {
            self.take_readiness(is_ready, now);
            self.stage.iter_mut().for_each(|stage| stage.trial.answered(is_ready, now));
        }
    }

    pub(super) fn take_readiness(&mut self, is_ready: bool, now: Instant) {
        let has_recovered = is_ready && matches!(self.target.readiness, Readiness::NotReady { .. });
        if let Some(stage) = self.stage.as_mut().filter(|_| has_recovered) {
            stage.trial.reopen(stage.trial.involvement);
        }
        self.target.answered(is_ready, now);
        for load in self.sets.iter_mut().flat_map(|set| &mut set.loaded.load) {
            load.ends = load.ends.map(|ends| ends.max(now));
        }
    }

    pub(super) fn answered(&mut self, answers: Vec<Answer>, now: Instant) {
        let Some(PendingProbe::Verify { set, epoch }) = self.pending_probe.take() else { return };
        let is_up = self.is_up();
        let (before, [set, after @ ..]) = self.sets.split_at_mut(set) else { return };
        let others = || before.iter().chain(&*after).flat_map(|set| &set.history.newest);
        let is_elsewhere =
            |leaf: &_| others().flat_map(|it| &it.certificates).any(|it| it.info == *leaf);
        if is_up && set.probes.as_ref().is_some_and(|probes| probes.epoch == epoch) {
            set.answered(answers, is_elsewhere, now);
        }
    }

    /// Ends the loads that are over. File events can arrive late, so only a look that began after a
    /// load can confirm that no file changed during it.
    pub(super) fn close_loads(&mut self, alarm: &mut Alarm) {
        let (is_ready, mut needs_look) = (self.target.is_ready(), false);
        for set in self.sets.iter_mut().filter(|set| is_ready && set.history.is_valid()) {
            let is_judged = set.is_decided() || !set.is_worth_probing();
            let load = set.loaded.load.filter(|_| set.loaded.is_starting() || is_judged);
            match load.and_then(|load| load.ends) {
                Some(ends) if set.history.confirmed >= Some(ends) => {
                    set.loaded.load = None;
                    set.update_derived();
                }
                Some(ends) => needs_look |= alarm.reached(ends),
                None => {}
            }
        }
        if needs_look {
            self.look(alarm.now);
        }
    }

    pub(super) fn look(&mut self, now: Instant) {
        if self.looking.is_none() {
            self.looking = Some(now);
            self.commands.push(Command::Look);
        }
    }

    pub(super) fn looked(&mut self) {
        self.looked = self.looking.take().unwrap_or(self.looked);
        for set in self.sets.iter_mut().filter(|set| set.history.is_valid()) {
            set.history.confirmed = set.history.confirmed.max(Some(self.looked));
        }
    }
}

const SLOWEST_READY_CHECK: Duration = Duration::from_secs(2);
