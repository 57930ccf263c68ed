//! The flags that several commands share. A config file's keys have the same names.

mod conflicts;
pub mod errors;
pub mod values;
pub mod window;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use afresh_rules::{Pacing, RestartWindow};
use clap::{Args, ValueEnum};

use self::values::{ReadySpec, VerifySpec};
use crate::duration;
use crate::net::Url;
use crate::preset::Preset;
use crate::process::hook::Hook;
use crate::process::{CommandLine, Signal};
use crate::stage::Link;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Files")]
pub struct Files {
    /// A file, a directory or a quoted glob to follow; certificates and keys are recognised
    #[arg(short, long, value_name = "PATH")]
    pub file: Vec<PathBuf>,

    /// A certificate or chain, which must match a key
    #[arg(long, value_name = "PATH")]
    pub cert: Vec<PathBuf>,

    /// A private key, which must match a certificate
    #[arg(long, value_name = "PATH")]
    pub key: Vec<PathBuf>,

    /// A bundle of CA certificates
    #[arg(long, value_name = "PATH")]
    pub ca: Vec<PathBuf>,

    /// A bearer token
    #[arg(long, value_name = "PATH")]
    pub token_file: Vec<PathBuf>,

    /// A password of encrypted keys and keystores; it is followed too
    #[arg(long, value_name = "PATH")]
    pub password_file: Vec<PathBuf>,

    /// Copy checked files here for the program to read, and go back if it fails on them
    #[arg(long, value_name = "DIR")]
    pub stage: Option<PathBuf>,

    /// Also show the stage's directory NAME at DIR, by links
    #[arg(long, value_name = "NAME=DIR", value_parser = values::stage_link)]
    pub stage_link: Vec<Link>,

    /// A file's absence is a version like any other, as `file-watcher-watchdog` has it.
    #[arg(skip)]
    pub may_be_absent: bool,
}

