//! The promises, checked against the truth at every command and after everything that happens.

use afresh_rules::status::State;
use afresh_rules::{Command, Need, Order, TargetKind};

use crate::disk::{Content, Ms, SECOND, path};
use crate::server::is_broken;
use crate::world::{Probe, World};

impl World {
    pub fn check_command(&self, command: &Command) {
        let (afresh, pacing) = (self.afresh.as_ref().unwrap(), self.setup.rule.pacing);
        let serving = self.server.as_ref().filter(|server| !server.is_stopping);
        let is_serving =
            |old: &afresh_rules::InstanceId| serving.is_some_and(|server| server.id == *old);
        let has_waited = |end: Option<Ms>, interval: std::time::Duration| {
            end.is_none_or(|end| self.now >= end + interval.as_millis() as Ms)
        };
        self.check_pause(command);
        match command {
            // Going back waits for nothing.
            _ if self.stage.as_ref().is_some_and(|stage| stage.has_gone_back) => {}
            Command::Reload(set) => {
                self.assert_sound(*set);
                let is_of_another =
                    afresh.present.is_some() && afresh.present.as_ref() != serving.map(|it| &it.id);
                let is_ordered = self.order == Some(Order::Reload);
                assert!(
                    self.may_lack(*set) || is_of_another || is_ordered,
                    "promise 3: a reload without need"
                );
                assert!(
                    has_waited(afresh.last_ends[0], pacing.reload_interval) || self.order.is_some(),
                    "promise 3: too soon"
                );
            }
            Command::Stop(old) | Command::Restart(Some(old)) if is_serving(old) => {
                let sets = 0..self.sets.len();
                sets.clone().for_each(|set| self.assert_sound(set));
                let mut reasons = sets.filter(|&set| {
                    let config = &self.setup.sets[set].0;
                    config.restart || !config.start_only.is_empty()
                });
                assert!(
                    reasons.any(|set| self.may_lack(set)) || self.order == Some(Order::Restart),
                    "promises 3 and 6: a restart without need"
                );
                assert!(self.holds_permit, "promise 6: a restart without a permit");
                assert!(
                    has_waited(afresh.last_ends[1], pacing.restart_interval),
                    "promise 3: too soon"
                );
                let is_held = self.sibling_broke.is_some_and(|since| since + NOTICE < self.now);
                assert!(!is_held, "promise 6: a restart onto the broken files of another rule");
            }
            Command::Restart(_) if self.is_wrapper() && self.server.is_none() => {
                (0..self.sets.len()).for_each(|set| self.assert_sound(set));
            }
            Command::Acquire(Need::Repair) if self.faults.latency == 0 => {
                let is_settled = |server: &crate::server::Server| {
                    server.is_ready && server.started + 10 * SECOND < self.now
                };
                assert!(
                    !serving.is_some_and(is_settled)
                        || self.log.doubted.iter().any(|it| it + NOTICE > self.now)
                        || afresh.present.is_none(),
                    "promise 6: a serving target skips its turn"
                );
            }
            _ => {}
        }
    }

    /// What has got into the stage is delivered, or taken back, all the same.
    fn check_pause(&self, command: &Command) {
        let is_serving = |old: &afresh_rules::InstanceId| {
            self.server.as_ref().is_some_and(|it| it.id == *old && !it.is_stopping)
        };
        let in_place =
            |layout: &afresh_rules::Layout| layout.in_place().map(|it| it.revision.digest);
        let begins = match (command, &self.stage) {
            (Command::Stage(next), Some(stage)) => {
                let candidate = stage.layout.candidate.as_ref().map(|it| it.digest);
                in_place(&stage.layout).is_some()
                    && candidate.is_some()
                    && in_place(next) == candidate
                    && next.rejected == stage.layout.rejected
            }
            (Command::Reload(_), None) => true,
            (Command::Stop(old) | Command::Restart(Some(old)), None) => is_serving(old),
            _ => false,
        };
        assert!(!begins || self.paused.is_none() || self.order.is_some(), "{command:?} in a pause");
    }

    /// Promise 5. It holds from the moment that afresh could know better.
    pub fn check_status(&self) {
        let (Some(afresh), Some(server)) = (&self.afresh, &self.server) else { return };
        let knows_process = afresh.present.as_ref() == Some(&server.id)
            || self.setup.rule.target == TargetKind::None;
        let Some(loaded) = server.loaded.as_ref().filter(|_| knows_process) else { return };
        if self.log.drifted || afresh.frozen.is_some() || afresh.unseen.contains(&true) {
            return;
        }
        let status = self.status();
        if let Some(stage) = self.stage.as_ref().filter(|_| status.state == State::Current) {
            assert_eq!(loaded[0], stage.source.contents, "promise 5: a false `current`");
        }
        for (set, files) in self.sets.iter().enumerate().filter(|(_, files)| files.is_readable) {
            for (file, content) in files.contents.iter().enumerate() {
                let is_in_use = loaded[set][file] == *content;
                assert!(
                    is_in_use || status.state != State::Current,
                    "promise 5: a false `current`"
                );
                let name = || path(set, file).display().to_string();
                let is_claimed = || {
                    status
                        .files
                        .iter()
                        .any(|it| it.path == name() && it.evidence.as_deref() == Some("started"))
                };
                let is_valid = !files
                    .contents
                    .iter()
                    .any(|it| matches!(it, Content::Garbage | Content::Early));
                assert!(is_in_use || !is_valid || !is_claimed(), "promise 5: a false `started`");
            }
        }
    }

    /// Promise 2. No look can see a write that comes just before the action.
    fn assert_sound(&self, set: usize) {
        let files = &self.sets[set];
        // A stage is checked as it moves.
        if self.stage.is_none() && files.last_write + NOTICE < self.now {
            let is_poison = is_broken(files) && !files.contents.contains(&Content::Garbage);
            let is_sound =
                files.contents.iter().all(|it| it.is_deliverable() || *it == Content::Poison)
                    && !(is_poison && self.setup.sets[set].0.validate);
            assert!(is_sound, "promise 2: an action on {:?}", files.contents);
            let is_new = self.loaded().is_some_and(|loaded| loaded[set] != files.contents);
            let is_accepted = self.log.accepted[set].as_ref() == Some(&files.contents);
            assert!(
                is_accepted || !is_new || !self.setup.sets[set].0.validate,
                "promise 2: an action on files that the validator has not seen"
            );
        }
    }

    /// Whether the server lacks a set, or something since its last load gives reason to think so.
    fn may_lack(&self, set: usize) -> bool {
        let last_load = self.server.as_ref().map_or(0, |it| it.started).max(self.log.reloaded[set]);
        self.loaded().is_none_or(|loaded| loaded[set] != self.sets[set].contents)
            || self.log.doubted[set] + NOTICE >= last_load
            || self.faults.probe_is_misdirected
            // Workers that may be those of the reload before need one more, and so do those of a
            // reload by an earlier run of afresh.
            || (self.setup.sets[set].1 == Probe::Workers && self.log.doubted[set] + NOTICE >= self.log.reloaded_before[set])
    }
}

/// How late afresh may be with a change, while it runs.
const NOTICE: Ms = 300;
