//! Why a new process would probably not start on a set's files.

use std::path::PathBuf;
use std::time::SystemTime;

use afresh_core::Digest;

use super::{Set, Verdict};
use crate::{Reading, Uptake};

impl Set {
    /// The files whose reads would show that a reload was not ignored: those that may have changed.
    /// A program that stops at an earlier bad config never gets to a new certificate.
    pub fn telling_paths(&self) -> Vec<PathBuf> {
        let has_unproven = self.loaded.unproven().any(|row| row.disk.is_some());
        let rows = self.loaded.ranked(..).take_while(|row| !(has_unproven && row.is_proven()));
        let files = rows.filter_map(|row| row.disk.as_ref()).take(MOST_WATCHED);
        files.map(|file| file.path.to_path_buf()).collect()
    }

    /// What was seen once counts for every later reload of that revision.
    pub fn was_read(&mut self, revision: Digest, reading: Reading) {
        let is_newest = self.history.newest.as_ref().is_some_and(|it| it.digest == revision);
        let is_known = matches!(self.attempt.read, Some(Reading::ByTarget(_)));
        if is_newest && !is_known {
            self.attempt.read = Some(reading);
        }
    }

    /// How a reload was refused. One that the program ignored was not.
    pub fn refused_reload(&self) -> Option<String> {
        let mismatch = self.verdict().and_then(Verdict::mismatch);
        let failure = self.attempt.failure.as_ref().map(|failure| &failure.reason);
        let outcome = match mismatch {
            Some(_) => "the old version is still in use",
            None => failure.map(|_| "the reload failed")?,
        };
        let has_new_config =
            || self.loaded.unproven().flat_map(|row| &row.disk).any(|file| file.facts.is_none());
        Some(match self.attempt.read.as_ref()? {
            // A command may copy a certificate, but it reads a config to test it.
            Reading::ByCommand(_) if mismatch.is_none() && !has_new_config() => return None,
            Reading::ByTarget(path) | Reading::ByCommand(path) => {
                format!(
                    "{} was read at the reload and {outcome}, so it was refused",
                    path.display()
                )
            }
            Reading::Unknown => format!("{outcome}, and it may have been refused ({BLIND})"),
        })
    }

    /// The same, once chance is ruled out: the probes have had their time, or a retry has failed too.
    pub fn surely_refused_reload(&self) -> Option<String> {
        let (failure, read) = (self.attempt.failure.as_ref()?, self.attempt.read.as_ref()?);
        let reason = &failure.reason;
        match read {
            _ if self.mismatch() == Some(reason) => {
                Some(format!("{} ({reason}); see the program's log", self.refused_reload()?))
            }
            Reading::Unknown => None,
            _ => failure.is_repeated().then(|| format!("the reload was refused: {reason}")),
        }
    }

    /// Why a restart would probably do harm, and the remedy.
    pub fn hold(&self, has_way_back: bool, now: SystemTime) -> Option<Hold> {
        let is_unread = || match self.config.uptake {
            Uptake::AtStart => !self.loaded.is_proven(),
            _ => self.verdict().and_then(Verdict::mismatch).is_some(),
        };
        let has_much_to_lose = || !has_way_back && !self.has_expired_renewal(now);
        let refusal = self.refused_reload().filter(|_| has_much_to_lose());
        let (name, risk) = (&self.config.name, "a new process might not start with it");
        Some(match (self.verdict(), &self.config.withheld, refusal) {
            (Some(Verdict::Refused(reason)), ..) => Hold::Suspicion(format!(
                "{reason}; {risk}, so mend it or restart the process yourself"
            )),
            (_, Some(remedy), _) if is_unread() => Hold::Withheld(format!(
                "{name} may have changed, and any restart would put that into use; {remedy}"
            )),
            (.., Some(refusal)) => Hold::Suspicion(format!(
                "waiting with the restart, which would probably fail: {refusal}; see the program's \
                 log and mend the files, restart it yourself, or use --stage for a way back"
            )),
            _ => return None,
        })
    }

    /// Whether a certificate in use has expired, and another is on disk.
    fn has_expired_renewal(&self, now: SystemTime) -> bool {
        let on_disk = |path| self.history.newest.as_ref()?.file(path)?.validity();
        self.validities_in_use()
            .any(|(path, (_, end))| end <= now && on_disk(path).is_some_and(|(_, new)| new > now))
    }
}

pub enum Hold {
    /// The program has refused the files.
    Suspicion(String),
    /// A restart is the operator's to make.
    Withheld(String),
}

impl Hold {
    pub fn reason(self) -> String {
        let (Self::Suspicion(reason) | Self::Withheld(reason)) = self;
        reason
    }
}

const BLIND: &str = "afresh cannot watch for reads; raise the fs.inotify limits";
const MOST_WATCHED: usize = 1000;
