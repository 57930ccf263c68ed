//! Turns snapshots into observations. It does no I/O and reads no clock.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::clock::Span;
use super::files::Files;
use super::generation::Version;
use super::observation::Observation;
use super::scope::Scope;
use super::wholeness::is_whole;
#[cfg(feature = "tls")]
use super::{
    clock::Clock, found, partial::with_last_good_files, replacements::Replacements, review::Review,
};
use crate::snapshot::Snapshot;
use crate::spec::Spec;

/// Judges the snapshots of one set, each against the last good one.
pub(crate) struct Judge {
    /// An empty version if there is no last good one.
    last_good: Arc<Version>,
    source: Source,
    #[cfg(feature = "tls")]
    replacements: Replacements,
    /// Checks every file each time, for tests to compare with.
    #[cfg(test)]
    pub(super) is_thorough: bool,
}

#[derive(Clone)]
pub(crate) struct Verdict {
    pub observation: Observation,
    /// When to check again even if no file changes.
    pub recheck: Option<Instant>,
    /// The wall-clock range in which the verdict can be reused. `None` if it cannot be reused.
    pub span: Option<Span>,
}

impl Judge {
    pub fn after(previous: Option<Arc<Version>>) -> Self {
        Self {
            source: if previous.is_some() { Source::Given } else { Source::None },
            last_good: previous.unwrap_or_else(|| Arc::new(Version::empty())),
            #[cfg(feature = "tls")]
            replacements: Replacements::default(),
            #[cfg(test)]
            is_thorough: false,
        }
    }

    #[cfg_attr(not(feature = "tls"), allow(unused_variables, unused_mut))]
    pub fn judge(
        &mut self,
        spec: &Spec,
        snapshot: &Snapshot,
        now: Instant,
        wall: SystemTime,
    ) -> Verdict {
        let (old, source) = (self.last_good.clone(), self.source);
        let files = old.files.followed_by(snapshot.files());
        #[cfg(feature = "tls")]
        let clock = Clock::at(wall);
        #[cfg(feature = "tls")]
        self.replacements.begin(
            (source == Source::Given && spec.start_accepts).then_some(&old),
            &files,
            now,
        );

        let is_incremental = source == Source::Judged && old.span.contains(wall);
        #[cfg(test)]
        let is_incremental = is_incremental && !self.is_thorough;
        let mut recheck = None;
        let mut examine = |files: Files| {
            let scope = match is_incremental {
                true => Scope::changed(spec, &old, &files),
                false => Scope::everything(&old, &files),
            };
            let (mut version, scope) = old.followed_by(spec, files, scope)?;
            let is_first = source == Source::None;
            #[cfg(feature = "tls")]
            {
                let mut notes = std::mem::take(&mut version.notes);
                let (old, new, scope, clock) = (&*old, &version, &scope, &clock);
                let is_start = source != Source::Judged;
                let review = Review { spec, old, new, is_first, is_start, scope, clock };
                self.replacements.check(review, &mut notes, now, wall).inspect_err(|flaw| {
                    recheck = recheck.into_iter().chain(end_of_wait(flaw, now, wall)).min();
                })?;
                (version.notes, version.span) = (notes, version.span.within(clock.span()));
            }
            version.is_whole = !snapshot.is_half_linked && is_whole(&version, &scope, is_first);
            let (warnings, suspicions) = version.notes.lines();
            version.warnings = snapshot.warnings.iter().cloned().chain(warnings).collect();
            version.suspicions = suspicions;
            Ok(version)
        };
        let result = match &snapshot.problem {
            // The caller can tolerate a problem with a `Role::Kept` file, so report any other
            // problem first.
            Some(problem) if !spec.is_staged && spec.is_about_kept_file(problem) => {
                examine(files.clone()).and(Err(Observation::from(problem.clone())))
            }
            Some(problem) => Err(Observation::from(problem.clone())),
            None => examine(files.clone()),
        };
        #[cfg(feature = "tls")]
        let result = result.or_else(|flaw| {
            let flaw = flaw.with_found(found::list(&old, &files));
            if !spec.is_staged || source == Source::None {
                return Err(flaw);
            }
            with_last_good_files(&old, &files, snapshot.problem.is_none(), &flaw, examine)
                .ok_or(flaw)
        });
        #[cfg(feature = "tls")]
        let span = clock.span();
        #[cfg(not(feature = "tls"))]
        let span = Span::default();
        // A hold ends when a certificate expires.
        let lapse = span.until.and_then(|until| now.checked_add(time_left(until, wall)));
        let recheck = recheck.into_iter().chain(lapse).min();
        match result {
            Ok(version) => self.accept(version, recheck),
            Err(observation) => Verdict { observation, recheck, span: Some(span) },
        }
    }

