//! `afresh azure`: tokens from a rotating certificate, on a loopback managed-identity endpoint.

mod check;
mod credential;
mod endpoint;
mod env_file;
mod environment;
mod status;
mod tokens;

use std::env;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use afresh::azure::Builder;
use afresh_engine::failure::Failure;
use afresh_engine::net::listener;
use afresh_engine::options::{LogFormat, Reporting, values};
use afresh_engine::process::{Signal, Signals, reaper};
use afresh_engine::report::Reporter;
use afresh_engine::targets::child::{Child, Launch, Stopping, Style, forwarded_signals};
use afresh_engine::targets::{Presence, Target};
use afresh_engine::{blocking, duration};
use azure_core::http::{ClientOptions, ExponentialRetryOptions, RetryOptions};
use clap::ArgGroup;
use secrecy::SecretString;
use tokio::task::spawn_local;

use self::endpoint::Endpoint;
use self::environment::SECRET;
use self::tokens::Tokens;

#[derive(clap::Args, Debug)]
#[command(
    override_usage = "afresh azure [OPTIONS] -- COMMAND...\n       \
                      afresh azure [OPTIONS] --listen ADDR\n       \
                      afresh azure [OPTIONS] --check",
    group = ArgGroup::new("form").args(["command", "listen", "check"]).required(true).multiple(true),
    after_help = AFTER_HELP
)]
pub struct Args {
    /// The certificate, with its RSA key unless --key is given [default: $AZURE_CLIENT_CERTIFICATE_PATH]
    #[arg(long, value_name = "PATH")]
    cert: Option<PathBuf>,

    /// The key, if it has a file of its own
    #[arg(long, value_name = "PATH")]
    key: Option<PathBuf>,

    /// The password of an encrypted key or a PKCS#12 file
    #[arg(long, value_name = "PATH")]
    password_file: Option<PathBuf>,

    /// Try each certificate with this scope, and not with one that the program has asked for
    #[arg(long, value_name = "SCOPE", value_parser = credential::scope_of)]
    scope: Option<String>,

    /// Ask Entra for one token, and exit with 0 if it gives one; made for --validate
    #[arg(long, conflicts_with_all = ["command", "listen", "write_env"])]
    check: bool,

    /// Serve tokens at this loopback address; with no COMMAND, as a sidecar
    #[arg(long, value_name = "ADDR", value_parser = loopback_address)]
    listen: Option<SocketAddr>,

    /// Write the sidecar's address and secret to this file, as variables for the program
    #[arg(long, value_name = "PATH", requires = "listen", conflicts_with = "command")]
    write_env: Option<PathBuf>,

    /// How long the files may take to appear
    #[arg(long, value_name = "DURATION", default_value = "6m", value_parser = duration::parse)]
    start_timeout: Duration,

    /// How long the program may take to stop, before KILL
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    grace: Duration,

    /// Report a certificate in use this long before it expires, or at a fifth of its lifetime
    #[arg(long, value_name = "DURATION", default_value = "72h", value_parser = duration::parse)]
    before_expiry: Duration,

    /// Serve /status, /metrics, /healthz and /readyz here: HOST:PORT, or :PORT for all addresses
    #[arg(long, value_name = "ADDR", env = "AFRESH_STATUS_ADDR", value_parser = values::socket_address)]
    status_addr: Option<SocketAddr>,

    /// How to write the log, which goes to stderr
    #[arg(long, value_name = "FORMAT", env = "AFRESH_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// The program to give tokens to
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let builder = builder(&args)?;
    if args.check {
        return check::main(builder, args.scope).await;
    }
    let launch = (!args.command.is_empty())
        .then(|| Launch::new(args.command.clone(), None, &[Some(Signal::TERM)]));
    let (secret, mut signals) = match launch {
        Some(_) => (endpoint::new_secret()?, Signals::catch(forwarded_signals())?),
        // Catch HUP too. It would end the sidecar, and lose the replaced keys that it may still
        // sign with.
        None => (
            sidecar_secret(&args).await?,
            Signals::catch(STOP_SIGNALS.into_iter().chain([libc::SIGHUP]))?,
        ),
    };
    let any_port = (Ipv4Addr::LOCALHOST, 0).into();
    let (socket, address) = listener::bind("--listen", args.listen.unwrap_or(any_port))?;
    let reporter = Reporter::start(&Reporting::only_at(args.status_addr), None)?;
    let credential = tokio::select! {
        credential = credential::open(builder, args.start_timeout) => credential?,
        signal = stop_signal(&mut signals) => return Ok(ExitCode::from(128 + signal as u8)),
    };

    let subject = status::Subject { path: certificate(&args), before_expiry: args.before_expiry };
    let tokens = Tokens::start(credential, args.scope, subject, &reporter);
    let client_id = env::var("AZURE_CLIENT_ID").unwrap_or_default().trim().to_owned();
    spawn_local(Endpoint { tokens, client_id, secret: secret.clone() }.serve(socket));
    tracing::info!("serving Azure tokens at {}", environment::url(address));

