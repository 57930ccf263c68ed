//! Follows a pod from one process to the next.

use std::rc::Rc;
use std::time::{Duration, Instant};

use afresh_engine::process::Instance;
use tokio::time::sleep;

use super::Pod;
use crate::host::kubelet::Container;
use crate::host::processes::Search;

pub async fn follow(pod: Rc<Pod>) {
    let (mut last_container, mut search) = (None, Search::default());
    loop {
        let process = find(&pod, search).await;
        let container = Container::of_process(process.pid());
        if std::mem::replace(&mut last_container, container) != last_container {
            // The manifest has changed, so this is a new pod.
            pod.exits.set(0);
        }
        tokio::select! {
            () = process.exited() => {}
            () = accompany(&pod, &process) => {}
        }
        let was_ready = pod.was_ready.replace(false);
        search = Search::for_successor(&process);
        if !was_ready && foundations_hold(&pod).await {
            pod.exits.update(|exits| exits + 1);
            pod.last_failed_start.set(Some(process.started_at()));
        }
        // Last, so that a rollback which the rule calls for finds this exit counted.
        pod.presence.send_replace(pod.absence());
    }
}

/// Looks often, since a process that refuses its config lives for less than a second.
async fn find(pod: &Pod, mut search: Search) -> Instance {
    let mut next_full_look = Instant::now() + FULL_LOOK;
    loop {
        if let Some(process) = pod.presence.borrow().process() {
            return process.clone();
        }
        sleep(QUICK_LOOK).await;
        // What was ruled out may fit a manifest that has changed since.
        if Instant::now() >= next_full_look {
            (search, next_full_look) = (Search::default(), Instant::now() + FULL_LOOK);
        }
        pod.look(&mut search);
    }
}

/// Notes when the process gets ready.
async fn accompany(pod: &Pod, process: &Instance) {
    while pod.check_ready(process).await.is_err() {
        sleep((process.started().elapsed() / 10).clamp(QUICK_LOOK, FULL_LOOK)).await;
    }
    std::future::pending().await
}

async fn foundations_hold(pod: &Pod) -> bool {
    for other in pod.node.pods().iter().filter(|other| pod.depends_on(other)) {
        if other.check_health(None).await.is_err() {
            return false;
        }
    }
    true
}

const QUICK_LOOK: Duration = Duration::from_millis(100);
const FULL_LOOK: Duration = Duration::from_secs(5);
