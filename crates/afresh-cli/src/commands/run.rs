//! `afresh run`.

use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use afresh_engine::deadline::within;
use afresh_engine::driver::{Engine, RuleHandle, store};
use afresh_engine::environment::Environment;
use afresh_engine::failure::Failure;
use afresh_engine::options::values::ReadySpec;
use afresh_engine::options::{Reporting, RunOptions};
use afresh_engine::probe::notify::NotifyReady;
use afresh_engine::process::{Instance, Signals, reaper};
use afresh_engine::targets::child::{Child, Launch, Stopping, Style, forwarded_signals};
use afresh_engine::{blocking, control, duration};
use afresh_rules::Disk;
use afresh_rules::status::State;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::assemble::{DEFAULT_RULE, Parts};
use super::{preflight, state_dir};

#[derive(clap::Args, Debug)]
#[command(override_usage = "afresh run [OPTIONS] -- COMMAND...", after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    pub reporting: Reporting,
}

pub async fn main(Args { options, reporting }: Args) -> Result<ExitCode, Failure> {
    options.check()?;
    let RunOptions { command, files, actions, checks, pacing, alerting, .. } = &options;
    let notify = (checks.ready == Some(ReadySpec::Notify)).then(Rc::<NotifyReady>::default);
    let sent = [actions.reload_signal(), Some(actions.stop_signal)];
    let mut launch = Launch::new(options.command.clone(), notify.clone(), &sent);
    let env_files = Some(options.child.env_file.clone()).filter(|paths| !paths.is_empty());
    let environment =
        env_files.map(|paths| Rc::new(Environment::new(paths, files.stage.is_some())));
    launch.environment.clone_from(&environment);
    if !reporting.dry_run {
        options.child.listen.iter().try_for_each(|address| launch.listen(*address))?;
    }
    let found = launch.check();
    let stopping = stopping(&options);
    let child = Child::new(launch, stopping);
    let (target, restart) = (Some(child.clone() as _), options.restarts_for_files());
    let (mut rule, signal) = Parts {
        name: DEFAULT_RULE,
        target,
        command,
        environment,
        files,
        actions,
        checks,
        pacing,
        alerting,
        restart,
    }
    .assemble()?;
    rule.ready = rule.ready.or(notify.map(|notify| notify as _));
    state_dir::check_apart(&reporting, [&rule]).await?;
    if let Some(stage) = &rule.stage {
        stage.check_paths().await?;
    }
    if reporting.dry_run {
        return Ok(preflight::dry_run([(&rule, describe(stopping))], &reporting).await);
    }
    if let Err((failure, code)) = found {
        tracing::error!("{failure}");
        return Ok(code.into());
    }

    if let Some(stage) = &rule.stage {
        stage.open().await?;
    }
    if let Some(state_dir) = rule.state_dir(reporting.state_dir.as_deref()) {
        refuse_second_copy(&state_dir).await?;
    }
    let mut signals = Signals::catch(forwarded_signals())?;
    reaper::adopt_orphans();
    let engine = Engine::start(&reporting, super::cluster::events(&reporting)?).await?;
    let handle = engine.spawn(rule.clone());
    control::serve(&engine, None).await;
    let view = handle.clone();
    child.died_of_reload.get_or_init(|| {
        Box::new(move |process, status| {
            // If the program was seen to reload and then exited cleanly, the reload signal did not
            // stop it.
            !(status.success() && view.status().state == State::Current)
                && signal.as_ref().is_some_and(|signal| signal.killed(process, status))
        })
    });
    let serve = async {
        match files.stage_link.is_empty() {
            true => await_files(&handle, checks.start_timeout).await?,
            // Do not wait for usable files: with nothing staged, the links lead to the source, as
            // they would without afresh.
            false => handle.first_read().await,
        }
        handle.traced().await;
        match child.start_first() {
            Ok(()) => {
                engine.reporter.has_read_files();
                handle.report_phases().await;
            }
            Err(failure) => tracing::error!("{failure}"),
        }
        std::future::pending().await
    };
    let forward = async {
        loop {
            child.forward(signals.next().await);
            if child.is_leaving() {
                handle.wind_down();
            }
        }
    };
    // If the rule ends, the program may keep serving. Exit when it does, so that afresh's
    // supervisor can start both again.
    let outlive_rule = async {
        handle.ended().await;
        if let Some(process) = rule.process() {
            process.exited().await;
        }
    };
    let result = tokio::select! {
        biased;
        code = child.ended() => Ok(code.into()),
        never = forward => never,
        never = preflight::follow(&rule, &handle).then(|()| std::future::pending()) => never,
        () = outlive_rule => Ok(ExitCode::FAILURE),
        result = serve => result,
    };
    handle.stop().await;
    child.stop_remaining().await;
    engine.reporter.flush().await;
    afresh_engine::systemd::manager().inspect(|manager| manager.end_reload());
    result
}

