//! Turns snapshots into observations. It does no I/O and reads no clock.

use std::sync::Arc;
#[cfg(feature = "tls")]
use std::time::Duration;
use std::time::{Instant, SystemTime};

use super::files::Files;
use super::generation::Version;
use super::observation::Observation;
#[cfg(feature = "tls")]
use super::{found, salvage::salvage, succession};
use crate::snapshot::{File, Snapshot};
use crate::spec::{Role, Spec};
use crate::text::about;

/// Judges the snapshots of one set, each against the last good one.
#[derive(Default)]
pub(crate) struct Judge {
    last_good: Option<Arc<Version>>,
    #[cfg(feature = "tls")]
    removal: Option<Removal>,
}

pub(crate) struct Verdict {
    pub observation: Observation,
    /// When the same files might be judged otherwise.
    pub recheck: Option<Instant>,
}

impl Judge {
    pub fn after(previous: Option<Arc<Version>>) -> Self {
        Self {
            last_good: previous,
            #[cfg(feature = "tls")]
            removal: None,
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
        #[cfg(feature = "tls")]
        let removal = self.removal.take();
        let (old, mut recheck) = (self.last_good.clone(), None);
        let mut examine = |files: Files| {
            let mut warnings = snapshot.warnings.clone();
            let mounts = files.iter().filter(|file| file.origin.is_mount_point);
            warnings.extend(mounts.map(|file| about(file.path(), SINGLE_FILE_MOUNT)));
            let mut version = Version::of(spec, files, warnings)?;
            #[cfg(feature = "tls")]
            self.check_succession(&mut version, removal.clone(), now, wall).inspect_err(
                |flaw| {
                    // The wall clock can jump, so never sleep long on its word.
                    if let Observation::NotReady { until: Some(until), .. } = flaw {
                        let left = until.duration_since(wall).unwrap_or_default();
                        let due =
                            now + left.clamp(Duration::from_millis(10), Duration::from_secs(1));
                        recheck = Some(recheck.map_or(due, |other: Instant| other.min(due)));
                    }
                },
            )?;
            #[cfg(feature = "tls")]
            version.inventory.describe(&version.files, old.as_deref());
            version.is_whole = !snapshot.is_half_linked && self.is_whole(&version);
            version.warnings.dedup();
            Ok(version)
        };
        let files = || Files(snapshot.files().cloned().collect());
        let result = match &snapshot.problem {
            Some(problem) => Err(Observation::from(problem.clone())),
            None => examine(files()),
        };
        #[cfg(feature = "tls")]
        let result = result.or_else(|flaw| {
            let flaw = flaw.with_found(found::list(old.as_deref(), &files()));
            let old = old.as_deref().filter(|_| spec.is_staged);
            let is_complete = snapshot.problem.is_none();
            old.and_then(|old| salvage(old, &files(), is_complete, &flaw, examine)).ok_or(flaw)
        });
        let observation = match result {
            Ok(version) => Observation::Valid(self.last_good.insert(Arc::new(version)).clone()),
            Err(observation) => observation,
        };
        Verdict { observation, recheck }
    }

    #[cfg(feature = "tls")]
    fn check_succession(
        &mut self,
        version: &mut Version,
        removal: Option<Removal>,
        now: Instant,
        wall: SystemTime,
    ) -> Result<(), Observation> {
        let old = self.last_good.as_deref();
        let gone = old.map(|old| succession::check_shape(old, version)).transpose()?;
        succession::check_dates(old, version, wall)?;
        let Some(gone) = gone.filter(|gone| !gone.is_empty()) else { return Ok(()) };

        let removal = removal.filter(|removal| removal.paths == gone).unwrap_or(Removal {
            paths: gone,
            ends: now + REMOVAL_WAIT,
            shown: wall + REMOVAL_WAIT,
        });
        if now >= removal.ends {
            return Ok(());
        }
        let Removal { paths, shown, .. } = self.removal.insert(removal);
        Err(Observation::not_ready(&paths[0], "was removed, and may yet come back", Some(*shown)))
    }

    fn is_whole(&self, version: &Version) -> bool {
        let has_same_files = match &self.last_good {
            Some(old) => {
                let mut changes = version.files.changes_since(&old.files);
                changes.all(|(old, new)| old.is_some() && new.is_some())
            }
            // Nothing tells whether a directory has all its files yet.
            None => version.files().all(|file| !file.origin.is_listed || file.origin.is_committed),
        };
        has_same_files
            && version.files().all(|file| file.origin.is_committed || checks_out(version, file))
    }
}

#[cfg(feature = "tls")]
fn checks_out(version: &Version, file: &File) -> bool {
    let is_material = matches!(file.material(), Some(Ok(_)));
    !version.inventory.has_doubt && (is_material || file.role() == Role::Password)
}

#[cfg(not(feature = "tls"))]
fn checks_out(_version: &Version, file: &File) -> bool {
    file.role() == Role::Password
}

/// Material that has left a directory.
#[cfg(feature = "tls")]
#[derive(Clone)]
struct Removal {
    /// Never empty.
    paths: Vec<std::path::PathBuf>,
    ends: Instant,
    shown: SystemTime,
}

#[cfg(feature = "tls")]
const REMOVAL_WAIT: Duration = Duration::from_secs(2);

const SINGLE_FILE_MOUNT: &str = "is a subPath or single-file mount, which keeps the old contents \
                                 when the file is replaced; mount its directory instead";

#[cfg(all(test, feature = "tls"))]
mod tests {
    use afresh_testkit::pki::{Ca, params};

    use super::*;
    use crate::snapshot::{Blind, Request, Scanner};
    use crate::spec::Input;

    #[test]
    fn a_jump_of_the_wall_clock_neither_strands_a_certificate_nor_takes_it_back() {
        let mut params = params("localhost", &[]);
        params.not_before = rcgen::date_time_ymd(2100, 1, 1);
        let pair = Ca::new("test").issue_with(params);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, pair.cert + &pair.key).unwrap();
        let mut scanner = Scanner::new(Spec::new(vec![Input::new(file.path(), Role::Cert)]));
        scanner.scan(&Request::default(), &mut Blind).unwrap();

        let (mut judge, now, early) = (Judge::default(), Instant::now(), SystemTime::UNIX_EPOCH);
        let mut at = |wall| judge.judge(&scanner.spec, scanner.snapshot(), now, wall);
        let held = at(early);
        let Observation::NotReady { until: Some(until), .. } = held.observation else { panic!() };
        assert_eq!(held.recheck, Some(now + Duration::from_secs(1)));
        assert!(matches!(at(until).observation, Observation::Valid(_)));
        assert!(matches!(at(early).observation, Observation::Valid(_)));
    }
}
