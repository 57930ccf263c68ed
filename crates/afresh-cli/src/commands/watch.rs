//! `afresh watch`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use afresh_rules::Disk;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::assemble::{DEFAULT_RULE, Parts};
use super::{preflight, state_dir};
use crate::cli::config;
use crate::cli::options::{Reporting, WatchRule};
use crate::driver::{self, Engine, Rule, RuleHandle};
use crate::duration;
use crate::failure::Failure;
use crate::targets::{Presence, foreign};

#[derive(clap::Args, Debug)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Take many rules from a TOML file: [[rule]] tables, whose keys are named as these flags
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Files", "TargetOptions", "Actions", "Checks", "PacingOptions"])]
    config: Option<PathBuf>,
    #[command(flatten)]
    rule: WatchRule,
    #[command(flatten)]
    pub reporting: Reporting,
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let rules = match &args.config {
        Some(path) => config::load(path)?,
        None => vec![(DEFAULT_RULE.to_owned(), args.rule)],
    };
    serve(rules, &args.reporting, |_| {}).await
}

/// Runs the rules until afresh is asked to end. `on_ready` is called once all have read their files.
pub async fn serve(
    options: Vec<(String, WatchRule)>,
    reporting: &Reporting,
    on_ready: impl FnOnce(&[Rc<RuleHandle>]),
) -> Result<ExitCode, Failure> {
    let shutdown = driver::shutdown_requested();
    make_room_for(options.len());
    let of_rule = |name: &str, failure: Failure| {
        if options.len() > 1 { failure.within(&format!("rule {name}")) } else { failure }
    };
    let built =
        options.iter().map(|(name, rule)| build(name, rule).map_err(|it| of_rule(name, it)));
    let rules: Vec<Rule> = built.collect::<Result<_, _>>()?;
    let stages = || rules.iter().filter_map(|rule| Some((&rule.name, rule.stage.as_ref()?)));
    for (name, stage) in stages() {
        stage.check_paths().await.map_err(|failure| of_rule(name, failure))?;
    }
    foreign::first_looks().await;
    state_dir::check_apart(reporting, &rules).await?;
    // A process that is gone cannot come back under its ID. But one such rule must not end others.
    if let ([(_, only)], [Rule { target: Some(target), .. }]) = (&options[..], &rules[..])
        && let (Some(_), Presence::Absent(reason)) = (only.target.pid, &*target.presence().borrow())
    {
        return Err(Failure::new(reason));
    }
    if reporting.dry_run {
        let restarts = options.iter().map(|(_, WatchRule { actions, .. })| {
            let (signal, grace) = (actions.stop_signal, duration::format(actions.grace));
            format!("send {signal}, and KILL after {grace}; its supervisor has to start it again")
        });
        return Ok(preflight::dry_run(rules.iter().zip(restarts), reporting).await);
    }
    for (name, stage) in stages() {
        stage.open().await.map_err(|failure| of_rule(name, failure))?;
    }
    drop(options);
    let engine = Engine::start(reporting).await?;
    let handles: Vec<_> = rules.iter().map(|rule| Rc::new(engine.spawn(rule.clone()))).collect();
    let preflights =
        rules.iter().zip(&handles).map(|(rule, handle)| Box::pin(preflight::follow(rule, handle)));
    let mut preflights: FuturesUnordered<_> = preflights.collect();
    let start = async {
        first_look(&rules, &handles).await?;
        join_all(handles.iter().map(|handle| handle.saved())).await;
        engine.reporter.ready();
        on_ready(&handles);
        tracing::info!(rules = rules.len(), "watching");
        std::future::pending().await
    };
    let result = tokio::select! {
        () = shutdown => Ok(ExitCode::SUCCESS),
        result = start => result,
        _ = preflights.next(), if !rules.is_empty() => Ok(ExitCode::FAILURE),
    };
    join_all(handles.iter().map(|handle| handle.stop())).await;
    engine.reporter.flush().await;
    result
}

/// Waits until each rule has read its files, unless they are in a target that it cannot enter yet.
async fn first_look(rules: &[Rule], handles: &[Rc<RuleHandle>]) -> Result<(), Failure> {
    for (rule, handle) in rules.iter().zip(handles) {
        if !rule.in_target {
            handle.first_read().await;
        } else if rule.process().is_some() {
            let _ = tokio::time::timeout(IN_TARGET_PATIENCE, handle.first_read()).await;
        }
        // Waiting mends no FIFO. But one bad rule must not end the others.
        if let (Disk::Invalid(problem), [_]) = (handle.disk(), rules)
            && problem.is_permanent()
        {
            return Err(Failure::new(problem.to_string()));
        }
    }
    Ok(())
}

fn build(name: &str, options: &WatchRule) -> Result<Rule, Failure> {
    options.check()?;
    let WatchRule { files, actions, checks, pacing, .. } = options;
    let (target, restart) = (foreign::select(options), actions.restart);
    let (rule, _) =
        Parts { name, target, command: &[], files, actions, checks, pacing, restart }.assemble()?;
    Ok(Rule { in_target: options.target.in_target, ..rule })
}

/// A rule holds a few descriptors. Hooks inherit the limit, so it is raised only where needed.
fn make_room_for(rules: usize) {
    let limit = getrlimit(Resource::Nofile);
    let wanted = (256 + 8 * rules as u64).min(limit.maximum.unwrap_or(u64::MAX));
    if limit.current.is_some_and(|current| current < wanted) {
        // If this fails, so does whatever runs out, with its own message.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

const IN_TARGET_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);
const AFTER_HELP: &str = "\
With no action named, changes are only reported. Examples:
  afresh watch --preset postgres --file /etc/tls
  afresh watch --file /etc/letsencrypt/live --validate 'nginx -t' --exec 'systemctl reload nginx'
  afresh watch --process-name nginx --in-target --file /etc/tls --signal HUP";