/// Fails if the child of an earlier afresh still runs, as it does after a KILL of afresh. A second
/// copy would share its port or its data.
async fn refuse_second_copy(state_dir: &Path) -> Result<(), Failure> {
    let state_dir = state_dir.to_owned();
    let record = blocking::run_with_timeout(move || store::peek(&state_dir, DEFAULT_RULE).ok()?)
        .await
        .flatten();
    let Some(id) = record.and_then(|record| record.process) else { return Ok(()) };
    let process = Instance::open(id.pid).ok().filter(|it| *it.id() == id);
    let Some(process) = process else { return Ok(()) };
    // The process may be exiting already, so wait a moment.
    timeout(Duration::from_secs(1), process.exited()).await.map_err(|_| {
        failure!(
            "process {}, which an earlier afresh with this --state-dir or --stage started, still runs; stop it, \
             or follow it with `afresh watch --pid`",
            id.pid
        )
    })
}

/// Waits up to `limit` for missing or half-written files, since their writer may start at the same
/// time as afresh.
async fn await_files(handle: &RuleHandle, limit: Duration) -> Result<(), Failure> {
    let is_permanent =
        |disk: &Disk| matches!(disk, Disk::Invalid(problem) if problem.is_permanent());
    let is_final = |disk: &Disk| disk.flaw().is_none() || is_permanent(disk);
    handle.first_read().await;
    let limit_text = duration::format(limit);
    if !is_final(&handle.disk()) && !limit.is_zero() {
        tracing::info!("waiting up to {limit_text} for usable files before the program is started");
        within(limit, handle.disk_where(is_final)).await;
    }
    match handle.disk().flaw() {
        None => Ok(()),
        Some(reason) if is_permanent(&handle.disk()) => Err(Failure::new(reason)),
        Some(reason) => Err(failure!(
            "{reason} (the program was not started: --start-timeout {limit_text} has passed)"
        )),
    }
}

fn stopping(options: &RunOptions) -> Stopping {
    let style = match (options.child.exit, options.child.overlap) {
        (true, _) => Style::Exit,
        (_, true) => Style::Overlap,
        _ => Style::Replace,
    };
    Stopping { signal: options.actions.stop_signal, grace: options.actions.grace, style }
}

fn describe(Stopping { signal, grace, style }: Stopping) -> String {
    let stop =
        format!("send {signal} to the child's group, and KILL after {}", duration::format(grace));
    match style {
        Style::Replace => format!("{stop}; then start it again"),
        Style::Overlap => format!("start a second child; once it has stayed ready, {stop}"),
        Style::Exit => format!("{stop}; then exit with 75"),
    }
}

const AFTER_HELP: &str = "\
With no action named, a change restarts the program. Examples:
  afresh run --preset nginx --file /etc/tls -- nginx -g 'daemon off;'
  afresh run --file /etc/tls --stage /run/tls --signal HUP --verify tls://127.0.0.1:8443 -- app";
