//! `--dry-run`: what is watched, what a change would do, and what is stale now. It writes nothing.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::rc::Rc;

use afresh_core::Observation;
use afresh_engine::driver;
use afresh_engine::failure::Failure;
use afresh_engine::permit::Need;
use afresh_engine::report::{table, text};
use afresh_engine::targets::Presence;
use afresh_rules::{Finding, InUse};
use futures_util::future::OptionFuture;

use super::supervisor::cluster_client;
use super::survey::survey;
use crate::discovery::{File, Group};
use crate::knowledge::Proof;
use crate::restart::{Turn, conditions};
use crate::rule;
use crate::service::{Node, Service};

/// No rule runs meanwhile, so it may read files on this thread.
pub async fn dry_run(node: &Rc<Node>) -> Result<ExitCode, Failure> {
    let found = survey(node, Vec::new()).await?;
    let mut findings: Vec<Finding> = found.warnings.into_iter().map(Finding::Doubtful).collect();
    findings.extend(found.errors.into_iter().map(Finding::Broken));
    findings.extend(cluster_client(node).await.err().map(|it| Finding::Broken(it.to_string())));
    let services: Vec<Rc<Service>> =
        found.services.iter().map(|service| node.add(service.files.clone())).collect();
    if services.is_empty() {
        let manifests = node.args.manifests.display();
        findings.push(Finding::Broken(format!(
            "{manifests} has no static pod to look after; check --manifests"
        )));
    }
    let state_dir = node.args.state_dir();
    let mut rows = vec![["POD", "FILE", "FLAG", "A CHANGE", "NOW"].map(str::to_owned)];
    for (service, found) in services.iter().zip(found.services) {
        let rule = found.outline.rule(service, &Turn::new(service.clone(), None));
        let seen = Vec::from_iter(rule.sets.iter().map(|set| afresh_core::read_once(&set.spec)));
        let record = driver::store::peek(&state_dir, &rule.name).ok().flatten();
        let presence = service.process().map(Presence::Running);
        let machine = presence.map(|it| driver::inspect(&rule, record, Some(it), &seen));
        let machine = OptionFuture::from(machine).await;
        let mut valid = true;
        for (set, (group, _)) in found.outline.sets.iter().enumerate() {
            let in_use = machine.as_ref().map(|machine| machine.in_use(set));
            let (now, finding) = judge(service, group, &seen[set], in_use);
            valid &= finding.is_none();
            findings.extend(finding.map(Finding::Broken));
            for file in &group.files {
                let path = file.host.display().to_string();
                rows.push([
                    service.title.clone(),
                    path,
                    flag_of(file),
                    effect(service, group),
                    now.to_owned(),
                ]);
            }
        }
        findings.extend(found.findings);
        findings.extend(preflight(service, valid, machine.and_then(|it| it.hold())).await);
    }

    let mut report = table::align(&rows) + if findings.is_empty() { "" } else { "\n" };
    let mut said = BTreeSet::new();
    for finding in findings.iter().filter(|finding| said.insert(finding.text())) {
        let level = if finding.is_broken() { "error" } else { "warning" };
        report += &format!("{level}: {}\n", text::escape(finding.text()));
    }
    let _ = text::print(&report);
    Ok(if findings.iter().any(Finding::is_broken) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// With what is wrong, if anything is.
fn judge(
    service: &Service,
    group: &Group,
    seen: &Observation,
    in_use: Option<InUse>,
) -> (&'static str, Option<String>) {
    let flaw = match seen {
        Observation::Valid(version) => rule::validate(&service.files(), group, version).err(),
        Observation::Invalid(problem) => Some(problem.to_string()),
        Observation::NotReady { reason, .. } => Some(reason.clone()),
    };
    match in_use {
        _ if flaw.is_some() => ("invalid", flaw),
        None => ("no process", None),
        Some(InUse::Proven) => ("current", None),
        Some(InUse::Older) => ("stale", None),
        Some(InUse::Refused(reason)) => ("stale", Some(reason)),
        Some(InUse::MaybeOlder) => ("newer than the process", None),
        Some(InUse::Unproven) => ("unverified", None),
    }
}

fn flag_of(file: &File) -> String {
    match file.sources.as_slice() {
        [first, _, ..] => format!("{first} +{}", file.sources.len() - 1),
        sources => sources.concat(),
    }
}

fn effect(service: &Service, group: &Group) -> String {
    match (group.proof(), group.withheld(&service.node.args.restart_for)) {
        (None, None) => "restarts the pod".to_owned(),
        (None, Some(class)) => format!("is only reported ({class})"),
        (Some(Proof::Nothing), _) => "is reloaded".to_owned(),
        (Some(_), _) => "is reloaded, with proof".to_owned(),
    }
}

/// What would keep a restart from happening now. An invalid file has been named already.
async fn preflight(service: &Service, valid: bool, hold: Option<String>) -> Option<Finding> {
    let title = &service.title;
    let Some(process) = service.process() else {
        return Some(Finding::Doubtful(format!(
            "no process runs {title}: it is down, or afresh lacks the host's PID namespace"
        )));
    };
    let pid = rustix::process::Pid::from_raw(process.pid().try_into().ok()?)?;
    if rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::PERM) {
        return Some(Finding::Broken(format!(
            "afresh may not signal {title}; run as root, with the KILL capability"
        )));
    }
    let wait = conditions::check(service, Need::Disrupt).await.err();
    let reason = wait.map(|wait| wait.reason).or(hold).filter(|_| valid)?;
    Some(Finding::Doubtful(format!("a restart of {title} would be held: {reason}")))
}
