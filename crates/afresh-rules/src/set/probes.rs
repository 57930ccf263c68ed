//! What the probes of one set have said, and when to ask them next.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use afresh_core::CertificateInfo;

use super::Set;
use super::leaves::Leaves;
use super::loaded::{Evidence, Loaded, Row};
use crate::time::ask_again;
use crate::{Answer, Revision, Uptake};

pub struct Probes {
    pub verdict: Option<Verdict>,
    pub window: Window,
    /// `None` if there is no need to ask again.
    pub next: Option<Instant>,
    /// Counts whatever outdates an answer that is on its way.
    pub epoch: u64,
    /// The leaves in use, each by the path of the file that it should match.
    pub served: HashMap<PathBuf, CertificateInfo>,
    pub leaves: Leaves,
    pub trust: Trust,
    /// When the present question was first asked.
    since: Instant,
}

/// What all probes say together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Of the files that they can see.
    Match,
    Mismatch(String),
    Refused(String),
    Unknown(String),
}

/// The time in which a target may still show its old revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Closed,
    /// It opens with the first answer, since that waits for readiness.
    Granted(Duration),
    Until(Instant),
}

/// Whether a mismatch is reason enough for a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Untested,
    Earned,
    /// The probes never matched, not even a new process: they may be asking the wrong server.
    Lost,
}

impl Probes {
    pub fn new(leaves: Leaves, now: Instant) -> Self {
        let (window, served, trust) = (Window::Closed, HashMap::new(), Trust::Untested);
        Self { verdict: None, window, next: None, epoch: 0, served, leaves, trust, since: now }
    }

    /// Forgets the verdict, and asks at once.
    pub fn ask(&mut self, window: Window, now: Instant) {
        (self.verdict, self.window, self.next, self.since) = (None, window, Some(now), now);
        self.epoch += 1;
    }

    /// Why an old revision is known to be in use, once the target has had its time.
    pub fn mismatch(&self) -> Option<&str> {
        self.verdict.as_ref().filter(|_| self.window == Window::Closed)?.mismatch()
    }

    pub fn is_decided(&self) -> bool {
        self.verdict.is_some() && self.window == Window::Closed
    }

    /// `benefit` is the window for a mismatch that nothing explains.
    fn conclude(&mut self, verdict: Verdict, benefit: Duration, now: Instant) {
        let is_news = verdict.mismatch().is_some() && self.mismatch().is_none();
        if self.window == Window::Closed && is_news {
            self.window = Window::Granted(benefit);
        }
        if let Window::Granted(length) = self.window {
            (self.window, self.since) = (Window::Until(now + length), now);
        }
        self.next = Some(match (self.window, &verdict) {
            (_, Verdict::Match) => {
                (self.window, self.since) = (Window::Closed, now);
                now + PERIOD
            }
            (Window::Until(end), _) if now < end => {
                ask_again(self.since, now, Duration::from_secs(1)).min(end)
            }
            _ => {
                self.window = Window::Closed;
                ask_again(self.since, now, PERIOD)
            }
        });
        self.verdict = Some(verdict);
    }

    /// Compares served leaves with those on disk, and gives the files that they prove.
    fn compare<'a>(
        &mut self,
        revision: &'a Revision,
        served: Vec<(usize, CertificateInfo)>,
        error: String,
        is_elsewhere: &impl Fn(&CertificateInfo) -> bool,
    ) -> (Result<Vec<&'a PathBuf>, String>, Option<String>) {
        self.leaves.saw(served.iter().map(|(_, leaf)| leaf));
        let (mut proven, mut mismatch) = (Err::<Vec<_>, _>(error), None);
        for (index, leaf) in served {
            let Some(wanted) = revision.certificates.get(index) else { continue };
            let (path, new) = (wanted.path.display(), &wanted.info);
            if leaf == *new {
                let mut files = proven.unwrap_or_default();
                files.extend(wanted.covers.iter().filter(|_| self.leaves.proves_its_files(new)));
                proven = Ok(files);
                self.served.entry(wanted.path.clone()).or_insert(leaf);
            } else if self.leaves.is_on_disk(&leaf) || is_elsewhere(&leaf) {
                proven = proven.or(Err(format!("answers with another certificate than {path}")));
            } else if self.leaves.was_on_disk(&leaf)
                || (!leaf.subject.is_empty() && leaf.subject == new.subject)
                || leaf.dns_names.iter().any(|name| new.dns_names.contains(name))
            {
                mismatch.get_or_insert(format!(
                    "serves another certificate (serial {}) than {path} (serial {})",
                    leaf.serial, new.serial
                ));
                self.served.insert(wanted.path.clone(), leaf);
            } else {
                proven = proven.map_err(|_| format!(
                    "serves \"{}\", which is no version of {path}; check the address and ?sni= of --verify",
                    leaf.subject
                ));
            }
        }
        (proven, mismatch)
    }
}

