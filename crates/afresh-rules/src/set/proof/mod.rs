//! From what the probes saw, and from what the process read, to the evidence for each file.

mod authorities;
mod leaves;
mod reads;
mod round;
mod served;
mod tally;
mod usage;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::{CertificateFacts, CertificateInfo};
pub use authorities::Authorities;
pub use leaves::Leaves;
use leaves::covers;
pub use round::Round;
use tally::Tally;
pub use usage::Usage;
use usage::{MOST_WATCHED, Mark};

use super::Set;
use super::loaded::{Content, Evidence, RELOADED, Row};
use super::probes::{GracePeriod, LONGEST_WAIT, NO_PROBE, PERIOD, Trust, Verdict};
use crate::time::ask_again;
use crate::{Answer, LoadMode, Revision};

impl Set {
    /// Tells the probes' state which leaves and bundles are new. Call this before `loaded` and
    /// `history` are updated with `new`.
    pub(super) fn compare_revisions(&mut self, new: &Revision, now: Instant) {
        let waits_for_reload = self.config.load_mode == LoadMode::OnReload;
        let (Some(probes), old) = (&mut self.probes, self.history.newest.as_deref()) else {
            return;
        };
        let is_unoffered =
            |leaf: &str| waits_for_reload && probes.reload_proofs.get(leaf) == Some(&None);
        let mut fresh = probes.leaves.update((old, new), is_unoffered);
        if let Some(old) = old {
            fresh.extend(probes.authorities.update(old, new, &self.loaded));
            let (gone, come) = new.replaced_certificates(Some(old));
            let stay = HashSet::<_>::from_iter(come.iter().map(|it| &it.info.fingerprint));
            for facts in gone.iter().filter(|it| !stay.contains(&it.info.fingerprint)) {
                probes.reload_proofs.remove(&facts.info.fingerprint);
            }
            let left = gone.iter().filter(|facts| new.file(&facts.path).is_none());
            left.for_each(|facts| probes.served.remove(&facts.path));
        }
        // A reload that is still in progress may load the new certificates.
        let is_at_work = self.loaded.load.is_some_and(|load| match load.ends {
            Some(ends) => now < ends && self.attempt.awaits_verdict,
            None => true,
        });
        let offered = self.loaded.reloading_since().filter(|_| is_at_work);
        probes.reload_proofs.extend(fresh.into_iter().map(|fingerprint| (fingerprint, offered)));
    }

    /// Forgets the verdict and probes at once, starting with the leaves of unproven files.
    pub(super) fn ask(&mut self, grace: GracePeriod, revision: &Revision, now: Instant) {
        let Some(probes) = &mut self.probes else { return };
        let files = self.loaded.unproven().flat_map(|row| &row.disk);
        probes.round.begin(files.flat_map(|file| file.certificates()), revision);
        probes.ask(grace, now);
    }

    /// The leaves that the next probe asks for.
    pub fn next_leaves(&mut self) -> Vec<Arc<CertificateFacts>> {
        let (Some(probes), Some(revision)) = (&mut self.probes, &self.history.newest) else {
            return Vec::new();
        };
        // A lasting mismatch must not keep the other leaves from being probed.
        probes.round.ask(revision, probes.mismatch().is_none())
    }

    /// Takes in the answers of all probes. `is_elsewhere` knows the leaves of the rule's other sets.
    pub fn answered(
        &mut self,
        answers: Vec<Answer>,
        is_elsewhere: impl Fn(&CertificateInfo) -> bool,
        now: Instant,
    ) {
        let (Some(probes), Some(revision)) = (&mut self.probes, self.history.newest.clone()) else {
            return;
        };
        let disk = (&*revision, self.history.is_valid());
        let mut tally = Tally::of(answers, probes, disk, &is_elsewhere);
        probes.round.answered(|leaf| tally.outcome(leaf));
        self.compare_authorities(&mut tally, &revision);
        self.assign_evidence(&tally);
        self.conclude(tally, &revision, now);
        self.update_derived();
    }

