//! A reload or a restart that an operator asks for. It skips the pacing, a pause and a window, and
//! none of the checks.

use super::{Delivery, Machine};
use crate::set::{Hold, Set};
use crate::status::{Action, Notice};
use crate::time::Alarm;
use crate::{Command, LoadMode, Order, TargetKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The validator of this set runs next. It runs even with no change, since it may check files
    /// that are in no set.
    Validating(usize),
    Due,
    Begun,
}

impl Machine {
    /// Starts an operator's order, or returns why it is refused. An accepted order ends with
    /// [`Command::OrderEnded`].
    pub fn order(&mut self, order: Order) -> Result<(), String> {
        let can_restart =
            self.config.target.is_child() || self.sets.iter().any(|it| it.config.restart);
        let can_restart = can_restart || self.config.target == TargetKind::Repairable;
        match order {
            _ if self.order.is_some() => return Err("an earlier order is under way".into()),
            _ if self.restart.is_some() => return Err("a restart is under way".into()),
            Order::Reload if self.reloaded_set().is_none() => {
                return Err("the rule has no way to reload; try `afresh ctl restart`".into());
            }
            Order::Restart if !can_restart => {
                let withheld = self.sets.iter().find_map(|it| it.config.withheld.as_ref());
                return Err(match withheld {
                    Some(remedy) => format!("afresh may not restart it: {remedy}"),
                    None => {
                        "the rule has no --restart, so nothing may start the process again".into()
                    }
                });
            }
            _ => self.obstacle_to(order).map_or(Ok(()), Err)?,
        }
        self.order = Some((order, Progress::Validating(0)));
        (self.next_reload, self.next_restart) = match order {
            Order::Reload => (None, self.next_restart),
            Order::Restart => (None, None),
        };
        let verb = if order == Order::Reload { "reload" } else { "restart" };
        self.commands
            .push(Command::Notify(Notice::Ordered(format!("an operator asks for a {verb}"))));
        Ok(())
    }

    pub(super) fn ordered(&self) -> Option<Order> {
        self.order.map(|(order, _)| order)
    }

    pub(super) fn is_due(&self, order: Order) -> bool {
        self.order == Some((order, Progress::Due)) && !self.stage_goes_first()
    }

    /// Files that wait for the stage go in first, and their delivery may be all that is needed.
    fn stage_goes_first(&self) -> bool {
        self.stage.as_ref().is_some_and(|it| it.pending().is_some() && it.obstacle().is_none())
    }

    pub(super) fn reloaded_set(&self) -> Option<usize> {
        self.sets.iter().position(|set| set.config.load_mode == LoadMode::OnReload)
    }

    pub(super) fn advance_order(&mut self, alarm: &mut Alarm) {
        let Some((order, progress)) = self.order.filter(|it| it.1 != Progress::Begun) else {
            return;
        };
        if let Some(reason) = self.obstacle_to(order) {
            return self.end_order(Err(reason));
        }
        let (Progress::Validating(next), false) = (progress, self.stage_goes_first()) else {
            return;
        };
        let staged = self.stage.as_ref().filter(|stage| stage.has_validator && next == 0);
        let unstaged = (next..self.sets.len()).find(|&set| self.sets[set].config.validate);
        let validation = match (staged.and_then(|stage| stage.layout.in_place()), unstaged) {
            (Some(kept), _) => (0, Command::ValidateCandidate(kept.revision.digest, Vec::new())),
            (None, Some(set)) => (set, Command::Validate(set)),
            (None, None) => return self.order = Some((order, Progress::Due)),
        };
        if self.is_free(alarm) {
            self.begin(Delivery::ValidatingOrder(validation.0), validation.1);
        }
    }

    pub(super) fn validated_order(&mut self, set: usize, result: Result<(), String>) {
        self.acted(Action::Validate, Some(set), result.clone());
        match (result, &mut self.order) {
            (Ok(()), Some((_, progress @ Progress::Validating(_)))) => {
                *progress = Progress::Validating(set + 1)
            }
            (Ok(()), _) => {}
            (Err(reason), _) => self.end_order(Err(reason)),
        }
    }

    /// Marks the order as begun. Any reload or restart of the ordered kind fulfils it, whatever its
    /// cause.
    pub(super) fn begin_order(&mut self, action: Order) {
        if self.ordered() == Some(action) {
            self.order = Some((action, Progress::Begun));
        }
    }

    /// `result` is `None` if the action was not made after all.
    pub(super) fn finish_order(&mut self, action: Order, result: Option<Result<(), String>>) {
        match result {
            _ if self.order != Some((action, Progress::Begun)) => {}
            Some(result) => self.end_order(result),
            None => self.order = Some((action, Progress::Validating(0))),
        }
    }

    /// A pause calls off an order that still waits.
    pub(super) fn cancel_order(&mut self) {
        if self.order.is_some_and(|(_, progress)| progress != Progress::Begun) {
            self.end_order(Err("the rule was paused".to_owned()));
        }
    }

    fn end_order(&mut self, result: Result<(), String>) {
        if self.order.take().is_some() {
            self.commands.push(Command::OrderEnded(result));
        }
    }

    fn obstacle_to(&self, order: Order) -> Option<String> {
        let is_repair = order == Order::Restart && self.config.target == TargetKind::Repairable;
        if let Some((reason, _)) = self.target.absence.as_ref().filter(|_| !is_repair) {
            return Some(format!("there is no process: {reason}"));
        }
        let hold = || match self.own_hold() {
            Some(Hold::Suspicion(reason)) => Some(reason),
            _ => self.sibling_flaw.clone(),
        };
        self.sets.iter().find_map(Set::flaw).or_else(|| hold().filter(|_| order == Order::Restart))
    }
}
