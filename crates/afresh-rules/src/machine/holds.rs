//! Deliveries that wait for a reason other than pacing, and how an operator ends that.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use afresh_core::Digest;

use super::Machine;
use crate::set::{Hold, Set, Validation};
use crate::stage::Blame;
use crate::status::RuleStatus;
use crate::time::{Alarm, timestamp};
use crate::{Need, Order, Pause, RestartWindow, TargetKind, Time, Wait, WaitEnd};

/// A period in which no restart window is open.
pub struct WindowGap {
    span: Range<SystemTime>,
    reason: String,
}

impl Machine {
    /// Carries out `afresh ctl accept`: ends the holds on the files now on disk, and gives
    /// rolled-back files another try. Returns a message for each thing that it ended. A replacement
    /// that the file watcher holds back is for the caller to release.
    pub fn accept(&mut self) -> Vec<String> {
        let mut ended = Vec::new();
        let holds = [self.own_hold().filter(|_| self.awaits_restart()), self.window_hold()];
        if holds.iter().any(Option::is_some) {
            self.accepted = Some(self.source_digests());
            ended.push("the restart may go ahead".to_owned());
        }
        if let Some(stage) = &mut self.stage
            && let Some(newer) = stage.newer().filter(|_| stage.pending().is_none()).cloned()
        {
            let rejections = stage.layout.rejected.iter_mut();
            rejections
                .filter(|it| newer.has_identity(it.identity))
                .for_each(|it| it.blame = Blame::Lifted);
            (stage.rolled_back_for, stage.is_saved) = (None, false);
            ended.push("the files that were rolled back get another try".to_owned());
        }
        if self.suspicious().is_some() {
            self.acknowledge();
            ended.push("the replacement no longer counts as suspicious".to_owned());
        }
        // Validate again, since the operator may just have fixed what the validator refused.
        for set in self.sets.iter_mut().filter(|set| set.refusal().is_some()) {
            set.attempt.validation = Validation::Unchecked;
        }
        ended
    }

    /// Whether the file watcher holds back a suspicious replacement.
    pub fn holds_replacement(&self) -> bool {
        (0..self.sets.len()).any(|set| self.source(set).disk.suspicion().is_some())
    }

    /// Ends the problem `suspicious` for the files that are on disk now.
    pub fn acknowledge(&mut self) {
        self.acknowledged = self.suspicions().cloned().collect();
    }

    /// Why no restart would be made now, with the remedy.
    pub fn hold(&self) -> Option<String> {
        self.restart_hold().map(|wait| wait.reason)
    }

    pub(super) fn restart_hold(&self) -> Option<Wait> {
        let by_operator = |reason| Wait { reason, end: WaitEnd::ByOperator };
        let is_ordered = self.ordered() == Some(Order::Restart);
        let pause = self.pause_hold().filter(|_| !is_ordered && !self.has_switched_for_restart());
        let own = || self.own_hold().or_else(|| self.window_hold());
        pause.or_else(|| self.sibling_flaw.clone().map(by_operator)).or_else(|| match own()? {
            Hold::Window(reason, opens) => Some(Wait { reason, end: WaitEnd::ByClock(opens) }),
            other => Some(by_operator(other.reason())),
        })
    }

    /// The hold that a delivery is waiting behind.
    pub(super) fn present_hold(&self) -> Option<Wait> {
        let is_pending = self.stage.as_ref().is_some_and(|stage| stage.pending().is_some());
        let is_waiting =
            is_pending || (self.sets.iter().any(Set::wants_reload) && !self.owes_delivery());
        let restart = self.restart_hold().filter(|_| self.awaits_restart());
        restart.or_else(|| self.pause_hold().filter(|_| is_waiting && self.is_held_by_pause()))
    }