    fn compare_authorities(&self, tally: &mut Tally, revision: &Revision) {
        let Some(probes) = &self.probes else { return };
        for (by, names) in &tally.authorities {
            for (bundle, is_new) in probes.authorities.compare(names, revision, &self.loaded) {
                let path = bundle.path.display();
                match is_new {
                    _ if self.never_read(&bundle.path) => {}
                    true => tally.shown.push(bundle.clone()),
                    false => tally.mismatches.push((
                        bundle.clone(),
                        format!("{by} asks clients for the CAs that {path} had before"),
                    )),
                }
            }
        }
        tally.shown.retain(|shown| tally.mismatches.iter().all(|(old, _)| old != shown));
    }

    /// Gives each file the evidence that the answers support.
    fn assign_evidence(&mut self, tally: &Tally) {
        let (Some(probes), loaded) = (&mut self.probes, &mut self.loaded) else { return };
        let is_contradicted = tally.against.is_some() || !tally.mismatches.is_empty();
        match (is_contradicted, tally.has_match) {
            (true, _) if loaded.is_as_started() && probes.trust == Trust::Untested => {
                probes.trust = Trust::Lost
            }
            (false, true) => probes.trust = Trust::Earned,
            _ => {}
        }
        let downgrade = |row: &mut Row| {
            if row.evidence == Evidence::Probed {
                row.evidence = Evidence::Assumed;
            }
        };
        if tally.against.is_some() {
            return loaded.edit_ranks((Some(Evidence::Probed)).., downgrade);
        }
        let contradicted = tally.mismatches.iter().flat_map(|(facts, _)| files_of(facts));
        let contradicted = HashSet::<&Path>::from_iter(contradicted);
        contradicted.iter().for_each(|path| loaded.edit_path(path, downgrade));

        let is_bundle = |facts: &CertificateFacts| leaves::chain(facts).is_none();
        let shown = tally.shown.iter();
        let shown = shown.filter(|it| is_bundle(it) || probes.leaves.proves_its_files(&it.info));
        let shown = Vec::from_iter(shown);
        let reload_proofs =
            shown.iter().filter_map(|it| probes.reload_proofs.remove(&it.info.fingerprint));
        let has_reloaded = tally.reload == Some(Ok(())) && !is_contradicted;
        let began = reload_proofs.max().flatten().max(probes.unjudged.filter(|_| has_reloaded));
        let is_later = |row: &Row| row.is_behind() || row.since.changed > began;
        self.attempt.has_worked |= began.is_some() && !loaded.unproven().any(is_later);

        let covered = shown.iter().flat_map(|it| files_of(it));
        let covered = HashSet::<&Path>::from_iter(covered.filter(|it| !contradicted.contains(it)));
        // A program takes or refuses a reload as a whole. So a probe makes a reload unnecessary
        // only if it covers every unproven file that the reload would deliver.
        let is_open = |row: &Row| row.rank() != Some(Evidence::Assumed);
        let has_uncovered = loaded.unproven().any(|it| is_open(it) && !covered.contains(&*it.path));
        if let Some(evidence) = tally.covers_all.filter(|_| !is_contradicted) {
            loaded.edit_ranks(..Some(evidence), |row| row.take(evidence));
        }
        for path in covered {
            loaded.edit_path(path, |row| {
                let is_barred = match row.is_behind() {
                    true => is_contradicted || has_uncovered,
                    false => is_contradicted && row.is_proven(),
                };
                if !is_barred {
                    row.take(Evidence::Probed);
                }
            });
        }
        self.apply_reads();
        if has_reloaded {
            self.credit_reload();
        } else if tally.is_idle && self.config.load_mode == LoadMode::OnReload {
            // An earlier run of afresh sent the reload, and the probe cannot judge it. Reload
            // again.
            self.loaded.edit_ranks(RELOADED, |row| row.holds = Content::Unknown);
        }
    }

    /// A probe has shown that a reload worked. That proves every file except those that the reload
    /// skipped.
    fn credit_reload(&mut self) {
        let began = self.probes.as_mut().and_then(|probes| probes.unjudged.take());
        if self.attempt.has_worked {
            let rows = self.loaded.unproven().filter(|it| !it.is_behind() && !self.is_skipped(it));
            for path in Vec::from_iter(rows.map(|row| row.path.clone())) {
                self.loaded.edit_path(&path, |row| row.evidence = Evidence::Probed);
            }
        } else if began.is_some() {
            // The probe may have seen a slow, earlier reload. Reload again for the files that
            // changed since.
            self.loaded.edit_ranks(RELOADED, |row| {
                if row.since.changed > began {
                    row.holds = Content::Unknown;
                }
            });
        }
    }

