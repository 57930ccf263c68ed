//! `afresh status`.

use std::process::ExitCode;
use std::time::Duration;

use afresh_engine::failure::Failure;
use afresh_engine::net::{self, Address, Trust, Url};
use afresh_engine::report::{table, text};
use afresh_rules::status::{Overview, Problem, RuleStatus, State};
use http::Method;
use serde_json::Value;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Exits 1 if a rule is stale or invalid, if it has a problem other than `expiring` or `held`, or if afresh does not answer."
)]
pub struct Args {
    /// The --status-addr of a running afresh: HOST:PORT, or :PORT on this machine
    #[arg(value_name = "ADDR", env = "AFRESH_STATUS_ADDR", value_parser = status_url)]
    address: Option<Url>,

    /// Print the JSON of /status instead of a table
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let url = args.address.ok_or_else(|| {
        Failure::usage(
            "give the --status-addr of a running afresh, as in `afresh status :9779`, \
             or set AFRESH_STATUS_ADDR",
        )
    })?;
    let response = net::request(Method::GET, &url, Trust::System(&[]), TIMEOUT).await;
    let response =
        response.map_err(|it| failure!("{it}; is afresh running there, with --status-addr?"))?;
    let code = response.status();
    let foreign = |_| {
        failure!(
            "{url}: the answer ({code}) is not a status that this afresh can read; check the address"
        )
    };
    let overview: Overview = serde_json::from_slice(response.body()).map_err(foreign)?;

    text::print(if args.json {
        // As it came, with any field that a newer afresh has added.
        let document: Value = serde_json::from_slice(response.body()).map_err(foreign)?;
        text::escape_json(&format!("{document:#}\n"))
    } else {
        let footer = if overview.ready { "" } else { "\nafresh is still starting\n" };
        table::render(&overview.rules, jiff::Timestamp::now()) + footer
    })?;
    let is_well =
        |it: &RuleStatus| it.state < State::Stale && !it.problems.iter().any(Problem::is_failure);
    Ok(if overview.rules.iter().all(is_well) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
