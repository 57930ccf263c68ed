//! Getting the kubelet to start a pod anew, with the shortest gap.
//!
//! After a signal, the kubelet restarts a container at once, but only the first time in ten
//! minutes. After that it backs off for up to five minutes. Editing the manifest creates a new pod,
//! which takes a few seconds longer but has no back-off. So afresh sends a signal if there would be
//! no back-off, and annotates the manifest otherwise.
//!
//! The new pod has to wait for the old one, and the kubelet retries it only after 10 to 15 s. A
//! second edit, made once the old pod has ended, creates a pod that starts at once.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use afresh_core::Digest;
use afresh_engine::deadline::within;
use afresh_engine::failure::Failure;
use afresh_engine::process::{Instance, Signal};
use afresh_engine::progress::Progress;
use afresh_engine::{blocking, duration};
use afresh_rules::status::Notice;
use afresh_rules::{Wait, WaitEnd};
use tokio::time::sleep;

use crate::contents::read_file;
use crate::host::kubelet::Container;
use crate::host::replace::replace_if_unchanged;
use crate::host::{annotate, processes};
use crate::knowledge::Component;
use crate::service::Service;
use crate::state::ServiceFiles;

/// Returns once `old` is gone.
pub async fn replace(
    service: &Service,
    old: &Instance,
    progress: &Progress,
) -> Result<(), Failure> {
    let was_serving = service.check_health(None).await.is_ok();
    service.activity.restarted.set(true);
    service.activity.stopping.set(true);
    let edit = match would_back_off(old).await {
        true => Edit::make(service, mark_of(old)).await,
        false => None,
    };
    let result = stop(service, old, edit.is_some(), was_serving, progress).await;
    service.activity.stopping.set(false);
    if let Some(edit) = edit.filter(|_| result.is_ok()) {
        edit.repeat(service, progress).await;
    }
    result
}

/// An edit that has made a new pod.
struct Edit {
    mark: String,
    /// Taken before the edit, so no later than the kubelet saw it.
    made: Instant,
    old_cgroup: Option<PathBuf>,
}

impl Edit {
    async fn make(service: &Service, mark: String) -> Option<Self> {
        // If the manifest has the mark already, the kubelet began earlier, and a second edit cannot
        // be timed.
        let is_new = service.plan().owner.manifest()?.annotations.get(annotate::KEY) != Some(&mark);
        let container = service.container.borrow().clone().filter(|_| is_new);
        let old_cgroup = blocking::run(|| container?.pod_cgroup()).await;
        let made = Instant::now();
        edit_manifest(service, mark.clone(), None).await.then_some(Self { mark, made, old_cgroup })
    }

    /// Makes the second edit, but only before the kubelet can have begun to start the new pod,
    /// which the edit would stop.
    async fn repeat(self, service: &Service, progress: &Progress) {
        let Some(cgroup) = self.old_cgroup else { return };
        progress.waiting("waiting for the kubelet to remove the old pod", None);
        let exists = |path: PathBuf| blocking::run(move || path.exists());
        while self.made.elapsed() < KUBELET_RETRY && exists(cgroup.clone()).await {
            sleep(Duration::from_millis(25)).await;
        }
        sleep(POD_CLEANUP).await;
        let is_paused = service.on_disk(ServiceFiles::pause).await.is_some();
        if self.made.elapsed() < KUBELET_RETRY && service.process().is_none() && !is_paused {
            edit_manifest(service, self.mark + "-2", service.activity.own_edit.get()).await;
        }
    }
}

async fn stop(
    service: &Service,
    old: &Instance,
    is_edited: bool,
    was_serving: bool,
    progress: &Progress,
) -> Result<(), Failure> {
    let pid = old.pid();
    // The kubelet sends its own TERM, and a second would cut the API server's drain short.
    let kubelet_stops_it = is_edited && {
        progress.waiting(format!("waiting for the kubelet to stop process {pid}"), None);
        kubelet_reacts(service, old, was_serving).await
    };
    if !kubelet_stops_it {
        if !processes::kubelet_runs() {
            bail!("process {pid} was left running, since no kubelet would start another");
        }
        send(old, Signal::TERM)?;
    }
    let grace = grace(service);
    let reason = format!("waiting for process {pid} to stop, until it is time for KILL");
    progress.waiting(reason, Some(Instant::now() + grace));
    if within(grace, old.exited()).await.is_none() {
        send(old, Signal::KILL)?;
    }
    within(service.node.args.start_timeout, old.exited())
        .await
        .ok_or_else(|| failure!("process {pid} survives SIGKILL; it may hang on a disk"))
}