    /// The file that is known not to be in use, and the reason.
    fn contradiction(&self, tally: &Tally) -> Option<(Arc<Path>, String)> {
        let in_round = self.probes.as_ref()?.round.mismatch();
        let in_tally = tally.mismatches.first().map(|(facts, reason)| (&facts.path, reason));
        let served = in_tally.or(in_round).map(|(path, reason)| (path.clone(), reason.clone()));
        served.or_else(|| {
            let is_watched = self.loaded.unproven().nth(MOST_WATCHED).is_none();
            let row =
                self.loaded.unproven().take_while(|_| is_watched).find(|it| self.is_skipped(it))?;
            let remedy = if self.config.restart { "" } else { "; restart it, or add --restart" };
            let reason = format!(
                "the process read {} when it started, and not in the reload{remedy}",
                row.path.display()
            );
            Some((row.path.clone(), reason))
        })
    }

    fn conclude(&mut self, tally: Tally, revision: &Revision, now: Instant) {
        let (contradicted, mismatch) = self.contradiction(&tally).unzip();
        let (is_proven, is_behind) = (self.loaded.is_proven(), self.loaded.is_behind());
        let contradicted_row = contradicted.as_deref().and_then(|path| self.loaded.row(path));
        let is_skipped = contradicted_row.is_some_and(|row| self.is_skipped(row));
        let (Some(probes), attempt) = (&mut self.probes, &mut self.attempt) else { return };
        let failed_reload = tally.reload.and_then(Result::err);
        probes.contradicted =
            contradicted.filter(|_| tally.against.is_none() && failed_reload.is_none());
        let against = tally.against.or(mismatch.or(failed_reload).map(Verdict::Mismatch));
        let unknown_reason =
            tally.unknown_reason.or_else(|| (!tally.has_match).then(|| NO_PROBE.to_owned()));
        let unknown_reason = unknown_reason.filter(|_| !(self.config.is_known && is_proven));
        let verdict = against.or(unknown_reason.map(Verdict::Unknown)).unwrap_or(Verdict::Match);
        let goes_on = probes.round.has_unasked() && !tally.is_unreached;
        if goes_on && tally.mismatches.is_empty() {
            return probes.next = Some(now);
        }
        // A mismatch may cause a reload at once, which is harmless. Before a restart, probe a few
        // more times.
        let mismatch_grace = match self.config.load_mode {
            LoadMode::ByItself if !is_behind => self.config.verify_timeout,
            LoadMode::AtStart if !is_behind => self.config.verify_timeout.min(RECHECK_TIME),
            _ => Duration::ZERO,
        };
        let pause = probes.round.pause(revision, PERIOD);
        probes.conclude(verdict, mismatch_grace, pause, now);

        let is_unproven = |leaf: &Arc<CertificateFacts>| {
            self.loaded.row(&leaf.path).is_some_and(|row| !row.is_proven() && !row.is_behind())
        };
        if now < probes.asked + self.config.verify_timeout && probes.round.retry(is_unproven) {
            probes.next = probes.next.min(Some(ask_again(probes.asked, now, LONGEST_WAIT)));
        }
        if probes.is_decided() {
            // A probe that cannot tell yet may do so later.
            probes.unjudged.take_if(|_| !matches!(probes.verdict, Some(Verdict::Unknown(_))));
            match (probes.mismatch(), std::mem::take(&mut attempt.awaits_verdict)) {
                (Some(reason), true) => attempt.fail(reason.to_owned(), now),
                (None, _) if !is_behind => (attempt.failure, attempt.read) = (None, None),
                _ => {}
            }
            if let Some(path) = probes.contradicted.clone().filter(|_| is_skipped) {
                probes.usage.set(&path, Mark::OnlyAtStart);
            }
        }
        if tally.has_match && is_proven && probes.verdict == Some(Verdict::Match) {
            probes.leaves.forget_earlier();
            probes.next.take_if(|_| self.config.is_known);
        }
    }
}

/// The files that are in use if a server presents this leaf, or asks for this bundle.
fn files_of(facts: &CertificateFacts) -> impl Iterator<Item = &Path> {
    let own = leaves::chain(facts).is_none().then_some(&facts.path);
    covers(facts).iter().chain(own).map(|path| &**path)
}

const RECHECK_TIME: Duration = Duration::from_secs(2);
