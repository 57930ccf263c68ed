//! The token drill: does a client re-read its token file at least once a minute?

mod api;
mod pod;
mod token_log;

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};

use afresh_engine::duration;
use afresh_engine::failure::Failure;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

use self::token_log::{Period, TokenLog};
use super::authority::{self, Authority};
use super::console::{self, Column, Tone};
use super::program::{Program, START_TIMEOUT, TICK};
use super::template;
use super::volume::{self, Volume, Writer};

#[derive(clap::Args, Debug)]
#[command(after_help = "\
The client must keep running, and make a request every few seconds or hold a watch.

Filled in wherever they occur in COMMAND:
  {url}         The HTTPS API on 127.0.0.1; every path answers
  {token}       The token file, which is rotated
  {ca}          The CA that the API's certificate is from
  {kubeconfig}  A kubeconfig that names all three; KUBECONFIG is set to it unless --in-cluster

Exits 1 if the client did not follow.")]
pub struct Args {
    /// How long the client may go on using a replaced token
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse_positive)]
    timeout: Duration,

    /// Give the client a pod's variables and service account, and no kubeconfig
    #[arg(long)]
    in_cluster: bool,

    /// The client to drill
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Gives whether the client followed every rotation in time.
pub async fn drill(scratch: &Path, args: &Args) -> Result<bool, Failure> {
    let limit = duration::format(args.timeout);
    let mut trial = Trial::start(scratch, args).await?;
    console::say(&format!(
        "Rotating a throwaway token twice, as the kubelet does.\n\
             The client has {limit} to follow (--timeout); then the old token gets 401.\n"
    ))?;
    if let Err(failure) = trial.first_request(args).await {
        console::quote(&trial.program.last_output())?;
        return Err(failure);
    }

    console::headings(&COLUMNS)?;
    // Rotate twice: a watch on the file itself sees the first rotation, but not the second.
    for name in ["first", "second"] {
        console::begin_row(&COLUMNS, &[(Tone::Plain, name)])?;
        let (rotated, mut period) = trial.rotate(args.timeout).await?;
        if name == "second" && period.followed.is_some() {
            period = trial.outlast_old_tokens().await;
        }
        if period.has_cut_watch
            && (period.followed, period.refused) == (None, 0)
            && trial.program.has_succeeded()
        {
            let refused = format!("0 of {:>3}", period.requests);
            console::end_row(&COLUMNS, &["no need", "-", &refused].map(|it| (Tone::Plain, it)))?;
            console::line(Tone::Good, ONE_WATCH)?;
            return Ok(true);
        }
        let fault = match (period.followed, period.lapsed, trial.program.ending()) {
            (Some(_), None, _) => None,
            (Some(followed), Some(lapsed), _) if lapsed > followed => {
                Some(format!("sent the new token, but also an old one after {limit}"))
            }
            (Some(_), Some(_), _) => Some("sent the new token only after a 401".to_owned()),
            (None, Some(_), _) => Some(format!("still used the old token after {limit}")),
            (None, None, Some(ending)) => Some(format!("{ending} before it followed")),
            (None, None, None) => Some("stopped sending its token, so there is no telling".into()),
        };
        end_row(rotated, &period, fault.is_none())?;
        if let Some(fault) = fault {
            console::line(Tone::Bad, &format!("\nThe client {fault}."))?;
            console::quote(&trial.program.last_output())?;
            return Ok(false);
        }
    }
    console::line(Tone::Good, "\nThe client followed both rotations in time.")?;
    Ok(true)
}

/// A running client, the API that it talks to, and its token file.
struct Trial {
    program: Program,
    token_log: watch::Sender<TokenLog>,
    account: Account,
}

/// A service account's volume.
struct Account {
    volume: Volume,
    ca: String,
}

impl Account {
    fn publish(&mut self, token: &str) -> Result<(), Failure> {
        self.volume.publish(&[(TOKEN, token), (CA, &self.ca), ("namespace", "default")])
    }
}

impl Trial {
    async fn start(scratch: &Path, args: &Args) -> Result<Self, Failure> {
        let cannot_listen = |error| failure!("cannot listen on 127.0.0.1: {error}");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let url = format!("https://{address}");
        let authority = Authority::new()?;
        let pair = authority.issue()?;
        let acceptor = authority::acceptor(&pair.cert, &pair.key)?;

        let mut volume = Volume::new(pod::account(scratch), Writer::Kubelet);
        // As in a pod, where a client may drop its privileges. Outside, `scratch` keeps others out.
        volume.mode = 0o644;
        let mut account = Account { volume, ca: authority.pem() };
        let first = new_token();
        account.publish(&first)?;
        // Add some slack: a client that re-reads exactly on time may still have a request in
        // flight.
        let token_log = watch::Sender::new(TokenLog::new(first, args.timeout + args.timeout / 30));
        tokio::spawn(api::serve(listener, acceptor, token_log.clone()));

        let dir = if args.in_cluster { pod::ACCOUNT.into() } else { account.volume.dir() };
        let (token, ca) = (dir.join(TOKEN), dir.join(CA));
        let kubeconfig = volume::put(scratch, "kubeconfig", &kubeconfig(&url, &ca, &token))?;
        let values = [
            ("{url}", url.into()),
            ("{token}", token.into()),
            ("{ca}", ca.into()),
            ("{kubeconfig}", kubeconfig.clone().into()),
        ];
        let mut command = template::command(&args.command, &values);
        // A client that finds its own settings is led to the drill, not to a real cluster.
        if args.in_cluster {
            pod::enter(&mut command, scratch, address)?;
        } else {
            command.env("KUBECONFIG", kubeconfig).env_remove("KUBERNETES_SERVICE_HOST");
        }
        Ok(Self { program: Program::start(command)?, token_log, account })
    }

