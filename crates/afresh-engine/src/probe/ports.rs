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
pub enum Opening {
    Tls,
    /// Some may want a line of the PROXY protocol first.
    TlsOrProxy,
    StartTls(StartTls),
    /// The greeting tells the protocol, and a port with none speaks TLS at once.
    Mail,
}

pub struct Ports {
    opening: Opening,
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
        way: Way,
        has_served: bool,
    },
    /// The port answered in another protocol, or closed the connection.
    Plain(Retry),
    /// The port was unreachable or did not answer, perhaps because it is busy.
    Mute(Retry, io::ErrorKind),
}

#[derive(Clone, Copy, Default)]
struct Way {
    starttls: Option<StartTls>,
    is_proxied: bool,
}

#[derive(Clone, Copy)]
struct Retry {
    tries: u32,
    due: Instant,
}

impl Ports {
    pub fn new(opening: Opening, timeout: Duration) -> Self {
        Self { opening, timeout, known: RefCell::default(), chains: RefCell::default() }
    }

    /// `question` must have at least one leaf.
    pub async fn survey(&self, listeners: &[Listener], question: &Question) -> Survey {
        self.known.borrow_mut().retain(|known, _| listeners.iter().any(|it| key(it) == *known));
        let has_tls = self.has_tls();
        let ask = async |listener: &Listener| {
            let way = self.way_to(listener, has_tls, &question.leaves[0]).await?;
            let shake = async |wanted: &CertificateFacts, schemes| {
                self.shake(listener, way, wanted, schemes, &mut Vec::new()).await
            };
            Some((*listener, way, ask_for_each(question, self.timeout, shake).await))
        };
        let results: Vec<_> = stream::iter(listeners).map(ask).buffered(AT_ONCE).collect().await;

        let mut survey = Survey { handshakes: Vec::new(), addresses: Vec::new(), failure: None };
        let (mut known, mut lost) = (self.known.borrow_mut(), Vec::new());
        for (listener, way, (handshakes, error)) in results.into_iter().flatten() {
            let address = listener.destination();
            if !handshakes.is_empty() {
                known.insert(key(&listener), Port::Tls { way, has_served: true });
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
        let mute = known.iter().find_map(|((address, _), port)| match port {
            Port::Mute(_, cause) => Some(format!("cannot be asked on {address}: {cause}")),
            _ => None,
        });
        survey.failure = survey.failure.or(mute);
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
    async fn way_to(
        &self,
        listener: &Listener,
        has_tls: bool,
        wanted: &CertificateFacts,
    ) -> Option<Way> {
        let known = self.known.borrow().get(&key(listener)).copied();
        let tries = match known {
            None => 0,
            Some(Port::Tls { way, .. }) => return Some(way),
            Some(Port::Plain(retry)) if has_tls || retry.tries >= MOST_TRIES => return None,
            Some(Port::Plain(retry) | Port::Mute(retry, _)) if Instant::now() < retry.due => {
                return None;
            }
            Some(Port::Plain(retry) | Port::Mute(retry, _)) => retry.tries,
        };
        let found = within(self.timeout.min(FIRST_TRY), self.discover(listener, wanted)).await;
        let due = Instant::now() + Duration::from_secs(4u64.pow(tries.min(8)));
        let retry = Retry { tries: tries + 1, due };
        let port = match found.unwrap_or(Err(TimedOut.into())).map_err(|error| error.kind()) {
            Ok(way) => Port::Tls { way, has_served: false },
            Err(cause @ (TimedOut | ConnectionRefused | PermissionDenied)) => {
                Port::Mute(retry, cause)
            }
            Err(_) => Port::Plain(retry),
        };
        self.known.borrow_mut().insert(key(listener), port);
        if let Port::Tls { way, .. } = port { Some(way) } else { None }
    }

    async fn discover(&self, listener: &Listener, wanted: &CertificateFacts) -> io::Result<Way> {
        let (stream, mut heard) = (listener.connect().await?, Vec::new());
        let mut way = Way::default();
        match self.opening {
            Opening::StartTls(protocol) => way.starttls = Some(protocol),
            Opening::Mail => {
                let mut greeting = [0; 512];
                if let Some(length) = within(GREETING, stream.peek(&mut greeting)).await {
                    let protocol = by_greeting(&greeting[..length?]);
                    way.starttls = Some(protocol.ok_or(io::ErrorKind::InvalidData)?);
                }
            }
            Opening::Tls | Opening::TlsOrProxy => {}
        }
        let name = name(listener, wanted);
        let error = match handshake_on(stream, way.starttls, &name, None, &mut heard).await {
            Err(error) if !is_tls(&heard) => error,
            _ => return Ok(way),
        };
        match self.opening {
            // The greeting came late.
            Opening::Mail if by_greeting(&heard).is_some() => way.starttls = by_greeting(&heard),
            Opening::TlsOrProxy if heard.is_empty() => way.is_proxied = true,
            _ => return Err(error),
        }
        heard.clear();
        match self.shake(listener, way, wanted, None, &mut heard).await {
            Err(error) if !is_tls(&heard) => Err(error),
            _ => Ok(way),
        }
    }

    async fn shake(
        &self,
        listener: &Listener,
        way: Way,
        wanted: &CertificateFacts,
        schemes: Option<Vec<SignatureScheme>>,
        heard: &mut Vec<u8>,
    ) -> io::Result<Presented> {
        let mut stream = listener.connect().await?;
        if way.is_proxied {
            stream.write_all(b"PROXY UNKNOWN\r\n").await?;
        }
        let shown =
            handshake_on(stream, way.starttls, &name(listener, wanted), schemes, heard).await?;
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
const GREETING: Duration = Duration::from_millis(500);
/// How long a silent port can delay the answer.
const FIRST_TRY: Duration = Duration::from_secs(3);
/// How often to try a plain port after each reload, if the server has shown no TLS at all.
const MOST_TRIES: u32 = 3;
const REMEMBERED: usize = 16;
