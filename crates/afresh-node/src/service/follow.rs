//! Follows a service from one process to the next.

use std::rc::Rc;
use std::time::{Duration, Instant};

use afresh_engine::process::Instance;
use tokio::time::sleep;

use super::Service;
use crate::host::kubelet::Container;
use crate::host::processes::Search;

pub async fn follow(service: Rc<Service>) {
    let mut search = Search::default();
    service.find_log().await;
    loop {
        let process = find(&service, search).await;
        let container = Container::of_process(process.pid());
        if service.container.replace(container.clone()) != container {
            // The manifest has changed, so this is a new pod.
            service.exits.set(0);
        }
        tokio::select! {
            () = process.exited() => {}
            () = track_readiness(&service, &process) => {}
        }
        let was_ready = service.was_ready.replace(false);
        search = Search::for_successor(&process);
        if !was_ready && dependencies_are_healthy(&service).await {
            service.exits.update(|exits| exits + 1);
            service.last_failed_start.set(Some(process.started_at()));
        }
        service.find_log().await;
        // Publish last, so that the exit is counted before the rule can ask for a rollback.
        service.presence.send_replace(service.absence());
    }
}

/// Polls often, since a process that rejects its config lives for less than a second.
async fn find(service: &Service, mut search: Search) -> Instance {
    let mut next_full_search = Instant::now() + FULL_SEARCH_PERIOD;
    loop {
        if let Some(process) = service.presence.borrow().process() {
            return process.clone();
        }
        sleep(POLL_PERIOD).await;
        // A process that was ruled out may match the manifest if that has changed since.
        if Instant::now() >= next_full_search {
            (search, next_full_search) = (Search::default(), Instant::now() + FULL_SEARCH_PERIOD);
            service.find_log().await;
        }
        service.look(&mut search);
    }
}

/// Notes when the process gets ready.
async fn track_readiness(service: &Service, process: &Instance) {
    while service.check_ready(process).await.is_err() {
        sleep((process.started().elapsed() / 10).clamp(POLL_PERIOD, FULL_SEARCH_PERIOD)).await;
    }
    std::future::pending().await
}

async fn dependencies_are_healthy(service: &Service) -> bool {
    for other in service.node.services().iter().filter(|other| service.depends_on(other)) {
        if other.check_health(None).await.is_err() {
            return false;
        }
    }
    true
}

const POLL_PERIOD: Duration = Duration::from_millis(100);
const FULL_SEARCH_PERIOD: Duration = Duration::from_secs(5);
