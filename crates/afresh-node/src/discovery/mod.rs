//! Discovery: from the manifests and the units of a node to the files that each service reads.

mod command;
pub mod endpoints;
mod files;
mod flags;
mod manifest;
mod plan;
mod program;
mod references;
mod settings;
mod unit;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use files::{File, Group};
pub use flags::Flags;
pub use manifest::Manifest;
pub use plan::{Owner, Plan};
pub use program::Program;
pub use unit::Unit;

use super::contents::read_file;
use super::host::{address, processes, systemd};
use super::knowledge::{Component, UnitKind};

/// What a node runs at one moment.
#[derive(Default)]
pub struct Discovery {
    pub plans: Vec<Plan>,
    /// Warnings about files that belong to no managed pod.
    pub warnings: Vec<String>,
    /// Errors about unreadable control-plane manifests. The kubelet removes such a pod.
    pub errors: Vec<String>,
    /// The kubelet has its manifests in another directory.
    pub is_staging: bool,
}

/// `previous` supplies the files that a config named, for as long as that config is broken.
pub fn discover(directory: &Path, previous: &[Plan]) -> io::Result<Discovery> {
    let mut discovery = Discovery::default();
    discovery.add_units(directory, previous);
    match manifest_paths(directory) {
        // A host that runs etcd alone has no such directory.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !discovery.plans.is_empty() => {}
        paths => discovery.add_pods(paths?, previous),
    }
    Ok(discovery)
}

/// Discovers one service again from its current files, without using earlier results.
pub fn rediscover(directory: &Path, known: &Plan) -> Option<Plan> {
    if let Some(mut unit) = known.owner.unit().cloned() {
        unit.refresh();
        return Some(Plan::new(Owner::Unit(unit), &[], Vec::new()));
    }
    let mut discovery = Discovery::default();
    discovery.add_pods(manifest_paths(directory).ok()?, &[]);
    discovery.plans.into_iter().find(|plan| plan.title() == known.title())
}

impl Discovery {
    /// A known pod keeps its plan, so that its rule remains and reports the pod's absence.
    fn note_broken(&mut self, path: &Path, cause: &str, previous: &[Plan]) {
        let known =
            previous.iter().find(|plan| plan.owner.manifest().is_some_and(|it| it.path == path));
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        if known.is_none() && stem.parse::<Component>().is_err() {
            return self.warnings.push(format!("a manifest is skipped: {cause}"));
        }
        let error = format!("{cause} (the kubelet cannot run its pod)");
        self.plans.extend(known.map(|plan| Plan { warnings: vec![error.clone()], ..plan.clone() }));
        self.errors.push(error);
    }

    fn add_pods(&mut self, paths: Vec<PathBuf>, previous: &[Plan]) {
        let mut by_title: BTreeMap<String, Vec<Manifest>> = BTreeMap::new();
        for path in paths {
            let in_file = |cause| format!("{}: {cause}", path.display());
            match read_file(&path).and_then(|it| Manifest::parse(&path, &it).map_err(in_file)) {
                Ok(manifest) => by_title.entry(manifest.title()).or_default().push(manifest),
                Err(cause) => self.note_broken(&path, &cause, previous),
            }
        }
        let node_address = address::of_node();
        for (title, mut manifests) in by_title {
            // If several files define the same pod, the kubelet's periodic listing uses the last by
            // name.
            let Some(mut manifest) = manifests.pop() else { continue };
            let warnings = Vec::from_iter(manifests.iter().map(|it| shadow_warning(&manifest, it)));
            manifest.program.node_address = node_address;
            match is_managed(&manifest) {
                Ok(true) => {
                    self.plans.retain(|plan| plan.title() != title);
                    self.plans.push(Plan::new(Owner::Pod(manifest), previous, warnings));
                }
                Ok(false) => self.warnings.extend(warnings),
                Err(cause) => self.warnings.push(format!("{title} is left alone: {cause}")),
            }
        }
    }

    /// Follows units only if `directory` is the kubelet's own, and not a staged copy or a selection
    /// of manifests.
    fn add_units(&mut self, directory: &Path, previous: &[Plan]) {
        let units = unit::find(&Vec::from_iter(previous.iter().filter_map(|it| it.owner.unit())));
        let plan = |unit| Plan::new(Owner::Unit(unit), previous, Vec::new());
        let plans = Vec::from_iter(units.into_iter().map(plan));
        let named = plans.iter().find_map(|plan| plan.program().file_of("pod-manifest-path"));
        let usual = || manifest_paths(USUAL_MANIFESTS.as_ref()).is_ok_and(|it| !it.is_empty());
        let is_known = named.is_some() || usual();
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let is_own = real(&named.unwrap_or_else(|| USUAL_MANIFESTS.into())) == real(directory);
        self.is_staging = is_known && !is_own;
        if is_own && !is_in_pod() {
            let has_kubelet =
                plans.iter().any(|it| it.program().component == Some(Component::Kubelet));
            if !has_kubelet && systemd::is_booted() && processes::kubelet_runs() {
                self.warnings.push(KUBELET_IN_NO_UNIT.to_owned());
            }
            self.plans = plans;
        } else if is_own {
            let units = plans.iter().filter_map(|plan| plan.owner.unit());
            self.warnings.extend(units.filter(|unit| unit.kind == UnitKind::Etcd).map(|unit| {
                format!(
                    "{} is left alone: from a pod, afresh cannot reach systemd; run it on the host",
                    unit.name
                )
            }));
        }
    }
}

pub fn is_in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

/// The kubelet loads every regular file without a leading dot, whatever its extension.
fn manifest_paths(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn is_managed(manifest: &Manifest) -> Result<bool, String> {
    let wanted = match manifest.annotations.get(ENABLED).map(String::as_str) {
        Some("true") => true,
        Some("false") => false,
        Some(_) => bail!("its annotation {ENABLED} must be \"true\" or \"false\", in quotes"),
        None if manifest.program.component.is_some() => true,
        None if manifest.annotations.contains_key(files::ADDED) => true,
        None if manifest.name.parse::<Component>().is_ok() => {
            bail!("its command does not seem to run {}; check its spelling", manifest.name)
        }
        None => false,
    };
    if wanted && !manifest.restarts_always {
        bail!("the kubelet might not start it again; set restartPolicy to Always");
    }
    Ok(wanted)
}

fn shadow_warning(winner: &Manifest, other: &Manifest) -> String {
    format!(
        "{} shadows {}: the kubelet loads both as the pod {}, whatever their extensions; move the copy out of the directory",
        winner.path.display(),
        other.path.display(),
        winner.name,
    )
}

pub const USUAL_MANIFESTS: &str = "/etc/kubernetes/manifests";
const KUBELET_IN_NO_UNIT: &str = "the kubelet's own files are not followed, since it is not in the \
    cgroup of kubelet.service; if kubeletCgroups has moved it, unset that";
const ENABLED: &str = "afresh/enabled";
