//! `afresh ctl`.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use afresh_engine::control::{self, Reply, Request, Verb};
use afresh_engine::duration;
use afresh_engine::failure::Failure;
use afresh_engine::report::{history, table, text};

#[derive(clap::Args, Debug)]
#[command(
    disable_help_subcommand = true,
    after_help = "Exits 1 if it was refused, if it failed, or if afresh does not answer."
)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    /// The --state-dir of the running afresh [default: /var/lib/afresh, or else /var/lib/afresh-watch]
    #[arg(long, global = true, value_name = "DIR", env = "AFRESH_STATE_DIR")]
    state_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand, Debug)]
enum Command {
    /// Validate and reload now; with no RULE, `watch --config` reads its config again
    Reload(OneRule),
    /// Validate and restart now, also in a pause or outside a window
    Restart(OneRule),
    /// Deliver no change until `resume`
    Pause {
        #[command(flatten)]
        rules: AnyRules,
        /// Resume by itself after this time
        #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse_positive)]
        length: Option<Duration>,
    },
    /// End a pause, and deliver what has waited
    Resume(AnyRules),
    /// End a hold, or try again what was rolled back
    Accept(OneRule),
    /// Show what changed, what was done and how it ended; afresh need not be running
    History {
        #[command(flatten)]
        rules: AnyRules,
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args, Debug)]
struct OneRule {
    /// The rule's name, if there are several
    rule: Option<String>,
}

#[derive(clap::Args, Debug)]
struct AnyRules {
    /// The rule's name [default: all rules]
    rule: Option<String>,
}

pub fn main(Args { command, state_dir }: Args) -> Result<ExitCode, Failure> {
    let state_dir = state_dir.unwrap_or_else(state_dir_of_unit);
    let (verb, rule) = match command {
        Command::Reload(it) => (Verb::Reload, it.rule),
        Command::Restart(it) => (Verb::Restart, it.rule),
        Command::Pause { rules, length } => (Verb::Pause(length), rules.rule),
        Command::Resume(it) => (Verb::Resume, it.rule),
        Command::Accept(it) => (Verb::Accept, it.rule),
        Command::History { rules, json } => return show_history(&state_dir, rules.rule, json),
    };
    ask(connect(&state_dir)?, &Request { verb, rule }).map(|()| ExitCode::SUCCESS)
}

/// The first that a running afresh listens in, or else the first that exists.
fn state_dir_of_unit() -> PathBuf {
    let all = ["/var/lib/afresh", "/var/lib/afresh-watch"].map(Path::new);
    let running = all.into_iter().find(|it| control::connect(it).is_ok());
    running.or_else(|| all.into_iter().find(|it| it.exists())).unwrap_or(all[0]).to_owned()
}

fn connect(state_dir: &Path) -> Result<UnixStream, Failure> {
    control::connect(state_dir).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "run this as the user that afresh runs as, or as root",
            ErrorKind::ConnectionRefused => "it is not running any more",
            _ => "give the --state-dir that it runs with, and start it with one if it has none",
        };
        failure!("no afresh answers in {}: {error}; {remedy}", state_dir.display())
    })
}

/// Prints the replies as they come.
fn ask(mut socket: UnixStream, request: &Request) -> Result<(), Failure> {
    // If the write fails, no reply comes, which is reported below.
    let _ = writeln!(socket, "{}", serde_json::json!(request));
    for line in BufReader::new(socket).lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Reply::Line(line)) => text::print(text::escape(&line) + "\n")?,
            Ok(Reply::End(result)) => return Ok(result?),
            Err(_) => bail!("the running afresh is of another version; use its own binary"),
        }
    }
    bail!("afresh has ended, or refused this user, before it answered; see its log")
}

fn show_history(state_dir: &Path, rule: Option<String>, json: bool) -> Result<ExitCode, Failure> {
    let request = Request { verb: Verb::History, rule };
    let answer = connect(state_dir).and_then(|socket| {
        // Do not wait long: the history on disk matters most when afresh hangs.
        let _ = socket.set_read_timeout(Some(Duration::from_secs(3)));
        ask(socket, &request)
    });
    let entries = history::read(state_dir, request.rule.as_deref()).map_err(|error| {
        failure!(
            "cannot read the history in {}: {error}; run this as the user that afresh runs as",
            state_dir.display()
        )
    })?;
    if entries.is_empty() {
        answer?;
    }
    let rows =
        entries.iter().map(|it| [format!("{:.0}", it.at), it.rule.clone(), it.message.clone()]);
    let rows =
        Vec::from_iter([["TIME", "RULE", "EVENT"].map(str::to_owned)].into_iter().chain(rows));
    text::print(match json {
        true => text::escape_json(&format!("{:#}\n", serde_json::json!({ "entries": entries }))),
        false => table::align(&rows),
    })?;
    Ok(ExitCode::SUCCESS)
}
