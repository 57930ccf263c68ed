//! Why a new process would probably not start on a set's files.

use std::time::SystemTime;

use super::{Set, Verdict};
use crate::{LoadMode, ReadBy};

impl Set {
    /// Describes how the program refused a reload. A reload that it ignored does not count.
    pub fn refused_reload(&self) -> Option<String> {
        let mismatch = self.verdict().and_then(Verdict::mismatch);
        let failure = self.attempt.failure.as_ref().map(|failure| &failure.reason);
        let outcome = match mismatch {
            Some(_) => "the old version is still in use",
            None => failure.map(|_| "the reload failed")?,
        };
        let has_new_config =
            || self.loaded.unproven().flat_map(|row| &row.disk).any(|file| file.facts.is_none());
        Some(match self.reading()? {
            // A reload command may read a certificate just to copy it. If it reads a config, it is
            // testing it.
            ReadBy::Command(_) if mismatch.is_none() && !has_new_config() => return None,
            ReadBy::Target(path) | ReadBy::Command(path) => {
                format!(
                    "{} was read at the reload and {outcome}, so it was refused",
                    path.display()
                )
            }
            ReadBy::Unknown => format!("{outcome}, and it may have been refused ({CANNOT_WATCH})"),
        })
    }

    /// Like `refused_reload`, but only once the probes' time is up, or a retry has failed too.
    pub fn surely_refused_reload(&self) -> Option<String> {
        let (failure, read) = (self.attempt.failure.as_ref()?, self.reading()?);
        let reason = &failure.reason;
        match read {
            _ if self.mismatch() == Some(reason) => {
                Some(format!("{} ({reason}); see the program's log", self.refused_reload()?))
            }
            ReadBy::Unknown => None,
            _ => failure.is_repeated().then(|| format!("the reload was refused: {reason}")),
        }
    }

    /// Why a restart would probably do harm, and the remedy.
    pub fn hold(&self, has_way_back: bool, now: SystemTime) -> Option<Hold> {
        let is_unread = || match self.config.load_mode {
            LoadMode::AtStart => !self.loaded.is_proven(),
            _ => self.verdict().and_then(Verdict::mismatch).is_some(),
        };
        let has_much_to_lose = || !has_way_back && !self.has_expired_renewal(now);
        let refusal = self.refused_reload().filter(|_| has_much_to_lose());
        let (name, risk) = (&self.config.name, "a new process might not start with it");
        Some(match (self.verdict(), &self.config.withheld, refusal) {
            (Some(Verdict::Refused(reason)), ..) => Hold::Suspicion(format!(
                "{reason}; {risk}, so mend it, or go ahead with `afresh ctl accept`"
            )),
            (_, Some(remedy), _) if is_unread() => Hold::Withheld(format!(
                "{name} may have changed, and any restart would put that into use; {remedy}"
            )),
            (.., Some(refusal)) => Hold::Suspicion(format!(
                "waiting with the restart, which would probably fail: {refusal}; see the program's \
                 log and mend the files, go ahead with `afresh ctl accept`, or use --stage for a way back"
            )),
            _ => return None,
        })
    }

    /// The read that suggests a refusal. `None` if the reload worked, and just did not read the
    /// mismatched file.
    fn reading(&self) -> Option<&ReadBy> {
        let (attempt, probes) = (&self.attempt, self.probes.as_ref());
        let old = probes.and_then(|it| it.verdict.as_ref().and(it.contradicted.as_deref()));
        let is_skipped = attempt.has_worked
            && !attempt.read_files.has_gaps
            && old.is_some_and(|path| !attempt.read_files.paths.contains(path));
        attempt.read.as_ref().filter(|_| !is_skipped)
    }

    /// Whether a certificate in use has expired, and another is on disk.
    fn has_expired_renewal(&self, now: SystemTime) -> bool {
        let on_disk = |path| self.history.newest.as_ref()?.file(path)?.validity();
        let mut expired = self.validities_in_use().take_while(|&(_, (_, end))| end <= now);
        expired.any(|(path, _)| on_disk(path).is_some_and(|(_, new)| new > now))
    }
}

pub enum Hold {
    /// The program has refused the files.
    Suspicion(String),
    /// Only an operator may restart the target.
    Withheld(String),
    /// No restart window is open until this time.
    Window(String, SystemTime),
}

impl Hold {
    pub fn reason(self) -> String {
        let (Self::Suspicion(reason) | Self::Withheld(reason) | Self::Window(reason, _)) = self;
        reason
    }
}

const CANNOT_WATCH: &str = "afresh cannot watch for reads; raise the fs.inotify limits";
