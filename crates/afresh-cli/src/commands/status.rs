//! `afresh status`.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use http::Method;
use serde_json::Value;

use crate::failure::Failure;
use crate::net::{self, Address, Trust, Url};
use crate::report::{table, text};
use afresh_rules::status::{Overview, Problem, State};

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Exits 1 if a rule is stale or invalid, if it has a problem other than `expiring`, or if afresh does not answer."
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
    let response =
        net::request(Method::GET, &url, Trust::System(&[]), TIMEOUT).await.map_err(|cause| {
            Failure::new(format!("{cause}; is afresh running there, with --status-addr?"))
        })?;
    let foreign = |_| {
        Failure::new(format!(
            "{url}: the answer ({}) is not a status that this afresh can read; check the address",
            response.status()
        ))
    };
    let overview: Overview = serde_json::from_slice(response.body()).map_err(foreign)?;

    print(&if args.json {
        // As it came, with any field that a newer afresh has added.
        let document: Value = serde_json::from_slice(response.body()).map_err(foreign)?;
        text::escape_json(&format!("{document:#}\n"))
    } else {
        let footer = if overview.ready { "" } else { "\nafresh is still starting\n" };
        table::render(&overview.rules, jiff::Timestamp::now()) + footer
    })?;
    let is_well = overview
        .rules
        .iter()
        .all(|rule| rule.state < State::Stale && !rule.problems.iter().any(Problem::is_failure));
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Takes what `--status-addr` takes, so that one variable serves both.
fn status_url(text: &str) -> Result<Url, String> {
    let text = text
        .strip_prefix("http://")
        .map_or(text, |rest| rest.trim_end_matches('/').trim_end_matches("/status"));
    let mut address: Address =
        if text.starts_with(':') { format!("0.0.0.0{text}").parse() } else { text.parse() }?;
    match address.host.as_str() {
        "0.0.0.0" => address.host = "127.0.0.1".to_owned(),
        "::" => address.host = "::1".to_owned(),
        _ => {}
    }
    format!("http://{address}/status").parse()
}

fn print(text: &str) -> Result<(), Failure> {
    match std::io::stdout().write_all(text.as_bytes()) {
        // As in `afresh status | head`.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

const TIMEOUT: Duration = Duration::from_secs(10);
