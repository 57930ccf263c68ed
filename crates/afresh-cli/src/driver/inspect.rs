//! One look at a rule, with no action and no write.

use std::path::Path;

use afresh_core::Observation;
use afresh_rules::{Command, Event, Machine};

use super::files::Files;
use super::{Rule, now, store, work};
use crate::probe::Question;
use crate::process::Instance;

/// The machine once it has asked the probes about `process`, given what was `seen` of each set.
pub async fn inspect(
    rule: &Rule,
    state: &Path,
    process: Instance,
    seen: &[Observation],
) -> Machine {
    let record = store::peek(&store::path_of(state, &rule.name)).ok().flatten();
    let (mut machine, mut files, time) = (rule.machine(false, record), Files::new(rule), now());
    let mut events = vec![Event::Started((&process).into())];
    for (set, seen) in seen.iter().enumerate() {
        events.push(Event::Observed(set, files.take(set, seen.clone(), None, time)));
    }
    let verify = |set: usize, leaves| {
        let process = Some(process.clone());
        let question = files.version(set).map(|version| Question { version, leaves, process });
        work::verify(rule.sets[set].clone(), question)
    };
    // Time stands still, so each probe is asked once.
    while !events.is_empty() {
        events.drain(..).for_each(|event| machine.handle(event, time));
        for command in machine.advance(time).commands {
            events.extend(match command {
                Command::CheckReady => Some(Event::Readiness(true)),
                Command::Verify(set, leaves) => Some(verify(set, leaves).await),
                _ => None,
            });
        }
    }
    machine
}
