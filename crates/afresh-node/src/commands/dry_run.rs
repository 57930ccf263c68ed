//! `--dry-run`: what is watched, what a change would do, and what is stale now. It writes nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use afresh_core::Observation;
use afresh_engine::driver;
use afresh_engine::failure::Failure;
use afresh_engine::permit::Need;
use afresh_engine::process::{mountinfo, procfs};
use afresh_engine::report::{table, text};
use afresh_engine::targets::Presence;
use afresh_rules::{Finding, InUse};
use futures_util::future::OptionFuture;

use super::staging;
use super::supervisor::cluster_client;
use super::survey::survey;
use crate::discovery::{File, Group};
use crate::knowledge::{ReloadProof, Sensitive};
use crate::options::Consent;
use crate::restart::{RestartPermit, conditions};
use crate::rule;
use crate::service::{Node, Service};

/// No rule runs during a dry run, so blocking reads on this thread are fine.
pub async fn dry_run(node: &Rc<Node>) -> Result<ExitCode, Failure> {
    let found = survey(node, Vec::new()).await?;
    // A staging directory holds manifests that are not installed yet, so nothing is restarted from
    // it.
    let is_staging = found.is_staging;
    // When staging, a manifest that could not be checked is an error.
    let unchecked = if is_staging { Finding::Broken } else { Finding::Doubtful };
    let mut findings = Vec::from_iter(found.warnings.into_iter().map(unchecked));
    findings.extend(found.errors.into_iter().map(Finding::Broken));
    let is_explained = findings.iter().any(Finding::is_broken);
    if !is_staging {
        findings.extend(cluster_client(node).await.err().map(|it| Finding::Broken(it.to_string())));
    }
    let services = Vec::from_iter(found.services.iter().map(|it| node.add(it.files.clone())));
    if !is_explained && services.iter().all(|service| service.is_only_reported_kubelet()) {
        let manifests = node.args.manifests.display();
        findings.push(Finding::Broken(format!(
            "{manifests} has no static pod to look after; check --manifests"
        )));
    }
    let state_dir = node.args.state_dir();
    let mut lines = vec![["POD", "FILE", "FLAG", "A CHANGE", "NOW"].map(str::to_owned)];
    for (service, found) in services.iter().zip(found.services) {
        let rule = found.rule_inputs.rule(service, &RestartPermit::new(service.clone(), None));
        let seen = Vec::from_iter(rule.sets.iter().map(|set| afresh_core::read_once(&set.spec)));
        let record = driver::store::peek(&state_dir, &rule.name).ok().flatten();
        let presence = service.process().map(Presence::Running);
        let machine = presence.map(|it| driver::inspect(&rule, record, Some(it), &seen));
        let machine = OptionFuture::from(machine).await;
        let may_restart = node.args.only_reports(&service.plan().owner).is_none();
        let (mut valid, mut rows) = (true, Vec::new());
        for (set, (group, _)) in found.rule_inputs.sets.iter().enumerate() {
            let in_use = machine.as_ref().map(|machine| machine.in_use(set));
            let (now, finding) = judge(service, group, &seen[set], in_use);
            valid &= finding.is_none();
            findings.extend(finding.map(if may_restart {
                Finding::Broken
            } else {
                Finding::Doubtful
            }));
            for file in &group.files {
                Row::add(&mut rows, file, effect(service, group), now);
            }
        }
        lines.extend(rows.iter().map(|row| row.cells(service)));
        findings.extend(found.findings);
        findings.extend(unmounted(service, is_staging));
        if is_staging {
            findings
                .extend(service.plan().owner.manifest().into_iter().flat_map(staging::findings));
        } else if may_restart {
            findings.extend(preflight(service, valid, machine.and_then(|it| it.hold())).await);
        }
    }

    let mut report = table::align(&lines) + if findings.is_empty() { "" } else { "\n" };
    let mut said = BTreeSet::new();
    for finding in findings.iter().filter(|finding| said.insert(finding.text())) {
        let level = if finding.is_broken() { "error" } else { "warning" };
        report += &format!("{level}: {}\n", text::escape(finding.text()));
    }
    let _ = text::print(&report);
    Ok(if findings.iter().any(Finding::is_broken) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// One file of one service. For a file with several uses, the row shows the use that needs the most
/// from the operator.
struct Row {
    path: PathBuf,
    sources: Vec<String>,
    effect: Effect,
    now: Now,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    ProvenReload,
    Reload,
    Restart,
    Report(Option<Sensitive>),
}

#[derive(strum::Display, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[strum(serialize_all = "lowercase")]
enum Now {
    Current,
    Unverified,
    #[strum(to_string = "newer than the process")]
    Newer,
    Stale,
    #[strum(to_string = "no process")]
    NoProcess,
    Invalid,
}

impl Row {
    fn add(rows: &mut Vec<Self>, file: &File, effect: Effect, now: Now) {
        let (path, sources) = (file.host.clone(), file.sources.clone());
        let Some(row) = rows.iter_mut().find(|row| row.path == path) else {
            return rows.push(Self { path, sources, effect, now });
        };
        let new = Vec::from_iter(sources.into_iter().filter(|it| !row.sources.contains(it)));
        // Put the flag that causes the effect first, since only the first flag is shown.
        let at = if effect > row.effect { 0 } else { row.sources.len() };
        row.sources.splice(at..at, new);
        (row.effect, row.now) = (row.effect.max(effect), row.now.max(now));
    }

    fn cells(&self, service: &Service) -> [String; 5] {
        let flag = match self.sources.as_slice() {
            [first, _, ..] => format!("{first} +{}", self.sources.len() - 1),
            sources => sources.concat(),
        };
        let effect = match self.effect {
            Effect::ProvenReload => "is reloaded, with proof".to_owned(),
            Effect::Reload => "is reloaded".to_owned(),
            Effect::Restart => format!("restarts the {}", service.plan().owner.noun()),
            Effect::Report(Some(class)) => format!("is only reported ({class})"),
            Effect::Report(None) => "is only reported (no --restart-units)".to_owned(),
        };
        [service.title.clone(), self.path.display().to_string(), flag, effect, self.now.to_string()]
    }
}

/// Returns the group's state, and a description of any fault.
fn judge(
    service: &Service,
    group: &Group,
    seen: &Observation,
    in_use: Option<InUse>,
) -> (Now, Option<String>) {
    let flaw = match seen {
        Observation::Valid(version) => rule::validate(&service.files(), group, version).err(),
        Observation::Invalid(problem) => Some(problem.to_string()),
        Observation::NotReady { reason, .. } => Some(reason.clone()),
    };
    match in_use {
        _ if flaw.is_some() => (Now::Invalid, flaw),
        None => (Now::NoProcess, None),
        Some(InUse::Proven) => (Now::Current, None),
        Some(InUse::Older) => (Now::Stale, None),
        Some(InUse::Refused(reason)) => (Now::Stale, Some(reason)),
        Some(InUse::MaybeOlder) => (Now::Newer, None),
        Some(InUse::Unproven) => (Now::Unverified, None),
    }
}

fn effect(service: &Service, group: &Group) -> Effect {
    match (group.proof(), service.node.args.lacks_consent(&service.plan().owner, group)) {
        (None, None) => Effect::Restart,
        (None, Some(Consent::Sensitive(class))) => Effect::Report(Some(class)),
        (None, Some(Consent::Unit(_))) => Effect::Report(None),
        (Some(ReloadProof::Read(_) | ReloadProof::ClientCa), _) => Effect::Reload,
        (Some(_), _) => Effect::ProvenReload,
    }
}

/// Finds a file that is in neither a volume nor the image. The running container shows what the
/// image has.
fn unmounted(service: &Service, is_staging: bool) -> Option<Finding> {
    let (plan, title) = (service.plan(), &service.title);
    let broken = |path: &PathBuf| Finding::Broken(conditions::missing_file_message(title, path));
    let Some(pid) = service.process().map(|process| process.pid()) else {
        let on_host = |path: &&PathBuf| is_staging && path.is_file();
        return plan.in_image.iter().chain(&plan.unmounted).find(on_host).map(broken);
    };
    // If the process already runs with such a flag, it does not need the file.
    let (line, mounts) = (procfs::read(pid, "cmdline")?, mountinfo::read(Some(pid)));
    let new = plan.in_image.iter().filter(|path| !line.contains(&*path.to_string_lossy()));
    let paths = Vec::from_iter(new.chain(&plan.unmounted).cloned());
    // The running pod may get the file from a volume that the staged manifest no longer has.
    let is_volume = |it: &&PathBuf| !matches!(it.to_str(), Some("/" | "/dev" | "/proc" | "/sys"));
    let volumes = mounts.iter().map(|mount| &mount.point).filter(|it| is_staging && is_volume(it));
    let is_lost = |path: &&PathBuf| volumes.clone().any(|volume| path.starts_with(volume));
    let lost = plan.in_image.iter().chain(&plan.unmounted).find(is_lost);
    lost.or(conditions::first_missing(&paths, pid)).map(broken)
}

/// What would prevent a restart now. Invalid files are reported elsewhere.
async fn preflight(service: &Service, valid: bool, hold: Option<String>) -> Option<Finding> {
    let title = &service.title;
    let Some(process) = service.process() else {
        service.find_log().await;
        return Some(Finding::Doubtful(format!(
            "no process runs {title}: it is down ({}), or afresh lacks the host's PID namespace",
            service.log_hint()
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
