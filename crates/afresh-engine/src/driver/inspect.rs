//! Evaluates a rule once, without acting or writing anything.

use afresh_core::Observation;
use afresh_rules::{Command, Event, Machine, Record};

use super::files::Files;
use super::{Rule, now, work};
use crate::probe::Question;
use crate::targets::Presence;

/// Gives a new machine what was `seen` of each set, runs its probes, and returns the machine.
pub async fn inspect(
    rule: &Rule,
    record: Option<Record>,
    presence: Option<Presence>,
    seen: &[Observation],
) -> Machine {
    let (mut machine, mut files, mut time) = (rule.machine(false, record), Files::new(rule), now());
    let mut events = Vec::from_iter(presence.iter().map(|presence| match presence {
        Presence::Running(process) => Event::Started(process.into()),
        Presence::Absent(reason) | Presence::Died(reason, _) => Event::Absent(reason.clone()),
    }));
    for (set, seen) in seen.iter().enumerate() {
        events.push(Event::Observed(set, files.take(set, seen.clone(), None, time)));
    }
    let verify = |set: usize, leaves| {
        let process = presence.as_ref().and_then(Presence::process).cloned();
        let question = files.version(set).map(|version| Question { version, leaves, process });
        work::verify(rule.sets[set].clone(), question)
    };
    // Advance the clock only to the next batch of a large set, so that each leaf is probed once.
    loop {
        events.drain(..).for_each(|event| machine.handle(event, time));
        for command in machine.advance(time).commands {
            events.extend(match command {
                Command::CheckReady => Some(Event::Readiness(true)),
                Command::Verify(set, leaves) => Some(verify(set, leaves).await),
                _ => None,
            });
        }
        match machine.next_batch().filter(|&next| next > time.instant) {
            _ if !events.is_empty() => {}
            Some(next) => time.instant = next,
            None => return machine,
        }
    }
}
