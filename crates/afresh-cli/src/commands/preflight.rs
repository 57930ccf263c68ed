//! What a rule would do, and what cannot work: `--dry-run`, and the warnings at every start.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;

use std::time::Duration;

use afresh_core::{Observation, Role, Root};
use futures_util::future::{OptionFuture, join_all};

use super::{mounts, state_dir};
use crate::cli::options::Reporting;
use crate::driver::{FileSet, Rule, RuleHandle};
use crate::duration;
use crate::process::Instance;
use crate::report::Reporter;
use crate::report::text::escape;
use afresh_rules::Finding;

/// Keeps a rule's findings up to date: some show only once there is a process. Never returns.
pub async fn follow(rule: &Rule, handle: &RuleHandle) {
    let mut presence = rule.target.as_ref().map(|target| target.presence());
    let mut search = mounts::Search::default();
    loop {
        let findings = findings(rule, &mut search).await;
        // What cannot work is a problem until it is mended, so it is looked at again.
        let is_broken = findings.iter().any(|finding| matches!(finding, Finding::Broken(_)));
        handle.set_findings(findings);
        tokio::select! {
            Some(Ok(())) = OptionFuture::from(presence.as_mut().map(|it| it.changed())) => {}
            () = tokio::time::sleep(Duration::from_secs(10)), if is_broken => {}
            else => std::future::pending().await,
        }
    }
}

/// Prints each rule's plan. `restart` says how it restarts. Fails if anything cannot work.
pub async fn dry_run<'a>(
    rules: impl IntoIterator<Item = (&'a Rule, String)>,
    reporting: &Reporting,
) -> ExitCode {
    let (mut text, mut broken) = (String::new(), false);
    let mut shared = Vec::from_iter(reporting.state_dir.as_deref().and_then(state_dir::finding));
    shared.extend(Reporter::check(reporting).err().map(|it| Finding::Broken(it.to_string())));
    for (rule, restart) in rules {
        let mut rows = Vec::new();
        let mut findings = findings(rule, &mut mounts::Search::default()).await;
        if let Some(target) = &rule.target {
            let pid = process(rule).map(|process| format!(" (now process {})", process.pid()));
            rows.push(("target", target.describe() + &pid.unwrap_or_default()));
        }
        for set in &rule.sets {
            rows.extend(
                set.spec
                    .inputs
                    .iter()
                    .map(|input| (label(input.role), input.path.display().to_string())),
            );
            look(rule, set, &mut rows, &mut findings);
            plan(rule, set, &restart, &mut rows);
        }
        for finding in findings.into_iter().chain(shared.drain(..)) {
            let is_broken = matches!(finding, Finding::Broken(_));
            broken |= is_broken;
            rows.push((if is_broken { "PROBLEM" } else { "warning" }, finding.text().to_owned()));
        }
        let gap = if text.is_empty() { "" } else { "\n" };
        let _ = writeln!(text, "{gap}rule {}", escape(&rule.name));
        for (label, value) in rows {
            let _ = writeln!(text, "  {label:<9} {}", escape(&value));
        }
    }
    let _ = std::io::stdout().write_all(text.as_bytes());
    if broken { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

async fn findings(rule: &Rule, search: &mut mounts::Search) -> Vec<Finding> {
    let mut findings: Vec<Finding> =
        rule.target.iter().flat_map(|target| target.preflight()).collect();
    findings.extend(join_all(rule.ready.iter().map(|probe| probe.preflight())).await.concat());
    for set in &rule.sets {
        let checks = set.validate.iter().map(|validator| validator.preflight());
        let checks = checks.chain(set.reloads.iter().map(|reload| reload.preflight()));
        let checks = checks.chain(set.verify.iter().map(|probe| probe.preflight()));
        findings.extend(join_all(checks).await.concat());
        let pid = match (rule.in_target, process(rule)) {
            (false, _) => None,
            (true, Some(process)) => Some(process.pid()),
            (true, None) => continue,
        };
        let paths = set.spec.inputs.iter().map(|input| &*input.path);
        findings.extend(search.findings(paths, pid).await);
    }
    findings
}

fn look(rule: &Rule, set: &FileSet, rows: &mut Vec<Row>, findings: &mut Vec<Finding>) {
    let mut spec = set.spec.clone();
    if rule.in_target {
        spec.root = process(rule)
            .and_then(|process| Root::open(format!("/proc/{}/root", process.pid())).ok());
        if spec.root.is_none() {
            return findings.push(Finding::Broken(
                "--in-target: the target's files cannot be read now".to_owned(),
            ));
        }
    }
    match afresh_core::read_once(&spec) {
        Observation::Valid(version) => {
            let count = version.files().len();
            rows.push((
                "on disk",
                format!("{count} valid {}", if count == 1 { "file" } else { "files" }),
            ));
            for (path, leaf) in version.certificates() {
                let expiry =
                    jiff::Timestamp::try_from(leaf.not_after).unwrap_or(jiff::Timestamp::MAX);
                rows.push(("", format!("{}: {}, expires {expiry}", path.display(), leaf.subject)));
            }
            if version.certificates().is_empty()
                && set.verify.iter().any(|it| it.needs_certificate())
            {
                let text = "--verify tls:// has no certificate to compare; add it with --cert";
                findings.push(Finding::Broken(text.to_owned()));
            }
            findings.extend(version.warnings().iter().cloned().map(Finding::Doubtful));
        }
        Observation::Invalid(problem) => findings.push(Finding::Broken(problem.to_string())),
        Observation::NotReady { reason, .. } => findings.push(Finding::Doubtful(reason)),
    }
}

fn plan(rule: &Rule, set: &FileSet, restart: &str, rows: &mut Vec<Row>) {
    rows.extend(set.validate.iter().map(|validator| ("validate", validator.describe())));
    rows.extend(set.reloads.iter().map(|reload| ("reload", reload.describe())));
    if set.restart {
        let when =
            if set.reloads.is_empty() { "" } else { "if the reload fails or does not verify: " };
        rows.push(("restart", format!("{when}{restart}")));
    } else if set.reloads.is_empty() {
        rows.push(("action", "none: changes are only reported".to_owned()));
    }
    rows.extend(rule.ready.iter().map(|probe| ("ready", format!("when {}", probe.describe()))));
    rows.extend(set.verify.iter().map(|probe| ("verify", probe.describe())));
    let pacing = &rule.pacing;
    let mut pace = |applies: bool, what: &str, settle, interval| {
        let (settle, interval) = (duration::format(settle), duration::format(interval));
        rows.extend(applies.then(|| {
            ("pacing", format!("{what} settle for {settle}, and are at least {interval} apart"))
        }));
    };
    pace(!set.reloads.is_empty(), "reloads", pacing.reload_settle, pacing.reload_interval);
    pace(set.restart, "restarts", pacing.restart_settle, pacing.restart_interval);
    if !rule.permits.is_empty() {
        rows.push(("lease", "restarts wait for the Lease, one replica at a time".to_owned()));
    }
}

fn process(rule: &Rule) -> Option<Instance> {
    rule.target.as_ref()?.presence().borrow().process().cloned()
}

fn label(role: Role) -> &'static str {
    match role {
        Role::File | Role::Opaque => "file",
        Role::Cert => "cert",
        Role::Key => "key",
        Role::Ca => "ca",
        Role::Crl => "crl",
        Role::Token => "token",
        Role::Password => "password",
    }
}

type Row = (&'static str, String);
