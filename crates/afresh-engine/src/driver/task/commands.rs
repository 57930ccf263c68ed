//! Starts the work that each of the machine's commands asks for.

use std::rc::Rc;
use std::sync::Arc;

use afresh_core::Version;
use afresh_rules::status::{Action, Notice};
use afresh_rules::{Answer, Command, Event, Outcome, RollbackResult};
use futures_util::future::OptionFuture;

use super::{Ending, Lanes, Task};
use crate::driver::reads::Request;
use crate::driver::work::{self, CRASHED};
use crate::environment::Variables;
use crate::probe::Question;
use crate::reload::{Change, Step};

impl Task {
    pub(super) fn carry_out(&mut self, command: Command) {
        let (work, inbox, files) = (self.work.clone(), &self.inbox, &self.files);
        let process = self.present.process().cloned();
        let (stage, watches) = (work.rule.stage.clone(), self.watches());
        let staged = |paths: Vec<_>| stage.as_ref().map(|it| it.paths(&paths)).unwrap_or(paths);
        let version = match command {
            Command::Validate(set) | Command::Reload(set) | Command::Verify(set, _) => {
                self.version(set)
            }
            _ => None,
        };
        let machine = self.machine.borrow();
        let reads = match (&command, &version) {
            // Track reads only if proof, a rollback or a restart by any rule may depend on them.
            (&Command::Reload(set), Some(version))
                if process.is_some()
                    || stage.is_some()
                    || !work.rule.sets[set].verify.is_empty() =>
            {
                let files = self.target_files(machine.reload_watch_paths(set));
                Some(Request { set, revision: version.digest(), files })
            }
            _ => None,
        };
        let change = |set, version| {
            let (paths, in_use) = (staged(machine.changed_paths(set)), machine.in_use_of(set));
            let (process, variables) = (process.clone(), Variables::new());
            Change { version, paths, in_use, process, candidate: None, variables }
        };
        let to_validate = |set: usize, version: Arc<Version>| {
            let environment = work.rule.sets[set].environment.as_ref();
            let variables = environment.and_then(|it| it.variables_in(&version).ok());
            Change { variables: variables.unwrap_or_default(), ..change(set, version) }
        };
        let Lanes { action, look, permit, probe, .. } = &mut self.lanes;
        match command {
            Command::Release(outcome) => {
                if let (Outcome::Failed(reason), false) = (&outcome, work.rule.permits.is_empty()) {
                    self.publisher.notices.push(Notice::Halted(reason.clone()));
                }
                permit.run(inbox, work.release(outcome), || Event::Released);
            }
            // The target was told to exit, so the reload is not to blame.
            Command::Acted(Action::Reload, _, Err(_)) if self.ending != Ending::No => {}
            Command::Acted(action, set, result) => {
                let detail = match set.map(|set| &work.rule.sets[set]) {
                    Some(set) if action == Action::Reload => Some(describe(&set.reloads)),
                    Some(set) => Some(describe(set.validate.as_slice())),
                    None => process.map(|it| format!("the new process is {}", it.pid())),
                };
                self.publisher.acted(action, result.map(|it| it.or(detail).unwrap_or_default()));
            }
            Command::Notify(notice) => {
                if matches!(notice, Notice::Changed(_)) {
                    work.rule.permits.iter().for_each(|permit| permit.files_changed());
                }
                self.publisher.notices.push(notice);
            }
            Command::OrderEnded(result) => _ = self.order_answer.take().map(|it| it.send(result)),
            Command::GiveUp => work.rule.target.iter().for_each(|target| target.give_up()),
            _ if self.ending != Ending::No => {}
            Command::Validate(set) => {
                let Some(version) = version else { return };
                let change = to_validate(set, version);
                action.run(inbox, work.validate(set, change), work::crashed);
            }
            Command::ValidateCandidate(candidate, paths) => {
                let Some(version) = stage.as_ref().and_then(|it| it.version(candidate)) else {
                    return;
                };
                let present = machine.newest_of(0).map(|it| it.digest);
                let change = Change { paths, ..to_validate(0, version) };
                action.run(
                    inbox,
                    work.validate_candidate(change, present, inbox.clone()),
                    work::crashed,
                );
            }
            Command::Stage(layout) => {
                action.run(inbox, work.stage(layout, files.version(0)), work::crashed)
            }
            Command::Reload(set) => {
                let Some(change) = version.map(|it| change(set, it)) else { return };
                action.run(inbox, work.reload(set, change, reads), work::crashed);
            }
            Command::Prepare(set) => {
                let saved = self.store.as_ref().map(|store| store.save(machine.record()));
                let watches = match set {
                    Some(set) => Vec::from_iter(watches.get(set).cloned()),
                    None => (process.and_then(|process| self.siblings.watches(process.pid())))
                        .unwrap_or(watches),
                };
                let prepare = async {
                    OptionFuture::from(saved).await;
                    work::look(watches, Event::Done(Ok(()))).await
                };
                action.run(inbox, prepare, work::crashed);
            }
            Command::Look => look.run(inbox, work::look(watches, Event::Looked), || Event::Looked),
            Command::Stop(old) => action.run(inbox, work.stop(old), work::crashed),
            Command::Restart(old) => {
                old.iter().for_each(|old| self.siblings.dismiss(old));
                action.run(inbox, work.restart(old), work::crashed);
            }
            Command::Keep(set) => action.run(inbox, work.keep(files.version(set)), work::crashed),
            Command::RollBack => action.run(inbox, work.roll_back(), || {
                Event::RolledBack(RollbackResult::Failed(CRASHED.to_owned()))
            }),
            Command::Acquire(need) => {
                permit.run(inbox, work.acquire(need), || Event::Waiting(None))
            }
            Command::CheckReady => {
                probe.run(inbox, work.check_ready(process), || Event::Readiness(false))
            }
            Command::Verify(set, leaves) => {
                let question = version.map(|version| Question { version, leaves, process });
                let step = work.verify(set, question);
                probe.run(inbox, step, || Event::Answered(vec![Answer::Unknown(CRASHED.into())]));
            }
            Command::Recovered => _ = tokio::task::spawn_local(work.recovered()),
        }
    }
}

fn describe(steps: &[Rc<dyn Step>]) -> String {
    Vec::from_iter(steps.iter().map(|step| step.describe())).join(", then ")
}
