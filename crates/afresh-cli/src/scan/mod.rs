//! `afresh scan`.
//!
//! | Module | Job |
//! |---|---|
//! | `servers` | Which processes listen, and on what |
//! | `files` | The certificates that the settings of a process lead to |
//! | `ask` | What its ports serve |
//! | `verdict` | Which file a served certificate came from |
//! | `report`, `rules` | The output |

mod ask;
mod examine;
mod files;
mod progress;
mod report;
mod rules;
mod servers;
#[cfg(test)]
mod tests;
mod verdict;

use std::process::ExitCode;
use std::time::SystemTime;

use afresh_engine::failure::Failure;
use afresh_engine::report::text;
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;

use self::examine::Examined;
use self::progress::Progress;
use self::report::Report;

#[derive(clap::Args, Debug)]
#[command(after_help = "It only reads. Run it as root to see every process.\n\
                        Exits 1 if a certificate in use is stale or has expired.")]
pub struct Args {
    /// Look only at the process with this ID, and its workers
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Vec<u32>,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Print a config for `afresh watch --config` that would keep them current
    #[arg(long, conflicts_with = "json")]
    rules: bool,
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let progress = Progress::new();
    let (servers, unseen) = servers::find(&args.pid, &progress).await?;
    progress.begin("servers", servers.len());
    let connections = Semaphore::new(PORTS_AT_ONCE);
    let work = stream::iter(servers).map(|server| Examined::of(server, &connections));
    let work = work.buffer_unordered(SERVERS_AT_ONCE).inspect(|_| progress.advance());
    let mut examined: Vec<_> = work.collect().await;
    examined.sort_by_key(|it| it.server.pid);
    drop(progress);

    let now = SystemTime::now();
    let report = Report::new(&examined, unseen, now);
    if args.rules {
        let mut parts = rules::of(&examined, now);
        let has_rules = !parts.is_empty();
        let remarks = report.remarks().chain(rules::withheld(&examined, now));
        parts.push(remarks.map(|line| format!("# {line}\n")).collect());
        parts.retain(|part| !part.is_empty());
        text::print(parts.join("\n"))?;
        ensure!(has_rules, "there is no rule to print; run it without --rules to see why");
    } else {
        text::print(if args.json { report.json() } else { report.table(jiff::Timestamp::now()) })?;
    }
    Ok(if report.is_healthy() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Most of the time goes to waiting. These stay well within the usual 1024 descriptors.
const SERVERS_AT_ONCE: usize = 64;
const PORTS_AT_ONCE: usize = 200;
