//! `afresh check`: one look, reported as monitoring plugins do.

use std::path::Path;
use std::process::ExitCode;

use afresh_core::{Observation, Root};
use afresh_engine::blocking;
use afresh_engine::deadline::within;
use afresh_engine::driver::{self, Rule, store};
use afresh_engine::failure::Failure;
use afresh_engine::options::Reporting;
use afresh_engine::reload::Change;
use afresh_engine::report::text;
use afresh_engine::targets::foreign;
use afresh_rules::status::RuleStatus;
use afresh_rules::{LoadMode, Record, Severity};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::watch::{self, Source};
use crate::config::Entry;

#[derive(clap::Args, Debug)]
#[command(after_help = AFTER_HELP)]
#[command(mut_arg("state_dir", |it| it.help("Read what a running afresh has delivered from here")))]
#[command(mut_args(|it| { let is_ignored = IGNORED_FLAGS.contains(&it.get_id().as_str()); it.hide(is_ignored) }))]
pub struct Args {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    pub reporting: Reporting,
}

struct Outcome {
    rule: String,
    severity: Severity,
    text: String,
    /// The earliest expiry: of the certificates in use if they are known, or else of those on disk.
    expiry: Option<Timestamp>,
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let mut entries = args.source.load()?;
    watch::make_room_for(entries.len());
    let mut rules = Vec::new();
    for Entry { name, rule: options, .. } in &mut entries {
        options.check()?;
        // These options only affect actions, and a check takes none.
        (options.pacing.lease, options.pacing.catch_up) = (None, false);
        let rule = watch::build(name, options)?;
        rules.push((rule, options.checks.timeout));
    }
    foreign::await_first_lookups().await;
    let state_dir = args.reporting.state_dir.as_deref();
    let check = async |(mut rule, timeout): (Rule, _)| {
        let late = || failure!("no answer within --timeout; look for a hung mount or server");
        let result =
            within(timeout, look(&mut rule, state_dir)).await.unwrap_or_else(|| Err(late()));
        let (severity, text, expiry) =
            result.unwrap_or_else(|it| (Severity::Unknown, it.to_string(), None));
        Outcome { rule: rule.name, severity, text, expiry }
    };
    let mut outcomes: Vec<_> = stream::iter(rules).map(check).buffered(AT_ONCE).collect().await;
    outcomes.sort_by_key(|outcome| std::cmp::Reverse(outcome.severity));
    Ok(report(&outcomes))
}

/// Whatever keeps the check from being made, a mistake in its flags too, is `UNKNOWN`.
pub fn report_failure(failure: &Failure) -> ExitCode {
    print(Severity::Unknown, &format!("{}\n", plain(&failure.to_string())))
}

async fn look(
    rule: &mut Rule,
    state_dir: Option<&Path>,
) -> Result<(Severity, String, Option<Timestamp>), Failure> {
    let record = record_of(rule, state_dir).await;
    // The afresh that keeps the record may have an action that these flags leave out.
    if matches!(record, Ok(Some(_))) && rule.sets[0].load_mode == LoadMode::ByItself {
        rule.sets[0].load_mode = LoadMode::OnReload;
    }
    rule.sets[0].verify.retain(|probe| !probe.needs_reload());
    let (set, process) = (&rule.sets[0], rule.process());
    let mut spec = set.spec.clone();
    spec.held = record.iter().flatten().find_map(|record| record.held(&set.name));
    if let Some(pid) = process.as_ref().filter(|_| rule.in_target).map(|process| process.pid()) {
        let closed = |error| foreign::unreadable(pid).unwrap_or(format!("process {pid}: {error}"));
        spec.root = Some(Root::open(format!("/proc/{pid}/root")).map_err(closed)?);
    }
    let is_in_reach = !rule.in_target || process.is_some();
    let seen =
        blocking::run(move || Vec::from_iter(is_in_reach.then(|| afresh_core::read_once(&spec))))
            .await;
    let presence = rule.target.as_ref().map(|target| target.presence().borrow().clone());
    let (machine, mut status) = (
        driver::inspect(rule, record.clone().ok().flatten(), presence, &seen).await,
        RuleStatus::default(),
    );
    machine.add_lists(&mut status);
    let certificates =
        status.certificates.iter().filter_map(|it| it.in_use.as_ref().or(it.disk.as_ref()));
    // A trust store always has some expired CAs, so bundles count only if there is no leaf.
    let expiry =
        certificates.map(|it| (it.count.is_some(), it.not_after)).min().map(|(_, end)| end);
    let (severity, text) = machine.assess(driver::now());

    // With a stage the validator judges a candidate, and only the afresh that has the stage can make one.
    if let (Some(validator), None, [Observation::Valid(version)]) =
        (&set.validate, &rule.stage, &seen[..])
    {
        let paths = version.files().map(|file| file.path().to_owned()).collect();
        let change = Change {
            version: version.clone(),
            paths,
            in_use: None,
            process,
            candidate: None,
            variables: Default::default(),
        };
        let obstacle = match validator.perform(&change).await {
            Err(failure) if failure.is_not_run() => Some(failure),
            Err(failure) => return Ok((Severity::Critical, format!("invalid: {failure}"), expiry)),
            // A preset leaves out a check that it cannot make.
            Ok(()) => validator.preflight().await.first().map(|it| Failure::new(it.text())),
        };
        // A validator that cannot be run says nothing about the files.
        if let Some(failure) = obstacle.filter(|_| severity <= Severity::Unknown) {
            return Err(failure);
        }
    }
    // With no probe, the record was the only way to know.
    match record {
        Err(failure) if severity == Severity::Ok && !machine.is_probed() => Err(failure),
        _ => Ok((severity, text, expiry)),
    }
}

