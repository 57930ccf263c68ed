//! Whether to roll a workload, with no I/O and no clock.

use std::collections::BTreeMap;

use afresh_rules::RestartWindow;
use jiff::{SignedDuration, Timestamp};

use super::contents::Contents;
use super::record::{Entry, Evidence, MaterialSummary, Trait, WorkloadRecord};
use super::selection::Use;
use crate::workloads::Id;

/// The current state of one Secret or ConfigMap that the workload uses.
pub struct ObjectState {
    pub id: Id,
    pub usage: Use,
    pub found: Found,
    /// The object's version when the pod template was last seen to change.
    pub started_with: Option<String>,
    /// The object was written after the pod template.
    pub is_newer: bool,
}

pub enum Found {
    /// The object has the version that the record names.
    Same,
    /// The object does not exist. Holds the empty contents that pods get if it is optional.
    Missing(Contents),
    Read(Contents),
}

/// What an operator has said about when to roll.
#[derive(Clone, Default)]
pub struct Timing {
    pub is_paused: bool,
    pub windows: Vec<RestartWindow>,
}

pub struct Decision {
    /// The new record. If something changed and there is no obstacle, writing it also starts a
    /// rollout.
    pub record: WorkloadRecord,
    /// The objects whose current contents the pods do not have.
    pub changed: Vec<Id>,
    pub obstacle: Option<Obstacle>,
}

/// Why no rollout starts. Ordered from least to most urgent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// More changes may follow.
    Settling,
    Window(String, Timestamp),
    NotValidYet(String, Timestamp),
    Paused,
    /// Ends when the certificate in use expires.
    Suspicious(String, Timestamp),
    Invalid(String),
    Misconfigured(String),
    /// The API has failed.
    Failed(String),
}

impl Obstacle {
    /// When the obstacle ends by itself, if it does.
    pub fn end(&self) -> Option<Timestamp> {
        match *self {
            Self::Window(_, end) | Self::NotValidYet(_, end) | Self::Suspicious(_, end) => {
                Some(end)
            }
            _ => None,
        }
    }
}

pub struct Situation<'a> {
    pub timing: &'a Timing,
    pub is_settled: bool,
    /// Some pods are running, and may have started with an object that has since been deleted.
    pub has_running_pods: bool,
    /// Someone else has just changed the template.
    pub is_restarted: bool,
    pub now: Timestamp,
}

pub fn decide(
    before: &WorkloadRecord,
    states: Vec<ObjectState>,
    situation: &Situation<'_>,
) -> Decision {
    let Situation { timing, is_settled, has_running_pods, is_restarted, now } = *situation;
    let (mut kept, mut newer) = (BTreeMap::new(), BTreeMap::new());
    let (mut changed, mut obstacles, mut renewed) = (Vec::new(), Vec::new(), Vec::new());
    for ObjectState { id, usage, found, started_with, is_newer } in states {
        let name = id.short();
        let old = before.objects.get(&name).filter(|entry| entry.keys == usage.keys).cloned();
        let unknown = || Entry { keys: usage.keys.clone(), ..Entry::default() };
        let new = match found {
            Found::Same => {
                kept.extend(old.map(|old| (name, old)));
                continue;
            }
            // A deleted object starts no rollout. Pods that wait for it start once it is created.
            Found::Missing(nothing) => {
                let entry = match usage.required {
                    Some(_) => old.unwrap_or_else(|| Entry {
                        awaited: is_restarted || !has_running_pods,
                        ..unknown()
                    }),
                    None => {
                        // New pods start without the optional object.
                        newer.insert(name.clone(), nothing.entry.clone());
                        old.filter(|_| !is_restarted).unwrap_or(nothing.entry)
                    }
                };
                kept.insert(name, entry);
                let reason =
                    || format!("{id} does not exist, and no pod starts without it; create it");
                obstacles.extend(usage.required.map(|_| Obstacle::Invalid(reason())));
                continue;
            }
            Found::Read(new) => new,
        };
        let is_in_use = match (&old, &started_with) {
            // Whoever changed the template chose to start pods with this version.
            (_, Some(version)) if *version == new.entry.version => true,
            (Some(old), _) if old.awaited => new.flaw.is_none(),
            (Some(old), _) => old.digest == new.entry.digest,
            (None, Some(_)) => false,
            (None, None) => new.flaw.is_none() && !is_newer,
        };
        if is_in_use {
            kept.insert(name, new.entry);
            continue;
        }
        let old = old.filter(|old| !old.awaited).unwrap_or_else(unknown);
        let obstacle = judge(&id, &old, &new, now);
        if !usage.rolls && obstacle.is_none() {
            kept.insert(name, new.entry);
            continue;
        }
        changed.extend(usage.rolls.then_some(id));
        obstacles.extend(obstacle);
        renewed.extend(renewals(&old, &new.entry));
        kept.insert(name.clone(), old);
        newer.insert(name, new.entry);
    }
    if !changed.is_empty() {
        obstacles.extend((!is_settled).then_some(Obstacle::Settling));
        obstacles.extend(timing.is_paused.then_some(Obstacle::Paused));
        obstacles.extend(closed_window(&timing.windows, &renewed, now));
    }
    // Report nothing else until changes settle: a certificate and its key may come in two writes.
    let obstacle =
        obstacles.into_iter().max().map(|it| if is_settled { it } else { Obstacle::Settling });
    let mut record = before.clone();
    record.objects = kept;
    if obstacle.is_none() && !changed.is_empty() {
        record.objects.extend(newer);
        record.evidence = Evidence::Started;
    }
    Decision { record, changed, obstacle }
}

