//! What has to hold on the node before a service is restarted.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use afresh_core::{Digest, Observation, Root};
use afresh_engine::permit::Need;
use afresh_engine::process::Instance;
use afresh_rules::{Wait, WaitEnd};

use super::{etcd_data, quorum, stop};
use crate::contents::{self, read_file};
use crate::discovery::{self, Group, Manifest, Plan};
use crate::host::{annotate, processes};
use crate::knowledge::Component;
use crate::service::Service;
use crate::state::ServiceFiles;
use crate::validate;

pub async fn check(service: &Service, need: Need) -> Result<(), Wait> {
    service
        .on_disk(ServiceFiles::pause)
        .await
        .map_or(Ok(()), |reason| Err(wait_for_operator(reason)))?;
    if service.plan().owner.manifest().is_some() && !processes::kubelet_runs() {
        return Err(temporary_wait(
            "waiting for the kubelet, without which the pod would not come back",
        ));
    }
    let process = service.process();
    let pid = process.as_ref().map(Instance::pid);
    let (mark, own_edit) = (process.as_ref().map(stop::mark_of), service.activity.own_edit.get());
    let last_start = process.as_ref().map(Instance::started_at).or(service.last_failed_start.get());
    let manifests = service.node.args.manifests.clone();
    let check = move |ServiceFiles { plan, .. }: &ServiceFiles| {
        if let Some(manifest) = plan.owner.manifest()
            && (mark.is_none() || manifest.annotations.get(annotate::KEY) != mark.as_ref())
        {
            wait_for_foreign_edit(manifest, own_edit, last_start)?;
        }
        check_files(&manifests, plan, pid)
    };
    service.on_disk(check).await?;
    let answers = service.check_health(None).await.is_ok();
    match &process {
        None if answers => Err(temporary_wait(format!(
            "{} answers, but its process is not to be found; afresh needs the host's PID namespace",
            service.title
        ))),
        Some(process) if need == Need::Disrupt || answers => {
            check_disruption(service, process).await
        }
        _ => Ok(()),
    }
}

/// Waits if someone else has just replaced the manifest, since the kubelet is about to start a new
/// process anyway.
fn wait_for_foreign_edit(
    manifest: &Manifest,
    own_edit: Option<Digest>,
    last_start: Option<SystemTime>,
) -> Result<(), Wait> {
    let Ok(metadata) = fs::metadata(&manifest.path) else { return Ok(()) };
    let ctime = Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32);
    let changed = SystemTime::UNIX_EPOCH + ctime;
    let age = changed.elapsed().unwrap_or(Duration::MAX);
    let left = (manifest.grace + REPLACEMENT).saturating_sub(age);
    let is_ours = read_file(&manifest.path).is_ok_and(|bytes| own_edit == Some(Digest::of(&bytes)));
    if left.is_zero() || is_ours || last_start > Some(changed) {
        return Ok(());
    }
    let reason =
        format!("waiting for the kubelet to act on a change to {}", manifest.path.display());
    Err(Wait { reason, end: WaitEnd::ByItself(Some(Instant::now() + left)) })
}

/// Rediscovers and checks the files: the rule may not have seen a new manifest yet, or a file that
/// a config has just begun to name.
fn check_files(manifests: &Path, known: &Plan, pid: Option<u32>) -> Result<(), Wait> {
    let plan = discovery::rediscover(manifests, known);
    let plan =
        plan.ok_or_else(|| temporary_wait(format!("{} has no usable manifest", known.title())))?;
    let check =
        |group: &Group| validate::check_group(group, &*group.read()?, plan.program()).map(drop);
    plan.groups.iter().try_for_each(check).map_err(wait_for_operator)?;
    pid.map_or(Ok(()), |pid| etcd_data::check(&plan, pid)).map_err(wait_for_operator)
}

async fn check_disruption(service: &Service, process: &Instance) -> Result<(), Wait> {
    let is_down = |other: &Service| other.rule().is_some_and(|rule| rule.activity().is_down);
    let mut others = service.node.services().into_iter().filter(|it| it.title != service.title);
    if let Some(Service { title, .. }) =
        others.find(|it| is_down(it) && !it.depends_on(service)).as_deref()
    {
        return Err(wait_for_operator(format!(
            "waiting for {title} to recover from its failed restart"
        )));
    }
    let pid = process.pid();
    if let Some(path) =
        service.on_disk(move |it| first_missing(&it.plan.unmounted, pid).cloned()).await
    {
        return Err(wait_for_operator(missing_file_message(&service.title, &path)));
    }
    match service.component() {
        Some(Component::Etcd) => {
            quorum::survives(service.plan().running()).await.map_err(temporary_wait)
        }
        _ => Ok(()),
    }
}

/// The first of `paths` that the process cannot see. Its replacement would have the same image and
/// volumes.
pub fn first_missing(paths: &[PathBuf], pid: u32) -> Option<&PathBuf> {
    let root = Root::open(format!("/proc/{pid}/root")).ok()?;
    let is_missing = |path: &&PathBuf| {
        let spec = contents::spec_in(root.clone(), path);
        matches!(afresh_core::read_once(&spec), Observation::Invalid(it) if it.is_missing())
    };
    paths.iter().find(is_missing)
}

pub fn missing_file_message(title: &str, path: &Path) -> String {
    let path = path.display();
    format!(
        "{title} would need {path}, which its container does not have; mount it, or list it in afresh/exclude"
    )
}

fn temporary_wait(reason: impl Into<String>) -> Wait {
    Wait { reason: reason.into(), end: WaitEnd::ByItself(None) }
}

fn wait_for_operator(reason: String) -> Wait {
    Wait { reason, end: WaitEnd::ByOperator }
}

/// What the kubelet needs, beyond the pod's grace period, to replace a pod.
const REPLACEMENT: Duration = Duration::from_secs(30);
