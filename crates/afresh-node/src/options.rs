//! The flags of `afresh node`.

use std::path::PathBuf;
use std::time::Duration;

use afresh_engine::duration;
use afresh_engine::options::{Alerting, PacingOptions, Reporting};
use afresh_rules::Pacing;

use super::discovery::{Group, Owner, USUAL_MANIFESTS};
use super::knowledge::{Sensitive, UnitKind};

#[derive(clap::Args, Clone, Debug)]
#[command(mut_arg("lease", |lease| lease.help("Take turns with other nodes by this Lease: NAME or NAMESPACE/NAME [default: kube-system/afresh-node]")))]
#[command(mut_arg("settle", |settle| settle.help("Quiet time before a restart [default: 5s, or 1s with --once]")))]
#[command(mut_arg("min_interval", |interval| interval.help("Least time between restarts of one pod [default: 10s]")))]
#[command(mut_arg("state_dir", |dir| dir.help("For records, locks, good copies, the pause file and `afresh ctl` [default: /var/lib/afresh]")))]
#[command(mut_arg("kube_events", |events| events.help("Record Kubernetes Events on this node")))]
pub struct Args {
    /// The kubelet's directory of static pods
    #[arg(long, value_name = "DIR", default_value = USUAL_MANIFESTS)]
    pub manifests: PathBuf,

    /// Act on what has changed, wait for the outcome, and exit; implies --catch-up
    #[arg(long)]
    pub once: bool,

    /// With --once, print the outcome as JSON
    #[arg(long, requires = "once", conflicts_with = "dry_run")]
    pub json: bool,

    /// With --once, how long to wait for a turn before giving up
    #[arg(long, value_name = "DURATION", default_value = "15m", requires = "once", value_parser = duration::parse_positive)]
    pub max_wait: Duration,

    /// Restore the last good config if the pod keeps exiting with a new one
    #[arg(long)]
    pub rollback: bool,

    /// Also restart for these files, which have to be rotated in order across nodes
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    pub restart_for: Vec<Sensitive>,

    /// Also restart these where systemd runs them; otherwise their files are only reported
    #[arg(long, value_name = "PROGRAM", value_delimiter = ',')]
    pub restart_units: Vec<UnitKind>,

    /// How long an API server may finish its requests, before KILL
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = duration::parse)]
    pub drain: Duration,

    /// How long a pod may take to come up
    #[arg(long, value_name = "DURATION", default_value = "6m", value_parser = duration::parse_positive)]
    pub start_timeout: Duration,

    /// For the Lease, Events and metrics [default: the pod's account, or admin.conf beside the manifests]
    #[arg(long, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,

    /// The name of this Node [default: the host's name]
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,

    #[command(flatten)]
    pub pacing: PacingOptions,

    /// Do not take turns with other nodes
    #[arg(long, conflicts_with = "lease", help_heading = "Pacing")]
    no_lease: bool,

    #[command(flatten)]
    pub alerting: Alerting,

    #[command(flatten)]
    pub reporting: Reporting,
}

/// What the operator has to allow.
pub enum Consent {
    Sensitive(Sensitive),
    Unit(UnitKind),
}

impl Args {
    pub fn state_dir(&self) -> PathBuf {
        self.reporting.state_dir.clone().unwrap_or_else(|| "/var/lib/afresh".into())
    }

    pub fn lacks_consent(&self, owner: &Owner, group: &Group) -> Option<Consent> {
        let class =
            group.kind.sensitive().filter(|it| !group.listed && !self.restart_for.contains(it));
        let unit = self.only_reports(owner).map(Consent::Unit);
        unit.or(class.map(Consent::Sensitive))
    }

    pub fn only_reports(&self, owner: &Owner) -> Option<UnitKind> {
        Some(owner.unit()?.kind).filter(|kind| !self.restart_units.contains(kind))
    }

    pub fn node_name(&self) -> String {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        self.node_name.clone().filter(|name| !name.is_empty()).unwrap_or_else(host).to_lowercase()
    }

    pub fn lease(&self) -> Option<&str> {
        (!self.no_lease).then(|| self.pacing.lease.as_deref().unwrap_or("afresh-node"))
    }

    pub fn pacing(&self) -> Pacing {
        // Whoever runs `--once` has finished writing.
        let settle =
            self.pacing.settle.unwrap_or(Duration::from_secs(if self.once { 1 } else { 5 }));
        Pacing::new(Some(settle), self.pacing.min_interval, self.pacing.splay)
    }
}