impl Files {
    /// The password file does not count: it is of no use alone.
    pub fn first(&self) -> Option<&PathBuf> {
        [&self.file, &self.cert, &self.key, &self.ca, &self.token_file].into_iter().flatten().next()
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Target")]
pub struct TargetOptions {
    /// The process with this ID
    #[arg(long, value_name = "N", group = "selector", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub pid: Option<u32>,

    /// The process whose ID is in this file
    #[arg(long, value_name = "PATH", group = "selector")]
    pub pid_file: Option<PathBuf>,

    /// The process whose executable or script has this name
    #[arg(long, value_name = "NAME", group = "selector", value_parser = values::process_name)]
    pub process_name: Option<String>,

    /// The main process of this container of the pod, or the one in it that a name or preset selects
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pid", "pid_file"])]
    pub container: Option<String>,

    /// Read the files as the target sees them, through /proc/PID/root
    #[arg(long)]
    pub in_target: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Actions")]
pub struct Actions {
    /// Find, check, reload and probe this server in its usual way; other flags replace those parts
    #[arg(long, value_name = "NAME", value_parser = Preset::parser())]
    pub preset: Option<&'static Preset>,

    /// Reload by running this command
    #[arg(long, value_name = "CMD")]
    pub exec: Option<CommandLine>,

    /// Reload by sending this signal, such as HUP
    #[arg(long, value_name = "NAME", value_parser = values::reload_signal)]
    pub signal: Option<Signal>,

    /// Reload by a POST to this URL, which must answer 2xx
    #[arg(long, value_name = "URL")]
    pub reload_url: Option<Url>,

    /// Restart the process; with a reload, only if that fails or does not verify
    #[arg(long)]
    pub restart: bool,

    /// The signal that asks the process to stop
    #[arg(long, value_name = "NAME", default_value = "TERM")]
    pub stop_signal: Signal,

    /// Before a restart, fail /serving, and wait this long once the pod is unready
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub drain: Option<Duration>,

    /// How long the process may take to stop, before KILL
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    pub grace: Duration,
}

impl Actions {
    pub fn reloads(&self) -> bool {
        self.names_reload() || self.preset.is_some()
    }

    /// Whether a flag gives the reload, which then takes the place of the preset's.
    pub fn names_reload(&self) -> bool {
        self.exec.is_some() || self.signal.is_some() || self.reload_url.is_some()
    }

    pub fn reload_signal(&self) -> Option<Signal> {
        if self.names_reload() { self.signal } else { self.preset?.signal() }
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Actions")]
pub struct ChildOptions {
    /// Give the child the variables in this .env file or directory, and restart it when they change
    #[arg(long, value_name = "PATH", help_heading = "Files")]
    pub env_file: Vec<PathBuf>,

    /// Leave the restart to our supervisor: stop the child, then exit with 75
    #[arg(long)]
    pub exit: bool,

    /// Own this socket and pass it as LISTEN_FDS, so that no connection is refused in a restart
    #[arg(long, value_name = "ADDR", value_parser = values::socket_address)]
    pub listen: Vec<SocketAddr>,

    /// Stop the old child only once the new one is ready
    #[arg(long)]
    pub overlap: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Checks")]
pub struct Checks {
    /// Act only once this command accepts the new files
    #[arg(long, value_name = "CMD")]
    pub validate: Option<CommandLine>,

    /// When the process is ready: http(s)://URL, tcp://HOST:PORT, exec:CMD or notify
    #[arg(long, value_name = "PROBE")]
    pub ready: Option<ReadySpec>,

    /// Prove that the new files are in use: tls://HOST:PORT[?sni=NAME][&starttls=PROTOCOL], workers, metric:URL#NAME or exec:CMD
    #[arg(long, value_name = "PROBE")]
    pub verify: Vec<VerifySpec>,

    /// Refuse certificates that lack this DNS name or IP address
    #[arg(long, value_name = "NAME", value_parser = values::host_name)]
    pub require_name: Vec<String>,

    /// Refuse a certificate that does not chain to one in this file, which is read once
    #[arg(long, value_name = "CA_FILE")]
    pub require_issuer: Vec<PathBuf>,

    /// How long a command, a request or a verification may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse_positive)]
    pub timeout: Duration,

    /// How long files may take to appear, and a process to come up
    #[arg(long, value_name = "DURATION", default_value = "6m", value_parser = duration::parse)]
    pub start_timeout: Duration,

    /// How long a process has to stay up with new files before they count as good
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration::parse)]
    pub min_healthy: Duration,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Pacing")]
pub struct PacingOptions {
    /// Quiet time before acting [default: 100ms for a reload, 1s for a restart, 5s in node]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub settle: Option<Duration>,

    /// How often to look at the files, whatever events say
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse_positive)]
    pub poll: Duration,

    /// Least time between actions [default: 1s for reloads, 10s for restarts]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub min_interval: Option<Duration>,

    /// Delay each change by a random time up to this
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse)]
    pub splay: Duration,

    /// Restart only while holding this Kubernetes Lease: NAME or NAMESPACE/NAME
    #[arg(long, value_name = "NAME", value_parser = values::lease)]
    pub lease: Option<String>,

    /// Restart only at these times, such as 'Sat,Sun 02:00-04:00 Europe/Berlin'
    #[arg(long, value_name = "SPEC", value_parser = window::parse)]
    pub window: Vec<RestartWindow>,

    /// Report a certificate in use this long before it expires, or at a fifth of its lifetime
    #[arg(long, value_name = "DURATION", default_value = "72h", value_parser = duration::parse)]
    pub before_expiry: Duration,

    /// At start, act on files that are newer than the process
    #[arg(long)]
    pub catch_up: bool,
}

impl PacingOptions {
    pub fn pacing(&self) -> Pacing {
        Pacing::new(self.settle, self.min_interval, self.splay)
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reporting")]
pub struct Alerting {
    /// Run this, with JSON on stdin, when a problem, `stale` or `invalid` begins or ends
    #[arg(long, value_name = "CMD")]
    pub on_problem: Option<CommandLine>,
}

impl Alerting {
    pub fn hook(&self, timeout: Duration) -> Option<Rc<Hook>> {
        Some(Rc::new(Hook::new("--on-problem", self.on_problem.clone()?, timeout)))
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reporting")]
pub struct Reporting {
    /// Serve /status, /metrics, /healthz and /readyz here: HOST:PORT, or :PORT for all addresses
    #[arg(long, value_name = "ADDR", env = "AFRESH_STATUS_ADDR", value_parser = values::socket_address)]
    pub status_addr: Option<SocketAddr>,

    /// Keep what was delivered here, so that afresh's own restart loses nothing; `afresh ctl` needs it
    #[arg(long, value_name = "DIR", env = "AFRESH_STATE_DIR")]
    pub state_dir: Option<PathBuf>,

    /// Record Kubernetes Events on this pod
    #[arg(long, env = "AFRESH_KUBE_EVENTS", value_parser = clap::builder::BoolishValueParser::new())]
    pub kube_events: bool,

    /// How to write the log, which goes to stderr
    #[arg(long, value_name = "FORMAT", env = "AFRESH_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// Print what would be watched and done, and what cannot work; then exit
    #[arg(long, env = "AFRESH_DRY_RUN", value_parser = clap::builder::BoolishValueParser::new())]
    pub dry_run: bool,

    /// For Events, where a command has a flag for it.
    #[arg(skip)]
    pub kubeconfig: Option<PathBuf>,

    #[arg(skip)]
    pub namespace: Option<String>,
}

impl Reporting {
    /// A status port, if there is an address, and nothing else.
    pub fn only_at(status_addr: Option<SocketAddr>) -> Self {
        let (state_dir, kube_events, dry_run, kubeconfig, namespace) = Default::default();
        let log_format = LogFormat::Text;
        Self { status_addr, state_dir, kube_events, log_format, dry_run, kubeconfig, namespace }
    }
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// One rule of `afresh watch`: its flags, or one `[[rule]]` of a config file.
#[derive(Args, Clone, Debug)]
pub struct WatchRule {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub actions: Actions,
    #[command(flatten)]
    pub checks: Checks,
    #[command(flatten)]
    pub pacing: PacingOptions,
    #[command(flatten)]
    pub alerting: Alerting,
}

/// The one rule of `afresh run`.
#[derive(Args, Clone, Debug)]
pub struct RunOptions {
    /// The program and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub actions: Actions,
    #[command(flatten)]
    pub child: ChildOptions,
    #[command(flatten)]
    pub checks: Checks,
    #[command(flatten)]
    pub pacing: PacingOptions,
    #[command(flatten)]
    pub alerting: Alerting,
}

impl RunOptions {
    pub fn restarts(&self) -> bool {
        self.restarts_for_files() || !self.child.env_file.is_empty()
    }

    /// For files other than the environment's.
    pub fn restarts_for_files(&self) -> bool {
        self.actions.restart || self.child.exit || !self.actions.reloads()
    }
}
