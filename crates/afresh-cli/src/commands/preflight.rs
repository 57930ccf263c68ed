//! What a rule would do, and what cannot work: `--dry-run`, and the warnings at every start.

use std::fmt::Write as _;
use std::process::ExitCode;
use std::time::Duration;

use afresh_core::{CertificateInfo, Observation, Role, Root};
use afresh_engine::driver::{FileSet, Rule, RuleHandle};
use afresh_engine::duration;
use afresh_engine::options::Reporting;
use afresh_engine::reload::signal::STARTUP_TIME;
use afresh_engine::report::text::{escape, print};
use afresh_rules::Finding;
use afresh_rules::status::Certificate;
use futures_util::future::{OptionFuture, join_all};

use super::{cluster, mounts, state_dir};

/// Keeps a rule's findings up to date: some show only once there is a process. Returns when
/// they can no longer change.
pub async fn follow(rule: &Rule, handle: &RuleHandle) {
    let mut presence = rule.target.as_ref().map(|target| target.presence());
    let mut search = mounts::Search::default();
    loop {
        let findings = Box::pin(findings(rule, &mut search)).await;
        // A broken set-up is a problem until it is mended, so check it again periodically.
        let is_broken = findings.iter().any(Finding::is_broken);
        handle.set_findings(findings);
        // A process in another container is checked only once it has reached a minimum age.
        let is_in_other_container =
            rule.target.as_ref().is_some_and(|target| target.is_in_other_container());
        let age = rule
            .process()
            .filter(|_| is_in_other_container)
            .map(|process| process.started().elapsed());
        let until_old_enough = age.and_then(|age| STARTUP_TIME.checked_sub(age));
        tokio::select! {
            Some(Ok(())) = OptionFuture::from(presence.as_mut().map(|it| it.changed())) => {}
            () = tokio::time::sleep(Duration::from_secs(10)), if is_broken => {}
            Some(()) = OptionFuture::from(until_old_enough.map(tokio::time::sleep)) => {}
            else => return,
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
    shared.extend(cluster::events(reporting).err().map(|it| Finding::Broken(it.to_string())));
    for (rule, restart) in rules {
        let mut rows = Vec::new();
        let mut findings = findings(rule, &mut mounts::Search::default()).await;
        rows.extend(rule.preset.map(|name| ("preset", name.to_owned())));
        if let Some(target) = &rule.target {
            let pid = rule.process().map(|process| format!(" (now process {})", process.pid()));
            rows.push(("target", target.describe() + &pid.unwrap_or_default()));
        }
        for set in &rule.sets {
            let inputs = set.spec.inputs.iter();
            rows.extend(inputs.map(|it| (label(it.role), it.path.display().to_string())));
            let names = set.spec.required_names.iter();
            rows.extend(names.map(|name| ("require", format!("the name {name}"))));
            let issuers =
                set.spec.required_issuers.iter().filter_map(|it| CertificateInfo::from_der(it));
            let issuers = Vec::from_iter(issuers.map(|it| it.subject)).join(", or to ");
            rows.extend(
                (!issuers.is_empty()).then(|| ("require", format!("a chain to {issuers}"))),
            );
            look(rule, set, &mut rows, &mut findings);
            plan(rule, set, &restart, &mut rows);
        }
        if let Some(stage) = &rule.stage {
            findings.extend(stage.preflight().await.map(|it| Finding::Broken(it.to_string())));
        }
        for finding in findings.into_iter().chain(shared.drain(..)) {
            broken |= finding.is_broken();
            rows.push((
                if finding.is_broken() { "PROBLEM" } else { "warning" },
                finding.text().to_owned(),
            ));
        }
        let gap = if text.is_empty() { "" } else { "\n" };
        let _ = writeln!(text, "{gap}rule {}", escape(&rule.name));
        for (label, value) in rows {
            let _ = writeln!(text, "  {label:<9} {}", escape(&value));
        }
    }
    let _ = print(text);
    if broken { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

async fn findings(rule: &Rule, search: &mut mounts::Search) -> Vec<Finding> {
    let mut findings = Vec::from_iter(rule.target.iter().flat_map(|target| target.preflight()));
    findings.extend(join_all(rule.ready.iter().map(|probe| probe.preflight())).await.concat());
    // A broken alert hook is only a warning, since it blocks no delivery.
    let alerts = join_all(rule.on_problem.iter().map(|hook| hook.findings())).await.concat();
    findings.extend(alerts.iter().map(|finding| Finding::Doubtful(finding.text().to_owned())));
    for set in &rule.sets {
        let checks = set.validate.iter().chain(&set.reloads).map(|step| step.preflight());
        let checks = checks.chain(set.verify.iter().map(|probe| probe.preflight()));
        findings.extend(join_all(checks).await.concat());
        let pid = rule.process().filter(|_| rule.in_target).map(|process| process.pid());
        if pid.is_some() || !rule.in_target {
            findings.extend(search.findings(set.spec.inputs.iter().map(|it| &*it.path), pid).await);
        }
    }
    findings
}

fn look(rule: &Rule, set: &FileSet, rows: &mut Vec<Row>, findings: &mut Vec<Finding>) {
    let mut spec = set.spec.clone();
    if rule.in_target {
        spec.root =
            rule.process().and_then(|it| Root::open(format!("/proc/{}/root", it.pid())).ok());
        if spec.root.is_none() {
            let text = "--in-target: the target's files cannot be read now";
            return findings.push(Finding::Broken(text.to_owned()));
        }
    }
    match afresh_core::read_once(&spec) {
        Observation::Valid(version) => {
            let count = version.files().len();
            let plural = if count == 1 { "" } else { "s" };
            rows.push(("on disk", format!("{count} valid file{plural}")));
            for facts in version.certificate_facts() {
                let Certificate { subject, not_after, count, .. } = (&**facts).into();
                let what = count
                    .filter(|&count| count > 1)
                    .map(|it| format!("{it} certificates, the last"));
                let what = what.unwrap_or(subject + ",");
                rows.push(("", format!("{}: {what} expires {not_after}", facts.path.display())));
            }
            match set.environment.as_ref().map(|it| it.variables_in(&version)) {
                Some(Ok(variables)) => {
                    rows.push(("", format!("variables for the environment: {}", variables.len())))
                }
                Some(Err(problem)) => findings.push(Finding::Broken(problem.to_string())),
                None => {}
            }
            let needs_one = set.verify.iter().any(|probe| probe.needs_certificate());
            if needs_one && version.certificate_facts().is_empty() {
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
    rows.extend(rule.stage.iter().map(|stage| {
        let (path, least) = (stage.path.display(), duration::format(rule.min_healthy));
        (
            "stage",
            format!("copy them to {path}; go back if they are refused, or fail within {least}"),
        )
    }));
    rows.extend(set.validate.iter().map(|validator| ("validate", validator.describe())));
    rows.extend(set.reloads.iter().map(|reload| ("reload", reload.describe())));
    if set.restart {
        let when =
            if set.reloads.is_empty() { "" } else { "if the reload fails or does not verify: " };
        rows.push(("restart", format!("{when}{restart}")));
    } else if set.reloads.is_empty() {
        rows.push(("action", "none: changes are only reported".to_owned()));
    }
    if set.environment.is_some() && !set.reloads.is_empty() {
        rows.push(("restart", format!("if --env-file changes: {restart}")));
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
    pace(
        set.restart || set.environment.is_some(),
        "restarts",
        pacing.restart_settle,
        pacing.restart_interval,
    );
    let now = jiff::Timestamp::now();
    for window in &rule.windows {
        let opens = window.opens(now).filter(|&opens| opens > now);
        let opens = opens.map_or("is open now".to_owned(), |it| format!("next opens at {it}"));
        rows.push(("window", format!("restarts wait for {window}, which {opens}")));
    }
    rows.extend(rule.on_problem.iter().map(|hook| ("problems", format!("run {}", hook.line))));
    if !rule.permits.is_empty() {
        rows.push(("lease", "restarts wait for the Lease, one replica at a time".to_owned()));
    }
    rows.extend(rule.drain.iter().map(|drain| {
        let time = duration::format(drain.duration);
        (
            "drain",
            format!("before a restart, fail /serving, and wait {time} once the pod is unready"),
        )
    }));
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
        Role::Kept => "env-file",
    }
}

type Row = (&'static str, String);
