//! `afresh file-watcher-watchdog`: the flags and defaults of OpenShift's sidecar, as one rule.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use afresh_engine::driver::RuleHandle;
use afresh_engine::duration;
use afresh_engine::failure::Failure;
use afresh_engine::options::values;
use afresh_engine::options::{Reporting, WatchRule};
use afresh_engine::targets::{Presence, foreign};
use clap::{Arg, Args as _, Command, FromArgMatches};
use tokio::sync::watch;

// As in Go, an empty value means none, and the last of a repeated flag counts.
#[derive(clap::Args, Debug)]
#[command(args_override_self = true, args = logging_flags())]
pub struct Args {
    /// The process whose executable or script has this name
    #[arg(long, value_name = "NAME")]
    process_name: Option<String>,

    /// The process whose ID is in this file; it wins over --process-name
    #[arg(long, value_name = "PATH")]
    pid_file: Option<OsString>,

    /// The files to follow, as the process sees them; they need not exist
    #[arg(long, value_name = "PATH,...", value_delimiter = ',')]
    files: Vec<OsString>,

    /// How often to look at the files, whatever events say
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = interval)]
    interval: Duration,

    /// How long the process may take to stop, before KILL
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    termination_grace_period: Duration,

    /// Create this file once a process is being followed
    #[arg(long, value_name = "PATH")]
    ready_file: Option<OsString>,

    /// The namespace of the Events [default: the pod's]
    #[arg(id = "events_namespace", long = "namespace", value_name = "NAME")]
    namespace: Option<String>,

    /// Reach the API with this kubeconfig [default: the pod's service account]
    #[arg(id = "events_kubeconfig", long = "kubeconfig", value_name = "PATH")]
    kubeconfig: Option<OsString>,

    #[command(flatten)]
    pub reporting: Reporting,
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let rule = args.rule()?;
    let ready = path(&args.ready_file).zip(foreign::select(&rule));
    let on_ready = |handles: &[Rc<RuleHandle>]| {
        if let Some(((path, target), handle)) = ready.zip(handles.first()) {
            tokio::task::spawn_local(announce(path, target.presence(), handle.clone()));
        }
    };
    let source = super::watch::Source::of_flags("file-watcher-watchdog", rule);
    super::watch::serve(&source, &args.reporting(), on_ready).await
}

impl Args {
    fn rule(&self) -> Result<WatchRule, Failure> {
        let mut rule = WatchRule::augment_args(Command::new("watch"))
            .try_get_matches_from(["watch", "--in-target", "--restart"])
            .and_then(|defaults| WatchRule::from_arg_matches(&defaults))
            .map_err(|error| Failure::new(error.to_string()))?;

        // The original appends each path to /proc/PID/root.
        let files = self.files.iter().filter(|file| !file.is_empty());
        rule.files.file = files.map(|file| Path::new("/").join(file)).collect();
        rule.files.may_be_absent = true;
        rule.target.pid_file = path(&self.pid_file);
        let name = self.process_name.as_deref().filter(|name| !name.is_empty());
        rule.target.process_name = name
            .map(values::process_name)
            .transpose()
            .map_err(|remedy| Failure::usage(format!("--process-name: {remedy}")))?;
        rule.actions.grace = self.termination_grace_period;
        rule.pacing.poll = self.interval;

        if rule.files.file.is_empty() {
            return Err(Failure::usage("there is nothing to watch; give --files"));
        }
        if rule.target.pid_file.is_none() && rule.target.process_name.is_none() {
            return Err(Failure::usage("there is no target; give --process-name or --pid-file"));
        }
        Ok(rule)
    }

    /// The original always records Events. Here they are on wherever there is an API to reach.
    fn reporting(&self) -> Reporting {
        let kubeconfig = path(&self.kubeconfig);
        let has_api = kubeconfig.is_some() || Path::new(SERVICE_ACCOUNT_TOKEN).exists();
        let declined = std::env::var_os("AFRESH_KUBE_EVENTS").is_some_and(|it| !it.is_empty());
        Reporting {
            kube_events: self.reporting.kube_events
                || cfg!(feature = "kube") && has_api && !declined,
            kubeconfig,
            namespace: self.namespace.clone().filter(|name| !name.is_empty()),
            ..self.reporting.clone()
        }
    }
}

/// The original accepts any period. File events detect changes here, so less than 1 ms would gain
/// nothing.
fn interval(text: &str) -> Result<Duration, String> {
    let period = duration::parse(text)?;
    if period.is_zero() {
        Err("give more than zero".to_owned())
    } else {
        Ok(period.max(Duration::from_millis(1)))
    }
}

/// Creates or empties the ready file for each new process, whose start script may wait for it.
async fn announce(path: PathBuf, mut presence: watch::Receiver<Presence>, rule: Rc<RuleHandle>) {
    // Wait for the first read: a change before it would be mistaken for the initial state.
    rule.first_read().await;
    loop {
        if presence.borrow_and_update().process().is_some()
            && let Err(error) = File::create(&path)
        {
            let path = path.display();
            tracing::error!(%path, %error, "cannot write --ready-file; put it on a writable volume");
        }
        if presence.changed().await.is_err() {
            return;
        }
    }
}

/// klog's flags, which OpenShift's commands share. They are accepted, and change nothing.
fn logging_flags() -> impl Iterator<Item = Arg> {
    let flag = |[name, older]: [&'static str; 2]| {
        Arg::new(name).long(name).aliases(Some(older).filter(|it| !it.is_empty())).hide(true)
    };
    let switches = [
        ["add-dir-header", "add_dir_header"],
        ["alsologtostderr", ""],
        ["logtostderr", ""],
        ["one-output", "one_output"],
        ["skip-headers", "skip_headers"],
        ["skip-log-headers", "skip_log_headers"],
    ];
    let settings = [
        ["log-backtrace-at", "log_backtrace_at"],
        ["log-dir", "log_dir"],
        ["log-file", "log_file"],
        ["log-file-max-size", "log_file_max_size"],
        ["log-flush-frequency", "log_flush_frequency"],
        ["stderrthreshold", ""],
        ["vmodule", ""],
    ];
    let switches = switches.map(|names| flag(names).num_args(0..=1).require_equals(true));
    switches.into_iter().chain(settings.map(flag)).chain([flag(["v", ""]).short('v')])
}

fn path(value: &Option<OsString>) -> Option<PathBuf> {
    value.as_ref().filter(|value| !value.is_empty()).map(PathBuf::from)
}

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
