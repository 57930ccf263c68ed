//! Discovery: from a directory of manifests to the files that each pod reads.

pub mod endpoints;
mod files;
mod flags;
mod manifest;
mod references;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use files::{File, Group};
pub use manifest::Manifest;

use super::contents::read_file;
use super::knowledge::Component;

/// What a directory of manifests holds at one moment.
#[derive(Default)]
pub struct Discovery {
    pub plans: Vec<Plan>,
    /// About files that belong to no managed pod.
    pub warnings: Vec<String>,
    /// About manifests of the control plane that cannot be read. The kubelet removes such a pod.
    pub errors: Vec<String>,
}

impl Discovery {
    /// A pod keeps its plan, so that a rule is left to report its absence.
    fn note_broken(&mut self, path: &Path, cause: &str, previous: &[Plan]) {
        let known = previous.iter().find(|plan| plan.manifest.path == path);
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        if known.is_none() && stem.parse::<Component>().is_err() {
            return self.warnings.push(format!("a manifest is skipped: {cause}"));
        }
        let error = format!("{cause} (the kubelet cannot run its pod)");
        self.plans.extend(known.map(|plan| Plan { warnings: vec![error.clone()], ..plan.clone() }));
        self.errors.push(error);
    }
}

/// One static pod that afresh looks after.
#[derive(Clone, PartialEq)]
pub struct Plan {
    pub manifest: Manifest,
    pub groups: Vec<Group>,
    /// Another file defines a pod of the same name.
    pub shadowed: bool,
    /// Paths in the container that a config names, and that no volume is known to provide.
    pub unmounted: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

/// `previous` supplies the files that a config named, for as long as that config is broken.
pub fn discover(directory: &Path, previous: &[Plan]) -> io::Result<Discovery> {
    let mut discovery = Discovery::default();
    let mut by_title: BTreeMap<String, Vec<Manifest>> = BTreeMap::new();
    for path in manifest_paths(directory)? {
        let parse = |bytes: Vec<u8>| {
            Manifest::parse(&path, &bytes).map_err(|cause| format!("{}: {cause}", path.display()))
        };
        match read_file(&path).and_then(parse) {
            Ok(manifest) => by_title.entry(manifest.title()).or_default().push(manifest),
            Err(cause) => discovery.note_broken(&path, &cause, previous),
        }
    }
    for (title, mut manifests) in by_title {
        // Of several, the kubelet's periodic listing leaves the last by name in force.
        let Some(mut manifest) = manifests.pop() else { continue };
        let mut warnings = Vec::from_iter(manifests.iter().map(|it| shadow_warning(&manifest, it)));
        match is_managed(&manifest) {
            Ok(true) => {
                let previous = previous.iter().find(|plan| plan.manifest.title() == title);
                let known = previous.map(|plan| (&plan.manifest, plan.groups.as_slice()));
                let shadowed = !warnings.is_empty();
                let (groups, unmounted) = files::find(&mut manifest, known, &mut warnings);
                discovery.plans.retain(|plan| plan.manifest.title() != title);
                discovery.plans.push(Plan { manifest, groups, shadowed, unmounted, warnings });
            }
            Ok(false) => discovery.warnings.extend(warnings),
            Err(cause) => discovery.warnings.push(format!("{title} is left alone: {cause}")),
        }
    }
    Ok(discovery)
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
        None => manifest.component.is_some() || manifest.annotations.contains_key(files::ADDED),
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

const ENABLED: &str = "afresh/enabled";
