//! Finds out which protocol a server speaks, when a plain handshake has failed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::time::{Duration, Instant};

use super::{Abort, StartTls, Wire, ldap, mysql, postgres};
use crate::deadline::within;
use crate::net::Address;

/// `received` is the start of what the server sent in a handshake that ended with `failure`.
pub async fn protocol(address: &Address, received: &[u8], failure: &io::Error) -> Option<StartTls> {
    if is_tls(received) {
        note_tls(address);
        return None;
    }
    // Some LDAP servers send a notice of disconnection first.
    let was_dropped = (received.is_empty() && is_hang_up(failure)) || received.starts_with(b"\x30");
    let protocol = if was_dropped { by_asking(address).await } else { by_greeting(received) }?;
    note(address, Known::Speaks(protocol));
    Some(protocol)
}

/// What the server was last found to speak.
pub fn recall(address: &Address) -> Option<StartTls> {
    match known(address)? {
        Known::Speaks(protocol) => Some(protocol),
        Known::Tls | Known::Asked(_) => None,
    }
}

pub fn forget(address: &Address) {
    KNOWN.with_borrow_mut(|known| known.remove(address));
}

/// Remembers that the server speaks TLS, so that a connection it drops while restarting does not
/// trigger protocol detection.
pub fn note_tls(address: &Address) {
    note(address, Known::Tls);
}

pub fn by_greeting(received: &[u8]) -> Option<StartTls> {
    let has = |word: &[u8]| received.windows(word.len()).any(|it| it.eq_ignore_ascii_case(word));
    match received {
        // FTP greets with the same code.
        [b'2', b'2', b'0', b' ' | b'-', ..] if !has(b"FTP") => Some(StartTls::Smtp),
        // Some servers turn away a client that speaks first.
        [b'2'..=b'5', _, _, b' ' | b'-', ..] if has(b"SMTP") => Some(StartTls::Smtp),
        _ if received.starts_with(b"* OK") => Some(StartTls::Imap),
        _ if received.starts_with(b"+OK") => Some(StartTls::Pop3),
        _ => mysql::is_greeting(received).then_some(StartTls::Mysql),
    }
}

/// Whether this is an alert or a handshake record.
pub fn is_tls(received: &[u8]) -> bool {
    matches!(received, [0x15 | 0x16, 3, ..])
}

pub(super) fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

/// Tries PostgreSQL and LDAP, which send no greeting. Servers log requests in the wrong protocol,
/// so attempts are rate-limited.
async fn by_asking(address: &Address) -> Option<StartTls> {
    match known(address) {
        Some(Known::Tls) => return None,
        Some(Known::Speaks(protocol)) => return Some(protocol),
        Some(Known::Asked(at)) if at.elapsed() < PAUSE => return None,
        // Record the attempt first, since several handshakes may have failed together.
        _ => note(address, Known::Asked(Instant::now())),
    }
    for protocol in [StartTls::Postgres, StartTls::Ldap] {
        if let Some(Ok(()) | Err(Abort::Refused(_))) =
            within(REPLY_TIMEOUT, ask(address, protocol)).await
        {
            return Some(protocol);
        }
    }
    None
}

async fn ask(address: &Address, protocol: StartTls) -> Result<(), Abort> {
    let mut stream = address.connect().await?;
    let mut wire = Wire::new(&mut stream);
    match protocol {
        StartTls::Postgres => postgres::begin(&mut wire).await,
        _ => ldap::begin(&mut wire).await,
    }
}

fn known(address: &Address) -> Option<Known> {
    KNOWN.with_borrow(|known| known.get(address).copied())
}

fn note(address: &Address, what: Known) {
    KNOWN.with_borrow_mut(|known| known.insert(address.clone(), what));
}

#[derive(Clone, Copy)]
enum Known {
    Tls,
    Speaks(StartTls),
    Asked(Instant),
}

thread_local! {
    /// An entry for each address that a probe has.
    static KNOWN: RefCell<HashMap<Address, Known>> = RefCell::default();
}

const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(30);