/// Checks a replacement. As with files, a certain failure outranks a suspicion.
fn judge(id: &Id, old: &Entry, new: &Contents, now: Timestamp) -> Option<Obstacle> {
    if let Some(flaw) = &new.flaw {
        return Some(Obstacle::Invalid(flaw.clone()));
    }
    let none = MaterialSummary::default();
    let of_key = |key: &String| {
        let [was, is] = [old, &new.entry].map(|entry| entry.tls.get(key).unwrap_or(&none));
        let has_other_pair =
            new.entry.tls.iter().any(|(other, it)| other != key && it.has(Trait::Paired));
        judge_key(&format!("{}/{key}", id.short()), was, is, has_other_pair, now)
    };
    new.keys.iter().filter_map(of_key).max()
}

fn judge_key(
    path: &str,
    was: &MaterialSummary,
    is: &MaterialSummary,
    has_other_pair: bool,
    now: Timestamp,
) -> Option<Obstacle> {
    let has_lost = |it| was.has(it) && !is.has(it);
    let invalid = |cause: &str| Some(Obstacle::Invalid(format!("{path}: {cause}")));
    let kinds = [
        (Trait::Certificate, "certificate"),
        (Trait::Key, "private key"),
        (Trait::RevocationList, "revocation list"),
    ];
    if let Some((_, kind)) = kinds.into_iter().find(|&(it, _)| has_lost(it)) {
        return invalid(&format!("no longer holds a {kind}; restore it"));
    }
    // A `ca.crt` that held the self-signed leaf may stay unchanged when the leaf and key are
    // replaced.
    if has_lost(Trait::Paired) && (is.has(Trait::Key) || !has_other_pair) {
        return invalid("is no longer part of a matching certificate and key; restore the pair");
    }
    let (start, end) = is.validity.filter(|_| is != was)?;
    // A CA outside its validity period is harmless as long as it replaces no certificate.
    let is_harmless = is.has(Trait::Bundle) && was.validity.is_none();
    if end < now && !is_harmless && was.validity.is_none_or(|(_, old_end)| old_end > end) {
        return invalid(&format!("holds a certificate that expired at {end}; renew it"));
    } else if start > now && !is_harmless {
        let reason = format!("{path}: holds a certificate that is not valid before {start}");
        return Some(Obstacle::NotValidYet(reason, start));
    }
    let was_issued = was.issuer.is_some() && !was.has(Trait::SelfSigned);
    let cause = if was_issued && is.has(Trait::SelfSigned) && is.has(Trait::Paired) {
        "holds a self-signed certificate in place of an issued one; put an issued one there"
    } else if has_lost(Trait::Intermediate) && was.issuer == is.issuer {
        "no longer has the intermediate certificate, which clients need; add it after the leaf"
    } else {
        return None;
    };
    let (_, old_end) = was.validity.filter(|&(_, end)| end > now)?;
    Some(Obstacle::Suspicious(format!("{path}: {cause}"), old_end))
}

/// The validity period of each certificate in use whose replacement expires later.
fn renewals(old: &Entry, new: &Entry) -> Vec<(Timestamp, Timestamp)> {
    let renewed = |(key, was): (&String, &MaterialSummary)| {
        let (_, new_end) = new.tls.get(key)?.validity?;
        was.validity.filter(|&(_, end)| new_end > end)
    };
    old.tls.iter().filter_map(renewed).collect()
}

/// Waits for the next window, unless a certificate in use is about to expire or would expire before
/// the window opens.
fn closed_window(
    windows: &[RestartWindow],
    renewed: &[(Timestamp, Timestamp)],
    now: Timestamp,
) -> Option<Obstacle> {
    let (opens, window) = RestartWindow::next_of(windows, now)?;
    let urgent_from = |&(start, end): &(Timestamp, Timestamp)| match end <= opens {
        true => now,
        false => {
            end.saturating_sub(BEFORE_EXPIRY.min(end.duration_since(start) / 5)).unwrap_or(now)
        }
    };
    let until = renewed.iter().map(urgent_from).fold(opens, Timestamp::min);
    let reason = format!("the rollout waits for the window {window}, which opens at {opens}");
    (until > now).then_some(Obstacle::Window(reason, until))
}

/// The default of `--before-expiry`.
const BEFORE_EXPIRY: SignedDuration = SignedDuration::from_hours(72);