/// Cuts short the back-off of a pod that has no process. The same `mark` does so only once.
pub async fn skip_back_off(service: &Service, mark: String, progress: &Progress) {
    wait_out_pause(service, progress).await;
    let marked =
        service.plan().owner.manifest().and_then(|it| it.annotations.get(annotate::KEY).cloned());
    if service.process().is_none()
        && marked != Some(format!("{mark}-2"))
        && let Some(edit) = Edit::make(service, mark).await
    {
        service.activity.restarted.set(true);
        edit.repeat(service, progress).await;
    }
}

/// Waits while the pause file exists. For steps that run long after the permit was granted, or
/// without it.
pub async fn wait_out_pause(service: &Service, progress: &Progress) {
    while let Some(reason) = service.on_disk(ServiceFiles::pause).await {
        progress.set(Some(Wait { reason, end: WaitEnd::ByOperator }));
        sleep(Duration::from_secs(1)).await;
    }
    progress.clear();
}

/// The annotation's value in a manifest that was edited to replace this process.
pub fn mark_of(process: &Instance) -> String {
    format!("{}-{}", process.pid(), process.id().start_ticks)
}

async fn would_back_off(process: &Instance) -> bool {
    let container = Container::of_process(process.pid());
    process.started().elapsed() < BACK_OFF_MEMORY
        && blocking::run(|| container?.restarts()).await != Some(0)
}

/// Returns whether the manifest has the mark now. With `only`, edits the manifest only if it has
/// that digest.
async fn edit_manifest(service: &Service, mark: String, only: Option<Digest>) -> bool {
    let plan = service.plan();
    // If two files define the pod, each edit would switch between them. With a fixed UID, an edit
    // does nothing.
    let Some(manifest) = plan.owner.manifest().filter(|it| !plan.shadowed && it.uid.is_empty())
    else {
        return false;
    };
    let path = manifest.path.clone();
    let edit = blocking::run(move || {
        let before = read_file(&path)?;
        if let Some(only) = only.filter(|only| *only != Digest::of(&before)) {
            return Ok(only);
        }
        let after =
            annotate::annotate(&before, &mark).ok_or("its metadata cannot be edited safely")?;
        // If someone else has just replaced it, their edit makes the new pod.
        if after != before {
            replace_if_unchanged(&path, &before, &after).map_err(|error| error.to_string())?;
        }
        Ok::<_, String>(Digest::of(&after))
    });
    let edited = edit.await.map(|edited| service.activity.own_edit.set(Some(edited)));
    if let (Err(cause), Some(rule)) = (&edited, service.rule()) {
        let path = manifest.path.display();
        let text = format!("cannot annotate {path}, so the kubelet may back off: {cause}");
        rule.reporter.notice(Notice::Warning(text));
    }
    edited.is_ok()
}

async fn kubelet_reacts(service: &Service, old: &Instance, was_serving: bool) -> bool {
    let is_api_server = service.component() == Some(Component::ApiServer);
    let unready = async {
        while was_serving && service.check_health(None).await.is_ok() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    let limit = if is_api_server { KUBELET_LISTING } else { KUBELET_LISTING + grace(service) };
    tokio::select! {
        () = old.exited() => true,
        () = unready, if is_api_server => true,
        () = sleep(limit) => false,
    }
}

/// The API server closes its port at once, and would then wait a minute for watches that never end.
fn grace(service: &Service) -> Duration {
    let plan = service.plan();
    if service.component() != Some(Component::ApiServer) {
        return plan.owner.manifest().map_or(Duration::ZERO, |manifest| manifest.grace);
    }
    // The API server keeps serving for this long, so that load balancers can remove it.
    let delay = plan.program().flags.value("shutdown-delay-duration").map(duration::parse);
    delay.and_then(Result::ok).unwrap_or_default() + service.node.args.drain
}

fn send(process: &Instance, signal: Signal) -> Result<(), Failure> {
    match process.signal(signal) {
        Err(error) if !process.has_exited() => Err(failure!(
            "cannot send {signal} to process {}: {error}; run as root, with the KILL capability",
            process.pid()
        )),
        _ => Ok(()),
    }
}

/// The kubelet forgets a container's restarts after ten minutes. The rest is margin.
const BACK_OFF_MEMORY: Duration = Duration::from_secs(630);
/// The kubelet retries a waiting pod after ten seconds at the earliest. The rest is margin.
const KUBELET_RETRY: Duration = Duration::from_secs(9);
/// From the removal of a pod's cgroup until the kubelet counts the pod as ended, with margin.
const POD_CLEANUP: Duration = Duration::from_millis(250);
/// The kubelet lists the manifest directory every 20 s, even if it missed an event.
const KUBELET_LISTING: Duration = Duration::from_secs(30);
