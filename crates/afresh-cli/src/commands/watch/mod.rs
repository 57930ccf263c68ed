//! `afresh watch`.

mod edits;
mod rules;

use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use afresh_core::Digest;
use afresh_engine::driver::{Engine, Rule, RuleHandle};
use afresh_engine::failure::Failure;
use afresh_engine::options::{Reporting, WatchRule};
use afresh_engine::process::requests::{Request, Requests};
use afresh_engine::systemd::{self, Phase};
use afresh_engine::targets::{Presence, foreign};
use afresh_engine::{blocking, control, duration};
use afresh_rules::Disk;
use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use self::edits::{Built, Outcome};
use self::rules::Rules;
use super::assemble::{DEFAULT_RULE, Parts};
use super::{preflight, state_dir};
use crate::config::{self, Entry};

#[derive(clap::Args, Debug)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub reporting: Reporting,
}

/// Where the rules come from.
#[derive(clap::Args, Clone, Debug)]
pub struct Source {
    /// Take [[rule]] tables, whose keys are named as these flags, from a TOML file or a directory of them
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Files", "TargetOptions", "Actions", "Checks", "PacingOptions"])]
    config: Option<PathBuf>,
    #[command(flatten)]
    rule: WatchRule,
    #[arg(skip = DEFAULT_RULE)]
    name: &'static str,
}

impl Source {
    pub fn of_flags(name: &'static str, rule: WatchRule) -> Self {
        Self { config: None, rule, name }
    }

    /// Loads the rules. Blocks on file I/O.
    pub fn load(&self) -> Result<Vec<Entry>, Failure> {
        let Some(path) = &self.config else {
            return Ok(vec![Entry {
                name: self.name.to_owned(),
                rule: self.rule.clone(),
                digest: Digest::of(&[]),
                action: Digest::of(&[]),
            }]);
        };
        let mut entries = config::load(path)?;
        for on_problem in entries.iter_mut().map(|entry| &mut entry.rule.alerting.on_problem) {
            *on_problem = on_problem.take().or_else(|| self.rule.alerting.on_problem.clone());
        }
        Ok(entries)
    }
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    serve(&args.source, &args.reporting, |_| {}).await
}

/// Runs the rules until afresh is asked to end. `on_ready` is called once all have read their files.
pub async fn serve(
    source: &Source,
    reporting: &Reporting,
    on_ready: impl FnOnce(&[Rc<RuleHandle>]),
) -> Result<ExitCode, Failure> {
    let entries = source.load()?;
    let mut requests = Requests::catch();
    let built = build_all(&entries, entries.len(), reporting).await?;
    // A missing `--pid` process cannot come back, so fail. With several rules, keep the others
    // running.
    if let ([only], [Built { rule, .. }]) = (&entries[..], &built[..])
        && let Some(target) = &rule.target
        && let (Some(_), Presence::Absent(reason)) =
            (only.rule.target.pid, &*target.presence().borrow())
    {
        return Err(Failure::new(reason));
    }
    if reporting.dry_run {
        let restarts = entries.iter().map(|Entry { rule: WatchRule { actions, .. }, .. }| {
            let (signal, grace) = (actions.stop_signal, duration::format(actions.grace));
            format!("send {signal}, and KILL after {grace}; its supervisor has to start it again")
        });
        return Ok(
            preflight::dry_run(built.iter().map(|it| &*it.rule).zip(restarts), reporting).await
        );
    }
    drop(entries);
    for Built { rule, .. } in &built {
        if let Some(stage) = &rule.stage {
            stage.open().await.map_err(|failure| of_rule(failure, &rule.name, built.len()))?;
        }
    }
    let engine = Engine::start(reporting, super::cluster::events(reporting)?).await?;
    let mut rules = Rules::new(engine.clone());
    built.into_iter().for_each(|built| rules.start(built, None));
    let (reconfigure, mut asked) = mpsc::unbounded_channel();
    control::serve(&engine, source.config.as_ref().map(|_| reconfigure.clone())).await;

    let follow_signals = async {
        while requests.next().await == Request::Reload {
            // Nobody waits for the answer, which is in the log too.
            let _ = reconfigure.send(tokio::sync::oneshot::channel().0);
        }
    };
    let follow_config = async {
        first_look(&rules).await?;
        let handles = Vec::from_iter(rules.handles().map(|(_, handle)| handle.clone()));
        join_all(handles.iter().map(|handle| handle.saved())).await;
        engine.reporter.ready();
        on_ready(&handles);
        tracing::info!(rules = handles.len(), "watching");
        drop(handles);
        loop {
            tokio::select! {
                Some(answer) = asked.recv() => {
                    systemd::manager().inspect(|manager| manager.enter(Phase::Reloading));
                    let result = read_again(source, reporting, &mut rules).await;
                    systemd::manager().inspect(|manager| manager.enter(Phase::Ready));
                    let _ = answer.send(result.inspect_err(|failure| tracing::error!("{failure}")));
                }
                () = sleep(EDIT_RETRY), if rules.has_edits() => drop(rules.edit().await),
            }
        }
    };
    let result = tokio::select! {
        () = follow_signals => Ok(ExitCode::SUCCESS),
        result = follow_config => result,
    };
    rules.stop().await;
    engine.reporter.flush().await;
    result
}