    /// Accepts the files that the last verdict held.
    pub fn end_holds(&mut self) {
        #[cfg(feature = "tls")]
        self.replacements.accept();
    }

    fn accept(&mut self, version: Version, recheck: Option<Instant>) -> Verdict {
        // Compute the digest now, so that the first caller's thread does not have to.
        version.digest();
        let is_sound = version.flaw.is_none();
        #[cfg(feature = "tls")]
        if is_sound {
            self.replacements.forget_accepted();
        }
        (self.last_good, self.source) = (Arc::new(version), Source::Judged);
        Verdict {
            observation: Observation::Valid(self.last_good.clone()),
            recheck: recheck.filter(|_| !is_sound),
            span: is_sound.then(Span::default),
        }
    }
}

impl Verdict {
    /// Whether the same files would be judged the same at this time.
    pub fn is_current(&self, now: Instant, wall: SystemTime) -> bool {
        self.span.is_some_and(|span| span.contains(wall)) && self.recheck.is_none_or(|it| now < it)
    }
}

/// Where the last good version came from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    None,
    /// From `Spec::previous`. It has not passed the checks of this set.
    Given,
    Judged,
}

/// When to check a not-ready set again. At most a second away, since the wall clock can jump.
#[cfg(feature = "tls")]
fn end_of_wait(flaw: &Observation, now: Instant, wall: SystemTime) -> Option<Instant> {
    let Observation::NotReady { until: Some(until), .. } = flaw else { return None };
    Some(now + time_left(*until, wall).min(Duration::from_secs(1)))
}

fn time_left(until: SystemTime, wall: SystemTime) -> Duration {
    until.duration_since(wall).unwrap_or_default().max(Duration::from_millis(10))
}

#[cfg(all(test, feature = "tls"))]
mod tests {
    use afresh_testkit::pki::{Ca, params};

    use super::*;
    use crate::snapshot::{NoWatches, Request, Scanner};
    use crate::spec::{Input, Role};

    #[test]
    fn a_jump_of_the_wall_clock_neither_strands_a_certificate_nor_takes_it_back() {
        let mut params = params("localhost", &[]);
        params.not_before = rcgen::date_time_ymd(2100, 1, 1);
        let pair = Ca::new("test").issue_with(params);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, pair.cert + &pair.key).unwrap();
        let mut scanner = Scanner::new(Spec::new(vec![Input::new(file.path(), Role::Cert)]));
        scanner.scan(&Request::default(), &mut NoWatches).unwrap();

        let (mut judge, now, early) = (Judge::after(None), Instant::now(), SystemTime::UNIX_EPOCH);
        let mut at = |wall| judge.judge(&scanner.spec, scanner.snapshot(), now, wall);
        let held = at(early);
        let Observation::NotReady { until: Some(until), .. } = held.observation else { panic!() };
        assert_eq!(held.recheck, Some(now + Duration::from_secs(1)));
        assert!(matches!(at(until).observation, Observation::Valid(_)));
        assert!(matches!(at(early).observation, Observation::Valid(_)));
    }
}
