//! One run of a server, under one style of rotation.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use afresh_engine::duration;
use afresh_engine::failure::Failure;
use tokio::time::sleep;

use super::style::{self, CERT, Fault, KEY, Style};
use super::traffic::{Tally, Traffic};
use crate::drill::authority::{Authority, Pair};
use crate::drill::program::{Program, START_TIMEOUT, TICK};
use crate::drill::template;
use crate::drill::volume::{self, Volume};

/// The server to drill, and the drill's time limits.
pub struct Subject<'a> {
    pub words: &'a [OsString],
    /// Changes to the command before it starts.
    pub prepare: fn(&mut Command),
    /// How long a rotation may take to be picked up.
    pub timeout: Duration,
    /// How long the files stay unusable, in the styles that make them so.
    pub hold: Duration,
    /// Whether a style goes on after a miss. Each miss costs the whole timeout.
    pub persist: bool,
    pub styles: &'a [Style],
}

pub struct Outcome {
    /// For each rotation, the time from its last write until the new certificate was served.
    pub rotations: Vec<Option<Duration>>,
    pub tally: Tally,
    /// What afresh said each time that it rolled back.
    pub rollbacks: Vec<String>,
    /// How the server ended, if it did not last.
    pub ending: Option<String>,
    pub last_output: Vec<String>,
}

pub enum Trial {
    Completed(Outcome),
    NeverServed { cause: String, last_output: Vec<String> },
}

pub async fn run(
    scratch: &Path,
    authority: &Authority,
    subject: &Subject<'_>,
    style: &Style,
) -> Result<Trial, Failure> {
    let mut volume = Volume::new(scratch.join(style.name.replace(' ', "-")), style.writer);
    let first = authority.issue()?;
    volume.publish(&style::files(&first))?;
    let ca = volume::put(scratch, "ca.crt", &authority.pem())?;
    let (dir, port) = (volume.dir(), free_port()?);
    let values = [
        ("{cert}", dir.join(CERT).into()),
        ("{key}", dir.join(KEY).into()),
        ("{dir}", dir.into()),
        ("{stage}", scratch.join(format!("stage-{port}")).into()),
        ("{ca}", ca.into()),
        ("{port}", port.to_string().into()),
    ];
    let mut command = template::command(subject.words, &values);
    (subject.prepare)(&mut command);
    let mut program = Program::start(command)?;
    let traffic = Traffic::start(authority.client()?, port)?;

    let start_timeout = subject.timeout.max(START_TIMEOUT);
    if served(&first, &traffic, &mut program, start_timeout).await.is_none() {
        let cause = match (program.ending(), traffic.tally().failing) {
            (Some(ending), _) => format!("{ending} before the first rotation"),
            (None, error) => format!(
                "did not serve {{cert}} on 127.0.0.1:{{port}} within {} ({})",
                duration::format(start_timeout),
                error.as_deref().unwrap_or("no answer"),
            ),
        };
        drop(traffic);
        return Ok(Trial::NeverServed { cause, last_output: program.last_output() });
    }

    let (mut rotations, mut rollbacks) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        if style.fault == Fault::Poison {
            volume.publish(&style::files(&authority.issue_poison()?))?;
            rollbacks.extend(rollback(&mut program, rollbacks.last(), subject.timeout).await);
        }
        let pair = authority.issue()?;
        style.rotate(&mut volume, &pair, round, subject.hold).await?;
        let took = served(&pair, &traffic, &mut program, subject.timeout).await;
        rotations.push(took);
        if took.is_none() && !subject.persist {
            break;
        }
    }
    let (tally, ending) = (traffic.tally(), program.ending());
    drop(traffic);
    Ok(Trial::Completed(Outcome {
        rotations,
        tally,
        rollbacks,
        ending,
        last_output: program.last_output(),
    }))
}

/// How long from now it takes until the server shows `pair` and nothing else.
async fn served(
    pair: &Pair,
    traffic: &Traffic,
    program: &mut Program,
    timeout: Duration,
) -> Option<Duration> {
    let started = Instant::now();
    while program.ending().is_none() {
        let tally = traffic.tally();
        match tally.streak.filter(|streak| streak.leaf == pair.leaf) {
            Some(streak) if streak.length >= CONVINCING_STREAK => {
                return Some(streak.since.saturating_duration_since(started));
            }
            // A streak that began in time may finish after the timeout, unless handshakes are
            // failing.
            Some(_) if tally.failing.is_none() => {}
            _ if started.elapsed() > timeout => break,
            _ => {}
        }
        sleep(TICK).await;
    }
    None
}

/// Waits for a line about a rollback, other than the `last`.
async fn rollback(
    program: &mut Program,
    last: Option<&String>,
    timeout: Duration,
) -> Option<String> {
    let started = Instant::now();
    while program.ending().is_none() && started.elapsed() < timeout {
        if let Some(line) = program.last_line_with("rolled back").filter(|it| Some(it) != last) {
            return Some(line);
        }
        sleep(TICK).await;
    }
    None
}

fn free_port() -> Result<u16, Failure> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|listener| Ok(listener.local_addr()?.port()))
        .map_err(|error| failure!("cannot find a free port on 127.0.0.1: {error}"))
}

pub const ROUNDS: usize = 3;
/// How many handshakes in a row must show the new certificate. A server's workers may reload
/// separately.
const CONVINCING_STREAK: usize = 20;