impl Verdict {
    pub fn mismatch(&self) -> Option<&str> {
        match self {
            Self::Mismatch(reason) | Self::Refused(reason) => Some(reason),
            Self::Match | Self::Unknown(_) => None,
        }
    }
}

impl Set {
    /// Takes in the answers of all probes. `is_elsewhere` knows the leaves of the rule's other sets.
    pub fn answered(
        &mut self,
        answers: Vec<Answer>,
        is_elsewhere: impl Fn(&CertificateInfo) -> bool,
        now: Instant,
    ) {
        let (Some(probes), Some(revision)) = (&mut self.probes, &self.history.newest) else {
            return;
        };
        let (mut against, mut doubt, mut matched) = (None, None, false);
        let mut covered = vec![false; self.loaded.rows().len()];
        probes.served.clear();
        for answer in answers {
            match answer {
                Answer::Served { by, leaves, error } => {
                    let (proven, mismatch) = probes.compare(revision, leaves, error, &is_elsewhere);
                    let mismatch = mismatch.map(|it| Verdict::Mismatch(format!("{by} {it}")));
                    against = against.or(mismatch);
                    matched |= proven.is_ok();
                    doubt = doubt.or(proven.as_ref().err().map(|error| format!("{by} {error}")));
                    let rows = proven.iter().flatten().flat_map(|it| self.loaded.position(it));
                    rows.for_each(|row| covered[row] = true);
                }
                // The others compare with the disk, which does not hold the newest revision now.
                _ if !self.history.is_valid() => {}
                Answer::Match => {
                    covered.fill(true);
                    matched = true;
                }
                Answer::Refused(reason) => against = Some(Verdict::Refused(reason)),
                Answer::Mismatch(reason) => against = against.or(Some(Verdict::Mismatch(reason))),
                Answer::Unknown(reason) => doubt = doubt.or(Some(reason)),
                Answer::Silent => {}
            }
        }
        if against.is_some() {
            if self.loaded.is_as_started() && probes.trust == Trust::Untested {
                probes.trust = Trust::Lost;
            }
            self.loaded.edit_ranks(.., |row| {
                if row.evidence == Evidence::Probed {
                    row.evidence = Evidence::Assumed;
                }
            });
        } else if matched {
            probes.trust = Trust::Earned;
            prove(&mut self.loaded, &covered);
        }
        let is_proven = self.loaded.unproven().next().is_none();
        let doubt = doubt.or_else(|| (!matched).then(|| NO_PROBE.to_owned()));
        let doubt = doubt.filter(|_| !(self.config.is_known && is_proven));
        let verdict = against.or(doubt.map(Verdict::Unknown)).unwrap_or(Verdict::Match);
        let is_behind = self.loaded.is_behind();
        // A reload is harmless. Before a restart, ask a few times.
        let benefit = match self.config.uptake {
            Uptake::ByItself if !is_behind => self.config.verify_timeout,
            Uptake::AtStart if !is_behind => self.config.verify_timeout.min(SECOND_OPINION),
            _ => Duration::ZERO,
        };
        probes.conclude(verdict, benefit, now);

        let attempt = &mut self.attempt;
        if probes.is_decided() {
            match (probes.mismatch(), std::mem::take(&mut attempt.awaits_verdict)) {
                (Some(reason), true) => attempt.fail(reason.to_owned(), now),
                (None, _) if !is_behind => (attempt.failure, attempt.read) = (None, None),
                _ => {}
            }
        }
        if matched && is_proven && probes.verdict == Some(Verdict::Match) {
            probes.leaves.forget_earlier();
            probes.next.take_if(|_| self.config.is_known);
        }
        self.tidy();
    }
}

/// A program takes or refuses a reload as a whole. So a probe ends the need for one only if it
/// leaves no file in doubt that a reload had to deliver.
fn prove(loaded: &mut Loaded, covered: &[bool]) {
    let rows = loaded.rows();
    let is_open = |row: &Row| row.is_behind() || row.evidence == Evidence::Sent;
    let leaves_doubt = rows.iter().zip(covered).any(|(row, covered)| !covered && is_open(row));
    for position in (0..covered.len()).filter(|&position| covered[position]) {
        if !(loaded.rows()[position].is_behind() && leaves_doubt) {
            loaded.edit(position, |row| row.take(Evidence::Probed));
        }
    }
}

pub const NO_PROBE: &str = "no probe can tell what is in use";
/// How often a settled question is asked again, to find drift.
const PERIOD: Duration = Duration::from_secs(60);
const SECOND_OPINION: Duration = Duration::from_secs(2);
