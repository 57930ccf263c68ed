//! Which rules an operator has paused: `pauses.json` in the state directory.
//!
//! Pauses are not in the rules' records, since a pause of all rules also covers rules added later.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use afresh_rules::Pause;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::state_file;

/// A stored format, which every later release has to read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pauses {
    all: Option<Entry>,
    /// The rules that are exempt from `all`.
    resumed: BTreeSet<String>,
    rules: BTreeMap<String, Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    until: Option<Timestamp>,
}

impl Pauses {
    /// It blocks.
    pub fn load(state_dir: &Path) -> Self {
        state_file::load(&path_in(state_dir)).unwrap_or_default()
    }

    /// It blocks.
    pub fn save(&self, state_dir: &Path) -> io::Result<()> {
        state_file::save(&path_in(state_dir), self)
    }

    /// The rule's own pause or the pause of all rules, whichever lasts longer.
    pub fn of(&self, rule: &str, now: Timestamp) -> Option<Pause> {
        let all = self.all.iter().filter(|_| !self.resumed.contains(rule));
        let lasting = all.chain(self.rules.get(rule)).filter(|entry| now < entry.end());
        let longest = lasting.max_by_key(|entry| entry.end())?;
        Some(Pause { until: longest.until.map(Into::into) })
    }

    /// Pauses `rule`, or all rules. Replaces an earlier pause of the same scope.
    pub fn pause(&mut self, rule: Option<&str>, until: Option<Timestamp>) {
        match rule {
            Some(rule) => _ = self.rules.insert(rule.to_owned(), Entry { until }),
            None => (self.all, self.resumed) = (Some(Entry { until }), BTreeSet::new()),
        }
    }

    pub fn resume(&mut self, rule: Option<&str>) {
        let Some(rule) = rule else { return *self = Self::default() };
        self.rules.remove(rule);
        self.resumed.extend(self.all.map(|_| rule.to_owned()));
    }

    /// Gives the rule `to` the pause of the rule `from`, unless its own lasts longer.
    pub fn share(&mut self, from: &str, to: &str) {
        let both = [from, to].into_iter().filter_map(|rule| self.rules.get(rule));
        if let Some(&longest) = both.max_by_key(|entry| entry.end()) {
            self.rules.insert(to.to_owned(), longest);
        }
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        self.share(old, new);
        self.rules.remove(old);
        if self.resumed.remove(old) {
            self.resumed.insert(new.to_owned());
        }
    }
}

impl Entry {
    fn end(&self) -> Timestamp {
        self.until.unwrap_or(Timestamp::MAX)
    }
}

fn path_in(state_dir: &Path) -> PathBuf {
    state_dir.join("pauses.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_rule_can_be_resumed_out_of_a_pause_of_all() {
        let (mut pauses, now) = (Pauses::default(), Timestamp::UNIX_EPOCH);
        pauses.pause(None, None);
        pauses.resume(Some("a"));
        assert_eq!(["a", "b"].map(|rule| pauses.of(rule, now).is_some()), [false, true]);
        pauses.pause(None, None);
        assert!(pauses.of("a", now).is_some());
    }

    #[test]
    fn a_short_pause_ends_no_longer_one_of_another_scope() {
        let now = Timestamp::UNIX_EPOCH;
        for (first, second) in [(None, Some("a")), (Some("a"), None)] {
            let mut pauses = Pauses::default();
            pauses.pause(first, None);
            pauses.pause(second, Some(now + jiff::SignedDuration::from_secs(1)));
            assert_eq!(pauses.of("a", now), Some(Pause { until: None }));
        }
    }
}