    let Some(mut launch) = launch else {
        if let Some(path) = args.write_env {
            blocking::run(move || env_file::write(&path, address, &secret)).await?;
        }
        reporter.ready();
        stop_signal(&mut signals).await;
        return Ok(ExitCode::SUCCESS);
    };
    launch.overrides = environment::of_program(address, &secret, |name| env::var_os(name));
    let stopping = Stopping { signal: Signal::TERM, grace: args.grace, style: Style::Replace };
    wrap(&Child::new(launch, stopping), signals, &reporter).await
}

/// The next signal that asks afresh to end.
async fn stop_signal(signals: &mut Signals) -> i32 {
    loop {
        let signal = signals.next().await;
        if STOP_SIGNALS.contains(&signal) {
            return signal;
        }
    }
}

/// Acts as the program's init process, and returns the program's exit code.
async fn wrap(
    child: &Child,
    mut signals: Signals,
    reporter: &Reporter,
) -> Result<ExitCode, Failure> {
    reaper::adopt_orphans();
    match child.start_first() {
        Ok(()) => reporter.ready(),
        Err(failure) => tracing::error!("{failure}"),
    }
    let mut presence = child.presence();
    let code = loop {
        tokio::select! {
            biased;
            code = child.ended() => break code,
            _ = presence.wait_for(|now| matches!(now, Presence::Died(..))) => child.give_up(),
            signal = signals.next() => child.forward(signal),
        }
    };
    child.stop_remaining().await;
    Ok(code.into())
}

fn certificate(args: &Args) -> Option<PathBuf> {
    args.cert.clone().or_else(|| variable("AZURE_CLIENT_CERTIFICATE_PATH").map(PathBuf::from))
}

fn builder(args: &Args) -> Result<Builder, Failure> {
    let is_federated = variable("AZURE_FEDERATED_TOKEN_FILE").is_some()
        && args.key.is_none()
        && args.password_file.is_none();
    let builder = match certificate(args) {
        Some(path) => Builder::from_env_with_certificate(path),
        None if is_federated => Builder::from_env(),
        None => {
            let cause =
                "no certificate is named; give --cert, or set AZURE_CLIENT_CERTIFICATE_PATH";
            return Err(Failure::usage(cause));
        }
    };
    let builder = builder.map_err(|error| Failure::usage(error.to_string()))?;
    let builder = args.key.iter().fold(builder, Builder::key_file);
    let builder = args.password_file.iter().fold(builder, Builder::password_file);
    // The program's own SDK tries again too, so a long wait here would be multiplied.
    let retries = ExponentialRetryOptions { max_retries: 3, ..Default::default() };
    let retry = RetryOptions::exponential(retries);
    Ok(builder.client_options(ClientOptions { retry, ..Default::default() }))
}

/// A sidecar cannot set the program's environment, so the two have to share a variable or a file.
async fn sidecar_secret(args: &Args) -> Result<SecretString, Failure> {
    if args.listen.is_some_and(|address| address.port() == 0) {
        return Err(Failure::usage("--listen: a sidecar needs a fixed port; give one"));
    }
    let earlier = match args.write_env.clone() {
        Some(path) => blocking::run(move || env_file::read_secret(&path)).await?,
        None => None,
    };
    match (variable(SECRET), &args.write_env) {
        (Some(given), _) => endpoint::secret_from(&given.to_string_lossy()),
        // Reuse the earlier secret: the program may have read it before this sidecar restarted.
        (None, Some(_)) => earlier.map_or_else(endpoint::new_secret, Ok),
        (None, None) => Err(Failure::usage(format!(
            "the program has to learn the endpoint's secret; give --write-env, or set {SECRET} to \
             the same random text here and for the program"
        ))),
    }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn loopback_address(text: &str) -> Result<SocketAddr, String> {
    let address = values::socket_address(text).ok().filter(|it| it.ip().is_loopback());
    let remedy = "tokens are served on loopback only; give an address such as 127.0.0.1:8169";
    address.ok_or_else(|| remedy.to_owned())
}

const STOP_SIGNALS: [i32; 3] = [libc::SIGTERM, libc::SIGINT, libc::SIGQUIT];
const AFTER_HELP: &str = "\
AZURE_TENANT_ID and AZURE_CLIENT_ID name the application. The program needs no change if it uses
DefaultAzureCredential or ManagedIdentityCredential. Examples:
  afresh azure --cert /certs/tls.crt --key /certs/tls.key -- manager
  afresh azure --cert /certs/client.pem --listen 127.0.0.1:8169 --write-env /run/app/azure.env
  afresh run --cert /certs/client.pem --validate 'afresh azure --check --cert /certs/client.pem' -- app";