/// The record of a running afresh. A missing or unusable record is an error only if the state
/// directory was `given`.
async fn record_of(rule: &Rule, given: Option<&Path>) -> Result<Option<Record>, Failure> {
    let Some(directory) = rule.state_dir(given) else { return Ok(None) };
    let (name, path) = (rule.name.clone(), directory.clone());
    let cause = match blocking::run(move || store::peek(&path, &name)).await {
        Ok(Some(record)) if record.is_about(&rule.sets[0].config()) => return Ok(Some(record)),
        _ if given.is_none() => return Ok(None),
        Ok(Some(_)) => "has its record of other paths; write them as for `afresh watch`".to_owned(),
        Ok(None) => {
            format!(
                "has no record of the rule {}; give the --state-dir of a running afresh",
                rule.name
            )
        }
        Err(error) => {
            format!("cannot be read: {error}; run the check as the user that afresh runs as")
        }
    };
    bail!("--state-dir {} {cause}", directory.display())
}

/// `outcomes` are sorted, the worst first.
fn report(outcomes: &[Outcome]) -> ExitCode {
    let Some(worst) = outcomes.first() else { return ExitCode::SUCCESS };
    let (all, unwell) =
        (outcomes.len(), outcomes.iter().filter(|it| it.severity > Severity::Ok).count());
    let mut first = match (all, unwell) {
        (1, _) => worst.text.clone(),
        (_, 0) => format!("all {all} rules are well"),
        _ => format!("{unwell} of {all} rules; {}: {}", worst.rule, worst.text),
    };
    let mut figures = format!("rules={all} unwell={unwell}");
    if let Some(expiry) = outcomes.iter().filter_map(|outcome| outcome.expiry).min() {
        if unwell == 0 {
            first += &format!("; the first certificate expires at {expiry}");
        }
        figures += &format!(" expires_in={}s", expiry.duration_since(Timestamp::now()).as_secs());
    }
    let line =
        |it: &Outcome| plain(&format!("{} {}: {}", label(it.severity).0, it.rule, it.text)) + "\n";
    let details = String::from_iter(outcomes.iter().filter(|_| all > 1).map(line));
    print(worst.severity, &format!("{} | {figures}\n{details}", plain(&first)))
}

fn print(severity: Severity, text: &str) -> ExitCode {
    let (label, code) = label(severity);
    // Ignore a failed write: the exit code carries the result.
    let _ = text::print(format!("AFRESH {label} - {text}"));
    code.into()
}

fn label(severity: Severity) -> (&'static str, u8) {
    match severity {
        Severity::Ok => ("OK", 0),
        Severity::Warning => ("WARNING", 1),
        Severity::Critical => ("CRITICAL", 2),
        Severity::Unknown => ("UNKNOWN", 3),
    }
}

/// Escapes `|`, since a monitor reads what follows it as performance data.
fn plain(text: &str) -> String {
    text::escape(text).replace('|', r"\u{7c}")
}

const AT_ONCE: usize = 8;
/// Flags of `watch` that are accepted, and have no effect on one look.
const IGNORED_FLAGS: [&str; 16] = [
    "exec",
    "signal",
    "reload_url",
    "stop_signal",
    "grace",
    "start_timeout",
    "min_healthy",
    "settle",
    "poll",
    "min_interval",
    "lease",
    "catch_up",
    "on_problem",
    "status_addr",
    "kube_events",
    "dry_run",
];
const AFTER_HELP: &str = "\
It takes every flag of `afresh watch`, and does nothing to the target.
Exits 0 for OK, 1 for WARNING, 2 for CRITICAL and 3 for UNKNOWN. Examples:
  afresh check --file /etc/tls --verify tls://127.0.0.1:443
  afresh check --config /etc/afresh/afresh.toml";
