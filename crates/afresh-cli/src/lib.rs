//! The `afresh` command. ARCHITECTURE.md follows a change through these modules.
//!
//! This is not an API. Items are public only for `main` and the fuzz targets, and may change in any
//! release.

#[macro_use]
extern crate afresh_engine;

#[cfg(feature = "azure")]
mod azure;
mod commands;
pub mod config;
mod drill;
mod scan;

use std::process::ExitCode;

use afresh_engine::failure::Failure;
use afresh_engine::options::LogFormat;
pub use afresh_engine::process::use_built_in_name_lookup;
use afresh_engine::{options, process, report};
use clap::error::ErrorKind;
use clap::{Arg, CommandFactory, FromArgMatches, Parser};

use crate::commands::{check, ctl, install, manual, run, watch, watchdog};

/// Gets rotated certificates, tokens and config files into use, and proves it
#[derive(Parser)]
#[command(
    name = "afresh",
    version,
    after_help = "New here? `afresh drill` shows what it does, and needs nothing installed."
)]
enum Command {
    /// Wrap a program, and reload or restart it when its files change; fit to be PID 1
    Run(run::Args),
    /// Reload or restart someone else's process when files change; a sidecar
    Watch(watch::Args),
    /// Keep the static pods of a Kubernetes node current with their files
    #[cfg(feature = "kube")]
    Node(afresh_node::Args),
    /// Add afresh to the workloads on stdin that have afresh/reload; also a Helm post-renderer
    #[cfg(feature = "kube")]
    Inject(commands::inject::Args),
    /// Add afresh to a cluster's annotated pods, and roll workloads when their Secrets change
    #[cfg(feature = "kube")]
    Controller(afresh_kube::controller::Args),
    /// Serve Azure tokens from a rotating certificate to a program in any language
    #[cfg(feature = "azure")]
    Azure(azure::Args),
    /// Show what is on disk, and what is in use
    Status(commands::status::Args),
    /// Reload, restart, pause or resume a running afresh's rules, end a hold, or show the history
    Ctl(ctl::Args),
    /// Look once at what `watch` would follow, and exit as a monitoring plugin does
    Check(check::Args),
    /// Find the processes on this machine that serve an old certificate
    Scan(scan::Args),
    /// Find out whether a program survives rotation
    Drill(drill::Args),
    /// Stand in for OpenShift's tool of this name, with its flags
    FileWatcherWatchdog(watchdog::Args),
    /// Copy this binary into a directory, as an init container does for the wrapper
    Install(install::Args),
    /// Print completions for a shell
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

pub fn main() -> ExitCode {
    let command = match Command::from_command_line() {
        Ok(command) => Ok(command),
        Err(error)
            if !error.use_stderr()
                || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => Err(Failure::usage(options::errors::one_line(error))),
    };
    report::log::init(command.as_ref().map_or(LogFormat::Text, Command::log_format));
    // It fails only if there is a default already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let code = command.and_then(Command::execute).unwrap_or_else(|failure| {
        if std::env::args_os().nth(1).is_some_and(|command| command == "check") {
            return check::report_failure(&failure);
        }
        tracing::error!("{failure}");
        failure.exit_code().into()
    });
    report::log::flush();
    code
}

impl Command {
    /// Treats an empty environment variable as unset, since templates often leave variables empty.
    fn from_command_line() -> Result<Self, clap::Error> {
        let is_empty = |name| std::env::var_os(name).is_some_and(|value| value.is_empty());
        let unset = |arg: Arg| match arg.get_env().map(ToOwned::to_owned).is_some_and(is_empty) {
            true => arg.env(None),
            false => arg,
        };
        let command = Self::command().mut_subcommands(|command| command.mut_args(unset));
        Self::from_arg_matches(
            &command.try_get_matches_from(commands::status::for_kubectl(std::env::args_os()))?,
        )
    }

    fn log_format(&self) -> LogFormat {
        match self {
            Self::Run(args) => args.reporting.log_format,
            Self::Watch(args) => args.reporting.log_format,
            Self::Check(args) => args.reporting.log_format,
            #[cfg(feature = "kube")]
            Self::Node(args) => args.reporting.log_format,
            #[cfg(feature = "kube")]
            Self::Controller(args) => args.log_format,
            #[cfg(feature = "azure")]
            Self::Azure(args) => args.log_format,
            Self::FileWatcherWatchdog(args) => args.reporting.log_format,
            _ => LogFormat::Text,
        }
    }

    fn execute(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Run(args) => block_on(Box::pin(run::main(args))),
            Self::Watch(args) => block_on(Box::pin(watch::main(args))),
            #[cfg(feature = "kube")]
            Self::Node(args) => block_on(Box::pin(afresh_node::main(args))),
            #[cfg(feature = "kube")]
            Self::Inject(args) => commands::inject::main(args),
            #[cfg(feature = "kube")]
            Self::Controller(args) => block_on(Box::pin(afresh_kube::controller::main(args))),
            #[cfg(feature = "azure")]
            Self::Azure(args) => block_on(Box::pin(azure::main(args))),
            Self::Status(args) => block_on(Box::pin(commands::status::main(args))),
            Self::FileWatcherWatchdog(args) => block_on(Box::pin(watchdog::main(args))),
            Self::Ctl(args) => ctl::main(args),
            Self::Check(args) => block_on(Box::pin(check::main(args))),
            Self::Scan(args) => block_on(Box::pin(scan::main(args))),
            Self::Drill(args) => drill::main(args),
            Self::Install(args) => block_on(Box::pin(install::main(args))),
            Self::Completions { shell } => manual::completions(shell, Self::command()),
            Self::Man => manual::man(Self::command()),
        }
    }
}

/// Runs a command on this thread, beside the reaper.
fn block_on(
    command: std::pin::Pin<Box<dyn Future<Output = Result<ExitCode, Failure>>>>,
) -> Result<ExitCode, Failure> {
    let cannot_start = |error| failure!("cannot start: {error}; check the limit on open files");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()
        .map_err(cannot_start)?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, async {
        process::reaper::start().map_err(cannot_start)?;
        command.await
    });
    // A name lookup or a write that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}
