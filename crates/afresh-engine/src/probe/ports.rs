//! Asks for certificates on whichever of a process's ports speak TLS.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::io::ErrorKind::{ConnectionRefused, PermissionDenied, TimedOut};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use afresh_core::CertificateFacts;
use afresh_rules::Handshake;
use futures_util::{StreamExt, stream};
use rustls::SignatureScheme;
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;

use super::Question;
use super::tls::{ask_for_each, server_name};
use crate::deadline::within;
use crate::net::StartTls;
use crate::net::starttls::recognise::{by_greeting, is_tls};
use crate::net::tls::{Presented, handshake_on};
use crate::process::sockets::Listener;

/// What a server's TLS ports expect before the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preamble {
    Tls,
    /// Some may want a line of the PROXY protocol first.
    TlsOrProxy,
    StartTls(StartTls),
    /// The greeting tells the protocol, and a port with none speaks TLS at once.
    Mail,
}

pub struct Ports {
    preamble: Preamble,
    /// For each handshake.
    timeout: Duration,
    known: RefCell<HashMap<(SocketAddr, u64), Port>>,
    /// The last few chains that were presented, the newest last.
    chains: RefCell<Vec<Vec<CertificateDer<'static>>>>,
}

/// What the ports have shown.
pub struct Survey {
    pub handshakes: Vec<Handshake>,
    /// The ports that completed those handshakes.
    pub addresses: Vec<SocketAddr>,
    /// Why a port that speaks TLS, or may speak it, completed no handshake.
    pub failure: Option<String>,
}

#[derive(Clone, Copy)]
enum Port {
    Tls {
        protocol: Protocol,
        has_served: bool,
    },
    /// The port answered in another protocol, or closed the connection.
    Plain(Retry),
    /// The port was unreachable or did not answer, perhaps because it is busy.
    Unreachable(Retry, io::ErrorKind),
}

#[derive(Clone, Copy, Default)]
struct Protocol {
    starttls: Option<StartTls>,
    is_proxied: bool,
}

#[derive(Clone, Copy)]
struct Retry {
    tries: u32,
    due: Instant,
}

impl Ports {
    pub fn new(preamble: Preamble, timeout: Duration) -> Self {
        Self { preamble, timeout, known: RefCell::default(), chains: RefCell::default() }
    }

    /// `question` must have at least one leaf.
    pub async fn survey(&self, listeners: &[Listener], question: &Question) -> Survey {
        self.known.borrow_mut().retain(|known, _| listeners.iter().any(|it| key(it) == *known));
        let has_tls = self.has_tls();
        let ask = async |listener: &Listener| {
            let protocol = self.protocol_of(listener, has_tls, &question.leaves[0]).await?;
            let fetch_chain = async |wanted: &CertificateFacts, schemes| {
                self.fetch_chain(listener, protocol, wanted, schemes, &mut Vec::new()).await
            };
            Some((*listener, protocol, ask_for_each(question, self.timeout, fetch_chain).await))
        };
        let results: Vec<_> = stream::iter(listeners).map(ask).buffered(AT_ONCE).collect().await;

        let mut survey = Survey { handshakes: Vec::new(), addresses: Vec::new(), failure: None };
        let (mut known, mut lost) = (self.known.borrow_mut(), Vec::new());
        for (listener, protocol, (handshakes, error)) in results.into_iter().flatten() {
            let address = listener.destination();
            if !handshakes.is_empty() {
                known.insert(key(&listener), Port::Tls { protocol, has_served: true });
                survey.handshakes.extend(handshakes);
                survey.addresses.push(address);
            } else if let Some(error) = error {
                survey.failure = Some(format!("gave no certificate on {address}: {error}"));
                let port = known.get(&key(&listener));
                lost.extend(
                    matches!(port, Some(Port::Tls { has_served: true, .. })).then_some(listener),
                );
            }
        }
        // A port that stopped serving may still have the old leaf, or may be a plain port now.
        // Ignore matches on the other ports until its protocol has been detected again.
        if !lost.is_empty() && !survey.handshakes.is_empty() {
            lost.iter().for_each(|listener| _ = known.remove(&key(listener)));
            survey.handshakes.retain(|it| it.leaf != it.wanted.info);
        }
        let unreachable = known.iter().find_map(|((address, _), port)| match port {
            Port::Unreachable(_, cause) => Some(format!("cannot be asked on {address}: {cause}")),
            _ => None,
        });
        survey.failure = survey.failure.or(unreachable);
        survey
    }

    /// A reload may bring TLS to a server that has none.
    pub fn expect_reload(&self) {
        if !self.has_tls() {
            self.known.borrow_mut().clear();
        }
    }