/// Reads the config again and applies its edits. Returns lines that describe them.
async fn read_again(
    source: &Source,
    reporting: &Reporting,
    rules: &mut Rules,
) -> Result<Vec<String>, Failure> {
    let Some(path) = source.config.as_ref().map(|path| path.display()) else {
        tracing::info!("SIGHUP changes nothing, since there is no --config to read again");
        return Ok(Vec::new());
    };
    let plan = async {
        let source = source.clone();
        let entries = timeout(CONFIG_READ, blocking::run(move || source.load())).await;
        let entries = entries
            .map_err(|_| failure!("{path}: no answer; look for a hung disk or network mount"))??;
        let count = entries.len();
        let (kept, changed): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|it| rules.is_running(&it.name, it.digest));
        let kept = Vec::from_iter(kept.into_iter().map(|entry| entry.name));
        rules.plan(build_all(&changed, count, reporting).await?, &kept).await.map(|()| kept.len())
    };
    let kept = plan
        .await
        .map_err(|it| it.within("the config was not taken, so the rules run as before"))?;
    let (mut lines, mut failures) = (Vec::new(), Vec::new());
    for (rule, edit) in rules.edit().await {
        if let Outcome::AwaitsAction | Outcome::AwaitsHold(_) = edit {
            tracing::warn!(rule, "{edit}");
        }
        let list = if let Outcome::Failed(_) = edit { &mut failures } else { &mut lines };
        list.push(format!("{rule}: {edit}"));
    }
    let summary = format!("read {path} again: {kept} unchanged");
    tracing::info!("{summary}");
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok([lines, vec![summary]].concat())
}

/// Waits until each rule has read its files, unless they are in a target that it cannot enter yet.
async fn first_look(rules: &Rules) -> Result<(), Failure> {
    let is_alone = rules.handles().nth(1).is_none();
    for (rule, handle) in rules.handles() {
        if !rule.in_target {
            handle.first_read().await;
        } else if rule.process().is_some() {
            let _ = timeout(FIRST_READ, handle.first_read()).await;
        }
        // Waiting cannot fix a permanent problem, such as a FIFO, so fail. With several rules, keep
        // the others running.
        if let (Disk::Invalid(problem), true) = (handle.disk(), is_alone)
            && problem.is_permanent()
        {
            return Err(Failure::new(problem.to_string()));
        }
    }
    Ok(())
}

/// Builds and checks the rules, and writes nothing. `count` includes the rules that are not in
/// `entries`.
async fn build_all(
    entries: &[Entry],
    count: usize,
    reporting: &Reporting,
) -> Result<Vec<Built>, Failure> {
    make_room_for(count);
    let mut built = Vec::new();
    for Entry { name, rule, digest, action } in entries {
        let rule = build(name, rule).map_err(|it| of_rule(it, name, count))?;
        if let Some(stage) = &rule.stage {
            stage.check_paths().await.map_err(|it| of_rule(it, name, count))?;
        }
        built.push(Built { rule: rule.into(), digest: *digest, action: *action });
    }
    foreign::await_first_lookups().await;
    state_dir::check_apart(reporting, built.iter().map(|it| &*it.rule)).await?;
    Ok(built)
}

pub fn build(name: &str, options: &WatchRule) -> Result<Rule, Failure> {
    options.check()?;
    let WatchRule { files, actions, checks, pacing, alerting, .. } = options;
    let (target, restart) = (foreign::select(options), actions.restart);
    let (command, environment) = (&[], None);
    let parts = Parts {
        name,
        target,
        command,
        environment,
        files,
        actions,
        checks,
        pacing,
        alerting,
        restart,
    };
    Ok(Rule { in_target: options.target.in_target, ..parts.assemble()?.0 })
}

fn of_rule(failure: Failure, name: &str, count: usize) -> Failure {
    if count > 1 { failure.within(&format!("rule {name}")) } else { failure }
}

/// Raises the limit on open files, since each rule holds a few. Hooks inherit the limit, so it is
/// raised only as far as needed.
pub fn make_room_for(rules: usize) {
    let limit = getrlimit(Resource::Nofile);
    let wanted = (256 + 8 * rules as u64).min(limit.maximum.unwrap_or(u64::MAX));
    if limit.current.is_some_and(|current| current < wanted) {
        // If this fails, whatever runs out of descriptors reports its own error.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// How long to wait for the first read of files that may be unreachable.
const FIRST_READ: Duration = Duration::from_secs(1);
const CONFIG_READ: Duration = Duration::from_secs(60);
const EDIT_RETRY: Duration = Duration::from_secs(1);
const AFTER_HELP: &str = "\
With no action named, changes are only reported. Examples:
  afresh watch --preset postgres --file /etc/tls
  afresh watch --file /etc/letsencrypt/live --validate 'nginx -t' --exec 'systemctl reload nginx'
  afresh watch --process-name nginx --in-target --file /etc/tls --signal HUP";
