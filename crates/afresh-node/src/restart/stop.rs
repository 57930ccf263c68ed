//! Getting the kubelet to start a pod anew, with the shortest gap.
//!
//! After a signal it starts a container again at once, but only the first time in ten minutes: then
//! it backs off, for up to five. An edited manifest makes a new pod, which takes some seconds longer
//! and has no back-off. So a signal is used when it is free, and an annotation when it is not.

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
    let result = stop(service, old, was_serving, progress).await;
    service.activity.stopping.set(false);
    result
}

async fn stop(
    service: &Service,
    old: &Instance,
    was_serving: bool,
    progress: &Progress,
) -> Result<(), Failure> {
    let pid = old.pid();
    // The kubelet sends its own TERM, and a second would cut the API server's drain short.
    let kubelet_stops_it =
        would_back_off(old).await && edit_manifest(service, mark_of(old)).await && {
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
    progress.waiting(format!("waiting for process {pid} to stop"), Some(Instant::now() + grace));
    if within(grace, old.exited()).await.is_none() {
        send(old, Signal::KILL)?;
    }
    within(service.node.args.start_timeout, old.exited())
        .await
        .ok_or_else(|| failure!("process {pid} survives SIGKILL; it may hang on a disk"))
}

/// Cuts short the back-off of a pod that has no process. The same `mark` does so only once.
pub async fn revive(service: &Service, mark: String, progress: &Progress) {
    wait_out_pause(service, progress).await;
    if service.process().is_none() && edit_manifest(service, mark).await {
        service.activity.restarted.set(true);
    }
}

/// For steps that come long after the turn was granted, or without one.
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

/// Whether the manifest has the mark now.
async fn edit_manifest(service: &Service, mark: String) -> bool {
    let plan = service.plan();
    // Between two files, each edit would flip the pod. With a fixed UID, an edit does nothing.
    if plan.shadowed || !plan.manifest.uid.is_empty() {
        return false;
    }
    let edit = service.on_disk(move |files| {
        let path = &files.plan.manifest.path;
        let before = read_file(path)?;
        let after =
            annotate::annotate(&before, &mark).ok_or("its metadata cannot be edited safely")?;
        // If someone else has just replaced it, their edit makes the new pod.
        if after != before {
            replace_if_unchanged(path, &before, &after).map_err(|error| error.to_string())?;
        }
        Ok::<_, String>(Digest::of(&after))
    });
    let edited = edit.await.map(|edited| service.activity.own_edit.set(Some(edited)));
    if let (Err(cause), Some(rule)) = (&edited, service.rule()) {
        let path = plan.manifest.path.display();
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
    let manifest = &service.plan().manifest;
    if manifest.component != Some(Component::ApiServer) {
        return manifest.grace;
    }
    // It goes on serving for this long, so that load balancers can turn away from it.
    let delay = manifest.flags.value("shutdown-delay-duration").map(duration::parse);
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
/// It lists the directory every 20 s, whatever events it missed.
const KUBELET_LISTING: Duration = Duration::from_secs(30);