    /// Some of the chains that the ports have presented.
    pub fn chains(&self) -> Vec<Vec<CertificateDer<'static>>> {
        self.chains.borrow().clone()
    }

    fn has_tls(&self) -> bool {
        self.known.borrow().values().any(|port| matches!(port, Port::Tls { .. }))
    }

    /// Servers log attempts in the wrong protocol, so the result is cached for the socket's
    /// lifetime.
    async fn protocol_of(
        &self,
        listener: &Listener,
        has_tls: bool,
        wanted: &CertificateFacts,
    ) -> Option<Protocol> {
        let known = self.known.borrow().get(&key(listener)).copied();
        let tries = match known {
            None => 0,
            Some(Port::Tls { protocol, .. }) => return Some(protocol),
            Some(Port::Plain(retry)) if has_tls || retry.tries >= MOST_TRIES => return None,
            Some(Port::Plain(retry) | Port::Unreachable(retry, _))
                if Instant::now() < retry.due =>
            {
                return None;
            }
            Some(Port::Plain(retry) | Port::Unreachable(retry, _)) => retry.tries,
        };
        let found =
            within(self.timeout.min(DISCOVERY_TIMEOUT), self.discover(listener, wanted)).await;
        let due = Instant::now() + Duration::from_secs(4u64.pow(tries.min(8)));
        let retry = Retry { tries: tries + 1, due };
        let port = match found.unwrap_or(Err(TimedOut.into())).map_err(|error| error.kind()) {
            Ok(protocol) => Port::Tls { protocol, has_served: false },
            Err(cause @ (TimedOut | ConnectionRefused | PermissionDenied)) => {
                Port::Unreachable(retry, cause)
            }
            Err(_) => Port::Plain(retry),
        };
        self.known.borrow_mut().insert(key(listener), port);
        if let Port::Tls { protocol, .. } = port { Some(protocol) } else { None }
    }

    async fn discover(
        &self,
        listener: &Listener,
        wanted: &CertificateFacts,
    ) -> io::Result<Protocol> {
        let (stream, mut received) = (listener.connect().await?, Vec::new());
        let mut protocol = Protocol::default();
        match self.preamble {
            Preamble::StartTls(starttls) => protocol.starttls = Some(starttls),
            Preamble::Mail => {
                let mut greeting = [0; 512];
                if let Some(length) = within(GREETING_TIMEOUT, stream.peek(&mut greeting)).await {
                    let starttls = by_greeting(&greeting[..length?]);
                    protocol.starttls = Some(starttls.ok_or(io::ErrorKind::InvalidData)?);
                }
            }
            Preamble::Tls | Preamble::TlsOrProxy => {}
        }
        let name = name(listener, wanted);
        let error = match handshake_on(stream, protocol.starttls, &name, None, &mut received).await
        {
            Err(error) if !is_tls(&received) => error,
            _ => return Ok(protocol),
        };
        match self.preamble {
            // The greeting came late.
            Preamble::Mail if by_greeting(&received).is_some() => {
                protocol.starttls = by_greeting(&received)
            }
            Preamble::TlsOrProxy if received.is_empty() => protocol.is_proxied = true,
            _ => return Err(error),
        }
        received.clear();
        match self.fetch_chain(listener, protocol, wanted, None, &mut received).await {
            Err(error) if !is_tls(&received) => Err(error),
            _ => Ok(protocol),
        }
    }

    async fn fetch_chain(
        &self,
        listener: &Listener,
        protocol: Protocol,
        wanted: &CertificateFacts,
        schemes: Option<Vec<SignatureScheme>>,
        received: &mut Vec<u8>,
    ) -> io::Result<Presented> {
        let mut stream = listener.connect().await?;
        if protocol.is_proxied {
            stream.write_all(b"PROXY UNKNOWN\r\n").await?;
        }
        let shown =
            handshake_on(stream, protocol.starttls, &name(listener, wanted), schemes, received)
                .await?;
        let mut chains = self.chains.borrow_mut();
        chains.retain(|chain| *chain != shown.chain);
        if chains.len() == REMEMBERED {
            chains.remove(0);
        }
        chains.push(shown.chain.clone());
        Ok(shown)
    }
}

fn key(listener: &Listener) -> (SocketAddr, u64) {
    (listener.destination(), listener.inode)
}

fn name(listener: &Listener, wanted: &CertificateFacts) -> String {
    server_name(&wanted.info).unwrap_or_else(|| listener.destination().ip().to_string())
}

const AT_ONCE: usize = 4;
const GREETING_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a silent port can delay the answer.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(3);
/// How often to try a plain port after each reload, if the server has shown no TLS at all.
const MOST_TRIES: u32 = 3;
const REMEMBERED: usize = 16;
