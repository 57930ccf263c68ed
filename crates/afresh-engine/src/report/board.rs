//! The latest word of every rule, which the status port shows.

use std::collections::BTreeMap;
use std::rc::Rc;

use afresh_rules::status::{Action, ActionResult, RuleStatus};
use strum::VariantArray;

#[derive(Default)]
pub struct Board {
    pub ready: bool,
    entries: BTreeMap<String, Entry>,
}

impl Board {
    /// A rule and its replacement may overlap under one name, and then share the entry.
    pub fn join(&mut self, rule: &str) {
        self.entries.entry(rule.to_owned()).or_default().reporters += 1;
    }

    /// Says whether the rule is gone.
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

    pub fn add_lists_by(&mut self, rule: &str, list: Lister) {
        if let Some(entry) = self.entries.get_mut(rule) {
            entry.lister = Some(list);
        }
    }

    /// The rules that have published a status, by name.
    pub fn rules(&self) -> Vec<(RuleStatus, &Tally)> {
        let rules = self.entries.values().filter_map(|entry| {
            let mut status = RuleStatus::clone(entry.status.as_ref()?);
            entry.lister.iter().for_each(|add_lists| add_lists(&mut status));
            Some((status, &entry.actions))
        });
        rules.collect()
    }
}

/// A rule may have thousands of files, so they are listed only for whoever asks.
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
