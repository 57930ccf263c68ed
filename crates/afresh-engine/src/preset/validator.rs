//! Judges new files with the server's own check, before it is asked to load them.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use afresh_core::Digest;
use afresh_rules::Finding;
use async_trait::async_trait;
use rustix::fs::{MemfdFlags, memfd_create};

use super::server::{Launch, Server};
use super::{Check, Passed, Reload, Start, Tool, caddy, keys};
use crate::blocking;
use crate::failure::Failure;
use crate::probe::ports::Ports;
use crate::process::hook::Hook;
use crate::process::{CommandLine, ImpersonatedCommand, Instance, reaper};
use crate::reload::{Change, Step};

pub struct Validator {
    server: Rc<Server>,
    checks: Vec<(&'static Check, Hook)>,
    ports: Rc<Ports>,
    /// The reason last logged for skipping the check.
    noted: RefCell<String>,
    /// The last validation ran no check.
    was_skipped: Cell<bool>,
    /// The last version that the check refused. It stays refused until the check passes it.
    refused: RefCell<Option<(Judged, Failure)>>,
}

/// The digest of a change, and the directory of the revision that was checked. With a stage, both
/// the candidate and the revision in use may be checked for one change.
type Judged = (Digest, Option<PathBuf>);

impl Validator {
    pub fn new(server: Rc<Server>, ports: Rc<Ports>, timeout: Duration) -> Option<Self> {
        let hook = |check: &Check| {
            Hook::new("--preset", CommandLine::label(&check.line(&server)), timeout)
        };
        let checks = Vec::from_iter(server.preset.checks.iter().map(|check| (check, hook(check))));
        let (noted, was_skipped, refused) = Default::default();
        (!checks.is_empty()).then(|| Self { server, checks, ports, noted, was_skipped, refused })
    }

    /// `None` if there is no server, and so nothing to harm.
    async fn prepare(
        &self,
        check: &'static Check,
        target: Option<&Instance>,
        changed: Vec<PathBuf>,
    ) -> Result<Option<ImpersonatedCommand>, Failure> {
        let process = target.map(|target| self.server.process_of(target)).transpose()?;
        let Some(launch) = self.server.launch(process.as_ref()).await? else { return Ok(None) };
        // In another container, a refusal means something only if the revision in use passes, and
        // checking that needs a stage.
        ensure!(
            !self.server.is_in_other_container
                || self.server.is_staged
                || launch.context.has_own_mounts_or_root(),
            "it is in another container, and there is no --stage"
        );
        if self.server.preset.reload == Reload::Caddy {
            caddy::check_source(&launch.arguments)?;
        }
        let command = blocking::run_with_timeout(move || check.command(launch, &changed)).await;
        command.ok_or_else(|| failure!("its file system does not answer"))?.map(Some)
    }

    fn skip(&self, cause: &Failure) -> Result<(), Failure> {
        let finding = self.finding(cause);
        if finding.is_broken() {
            return Err(Failure::new(finding.text()).not_run());
        } else if self.noted.replace(finding.text().to_owned()) != finding.text() {
            tracing::info!("{}", finding.text());
        }
        Ok(())
    }

    /// The finding for a check that cannot run.
    fn finding(&self, cause: &Failure) -> Finding {
        let name = self.server.preset.name;
        match self.server.preset.needs_check {
            true => Finding::Broken(format!(
                "--preset: the config cannot be checked, and {name} does not survive a bad one: \
                 {cause}; give a check with --validate"
            )),
            false => Finding::Doubtful(format!(
                "--preset: the config is not checked before a reload: {cause}; {name} keeps its \
                 old one if the new one is bad"
            )),
        }
    }
}

#[async_trait(?Send)]
impl Step for Validator {
    fn describe(&self) -> String {
        if self.was_skipped.get() {
            return "only afresh's checks ran, and not the server's own".to_owned();
        }
        let passed = match self.checks[0].0.passes {
            Passed::Options(names) => names.join(" "),
            Passed::Value(name, _) => name.to_owned(),
            Passed::All => "arguments".to_owned(),
        };
        let keys = match self.server.preset.needs_usable_keys {
            true => "refuse keys that it cannot use, and ",
            false => "",
        };
        let lines = self.checks.iter().map(|(check, _)| format!("`{}`", check.line(&self.server)));
        let lines = Vec::from_iter(lines).join(" and ");
        format!("{keys}run {lines} as the server's user, with its own options ({passed})")
    }

    fn runs_in_other_container(&self) -> bool {
        self.server.is_in_other_container
    }

    fn without_check(&self) -> Result<(), Failure> {
        self.refused.take();
        self.was_skipped.set(true);
        self.skip(&failure!("in afresh's container the check refuses the files in use too"))
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let process = self.server.to_probe(change.process.as_ref());
        if let Some(process) = process.filter(|_| self.server.preset.needs_usable_keys) {
            keys::check(change, &process, &self.server, &self.ports).await?;
        }
        let directory = change.candidate.as_ref().map(|it| it.directory.clone());
        let version = (change.version.digest(), directory);
        self.was_skipped.set(true);
        for (check, hook) in &self.checks {
            let prepared =
                self.prepare(check, change.process.as_ref(), change.paths.to_vec()).await;
            let earlier = self.refused.borrow().clone().filter(|(known, _)| *known == version);
            match (prepared, earlier) {
                (Ok(Some(command)), _) => {
                    self.was_skipped.set(false);
                    check.judge(hook, command, change).await.inspect_err(|failure| {
                        if !failure.is_not_run() {
                            self.refused.replace(Some((version.clone(), failure.clone())));
                        }
                    })?;
                }
                (_, Some((_, refusal))) => return Err(refusal),
                (Ok(None), None) => {}
                (Err(cause), None) => self.skip(&cause)?,
            }
        }
        self.refused.borrow_mut().take_if(|(known, _)| *known == version);
        Ok(())
    }

