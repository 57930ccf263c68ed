//! The certificate drill: does a TLS server come to serve each new certificate?

pub mod server;
mod style;
mod traffic;
mod trial;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use afresh_engine::duration;
use afresh_engine::failure::Failure;

use self::style::STYLES;
use self::trial::{Outcome, ROUNDS, Subject, Trial};
use super::authority::Authority;
use super::console::{self, Column, Tone};

/// Drills the user's server. Gives whether it picked every rotation up.
pub async fn drill(scratch: &Path, words: &[OsString], timeout: Duration) -> Result<bool, Failure> {
    let mentions = |name| words.iter().any(|word| word.to_string_lossy().contains(name));
    if !mentions("{port}") || !(mentions("{cert}") || mentions("{dir}")) {
        return Err(Failure::usage(
            "the command must say where the certificate and the port go; \
             write {cert}, {key} and {port} in it, as in: -- ./server {cert} {key} {port}",
        ));
    }
    let limit = duration::format(timeout);
    console::say("Rotating a throwaway certificate three times in each style.")?;
    console::say(&format!(
        "A style ends early if one is not served within {limit} (--timeout).\n"
    ))?;
    // Longer than a server is likely to wait for writes to settle.
    let hold = Duration::from_millis(2500).min(timeout);
    let styles = &STYLES[..STYLES.len() - 1];
    let subject = Subject { words, prepare: |_| {}, timeout, hold, persist: false, styles };
    let totals = table(scratch, &subject).await?;

    console::line(totals.tone(), &format!("\nThe server {}.", totals.summary()))?;
    if totals.missed > 0 {
        console::say("To reload or restart it on each change, see afresh run --help.")?;
    }
    Ok(totals.missed == 0)
}

/// Drills the built-in server, alone and then wrapped. Gives whether the wrapping worked.
pub async fn demonstrate(scratch: &Path, timeout: Duration) -> Result<bool, Failure> {
    let afresh = env::current_exe()
        .map_err(|error| failure!("cannot find the afresh program itself: {error}"))?;
    let words = |arguments: &str| -> Vec<OsString> {
        let arguments = arguments.split_whitespace().map(OsString::from);
        [afresh.clone().into()].into_iter().chain(arguments).collect()
    };
    let server = words("drill serve {cert} {key} {port}");
    let wrapper = words(&format!("run {} --", WRAPPER_FLAGS.join(" ")));
    console::say(
        "Like most servers, the built-in one reads its certificate once, when it starts.\n\
         The drill rotates a throwaway certificate under it, three times in each style.",
    )?;

    console::line(Tone::Strong, "\nAlone\n")?;
    let brief = Duration::from_millis(200);
    let subject = Subject {
        words: &server,
        prepare: isolate,
        timeout: brief,
        hold: brief,
        persist: true,
        styles: &STYLES,
    };
    let alone = table(scratch, &subject).await?;

    console::line(Tone::Strong, "\nUnder afresh run\n")?;
    let words = &[wrapper, words("drill serve {stage}/tls.crt {stage}/tls.key {port}")].concat();
    let subject = Subject { words, timeout, persist: false, ..subject };
    let wrapped = table(scratch, &subject).await?;

    console::line(alone.tone(), &format!("\nAlone, it {}.", alone.summary()))?;
    console::line(wrapped.tone(), &format!("Under afresh, it {}.", wrapped.summary()))?;
    let flags = WRAPPER_FLAGS.join(" \\\n    ");
    console::line(Tone::Faint, &format!("\n  afresh run {flags} -- SERVER"))?;
    console::say("\nNow try your own: afresh drill -- ./server {cert} {key} {port}")?;
    Ok(wrapped.missed == 0 && wrapped.rollbacks == ROUNDS)
}

/// Runs every style, and prints a row for each and then what went wrong.
async fn table(scratch: &Path, subject: &Subject<'_>) -> Result<Totals, Failure> {
    let authority = Authority::new()?;
    let scratch = tempfile::tempdir_in(scratch)
        .map_err(|error| failure!("cannot write in {}: {error}", scratch.display()))?;
    let mut outcomes = Vec::new();
    console::headings(&COLUMNS)?;
    for style in subject.styles {
        console::begin_row(&COLUMNS, &[(Tone::Plain, style.name), (Tone::Faint, style.summary)])?;
        let trial = trial::run(scratch.path(), &authority, subject, style).await;
        match trial.inspect_err(|_| console::abandon_line())? {
            Trial::Completed(outcome) => {
                end_row(&outcome)?;
                outcomes.push(outcome);
            }
            Trial::NeverServed { cause, last_output } => {
                console::end_row(&COLUMNS, &[(Tone::Bad, "no start"), NOTHING, NOTHING])?;
                console::quote(&last_output)?;
                bail!("the server {cause}; check that the command serves TLS when run by itself");
            }
        }
    }
    explain(&outcomes)?;
    Ok(Totals::of(&outcomes))
}

