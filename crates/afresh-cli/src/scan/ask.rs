//! Asks one port for its certificates, with as few connections as will do.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use afresh_core::Leaf;
use afresh_engine::deadline::{Deadline, within};
use afresh_engine::net::starttls::{REFUSED, recognise};
use afresh_engine::net::{StartTls, tls};
use afresh_engine::process::sockets::Listener;
use afresh_engine::settings::ports::ProbeMethod;
use rustix::net::Shutdown;
use rustls::SignatureScheme;
use rustls::pki_types::DnsName;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::files::{Candidate, Files};

/// What a port served. A port without TLS has no leaves and no error.
pub struct Answer {
    /// The address by which the port was reached.
    pub route: Listener,
    pub approach: ProbeMethod,
    pub leaves: Vec<Leaf>,
    /// Why `leaves` may be incomplete.
    pub error: Option<String>,
}

/// Tries `routes` until one connects. The names in `files` are sent by SNI, to reach virtual hosts.
pub async fn ask(routes: &[Listener], approach: ProbeMethod, files: &Files) -> Option<Answer> {
    let mut answer = Answer { route: *routes.first()?, approach, leaves: Vec::new(), error: None };
    let mut first = answer.handshake(None, None).await;
    for &route in &routes[1..] {
        if matches!(first, Err(NoCertificate::Unreachable(_))) {
            answer.route = route;
            first = answer.handshake(None, None).await;
        }
    }
    match first {
        Ok(_) => {}
        Err(NoCertificate::Plain) => return Some(answer),
        // The server may require SNI.
        Err(NoCertificate::Declined) => {}
        Err(NoCertificate::Unreachable(why) | NoCertificate::Failed(why)) => {
            return Some(Answer { error: Some(why), ..answer });
        }
    }
    if Deadline::after(ALL_NAMES).limit(answer.ask_by_name(files)).await.is_none() {
        answer.error = Some("there was no time to ask for each of its names".to_owned());
    } else if answer.leaves.is_empty() {
        let why =
            "it speaks TLS, but showed no certificate; it may want a name that no file of it has";
        answer.error = Some(why.to_owned());
    }
    Some(answer)
}

enum NoCertificate {
    Plain,
    /// The server answered in TLS, but sent no certificate.
    Declined,
    Unreachable(String),
    Failed(String),
}

impl Answer {
    async fn ask_by_name(&mut self, files: &Files) {
        // These servers have only one certificate, and MySQL logs each connection.
        if matches!(self.approach, ProbeMethod::StartTls(StartTls::Mysql | StartTls::Postgres)) {
            return;
        }
        let candidates = &files.candidates;
        for Candidate { leaf, .. } in candidates.iter().filter(|it| it.leaf.can_serve()) {
            let is_alike = |it: &Leaf| it.has_names_of(leaf) && leaf.has_names_of(it);
            let differs_in_key_type = |it: &Leaf| is_alike(it) && !it.has_key_type_of(leaf);
            for name in server_names(leaf, &files.host_names) {
                if self.leaves.iter().any(|it| is_alike(it) && !differs_in_key_type(it)) {
                    break;
                }
                let scheme = match self.handshake(name.as_deref(), None).await {
                    Ok(scheme) => scheme,
                    Err(NoCertificate::Plain | NoCertificate::Declined) => continue,
                    Err(NoCertificate::Unreachable(why) | NoCertificate::Failed(why)) => {
                        self.error = Some(why);
                        return;
                    }
                };
                // One name may have an RSA and an ECDSA certificate, and the client's offer picks one.
                if self.leaves.iter().any(differs_in_key_type)
                    && candidates.iter().any(|it| differs_in_key_type(&it.leaf))
                {
                    let _ = self.handshake(name.as_deref(), scheme.map(other_key_schemes)).await;
                }
            }
        }
    }

