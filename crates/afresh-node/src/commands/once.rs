//! `--once`: act, wait for the outcome, and say what it was.

use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use afresh_engine::failure::Failure;
use afresh_engine::permit::Permit;
use afresh_engine::process::requests::Requests;
use afresh_engine::report::{table, text};
use afresh_rules::WaitEnd;
use afresh_rules::status::{RuleStatus, State};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::sleep;

use super::supervisor::{Managed, Supervisor};
use crate::service::{Activity, Node, Service};

#[derive(Serialize)]
struct Outcome {
    /// This run restarted a pod or a unit, or restored a file.
    changed: bool,
    restarted: Vec<String>,
    rolled_back: Vec<String>,
    /// Why the exit code is 1.
    problems: Vec<String>,
    rules: Vec<RuleStatus>,
}

pub async fn once(node: Rc<Node>) -> Result<ExitCode, Failure> {
    let mut shutdown = std::pin::pin!(Requests::catch().shutdown());
    let mut supervisor = tokio::select! {
        () = &mut shutdown => bail!("stopped before the pods were read"),
        supervisor = Supervisor::start(node.clone()) => supervisor?,
    };
    let (started, mut quiet_since) = (Instant::now(), Instant::now());
    loop {
        let done = async {
            while quiet_since.elapsed() < CONFIRMATION {
                sleep(Duration::from_millis(100)).await;
                if !supervisor.services().all(|managed| is_done(managed, started.elapsed())) {
                    quiet_since = Instant::now();
                }
            }
        };
        tokio::select! {
            () = &mut shutdown => break,
            () = done => break,
            found = supervisor.next_survey() => supervisor.refresh(found).await,
        }
    }
    let outcome = Outcome::of(&supervisor);
    supervisor.stop().await;

    let report = match node.args.json {
        true => text::escape_json(&serde_json::json!(outcome).to_string()) + "\n",
        false => table::render(&outcome.rules, Timestamp::now()),
    };
    // A closed stdout does not change the exit code.
    let _ = text::print(&report);
    ensure!(outcome.problems.is_empty(), "{}", outcome.problems.join("; "));
    Ok(ExitCode::SUCCESS)
}

fn is_done(Managed { service, permit, rule, .. }: &Managed, waited: Duration) -> bool {
    let (args, status, activity) = (&service.node.args, rule.status(), rule.activity());
    let end = activity.wait.map(|wait| wait.end);
    if matches!(end, Some(WaitEnd::ByOperator | WaitEnd::ByClock(_))) {
        return true;
    }
    // Someone else may be restarting the service. Wait, and report that outcome too.
    let coming_up = !service.was_ready.get()
        && may_restart(service)
        && !service.keeps_exiting()
        && !activity.is_down
        && waited < args.start_timeout;
    let held_up = end == Some(WaitEnd::ByRecovery) && status.state == State::Pending;
    // If this run lifts a halt, wait until the Lease has been updated.
    let is_writing_lease = status.halted && permit.is_busy();
    let is_at_rest =
        activity.is_at_rest && !is_writing_lease && (!coming_up || is_down(service, &status));
    !permit.is_taken() && (held_up || waited >= args.max_wait || is_at_rest)
}

impl Outcome {
    fn of(supervisor: &Supervisor) -> Self {
        let services_where = |happened: fn(&Activity) -> bool| {
            let services =
                supervisor.services().filter(|managed| happened(&managed.service.activity));
            services.map(|managed| managed.service.title.clone()).collect::<Vec<_>>()
        };
        let restarted = services_where(|activity| activity.restarted.get());
        let rolled_back = services_where(|activity| activity.rolled_back.get());
        let mut problems: Vec<String> = supervisor.services().filter_map(problem_of).collect();
        problems.extend(supervisor.errors.iter().cloned());
        if supervisor.services().all(|managed| managed.service.is_only_reported_kubelet()) {
            problems.push("there is no static pod to look after; check --manifests".to_owned());
        }
        let rules = supervisor.services().map(|managed| managed.rule.status()).collect();
        let changed = !(restarted.is_empty() && rolled_back.is_empty());
        Self { changed, restarted, rolled_back, problems, rules }
    }
}

fn problem_of(Managed { service, rule, .. }: &Managed) -> Option<String> {
    let (title, status) = (&service.title, rule.status());
    let (state, reason) = (status.state.as_ref(), status.reason.as_deref().unwrap_or_default());
    if !may_restart(service) {
        None
    } else if is_down(service, &status) {
        Some(format!("{title} is down ({}), and {state}: {reason}", service.log_hint()))
    } else if status.state >= State::Pending {
        Some(format!("{title} is {state}: {reason}"))
    } else if service.activity.rolled_back.get() {
        Some(format!("{title} did not start with its new files, which were rolled back"))
    } else {
        (!service.was_ready.get()).then(|| format!("{title} is not ready"))
    }
}

/// With invalid files, there is no point in waiting for the next process.
fn is_down(service: &Service, status: &RuleStatus) -> bool {
    status.state == State::Invalid && (service.process().is_none() || service.exits.get() > 0)
}

/// False for a unit that is only reported, which does not affect the outcome.
fn may_restart(service: &Service) -> bool {
    service.node.args.only_reports(&service.plan().owner).is_none()
}

/// How long all rules must stay at rest. A rule is briefly at rest between one step and the event
/// that starts the next.
const CONFIRMATION: Duration = Duration::from_millis(350);