    /// The value of the status's `hold` field.
    pub(super) fn hold_kind(&self) -> Option<&'static str> {
        let window = self.window_hold().filter(|_| self.own_hold().is_none());
        self.pause.map(|_| RuleStatus::PAUSE).or(window.map(|_| RuleStatus::WINDOW))
    }

    /// Why a restart would probably do harm. A target that is down has nothing to lose.
    pub(super) fn own_hold(&self) -> Option<Hold> {
        let has_way_back =
            self.config.target == TargetKind::OverlappingChild || self.has_way_back();
        let counts = self.need() != Some(Need::Repair) && !self.is_accepted();
        let sets = self.sets.iter().filter(|_| counts);
        // A withheld restart needs an operator, and one has ordered it.
        let is_lifted = |hold: &Hold| {
            matches!(hold, Hold::Withheld(_)) && self.ordered() == Some(Order::Restart)
        };
        sets.filter_map(|set| set.hold(has_way_back, self.wall)).find(|hold| !is_lifted(hold))
    }

    /// Whether a pause blocks reloads and moves of the stage. An operator's order overrides the
    /// pause.
    pub(super) fn is_held_by_pause(&self) -> bool {
        let is_first_fill = self.stage.as_ref().is_some_and(|it| it.layout.kept.is_empty());
        self.pause.is_some() && self.order.is_none() && !is_first_fill
    }

    pub(super) fn pause_hold(&self) -> Option<Wait> {
        let Pause { until } = self.pause?;
        let end = until.map(|until| format!(" until {:.0}", timestamp(until)));
        let reason = format!("paused{}; `afresh ctl resume` ends that", end.unwrap_or_default());
        Some(Wait { reason, end: until.map_or(WaitEnd::ByOperator, WaitEnd::ByClock) })
    }

    fn window_hold(&self) -> Option<Hold> {
        let is_exempt = || {
            self.ordered() == Some(Order::Restart)
                || self.need() == Some(Need::Repair)
                || self.is_accepted()
                || self.has_switched_for_restart()
        };
        self.closed_window().filter(|_| self.awaits_restart() && !is_exempt())
    }

    /// The hold for a closed window. There is none if a renewal waits for a certificate that is
    /// about to expire, or would expire before the window opens.
    pub(super) fn closed_window(&self) -> Option<Hold> {
        let WindowGap { span, reason } = self.window_gap.as_deref()?;
        let is_urgent = |(from, end)| from <= self.wall || end <= span.end;
        (!self.renewals().any(is_urgent)).then(|| Hold::Window(reason.clone(), span.end))
    }

    /// `None` if a window is open, or the rule has none.
    fn find_window_gap(&self) -> Option<Box<WindowGap>> {
        let now = timestamp(self.wall);
        let (opens, window) = RestartWindow::next_of(&self.config.windows, now)?;
        let reason = format!(
            "the restart waits for its window ({window}), which opens on {}; `afresh ctl accept` \
             lets it go ahead now",
            window.zone.to_datetime(opens).strftime("%a %Y-%m-%d at %H:%M")
        );
        Some(Box::new(WindowGap { span: self.wall..opens.into(), reason }))
    }

    /// For each set, the first certificate in use that has a renewal on disk: when it starts to
    /// count as expiring, and when it expires.
    fn renewals(&self) -> impl Iterator<Item = (SystemTime, SystemTime)> {
        self.sets.iter().enumerate().filter_map(|(index, set)| {
            let mut in_use = set.validities_in_use();
            let (_, validity) =
                in_use.find(|&(path, (_, end))| self.is_renewed(index, path, end))?;
            Some((self.expiring_from(validity), validity.1))
        })
    }

    /// Ends the holds that are over, and sets a wake-up for when the next one ends.
    pub(super) fn watch_holds(&mut self, alarm: &mut Alarm, time: Time) {
        self.pause.take_if(|pause| pause.until.is_some_and(|until| until <= time.wall));
        if self.window_gap.as_ref().is_none_or(|window_gap| !window_gap.span.contains(&time.wall)) {
            self.window_gap = self.find_window_gap();
        }
        if !self.is_accepted() {
            self.accepted = None;
        }
        let window = match self.window_hold() {
            Some(Hold::Window(_, opens)) => self.renewals().map(|it| it.0).chain([opens]).min(),
            _ => None,
        };
        for end in self.pause.and_then(|pause| pause.until).into_iter().chain(window) {
            alarm.reached(time.instant_of(end).min(time.instant + CLOCK_CHECK));
        }
    }

    fn is_accepted(&self) -> bool {
        self.accepted.as_ref().is_some_and(|accepted| *accepted == self.source_digests())
    }

    fn source_digests(&self) -> Vec<Option<Digest>> {
        (0..self.sets.len()).map(|set| Some(self.source(set).newest.as_ref()?.digest)).collect()
    }
}

/// The longest sleep during a timed hold: the wall clock can jump, and a window may be short.
const CLOCK_CHECK: Duration = Duration::from_secs(10);
