//! The latest status of every rule, which the status port shows.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

use afresh_rules::status::{Action, ActionResult, Problem, RuleStatus, State};
use strum::VariantArray;

#[derive(Default)]
pub struct Registry {
    pub ready: bool,
    entries: BTreeMap<String, Entry>,
}

impl Registry {
    /// A rule and its replacement may overlap under one name, and then share the entry.
    pub fn join(&mut self, rule: &str) {
        self.entries.entry(rule.to_owned()).or_default().reporters += 1;
    }

    /// Returns whether the rule's last reporter has left.
    pub fn leave(&mut self, rule: &str) -> bool {
        let Some(entry) = self.entries.get_mut(rule) else { return true };
        entry.reporters -= 1;
        entry.reporters == 0 && self.entries.remove(rule).is_some()
    }

    pub fn publish(&mut self, rule: &str, status: RuleStatus) {
        if let Some(entry) = self.entries.get_mut(rule) {
            entry.status = Some(Box::new(status));
        }
    }

    pub fn count(&mut self, rule: &str, action: Action, result: ActionResult) {
        if let Some(entry) = self.entries.get_mut(rule) {
            entry.actions[action as usize][result as usize] += 1;
        }
    }

    pub fn set_lister(&mut self, rule: &str, list: Lister) {
        if let Some(entry) = self.entries.get_mut(rule) {
            entry.lister = Some(list);
        }
    }

    /// One line about the rule that most needs attention.
    pub fn summary(&self) -> String {
        let rules = self.entries.values().filter_map(|entry| entry.status.as_deref());
        let urgency = |rule: &&RuleStatus| {
            (rule.problems.iter().any(Problem::is_failure), rule.state, !rule.problems.is_empty())
        };
        let Some(worst) = rules.clone().max_by_key(urgency) else { return "no rules".to_owned() };
        let problem = worst.problems.first().map(|it| format!("{}: {}", it.kind, it.message));
        let cause =
            problem.or(worst.reason.clone()).map(|it| format!(": {it}")).unwrap_or_default();
        let (state, all) = (worst.state.as_ref(), rules.clone().count());
        match rules.filter(|rule| rule.state == State::Current).count() {
            _ if all == 1 => format!("{state}{cause}"),
            current if cause.is_empty() => format!("{current} of {all} rules are current"),
            current => {
                format!("{current} of {all} rules are current; {} is {state}{cause}", worst.name)
            }
        }
    }
}

/// Maps the rules that have published a status, in order of name. The registry is borrowed for one
/// rule at a time, so it may change while a slow client is served.
pub fn map_rules<T>(
    registry: Rc<RefCell<Registry>>,
    mut map: impl FnMut(Published<'_>) -> T,
) -> impl Iterator<Item = T> {
    let mut after = Bound::Unbounded;
    std::iter::from_fn(move || {
        let registry = registry.borrow();
        let mut rest = registry.entries.range::<String, _>((after.as_ref(), Bound::Unbounded));
        let (name, rule) = rest.find_map(|(name, Entry { status, lister, actions, .. })| {
            Some((name, Published { status: status.as_ref()?, actions, lister: lister.as_ref() }))
        })?;
        after = Bound::Excluded(name.clone());
        Some(map(rule))
    })
}

pub struct Published<'a> {
    /// Without its lists of files.
    pub status: &'a RuleStatus,
    pub actions: &'a Tally,
    lister: Option<&'a Lister>,
}

impl Published<'_> {
    pub fn with_lists(&self) -> RuleStatus {
        let mut status = self.status.clone();
        self.lister.iter().for_each(|add_lists| add_lists(&mut status));
        status
    }
}

/// Adds the lists of files to a status. A rule may have thousands, so they are built on demand.
pub type Lister = Rc<dyn Fn(&mut RuleStatus)>;

/// How often each action ended in each way.
pub type Tally = [[u64; ActionResult::VARIANTS.len()]; Action::VARIANTS.len()];

#[derive(Default)]
struct Entry {
    reporters: usize,
    status: Option<Box<RuleStatus>>,
    lister: Option<Lister>,
    actions: Tally,
}
