//! Lets a validator that reads the stage's usual paths judge the candidate.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use afresh_core::Digest;

use super::{Stage, claim, directory};
use crate::failure::Failure;
use crate::paths::resolve;
use crate::process::{Instance, View, mountinfo};
use crate::reload::{Candidate, Change, Step};

/// How the validator gets to see the candidate. The first method that works is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// A mount namespace, in which the stage has the candidate in place.
    Mounts,
    /// A mount namespace inside a user namespace, which needs no privilege. That removes any
    /// privilege that the validator has, as by sudo, and the validator has not passed there yet.
    UntriedUser,
    User,
    /// The candidate is in place for everyone while the validator runs.
    Exposure,
}

impl Stage {
    /// Validates `change.version` while `present` is in place. Also returns whether the candidate
    /// was temporarily put in place.
    pub async fn validate(
        &self,
        validator: &dyn Step,
        change: &Change,
        present: Option<Digest>,
    ) -> (Result<(), Failure>, bool) {
        let candidate = change.version.digest();
        let run = async |revision, method| self.run(validator, change, revision, method).await;
        loop {
            let method = self.method.get();
            let result = run(candidate, method).await;
            if is_refusal(&result)
                && validator.runs_in_other_container()
                && let Some(present) = present
                && is_refusal(&run(present, method).await)
            {
                return (validator.without_check(), method == Method::Exposure);
            }
            let is_unavailable = result.as_ref().is_err_and(Failure::is_unsupported);
            let next = match (method, &result, present) {
                (Method::Mounts, ..) if is_unavailable => Method::UntriedUser,
                _ if is_unavailable => Method::Exposure,
                (Method::UntriedUser, Ok(()), _) => Method::User,
                (Method::UntriedUser, Err(_), Some(present)) => {
                    if run(present, method).await.is_ok() {
                        Method::User
                    } else if run(present, Method::Exposure).await.is_ok() {
                        Method::Exposure
                    } else {
                        method
                    }
                }
                // The stage is empty, so exposing the candidate displaces nothing.
                (Method::UntriedUser, Err(_), None) => {
                    let result = run(candidate, Method::Exposure).await;
                    self.method.set(if result.is_ok() { Method::Exposure } else { method });
                    return (result, true);
                }
                _ => method,
            };
            self.method.set(next);
            let is_exposed = next == Method::Exposure && !validator.reads_candidate_variable();
            if next == method || next == Method::User {
                return (result, is_exposed);
            } else if is_exposed {
                tracing::info!(
                    "--validate cannot run in a mount namespace here, so new files are in {} while \
                     it runs; to avoid that, have it read $AFRESH_CANDIDATE",
                    self.path.display()
                );
            }
        }
    }

    async fn run(
        &self,
        validator: &dyn Step,
        change: &Change,
        revision: Digest,
        method: Method,
    ) -> Result<(), Failure> {
        let is_exposed = method == Method::Exposure && !validator.reads_candidate_variable();
        let (root, pid) = (self.root.clone(), change.process.as_ref().map(Instance::pid));
        let prepare = move |stage: &mut directory::Directory| {
            if is_exposed {
                stage.expose(Some(revision))?;
            }
            let view = (method != Method::Exposure).then(|| stage.view(revision)).transpose()?;
            Ok((stage.path_of(revision)?, view, places(&root, pid)))
        };
        let exposure = is_exposed.then(|| Exposure(self));
        let (directory, view, (places, aliases)) = self.with(prepare).await?;
        let view = view.map(|view| {
            let mut binds = vec![(self.state_dir(), view.join(claim::OWN))];
            // The stage comes last, since the view is in it.
            let places = aliases.into_iter().chain([self.root.clone()]);
            binds.extend(places.map(|place| (view.clone(), place)));
            View { binds, needs_user_namespace: method != Method::Mounts }
        });
        let paths = self.below(&directory, &change.paths);
        let candidate = Some(Candidate { directory, view, stage: self.root.clone(), places });
        let result = validator.perform(&Change { paths, candidate, ..change.clone() }).await;
        self.with(move |stage| if is_exposed { stage.expose(None) } else { stage.remove_view() })
            .await?;
        std::mem::forget(exposure);
        result
    }
}

fn is_refusal(result: &Result<(), Failure>) -> bool {
    result.as_ref().is_err_and(|failure| !failure.is_not_run())
}

/// Takes the candidate out again if afresh ends, or fails, while the validator runs.
struct Exposure<'a>(&'a Stage);

impl Drop for Exposure<'_> {
    fn drop(&mut self) {
        // A hung call may hold the lock, so do not wait for it.
        if let Some(Ok(mut directory)) = self.0.directory.get().map(|it| it.try_lock()) {
            let _ = directory.expose(None);
        }
    }
}

/// The paths at which the target sees the stage, as through systemd's `BindReadOnlyPaths=`. Also
/// returns those of them that are other directories in our own namespace.
fn places(stage: &Path, pid: Option<u32>) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let (stage, root) = (resolve(stage), pid.map(|pid| format!("/proc/{pid}/root")));
    let is_stage = |point: &PathBuf| {
        let mut place = OsString::from(root.as_deref().unwrap_or_default());
        place.push(point);
        identity(place.as_ref()) == identity(&stage)
    };
    // Filter by name before any `stat`, since an unrelated mount may hang.
    let same_name =
        mountinfo::read(pid).into_iter().filter(|it| it.source.file_name() == stage.file_name());
    let others = same_name.map(|mount| mount.point).filter(|point| *point != stage);
    let places = Vec::from_iter(others.chain([stage.clone()]).filter(is_stage));
    let aliases = places.iter().filter(|place| !stage.starts_with(place) && place.is_dir());
    let aliases = aliases.cloned().collect();
    (places, aliases)
}