    async fn first_request(&mut self, args: &Args) -> Result<(), Failure> {
        let timeout = args.timeout.max(START_TIMEOUT);
        let (url, token, ca) = match args.in_cluster {
            true => ("KUBERNETES_SERVICE_HOST", "the account's token", "the account's ca.crt"),
            false => ("{url}", "{token}", "{ca}"),
        };
        let deadline = Instant::now() + timeout;
        let period = self.watch(|_| deadline).await;
        let timeout = duration::format(timeout);
        match (period.followed, period.requests, self.program.ending()) {
            (Some(_), ..) => Ok(()),
            (None, 1.., _) => bail!(
                "no request of the client had the token; \
                 send the content of {token} as \"Authorization: Bearer ...\""
            ),
            (None, 0, Some(ending)) => {
                bail!("the client {ending} before its first request; have it call {url} in a loop")
            }
            (None, 0, None) => bail!(
                "the client made no request within {timeout}; have it call {url} and trust {ca}"
            ),
        }
    }

    /// Gives when the token was replaced, and what followed.
    async fn rotate(&mut self, timeout: Duration) -> Result<(Instant, Period), Failure> {
        let token = new_token();
        self.account.publish(&token)?;
        // No request is answered between the two steps, since the API runs on this thread.
        let rotated = Instant::now();
        self.token_log.send_modify(|token_log| token_log.rotate(token, rotated));
        // Only a request after the limit proves a fault, so allow time for one to arrive.
        let silence = rotated + timeout + (timeout / 2).max(REACTION);
        Ok((rotated, self.watch(|period| period.lapsed.map_or(silence, |at| at + REACTION)).await))
    }

    /// Waits until the old tokens are out of use, or one is refused. One part of a client may have
    /// switched while another, such as a watch, has not.
    async fn outlast_old_tokens(&mut self) -> Period {
        loop {
            let period = self.token_log.borrow().period.clone();
            let is_quiet =
                period.followed.max(period.old_in_use).is_none_or(|at| at.elapsed() > REACTION);
            if is_quiet || period.lapsed.is_some() || self.program.ending().is_some() {
                return self.token_log.borrow().period.clone();
            }
            sleep(TICK).await;
        }
    }

    /// Waits until the client sends the newest token, or ends, or the deadline has passed.
    async fn watch(&mut self, deadline: impl Fn(&Period) -> Instant) -> Period {
        loop {
            let ended = self.program.ending().is_some();
            let period = self.token_log.borrow().period.clone();
            if ended || period.followed.is_some() || Instant::now() > deadline(&period) {
                return period;
            }
            sleep(TICK).await;
        }
    }
}

fn end_row(rotated: Instant, period: &Period, good: bool) -> Result<(), Failure> {
    let (tone, followed) = match period.followed {
        Some(_) if good => (Tone::Good, "yes"),
        Some(at) if period.lapsed > Some(at) => (Tone::Bad, "in part"),
        Some(_) => (Tone::Bad, "too late"),
        None => (Tone::Bad, "no"),
    };
    let after = period.followed.map_or("-".to_owned(), |at| console::elapsed(at - rotated));
    let refused = format!("{} of {:>3}", period.refused, period.requests);
    let refusals = if period.refused == 0 { Tone::Plain } else { Tone::Doubtful };
    console::end_row(&COLUMNS, &[(tone, followed), (Tone::Plain, &after), (refusals, &refused)])
}

/// JSON is valid YAML, and escapes any odd characters in a path.
fn kubeconfig(url: &str, ca: &Path, token: &Path) -> String {
    let (ca, token) = (ca.to_string_lossy(), token.to_string_lossy());
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "drill",
        "contexts": [{"name": "drill", "context": {"cluster": "drill", "user": "drill"}}],
        "clusters": [{"name": "drill", "cluster": {"server": url, "certificate-authority": ca}}],
        "users": [{"name": "drill", "user": {"tokenFile": token}}],
    })
    .to_string()
}

/// The token only gives access to the drill's empty API, so it need not be hard to guess.
fn new_token() -> String {
    format!("drill-{:032x}", fastrand::u128(..))
}

const TOKEN: &str = "token";
const CA: &str = "ca.crt";
const ONE_WATCH: &str = "
The client held one watch, and exited with code 0 when that ended. It sent no expired token.
That does not show that it would read a new one. If something starts it again, drill the two together.";
/// How long a client is given to react to a 401.
const REACTION: Duration = Duration::from_secs(3);
const COLUMNS: [Column; 4] =
    [("Rotation", -8), ("Followed", 9), ("After", 8), ("Refused requests", 17)];