    /// Makes one connection, and records its leaf. Returns the scheme with which the server signed.
    async fn handshake(
        &mut self,
        name: Option<&str>,
        schemes: Option<Vec<SignatureScheme>>,
    ) -> Result<Option<SignatureScheme>, NoCertificate> {
        let connected = within(ANSWER, self.route.connect()).await;
        let mut stream = connected.unwrap_or(Err(ErrorKind::TimedOut.into())).map_err(|error| {
            NoCertificate::Unreachable(match error.kind() {
                ErrorKind::PermissionDenied => "cannot enter its network; run as root".to_owned(),
                _ => format!("cannot connect: {error}"),
            })
        })?;
        let is_guess = self.prepare(&mut stream).await?;
        let starttls = if let ProbeMethod::StartTls(it) = self.approach { Some(it) } else { None };
        let address = self.route.destination().ip().to_string();
        let mut heard = Vec::new();
        let socket = stream.as_fd().try_clone_to_owned().ok().filter(|_| is_guess);
        let handshake =
            tls::handshake_on(stream, starttls, name.unwrap_or(&address), schemes, &mut heard);
        let handshake = async {
            tokio::select! {
                shown = handshake => shown,
                never = give_up_sending(socket) => match never {},
            }
        };
        let answer = within(ANSWER, handshake).await;
        let shown = match (answer, recognise::by_greeting(&heard).filter(|_| is_guess)) {
            (Some(Ok(shown)), _) => shown,
            _ if recognise::is_tls(&heard) => return Err(NoCertificate::Declined),
            (Some(Err(error)), _) if error.kind() == REFUSED => return Err(NoCertificate::Plain),
            (_, Some(protocol)) => {
                // The greeting was only late.
                self.approach = ProbeMethod::StartTls(protocol);
                return Box::pin(self.handshake(name, None)).await;
            }
            (Some(Err(_)), _) if is_guess => return Err(NoCertificate::Plain),
            (Some(Err(error)), _) => {
                return Err(NoCertificate::Failed(format!("the handshake failed: {error}")));
            }
            (None, _) if heard.is_empty() => return Err(silent()),
            (None, _) => return Err(NoCertificate::Plain),
        };
        let leaf = Leaf::from_der(&shown.chain[0]);
        let leaf =
            leaf.ok_or_else(|| NoCertificate::Failed("its certificate cannot be read".to_owned()))?;
        if !self.leaves.contains(&leaf) {
            self.leaves.push(leaf);
        }
        Ok(shown.scheme)
    }

    /// Determines the protocol. Returns true if TLS is only a guess, because the server has sent no
    /// greeting.
    async fn prepare(&mut self, stream: &mut TcpStream) -> Result<bool, NoCertificate> {
        let limit = match self.approach {
            ProbeMethod::Plain | ProbeMethod::Avoid => return Err(NoCertificate::Plain),
            ProbeMethod::Tls | ProbeMethod::StartTls(_) => return Ok(false),
            ProbeMethod::Proxied => {
                let sent = send_proxy_header(stream).await;
                return sent.map(|()| false).map_err(|it| NoCertificate::Failed(it.to_string()));
            }
            ProbeMethod::Greeting => ANSWER,
            ProbeMethod::GreetingOrTls => GREETING,
        };
        let mut greeting = [0; 256];
        self.approach = match within(limit, stream.peek(&mut greeting)).await {
            None if self.approach == ProbeMethod::Greeting => return Err(silent()),
            None => ProbeMethod::Tls,
            Some(length) => {
                let protocol = recognise::by_greeting(&greeting[..length.unwrap_or(0)]);
                ProbeMethod::StartTls(protocol.ok_or(NoCertificate::Plain)?)
            }
        };
        Ok(self.approach == ProbeMethod::Tls)
    }
}

async fn send_proxy_header(stream: &mut TcpStream) -> io::Result<()> {
    let (from, to) = (stream.local_addr()?, stream.peer_addr()?);
    let family = if to.is_ipv4() { "TCP4" } else { "TCP6" };
    let header =
        format!("PROXY {family} {} {} {} {}\r\n", from.ip(), to.ip(), from.port(), to.port());
    stream.write_all(header.as_bytes()).await
}

fn silent() -> NoCertificate {
    NoCertificate::Failed(format!("it did not answer in {} s", ANSWER.as_secs()))
}

/// A few SNI names that may select this certificate, those of virtual hosts first. `[None]` if
/// there are none.
fn server_names(leaf: &Leaf, hosts: &[String]) -> Vec<Option<String>> {
    let own = &leaf.info().dns_names;
    let is_covered = |host: &&String| {
        let domain = host.split_once('.').map(|(_, domain)| domain);
        own.iter().any(|it| it == *host || domain.is_some() && it.strip_prefix("*.") == domain)
    };
    let mut names = Vec::new();
    for name in hosts.iter().filter(is_covered).chain(own).map(|it| it.replace('*', "afresh")) {
        if names.len() < NAMES_EACH && DnsName::try_from(&*name).is_ok() && !names.contains(&name) {
            names.push(name);
        }
    }
    if names.is_empty() { vec![None] } else { names.into_iter().map(Some).collect() }
}

/// A server without TLS may mistake the ClientHello for a partial request, and wait. Closing the
/// sending side makes it close too.
async fn give_up_sending(socket: Option<OwnedFd>) -> Infallible {
    tokio::time::sleep(ANSWER / 2).await;
    if let Some(socket) = socket {
        let _ = rustix::net::shutdown(socket, Shutdown::Write);
    }
    std::future::pending().await
}

/// The schemes that a key of another type would need.
fn other_key_schemes(used: SignatureScheme) -> Vec<SignatureScheme> {
    let family = |scheme: &SignatureScheme| scheme.as_str().and_then(|it| it.split('_').next());
    tls::all_schemes().into_iter().filter(|it| family(it) != family(&used)).collect()
}

const GREETING: Duration = Duration::from_millis(500);
const ANSWER: Duration = Duration::from_secs(4);
const ALL_NAMES: Duration = Duration::from_secs(30);
const NAMES_EACH: usize = 3;
