//! Flags that need, or rule out, one another.

use super::values::{ReadySpec, VerifySpec};
use super::{Actions, Checks, Files, PacingOptions, RunOptions, WatchRule};
use crate::failure::Failure;

impl WatchRule {
    pub fn check(&self) -> Result<(), Failure> {
        let Self { files, target, actions, checks, pacing, .. } = self;
        let has_target = target.pid.is_some()
            || target.pid_file.is_some()
            || target.process_name.is_some()
            || target.container.is_some()
            || actions.preset.is_some();
        let needs_target = [
            ("--signal", actions.signal.is_some()),
            ("--restart", actions.restart),
            ("--in-target", target.in_target),
            ("--verify workers", checks.verify.contains(&VerifySpec::Workers)),
        ];
        for (flag, given) in needs_target {
            let remedy = "name it with --pid, --pid-file or --process-name";
            refuse_if(given && !has_target, &format!("{flag} needs a process; {remedy}"))?;
        }
        refuse_if(
            target.in_target && files.stage.is_some(),
            "--stage has to be filled before there is a process to look into; leave --in-target out, \
             and mount the source and the stage in afresh's own container",
        )?;
        refuse_if(
            checks.ready == Some(ReadySpec::Notify),
            "--ready notify works only for a child of `afresh run`; use http(s)://, tcp:// or exec:",
        )?;
        let judges_reloads = |it: &_| matches!(it, VerifySpec::Workers | VerifySpec::Metric(..));
        refuse_if(
            checks.verify.iter().any(judges_reloads) && !actions.reloads() && !actions.restart,
            "--verify workers and metric: judge a reload, and this rule makes none; add --signal, --exec or --reload-url",
        )?;
        check_shared(files.first().is_some(), files, actions, checks, pacing, actions.restart)
    }
}

impl RunOptions {
    pub fn check(&self) -> Result<(), Failure> {
        let Self { files, actions, child, checks, pacing, command, .. } = self;
        refuse_if(
            command.is_empty(),
            "there is no command to run; give it after `--`, as in `afresh run --file app.conf -- app`",
        )?;
        let tells_children_apart =
            matches!(checks.ready, Some(ReadySpec::Exec(_) | ReadySpec::Notify));
        refuse_if(
            child.overlap && !tells_children_apart,
            "--overlap needs --ready notify or --ready exec:CMD, since the old child would answer any other probe",
        )?;
        refuse_if(
            child.overlap && !self.restarts(),
            "--overlap is a way to restart, and only a reload is named; add --restart",
        )?;
        refuse_if(
            !child.listen.is_empty() && matches!(checks.ready, Some(ReadySpec::Tcp(_))),
            "--ready tcp:// says nothing with --listen, whose socket always accepts; use http(s)://, exec: or notify",
        )?;
        refuse_if(
            child.exit && (actions.restart || child.overlap),
            "--exit leaves the restart to afresh's supervisor; give it without --restart and --overlap",
        )?;
        refuse_if(
            child.overlap && actions.drain.is_some(),
            "--overlap restarts with no gap, so there is nothing to drain; leave --drain out",
        )?;
        let has_files = files.first().or(child.env_file.first()).is_some();
        check_shared(has_files, files, actions, checks, pacing, self.restarts())
    }
}

fn check_shared(
    has_files: bool,
    files: &Files,
    actions: &Actions,
    checks: &Checks,
    pacing: &PacingOptions,
    restarts: bool,
) -> Result<(), Failure> {
    refuse_if(
        !has_files,
        "there are no files to follow; give --file, --cert and --key, --ca or --token-file",
    )?;
    refuse_if(
        !pacing.window.is_empty() && !restarts,
        "--window is for restarts, and this rule makes none; add --restart, or leave --window out",
    )?;
    refuse_if(
        !files.stage_link.is_empty() && files.stage.is_none(),
        "--stage-link shows a part of the stage; add --stage",
    )?;
    refuse_if(
        actions.drain.is_some() && !restarts,
        "--drain is for restarts, and this rule makes none; add --restart, or leave --drain out",
    )?;
    refuse_if(
        pacing.lease.is_some() && checks.ready.is_none(),
        "--lease needs --ready, to know when the next replica may go",
    )?;
    refuse_if(
        pacing.lease.is_some() && !restarts,
        "--lease paces restarts, and this rule makes none; add --restart, or leave --lease out",
    )
}

fn refuse_if(conflict: bool, message: &str) -> Result<(), Failure> {
    if conflict { Err(Failure::usage(message)) } else { Ok(()) }
}
