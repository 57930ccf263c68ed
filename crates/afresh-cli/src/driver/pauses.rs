//! Which rules an operator has paused: `pauses.json` in the state directory.
//!
//! It is apart from the records, since a pause of all rules holds for those that come later too.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use afresh_rules::Pause;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::state_file;

/// Every later release has to read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pauses {
    all: Option<Entry>,
    /// These take the place of `all`.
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

    pub fn of(&self, rule: &str, now: Timestamp) -> Option<Pause> {
        let entry = self.rules.get(rule).or(self.all.as_ref()).filter(|entry| entry.lasts(now))?;
        Some(Pause { until: entry.until.map(Into::into) })
    }

    /// With no `rule`, this takes the place of every earlier pause.
    pub fn pause(&mut self, rule: Option<&str>, until: Option<Timestamp>) {
        match rule {
            Some(rule) => _ = self.rules.insert(rule.to_owned(), Entry { until }),
            None => *self = Self { all: Some(Entry { until }), rules: BTreeMap::new() },
        }
    }

    pub fn resume(&mut self, rule: Option<&str>, now: Timestamp) {
        match rule {
            Some(rule) if self.all.is_some_and(|all| all.lasts(now)) => {
                self.pause(Some(rule), Some(now))
            }
            Some(rule) => _ = self.rules.remove(rule),
            None => *self = Self::default(),
        }
    }
}

impl Entry {
    fn lasts(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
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
        pauses.resume(Some("a"), now);
        assert_eq!(["a", "b"].map(|rule| pauses.of(rule, now).is_some()), [false, true]);
        pauses.pause(None, None);
        assert!(pauses.of("a", now).is_some());
    }
}
