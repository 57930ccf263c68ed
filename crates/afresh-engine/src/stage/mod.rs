//! `--stage`: the directory that the target reads, and that only afresh writes. The rule says what
//! it is to hold.

mod access;
mod claim;
mod directory;
mod links;
mod names;
mod record;
mod revision;
mod validation;

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use afresh_core::{Digest, Input, Observation, Problem, Role, Spec, Version};
use afresh_rules::{Kept, Layout, Revision};
use directory::{Contents, Directory};
pub use links::Link;
use names::Names;
use rustix::fs::Access;
use validation::Method;

use crate::blocking;
use crate::deadline::within;
use crate::failure::Failure;
use crate::paths::{is_watched, resolve};
use crate::process::shortage;

pub struct Stage {
    /// As the user named it.
    pub path: PathBuf,
    root: PathBuf,
    spec: Spec,
    names: Names,
    links: Vec<Link>,
    directory: OnceCell<Arc<Mutex<Directory>>>,
    /// The layout found on opening, and the time of its last switch, until the rule takes them.
    opened: RefCell<Option<(Layout, SystemTime)>>,
    /// The contents of the revisions that it holds, or has been asked to.
    versions: RefCell<Vec<Arc<Version>>>,
    method: Cell<Method>,
}

impl Stage {
    pub fn new(path: &Path, spec: &Spec, links: &[Link]) -> Self {
        Self {
            path: path.to_owned(),
            root: path::absolute(path).unwrap_or_else(|_| path.to_owned()),
            spec: spec.clone(),
            names: Names::of(spec),
            links: links.to_vec(),
            directory: OnceCell::new(),
            opened: RefCell::default(),
            versions: RefCell::default(),
            // No mount namespace would show the entries that a candidate adds to a linked directory.
            method: Cell::new(if links.is_empty() { Method::Mounts } else { Method::Exposure }),
        }
    }

    /// Checks that the paths on the command line do not overlap or clash. Writes nothing.
    pub async fn check_paths(&self) -> Result<(), Failure> {
        let (root, spec, names) = (self.root.clone(), self.spec.clone(), self.names.clone());
        let links = self.links.clone();
        let mistake = blocking::run_with_timeout(move || {
            let real = resolve(&root);
            for Link { directory, .. } in &links {
                let linked = resolve(directory);
                if linked.starts_with(&real) || spec.inputs.iter().any(|it| is_watched(&linked, it))
                {
                    let directory = directory.display();
                    return Some(format!(
                        "the linked {directory} is inside it or its source; give another directory"
                    ));
                }
            }
            for input @ Input { path, .. } in &spec.inputs {
                if resolve(path).starts_with(&real) {
                    let path = path.display();
                    return Some(format!(
                        "the watched {path} is inside it; name the source, not its copy"
                    ));
                } else if is_watched(&real, input) {
                    let path = path.display();
                    return Some(format!("it is inside the watched {path}; move it out"));
                }
            }
            // Look for clashing names, whatever the files hold.
            let opaque = |it: &Input| Input { optional: true, role: Role::Opaque, ..it.clone() };
            let inputs = Vec::from_iter(spec.inputs.iter().map(opaque));
            match (inputs.len() > 1).then(|| afresh_core::read_once(&Spec::new(inputs)))? {
                Observation::Valid(version) => names.tree(&version).err().map(|it| it.to_string()),
                _ => None,
            }
        });
        let usage = |text| Failure::usage(format!("--stage {}: {text}", self.path.display()));
        mistake.await.flatten().map(usage).map_or(Ok(()), Err)
    }

    /// Why the stage could not be opened. Writes nothing, and ignores the lock of a running afresh.
    pub async fn preflight(&self) -> Option<Failure> {
        let root = self.root.clone();
        let result = blocking::run_with_timeout(move || {
            claim::check(&root)?;
            let existing =
                root.ancestors().find(|path| path.exists()).ok_or(ErrorKind::NotFound)?;
            io::Result::Ok(rustix::fs::access(existing, Access::WRITE_OK)?)
        });
        result.await?.err().map(|error| self.failure(&error))
    }

    pub async fn open(&self) -> Result<(), Failure> {
        let (root, spec, links) = (self.root.clone(), self.spec.clone(), self.links.clone());
        let opened =
            within(OPEN_TIMEOUT, blocking::run(|| Directory::open(root, spec, links))).await;
        let opened = opened.unwrap_or(Err(ErrorKind::TimedOut.into()));
        let (directory, Contents { kept, rejected, .. }, moved) =
            opened.map_err(|it| self.failure(&it))?;
        let directory = self.directory.get_or_init(|| Arc::new(Mutex::new(directory)));
        if !self.links.is_empty() {
            tokio::task::spawn_local(mirror_source(Arc::downgrade(directory)));
        }
        self.versions.replace(kept.iter().map(|(version, _)| version.clone()).collect());
        let kept = kept.into_iter().map(|(version, confidence)| Kept {
            revision: Revision::of(&version, None).into(),
            confidence,
        });
        self.opened
            .replace(Some((Layout { kept: kept.collect(), candidate: None, rejected }, moved)));
        Ok(())
    }

