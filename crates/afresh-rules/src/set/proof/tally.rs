//! Combines the answers of all probes for one batch of leaves.

use std::sync::Arc;

use afresh_core::{CertificateFacts, CertificateInfo, Digest};

use super::round::{Outcome, is_partial};
use super::served::{Comparison, compare};
use crate::set::Evidence;
use crate::set::probes::{Probes, Verdict};
use crate::{Answer, Handshake, Revision};

#[derive(Default)]
pub struct Tally {
    /// A mismatch or a refusal that applies to the whole set.
    pub against: Option<Verdict>,
    pub unknown_reason: Option<String>,
    /// Some probe works, and has seen nothing old.
    pub has_match: bool,
    /// Evidence that a probe has given for all files at once.
    pub covers_all: Option<Evidence>,
    /// Whether the last reload has worked, and why not.
    pub reload: Option<Result<(), String>>,
    /// A probe that judges reloads has seen no reload.
    pub is_idle: bool,
    /// The leaves and bundles that a server presents as they are on disk.
    pub shown: Vec<Arc<CertificateFacts>>,
    pub mismatches: Vec<(Arc<CertificateFacts>, String)>,
    /// The CAs that a server asks for, with the probe's name.
    pub authorities: Vec<(String, Vec<Digest>)>,
    /// A probe got no certificate at all.
    pub is_unreached: bool,
}

impl Tally {
    /// `is_valid` says that the disk holds `revision`, which some probes compare with.
    pub fn of(
        answers: Vec<Answer>,
        probes: &mut Probes,
        (revision, is_valid): (&Revision, bool),
        is_elsewhere: &impl Fn(&CertificateInfo) -> bool,
    ) -> Self {
        let mut tally = Self::default();
        let mut seen = Vec::new();
        for (probe, answer) in answers.into_iter().enumerate() {
            let unknown_reason = match answer {
                Answer::Served { by, handshakes, error } => {
                    probes.leaves.saw(handshakes.iter().map(|it| &it.leaf));
                    tally.is_unreached |= handshakes.is_empty();
                    // One batch of a large set may hold none of this server's leaves.
                    let has_matched_before = !handshakes.is_empty()
                        && is_partial(revision)
                        && probes.matching_probes.contains(&probe);
                    let (count, mut unknown_reason) = (tally.shown.len(), error);
                    for handshake in handshakes {
                        let comparison = compare(&handshake, &probes.leaves, is_elsewhere);
                        if matches!(comparison, Comparison::NewChain) {
                            probes.leaves.confirm(&handshake.leaf, revision);
                        }
                        unknown_reason = tally
                            .add(&by, handshake, comparison, &mut seen)
                            .unwrap_or(unknown_reason);
                    }
                    let has_match = tally.shown.len() > count || has_matched_before;
                    probes.matching_probes.extend(has_match.then_some(probe));
                    tally.has_match |= has_match;
                    (!has_match).then(|| format!("{by} {unknown_reason}"))
                }
                _ if !is_valid => None,
                Answer::Unknown(reason) => Some(reason),
                answer => {
                    tally.add_other(answer);
                    None
                }
            };
            tally.unknown_reason = tally.unknown_reason.or(unknown_reason);
        }
        let is_contradicted = |leaf: &Arc<_>| tally.mismatches.iter().any(|(it, _)| it == leaf);
        tally.shown = tally.shown.iter().filter(|it| !is_contradicted(it)).cloned().collect();
        probes.has_handshake = !seen.is_empty() || (tally.has_match && is_partial(revision));
        probes.round.asked().iter().for_each(|leaf| probes.served.remove(&leaf.path));
        // If several leaves were seen for one file, insert an old one last, so that it is kept.
        seen.sort_by_key(|(wanted, leaf)| wanted.info != *leaf);
        for (wanted, leaf) in seen {
            probes.served.insert(wanted.path.clone(), leaf.not_after, leaf);
        }
        tally
    }

    pub fn outcome(&self, leaf: &Arc<CertificateFacts>) -> Outcome {
        match self.mismatches.iter().find(|(wanted, _)| wanted == leaf) {
            Some((_, reason)) => Outcome::Mismatch(reason.clone()),
            None if self.is_unreached => Outcome::Unreached,
            None if self.shown.contains(leaf) && self.against.is_none() => Outcome::Shown,
            None => Outcome::Unanswered,
        }
    }

    /// Returns the reason if the handshake is inconclusive. Adds to `seen` any version of the
    /// wanted leaf.
    fn add(
        &mut self,
        by: &str,
        Handshake { wanted, leaf, authorities, .. }: Handshake,
        comparison: Comparison,
        seen: &mut Vec<(Arc<CertificateFacts>, CertificateInfo)>,
    ) -> Option<String> {
        let unknown_reason = match comparison {
            Comparison::Unrelated(unknown_reason) => return Some(unknown_reason),
            Comparison::Incomplete(unknown_reason) => Some(unknown_reason),
            Comparison::Mismatch(reason) => {
                self.mismatches.push((wanted.clone(), format!("{by} {reason}")));
                None
            }
            Comparison::Match | Comparison::NewChain => {
                self.shown.push(wanted.clone());
                None
            }
        };
        seen.push((wanted, leaf));
        let is_new = |names: &Vec<Digest>| self.authorities.iter().all(|(_, known)| known != names);
        let names = authorities.filter(is_new);
        self.authorities.extend(names.map(|names| (by.to_owned(), names)));
        unknown_reason
    }

    fn add_other(&mut self, answer: Answer) {
        self.has_match |=
            matches!(answer, Answer::Match | Answer::Read | Answer::Reloaded | Answer::Idle);
        match answer {
            Answer::Match => self.covers_all = Some(Evidence::Probed),
            Answer::Read => self.covers_all = self.covers_all.max(Some(Evidence::Accepted)),
            Answer::Refused(reason) => self.against = Some(Verdict::Refused(reason)),
            Answer::Mismatch(reason) => _ = self.against.get_or_insert(Verdict::Mismatch(reason)),
            Answer::Idle => self.is_idle = true,
            Answer::Reloaded => _ = self.reload.get_or_insert(Ok(())),
            Answer::NotReloaded(reason) => self.reload = Some(Err(reason)),
            _ => {}
        }
    }
}
