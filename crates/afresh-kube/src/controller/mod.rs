//! `afresh controller`. Every replica serves the webhook, and the leader does the rest.
//!
//! `watch` reports changes to Secrets and ConfigMaps. `objects` keeps their versions, never their
//! data. `nudge` makes the kubelet update the volumes of injected pods early, and `roll` starts
//! rollouts.

mod leader;
mod nudge;
mod objects;
mod roll;
mod watch;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use afresh_engine::failure::Failure;
use afresh_engine::options::{LogFormat, Reporting, values};
use afresh_engine::process::requests::Requests;
use afresh_engine::report::{Events as _, Reporter};
use futures_util::future::join_all;

use self::leader::Election;
use self::nudge::Nudger;
use self::objects::Objects;
pub use self::roll::is_rolled;
use self::roll::{Key, Roller};
use self::watch::Watcher;
use crate::events::Events;
use crate::inject::Settings;
use crate::webhook::Webhook;
use crate::workloads::{CONFIG_MAP, SECRET};
use crate::{Api, ThisPod};

#[derive(clap::Args, Debug)]
#[command(after_help = "The chart in deploy/helm/afresh runs this, with the rights that it needs.")]
pub struct Args {
    /// Act only in this namespace; repeat it for more [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = values::object_name)]
    namespace: Vec<String>,

    /// Also roll the workloads that have Reloader's annotations
    #[arg(long)]
    reloader_annotations: bool,

    /// The name of the controller's Lease, Secret and MutatingWebhookConfiguration
    #[arg(long, value_name = "NAME", default_value = "afresh", value_parser = values::object_name)]
    name: String,

    /// How to reach the API [default: as kubectl would, or the pod's service account]
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,

    /// Serve the admission webhook here: HOST:PORT, or :PORT for all addresses
    #[arg(long, value_name = "ADDR", value_parser = values::socket_address, requires = "image", help_heading = "Injection")]
    webhook_addr: Option<SocketAddr>,

    /// Serve it with tls.crt and tls.key from here [default: a certificate of its own]
    #[arg(long, value_name = "DIR", requires = "webhook_addr", help_heading = "Injection")]
    webhook_tls: Option<PathBuf>,

    #[command(flatten)]
    injection: Settings,

    /// Serve /status, /metrics, /healthz and /readyz here: HOST:PORT, or :PORT for all addresses
    #[arg(long, value_name = "ADDR", env = "AFRESH_STATUS_ADDR", value_parser = values::socket_address, help_heading = "Reporting")]
    status_addr: Option<SocketAddr>,

    /// How to write the log, which goes to stderr
    #[arg(
        long,
        value_name = "FORMAT",
        env = "AFRESH_LOG_FORMAT",
        default_value = "text",
        help_heading = "Reporting"
    )]
    pub log_format: LogFormat,
}

/// State that the leader shares across all namespaces.
struct Context {
    api: Api,
    reporter: Reporter,
    events: Rc<Events>,
    honours_reloader: bool,
    has_webhook: bool,
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let requests = Requests::catch();
    let api = Api::connect(args.kubeconfig.as_deref())?;
    let pod = ThisPod::find(None, api.namespace())?;
    let reporter = Reporter::start(&Reporting::only_at(args.status_addr), None)?;
    let context = Context {
        events: Events::on_workloads(api.clone()),
        honours_reloader: args.reloader_annotations,
        has_webhook: args.webhook_addr.is_some(),
        reporter,
        api,
    };
    let Context { api, reporter, events, .. } = &context;
    let election = Election::new(api.clone(), &args.name, &pod);
    let admit = async {
        let Some(address) = args.webhook_addr else {
            reporter.ready();
            return std::future::pending().await;
        };
        let webhook =
            Webhook { api: api.clone(), settings: args.injection.clone(), name: args.name.clone() };
        webhook.serve(address, args.webhook_tls.as_deref(), || reporter.ready()).await
    };
    let control = async {
        tokio::select! {
            () = requests.shutdown() => {}
            never = election.whenever_leading(|| lead(&context, &args, &pod.namespace)) => match never {},
        }
        tokio::join!(election.resign(), events.flush());
        if args.webhook_addr.is_some() {
            // The webhook fails open, so a call that found the port closed would cost a pod its sidecar.
            tokio::time::sleep(ENDPOINT_REMOVAL).await;
        }
    };
    tokio::select! {
        Err(failure) = admit => Err(failure),
        () = control => Ok(ExitCode::SUCCESS),
    }
}

async fn lead(context: &Context, args: &Args, own_namespace: &str) {
    let key = Key::lazy(context.api.clone(), own_namespace, &args.name);
    let mut namespaces = Vec::from_iter(args.namespace.iter().map(|name| Some(name.as_str())));
    namespaces.sort_unstable();
    namespaces.dedup();
    if namespaces.is_empty() {
        namespaces.push(None);
    }
    join_all(namespaces.into_iter().map(|namespace| control(context, &key, namespace))).await;
}

/// Runs the controller for one namespace, or for the whole cluster if `namespace` is `None`.
async fn control(context: &Context, key: &Key, namespace: Option<&str>) {
    let (objects, watcher) = (RefCell::<Objects>::default(), Watcher { context, namespace });
    let (nudger, roller) = (Nudger::new(context, &objects), Roller::new(context, key, &objects));
    let listed = tokio::sync::watch::Sender::new(0);
    let follow = |kind| {
        watcher.follow_metadata(kind, |seen| {
            if matches!(seen, watch::WatchEvent::Listed) {
                listed.send_modify(|count| *count += 1);
            }
            let changed = objects.borrow_mut().take(seen);
            if let Some(id) = changed {
                nudger.object_changed(&id);
                roller.object_changed(&id);
            }
        })
    };
    let users = async {
        // Wait until both kinds are listed. Then only the objects with a new version have to be
        // read.
        let _ = listed.subscribe().wait_for(|&count| count >= 2).await;
        tokio::join!(nudger.run(&watcher), roller.run(&watcher));
    };
    tokio::join!(follow(SECRET), follow(CONFIG_MAP), users);
}

const ENDPOINT_REMOVAL: Duration = Duration::from_secs(3);
