//! What `afresh node` keeps about each service, beside the records of its rules.
//!
//! ```text
//! pause                        while it exists, nothing is restarted or restored
//! node/turn.lock               held while any service of the node is disturbed
//! node/reading                 empty; open while `--dry-run` or `--once` reads the files
//! node/NAMESPACE_POD/          or node/UNIT/
//!     queue.lock               held while this pod waits for its turn, and has it
//!     good.json                configs with which the pod last worked
//!     rollbacks.json           what was rejected, and the rollback in progress
//!     rejected/TIME/PATH       the rejected configs, as they were
//!     rejected/TIME/pod.log    the end of the log of the last process that had them
//! ```
//!
//! The agent and `--once` share all of it, so nothing here is cached.

mod good_copies;
mod records;
mod rollbacks;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use afresh_engine::state_file;
pub use records::{GoodCopies, Rollback, Rollbacks};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Args;
use super::discovery::{Owner, Plan};
use super::host::replace;

/// A service's files, and its part of the state directory. Its methods block, so use `Service::on_disk`.
#[derive(Clone)]
pub struct ServiceFiles {
    pub plan: Arc<Plan>,
    state_dir: PathBuf,
    is_dry_run: bool,
}

/// One JSON file of a pod's directory.
trait StateFile: Serialize + DeserializeOwned + Default {
    const FILE: &str;
}

impl ServiceFiles {
    pub fn new(plan: Plan, args: &Args) -> Self {
        Self { plan: plan.into(), state_dir: args.state_dir(), is_dry_run: args.reporting.dry_run }
    }

    /// If the pause file exists, the reason to report.
    pub fn pause(&self) -> Option<String> {
        let path = self.state_dir.join("pause");
        path.symlink_metadata().is_ok().then(|| format!("paused by {}", path.display()))
    }

    /// Removes the temporary file of an interrupted manifest edit.
    pub fn remove_leftover(&self) {
        self.plan.owner.manifest().into_iter().for_each(|it| replace::remove_leftover(&it.path));
    }

    pub fn turn_lock(&self) -> PathBuf {
        turn_lock(&self.state_dir)
    }

    pub fn queue_lock(&self) -> PathBuf {
        self.path("queue.lock")
    }

    pub fn rejected(&self, rollback: &Rollback) -> PathBuf {
        self.path("rejected").join(&rollback.id)
    }

    fn load<R: StateFile>(&self) -> R {
        let path = self.path(R::FILE);
        if self.is_dry_run {
            state_file::peek(&path).ok().flatten()
        } else {
            state_file::load(&path)
        }
        .unwrap_or_default()
    }

    fn save<R: StateFile>(&self, record: &R) -> Result<(), String> {
        let path = self.path(R::FILE);
        state_file::save(&path, record).map_err(|error| cannot_write(&path, &error))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.state_dir.join(match &self.plan.owner {
            Owner::Pod(manifest) => format!("node/{}_{}/{name}", manifest.namespace, manifest.name),
            Owner::Unit(unit) => format!("node/{}/{name}", unit.name),
        })
    }
}

pub fn turn_lock(state_dir: &Path) -> PathBuf {
    state_dir.join("node/turn.lock")
}

/// The agent cannot tell who opens a file. Another afresh keeps this marker open while it reads, so
/// that the agent ignores those reads.
pub fn reading_marker(state_dir: &Path) -> PathBuf {
    state_dir.join("node/reading")
}

pub fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}; run as root, or choose another --state-dir", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_of_format_1_open_whole() {
        fn check<R: StateFile>() {
            let service = "../afresh-cli/tests/released/state-1/node/kube-system_kube-apiserver";
            let released = Path::new(env!("CARGO_MANIFEST_DIR")).join(service).join(R::FILE);
            let copy = tempfile::tempdir().unwrap();
            let copy = copy.path().join(R::FILE);
            state_file::save(&copy, state_file::peek::<R>(&released).unwrap().unwrap()).unwrap();
            let [released, copy] = [released, copy].map(|path| {
                serde_json::from_slice::<serde_json::Value>(&std::fs::read(path).unwrap()).unwrap()
            });
            assert_eq!(copy, released);
        }
        check::<GoodCopies>();
        check::<Rollbacks>();
    }
}