    async fn preflight(&self) -> Vec<Finding> {
        // The reload step reports a target that is not the server.
        let target = self.server.target().filter(|it| self.server.process_of(it).is_ok());
        let Some(target) = target else { return Vec::new() };
        for (check, _) in &self.checks {
            if let Err(cause) = self.prepare(check, Some(&target), Vec::new()).await
                && !target.has_exited()
            {
                return vec![self.finding(&cause)];
            }
        }
        Vec::new()
    }
}

impl Check {
    /// The command for messages, without the server's arguments.
    fn line(&self, server: &Server) -> String {
        let program =
            if let Tool::Other(name) = self.tool { name } else { server.preset.programs[0] };
        [&[program], self.words, self.trailing_args].concat().join(" ")
    }

    async fn judge(
        &self,
        hook: &Hook,
        mut command: ImpersonatedCommand,
        change: &Change,
    ) -> Result<(), Failure> {
        let capture_failed =
            |error: io::Error| hook.failure(&format!("has output that cannot be read: {error}"));
        let memory = || io::Result::Ok(File::from(memfd_create("stdout", MemfdFlags::CLOEXEC)?));
        let stdout = self.prints.map(|_| memory()).transpose().map_err(capture_failed)?;
        command.stdout =
            stdout.as_ref().map(File::try_clone).transpose().map_err(capture_failed)?;
        let status = hook
            .run_impersonated(command, change.candidate.clone(), change.variables.clone())
            .await?;
        let is_accepted = match self.prints.zip(stdout) {
            Some((words, mut stdout)) => {
                let mut text = Vec::new();
                stdout
                    .rewind()
                    .and_then(|()| stdout.take(1 << 16).read_to_end(&mut text))
                    .map_err(capture_failed)?;
                String::from_utf8_lossy(&text).contains(words)
            }
            None => status.success(),
        };
        let how = reaper::describe(status);
        ensure!(is_accepted, "{}", hook.failure(&format!("{how}; see its output in the log")));
        Ok(())
    }

    /// This blocks.
    fn command(
        &self,
        mut launch: Launch,
        changed: &[PathBuf],
    ) -> Result<ImpersonatedCommand, Failure> {
        let Launch { arguments, context } = &mut launch;
        let default = match self.start {
            Start::PwdIfNeeded { config, options } if arguments.options(options).is_empty() => {
                // Options may come in a variable too.
                let mut values = context.variables.iter().map(|(_, it)| it.to_string_lossy());
                (!values.any(|it| it.contains(config))).then(|| OsString::from(config))
            }
            _ => None,
        };
        let pwd = context.variable("PWD").map(Path::new).filter(|it| it.is_absolute());
        let is_start = |pwd: &&Path| match self.start {
            Start::Present => false,
            Start::Pwd => context.has(pwd),
            Start::PwdIfNeeded { .. } => arguments.0[1..].iter().chain(&default).any(|word| {
                let word = word.to_string_lossy();
                let path = Path::new(word.split_once('=').map_or(&*word, |(_, value)| value));
                !context.has(path) && context.has(&pwd.join(path))
            }),
        };
        if let Some(pwd) = pwd.filter(is_start) {
            context.directory = pwd.to_owned();
        }
        // If the changed config is not found, the check would pass without reading it.
        if let Some(name) = default.filter(|name| changed.iter().any(|it| it.ends_with(name))) {
            let moved = arguments.value("--chdir").map(PathBuf::from).unwrap_or_default();
            ensure!(
                context.has(&moved.join(&name)),
                "no argument names {}, and it is not in the server's directory or its $PWD",
                name.display()
            );
        }
        let program = match self.tool {
            Tool::Own | Tool::OwnAs(_) => Some(context.executable.clone()),
            // Python finds its virtual environment by the link through which it was started.
            Tool::Command => context.find(&arguments.0[0]),
            Tool::Other(name) => context.find(name.as_ref()),
        };
        let program = program.filter(|it| context.has(it)).ok_or_else(|| match self.tool {
            Tool::Other(name) => failure!("the server has no {name}"),
            _ => failure!("the server's executable is gone"),
        })?;
        let passed = match self.passes {
            Passed::Options(names) => arguments.passing(names),
            Passed::Value(name, default) => {
                vec!["--".into(), arguments.value(name).unwrap_or_else(|| default.into())]
            }
            Passed::All => arguments.0[1..].to_vec(),
        };
        let own = |words: &'static [&str]| words.iter().map(OsString::from);
        let words = own(self.words).chain(passed).chain(own(self.trailing_args)).collect();
        let name = if let Tool::OwnAs(name) = self.tool { Some(name.into()) } else { None };
        Ok(ImpersonatedCommand { name, ..launch.command(&program, words) })
    }
}
