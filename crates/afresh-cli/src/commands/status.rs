//! `afresh status`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use afresh_engine::failure::Failure;
use afresh_engine::net::{self, Address, Trust, Url};
use afresh_engine::options::values;
use afresh_engine::report::{table, text};
use afresh_rules::status::{Overview, Problem, RuleStatus, State};
use http::Method;
use serde_json::Value;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Exits 1 if a rule is stale or invalid, if it has a problem other than `expiring`, `held` or `suspicious`, or if afresh does not answer."
)]
pub struct Args {
    /// The --status-addr of a running afresh: HOST:PORT, or :PORT on this machine [default: :9779]
    #[arg(value_name = "ADDR", env = "AFRESH_STATUS_ADDR", value_parser = status_url)]
    address: Option<Url>,

    /// Print the JSON of /status instead of a table
    #[arg(long)]
    json: bool,

    /// Only say whether afresh has started, as /readyz does; for a startup probe
    #[arg(long, conflicts_with_all = ["json", "Cluster"])]
    started: bool,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Kubernetes")]
struct Cluster {
    /// List the workloads of all namespaces, the worst first
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// List the workloads of this namespace
    #[arg(short, long, value_name = "NAME", value_parser = values::object_name)]
    namespace: Option<String>,

    /// How to reach the API [default: as kubectl would]
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,

    /// The context of the kubeconfig to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// When afresh runs as a kubectl plugin, inserts `status` as the default command.
pub fn for_kubectl(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut words = Vec::from_iter(words);
    let is_of_status = |word: &OsString| {
        word.as_encoded_bytes().starts_with(b"-")
            && !["-h", "--help", "-V", "--version"].iter().any(|it| word == it)
    };
    if is_plugin() && words.get(1).is_none_or(is_of_status) {
        // kubectl's users put flags before the command too.
        let takes_value = |flag: &OsString| {
            ["-n", "--namespace", "--context", "--kubeconfig"].iter().any(|it| flag == it)
        };
        let given = words.windows(2).position(|pair| pair[1] == "status" && !takes_value(&pair[0]));
        given.into_iter().for_each(|before| _ = words.remove(before + 1));
        words.insert(1, "status".into());
    }
    words
}

fn is_plugin() -> bool {
    std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("kubectl-afresh"))
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let Cluster { all_namespaces, namespace, kubeconfig, context } = &args.cluster;
    let names_cluster =
        *all_namespaces || namespace.is_some() || kubeconfig.is_some() || context.is_some();
    if names_cluster || is_plugin() && args.address.is_none() {
        return of_fleet(args.cluster, args.json).await;
    }
    let url = args.address.map_or_else(|| status_url(":9779"), Ok).map_err(Failure::new)?;
    let response = net::request(Method::GET, &url, Trust::System(&[]), TIMEOUT).await;
    let response = response.map_err(|it| {
        failure!("{it}; is afresh running there, with --status-addr? For a cluster, give -A")
    })?;
    let code = response.status();
    let foreign = |_| {
        failure!(
            "{url}: the answer ({code}) is not a status that this afresh can read; check the address"
        )
    };
    let overview: Overview = serde_json::from_slice(response.body()).map_err(foreign)?;

    if args.started {
        ensure!(overview.ready, "afresh is still starting");
        return Ok(ExitCode::SUCCESS);
    }
    text::print(if args.json {
        // Print the document as received, with any field that a newer afresh has added.
        let document: Value = serde_json::from_slice(response.body()).map_err(foreign)?;
        text::escape_json(&format!("{document:#}\n"))
    } else {
        let footer = if overview.ready { "" } else { "\nafresh is still starting\n" };
        table::render(&overview.rules, jiff::Timestamp::now()) + footer
    })?;
    let is_healthy =
        |it: &RuleStatus| it.state < State::Stale && !it.problems.iter().any(Problem::is_failure);
    Ok(if overview.rules.iter().all(is_healthy) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[cfg(feature = "kube")]
async fn of_fleet(cluster: Cluster, is_json: bool) -> Result<ExitCode, Failure> {
    let api =
        afresh_kube::Api::in_context(cluster.kubeconfig.as_deref(), cluster.context.as_deref())?;
    let namespace = cluster.namespace.as_deref().unwrap_or(api.namespace());
    let namespace = Some(namespace).filter(|_| !cluster.all_namespaces);
    let fleet = afresh_kube::fleet::Fleet::survey(&api, namespace).await?;
    text::print(match is_json {
        true => text::escape_json(&format!("{:#}\n", serde_json::json!(fleet))),
        false => fleet.render(namespace, jiff::Timestamp::now()),
    })?;
    Ok(if fleet.is_healthy() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[cfg(not(feature = "kube"))]
async fn of_fleet(_: Cluster, _is_json: bool) -> Result<ExitCode, Failure> {
    Err(super::cluster::left_out("-A and -n"))
}

/// Takes what `--status-addr` takes, so that one variable serves both.
fn status_url(text: &str) -> Result<Url, String> {
    let trim = |rest| str::trim_end_matches(rest, '/').trim_end_matches("/status");
    let text = text.strip_prefix("http://").map_or(text, trim);
    let mut address: Address =
        if text.starts_with(':') { format!("0.0.0.0{text}").parse() } else { text.parse() }?;
    match address.host.as_str() {
        "0.0.0.0" => address.host = "127.0.0.1".to_owned(),
        "::" => address.host = "::1".to_owned(),
        _ => {}
    }
    format!("http://{address}/status").parse()
}

const TIMEOUT: Duration = Duration::from_secs(10);