fn end_row(outcome: &Outcome) -> Result<(), Failure> {
    let Totals { rotations, missed, handshakes, failed, .. } =
        Totals::of(std::slice::from_ref(outcome));
    let picked_up = format!("{} of {rotations}", rotations - missed);
    let slowest = outcome.rotations.iter().flatten().max().copied().map(console::elapsed);
    let failures = format!("{failed} of {handshakes:>4}");
    let cells = [
        (if missed == 0 { Tone::Good } else { Tone::Bad }, &*picked_up),
        slowest.as_deref().map_or(NOTHING, |time| (Tone::Plain, time)),
        (if failed == 0 { Tone::Plain } else { Tone::Doubtful }, &failures),
    ];
    console::end_row(&COLUMNS, &cells)
}

/// Tells why handshakes failed, what was rolled back, and what a server that ended had to say.
fn explain(outcomes: &[Outcome]) -> Result<(), Failure> {
    let mut gap = "\n";
    for (style, outcome) in STYLES.iter().zip(outcomes) {
        let (note, last_output) = match (&outcome.ending, &outcome.tally.first_error) {
            (Some(ending), _) => (format!("the server {ending}"), &outcome.last_output[..]),
            (None, Some(error)) => (format!("the first failure was: {error}"), &[][..]),
            (None, None) => match outcome.rollbacks.last() {
                Some(line) => (rollback_note(line, outcome.rollbacks.len()), &[][..]),
                None => continue,
            },
        };
        console::say(&format!("{gap}  {}: {note}", style.name))?;
        console::quote(last_output)?;
        gap = "";
    }
    Ok(())
}

fn rollback_note(line: &str, count: usize) -> String {
    // The line goes on to say where the log is, which the drill does not keep.
    let cause = line.split_once("rolled back (").map_or(line, |(_, cause)| cause).split(';').next();
    let cause = cause.unwrap_or_default().trim();
    format!(
        "afresh rolled back {count} of {ROUNDS}, and the last good pair served on:\n    {cause}"
    )
}

/// Removes the variables that are meant for another afresh, or for the drill itself, from the
/// built-in run.
fn isolate(command: &mut Command) {
    let prefixes = ["AFRESH_", "LISTEN_", "NOTIFY_SOCKET", "WATCHDOG_"];
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}

struct Totals {
    rotations: usize,
    missed: usize,
    handshakes: usize,
    failed: usize,
    rollbacks: usize,
}

impl Totals {
    fn of(outcomes: &[Outcome]) -> Self {
        let rotations = || outcomes.iter().flat_map(|outcome| &outcome.rotations);
        Self {
            rotations: rotations().count(),
            missed: rotations().filter(|took| took.is_none()).count(),
            handshakes: outcomes.iter().map(|outcome| outcome.tally.handshakes).sum(),
            failed: outcomes.iter().map(|outcome| outcome.tally.failed).sum(),
            rollbacks: outcomes.iter().map(|outcome| outcome.rollbacks.len()).sum(),
        }
    }

    fn tone(&self) -> Tone {
        match (self.missed, self.failed) {
            (0, 0) => Tone::Good,
            (0, _) => Tone::Doubtful,
            _ => Tone::Bad,
        }
    }

    fn summary(&self) -> String {
        let Self { rotations, missed, handshakes, failed, .. } = self;
        let failures = format!("{failed} of {handshakes} handshakes failed");
        match (missed, failed) {
            (0, 0) => format!("picked up all {rotations} rotations, and no handshake failed"),
            (0, _) => format!("picked up all {rotations} rotations, but {failures}"),
            (_, 0) => format!("missed {missed} of {rotations} rotations"),
            _ => format!("missed {missed} of {rotations} rotations, and {failures}"),
        }
    }
}

/// The flags, grouped into lines for display. The pacing is quicker than the default, to keep the
/// drill short.
const WRAPPER_FLAGS: [&str; 4] = [
    "--cert {cert} --key {key} --stage {stage}",
    "--verify tls://127.0.0.1:{port}",
    "--listen 127.0.0.1:{port} --overlap --ready notify",
    "--settle 20ms --min-interval 100ms --min-healthy 50ms",
];
const COLUMNS: [Column; 5] =
    [("Style", -8), ("", -22), ("Picked up", 10), ("Slowest", 8), ("Failed handshakes", 18)];
const NOTHING: (Tone, &str) = (Tone::Faint, "-");
