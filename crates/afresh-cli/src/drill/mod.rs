//! `afresh drill`: rotates throwaway credentials under a program, and reports what it saw.

mod authority;
mod certificate;
mod console;
mod program;
mod template;
mod token;
mod volume;

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;
use std::time::Duration;

use afresh_engine::duration;
use afresh_engine::failure::Failure;
use afresh_engine::process::Signals;

#[derive(clap::Args, Debug)]
#[command(
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true,
    override_usage = "afresh drill [OPTIONS] [-- COMMAND...]\n       \
                      afresh drill token [OPTIONS] -- COMMAND...",
    after_help = "\
With no command, a built-in server is drilled: first alone, then under afresh run.

Filled in wherever they occur in COMMAND:
  {cert} {key}  The files that are rotated
  {dir}         The directory that holds them
  {ca}          The CA that issues the certificates
  {port}        The port on 127.0.0.1 where the program must serve TLS

Exits 1 if a rotation was missed."
)]
pub struct Args {
    #[command(subcommand)]
    other: Option<Other>,

    /// How long the server may take to pick a certificate up
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration::parse_positive)]
    timeout: Duration,

    /// The TLS server to drill
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(clap::Subcommand, Debug)]
enum Other {
    /// Test whether a client re-reads its token file at least once a minute
    Token(token::Args),
    #[command(hide = true)]
    Serve(certificate::server::Args),
}

pub fn main(args: Args) -> Result<ExitCode, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| failure!("cannot start the event loop: {error}"))?;
    runtime.block_on(async {
        if let Some(Other::Serve(args)) = &args.other {
            return certificate::server::serve(args).await.map(|()| ExitCode::SUCCESS);
        }
        // From here on a signal only drops the drill, which ends its programs and removes its files.
        let mut interruptions = Signals::catch(INTERRUPTIONS)?;
        tokio::select! {
            biased;
            number = interruptions.next() => {
                console::abandon_line();
                Ok(ExitCode::from(128 + number as u8))
            }
            passed = drill(&args) => Ok(if passed? { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        }
    })
}

async fn drill(args: &Args) -> Result<bool, Failure> {
    let private = Permissions::from_mode(0o700);
    let scratch = tempfile::Builder::new().prefix("afresh-drill-").permissions(private).tempdir();
    let scratch = scratch.map_err(|error| {
        failure!("cannot make a temporary directory: {error}; set TMPDIR to a writable one")
    })?;
    let (scratch, timeout) = (scratch.path(), args.timeout);
    match &args.other {
        Some(Other::Token(args)) => token::drill(scratch, args).await,
        _ if args.command.is_empty() => certificate::demonstrate(scratch, timeout).await,
        _ => certificate::drill(scratch, &args.command, timeout).await,
    }
}

const INTERRUPTIONS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