    pub fn take_opened(&self) -> Option<(Layout, SystemTime)> {
        self.opened.take()
    }

    /// Where the rule keeps its record if there is no `--state-dir`.
    pub fn state_dir(&self) -> PathBuf {
        self.root.join(claim::OWN)
    }

    /// Why a version that is valid cannot be staged.
    pub fn clash(&self, version: &Version) -> Option<Problem> {
        let clash = (self.spec.inputs.len() > 1).then(|| self.names.tree(version).err());
        clash.flatten().or_else(|| self.emptied(version))
    }

    /// A linked directory may start empty, like an optional volume, but must not become empty
    /// later.
    fn emptied(&self, version: &Version) -> Option<Problem> {
        let fills = |version: &Version, link: &Link| {
            version
                .files()
                .flat_map(|file| self.names.all(file.path()))
                .any(|name| name.starts_with(&link.name))
        };
        let was_filled = |link: &Link| self.versions.borrow().iter().any(|kept| fills(kept, link));
        let link = self.links.iter().find(|link| !fills(version, link) && was_filled(link))?;
        let source = self.spec.inputs.first()?.path.join(&link.name);
        Some(Problem::new(source, "has no files any more; restore them"))
    }

    pub fn version(&self, digest: Digest) -> Option<Arc<Version>> {
        self.versions.borrow().iter().find(|version| version.digest() == digest).cloned()
    }

    /// Where the target finds these files of the source.
    pub fn paths(&self, sources: &[PathBuf]) -> Vec<PathBuf> {
        self.below(&self.path, sources)
    }

    /// Makes the stage match `layout`. A new candidate comes from `newest`, the source's last valid
    /// version.
    pub async fn apply(&self, layout: Layout, newest: Option<Arc<Version>>) -> Result<(), Failure> {
        let version = |revision: &Revision| {
            let newest = newest.clone().filter(|it| it.digest() == revision.digest);
            newest.or_else(|| self.version(revision.digest))
        };
        let kept =
            layout.kept.iter().filter_map(|it| Some((version(&it.revision)?, it.confidence)));
        let (kept, candidate) =
            (Vec::from_iter(kept), layout.candidate.and_then(|it| version(&it)));
        let wanted = Vec::from_iter(kept.iter().map(|(it, _)| it).chain(&candidate).cloned());
        // Until the change is done, the rule may ask for both the old and the new versions.
        self.versions.replace_with(|old| {
            let is_other = |it: &Arc<Version>| wanted.iter().all(|new| new.digest() != it.digest());
            let earlier = old.drain(..).filter(is_other).take(MOST_REVISIONS);
            Vec::from_iter(earlier.chain(wanted.iter().cloned()))
        });
        let contents = Contents { kept, candidate, rejected: layout.rejected };
        self.with(move |directory| directory.apply(&contents)).await?;
        self.versions.replace(wanted);
        Ok(())
    }

    fn below(&self, directory: &Path, sources: &[PathBuf]) -> Vec<PathBuf> {
        sources
            .iter()
            .flat_map(|path| self.names.all(path))
            .map(|name| directory.join(name))
            .collect()
    }

    /// Works on the directory, on another thread.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Directory) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let directory = self.directory.get().cloned();
        let result = blocking::run(move || {
            work(
                &mut directory
                    .ok_or(ErrorKind::NotFound)?
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner),
            )
        });
        result.await.map_err(|error| shortage::of(&error).unwrap_or_else(|| self.failure(&error)))
    }

    fn failure(&self, error: &io::Error) -> Failure {
        let remedy = match error.kind() {
            ErrorKind::InvalidInput => "",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; make room for three revisions",
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                "; give a directory that afresh may write to"
            }
            ErrorKind::TimedOut => "; look for a hung disk or network mount",
            _ => "; mend that, or give another directory",
        };
        failure!("--stage {}: {error}{remedy}", self.path.display())
    }
}

/// Until something is staged, linked directories show the source, whose names may change.
async fn mirror_source(directory: Weak<Mutex<Directory>>) {
    loop {
        tokio::time::sleep(MIRROR_PERIOD).await;
        let Some(directory) = directory.upgrade() else { return };
        let update = move || {
            let mut directory = directory.lock().unwrap_or_else(PoisonError::into_inner);
            // This worked when the stage was opened, and is retried in the next round.
            let _ = directory.update_linked();
            directory.is_empty()
        };
        if !blocking::run(update).await {
            return;
        }
    }
}

const MIRROR_PERIOD: Duration = Duration::from_millis(500);
const OPEN_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_REVISIONS: usize = 3;
