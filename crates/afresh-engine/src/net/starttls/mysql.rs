//! The connection phase of MySQL and MariaDB.

use super::{Abort, Wire};

pub async fn begin(wire: &mut Wire<'_>) -> Result<(), Abort> {
    let greeting = receive(wire, 0).await?;
    match &greeting[..] {
        [ERROR, _, _, words @ ..] => Err(Abort::Refused(words.into())),
        [VERSION_10, rest @ ..] if capabilities(rest).ok_or(Abort::WrongProtocol)? & SSL == 0 => {
            let _ = log_in(wire, 0, 1).await;
            Err(Abort::Refused(b"it has no certificate loaded".into()))
        }
        [VERSION_10, ..] => send(wire, 1, &request(SSL)).await,
        _ => Err(Abort::WrongProtocol),
    }
}

pub async fn end(wire: &mut Wire<'_>) -> Result<(), Abort> {
    log_in(wire, SSL, 2).await
}

/// Attempts a login without a password, and reads the reply.
///
/// The protocol has no clean way to disconnect earlier. A dropped connection counts towards
/// `max_connect_errors`, which blocks the whole host. A refused login does not.
async fn log_in(wire: &mut Wire<'_>, flags: u32, number: u8) -> Result<(), Abort> {
    let login = [&request(flags)[..], USER, b"\0\0mysql_native_password\0"].concat();
    send(wire, number, &login).await?;
    let mut answer = receive(wire, number + 1).await?;
    if let [OTHER_METHOD, method @ ..] = &answer[..] {
        // This method treats a signature of the wrong length as a broken connection.
        let length = if method.starts_with(b"client_ed25519\0") { 64 } else { 0 };
        send(wire, number + 2, &vec![0; length]).await?;
        answer = receive(wire, number + 3).await?;
    }
    match answer[..] {
        [OK, ..] => send(wire, 0, &[QUIT]).await,
        _ => Ok(()),
    }
}

/// Whether these are the first bytes of a server's greeting.
pub fn is_greeting(received: &[u8]) -> bool {
    matches!(received, [_, _, 0, 0, VERSION_10, b'0'..=b'9', ..] | [_, _, 0, 0, ERROR, ..])
}

/// The lower flags. They follow the server's version, a connection id, a nonce and a filler.
fn capabilities(greeting: &[u8]) -> Option<u32> {
    let version = greeting.iter().position(|&byte| byte == 0)?;
    let flags = greeting.get(version + 1 + 4 + 8 + 1..)?.first_chunk()?;
    Some(u16::from_le_bytes(*flags).into())
}

/// The start of both the TLS request and the login: flags, maximum packet size, character set,
/// zeros.
fn request(flags: u32) -> [u8; 32] {
    let mut request = [0; 32];
    let flags = flags | LONG_PASSWORD | PROTOCOL_41 | SECURE_CONNECTION | PLUGIN_AUTH;
    request[..4].copy_from_slice(&flags.to_le_bytes());
    request[4..8].copy_from_slice(&(1_u32 << 24).to_le_bytes());
    request[8] = UTF8;
    request
}

async fn receive(wire: &mut Wire<'_>, number: u8) -> Result<Vec<u8>, Abort> {
    match wire.bytes(4).await?[..] {
        [low, high, 0, it] if it == number => {
            wire.bytes(u16::from_le_bytes([low, high]).into()).await
        }
        _ => Err(Abort::WrongProtocol),
    }
}

async fn send(wire: &mut Wire<'_>, number: u8, payload: &[u8]) -> Result<(), Abort> {
    wire.send(&[&payload.len().to_le_bytes()[..3], &[number], payload].concat()).await
}

const USER: &[u8] = b"afresh_probe";

const OK: u8 = 0;
const QUIT: u8 = 1;
const VERSION_10: u8 = 10;
const OTHER_METHOD: u8 = 0xfe;
const ERROR: u8 = 0xff;

const LONG_PASSWORD: u32 = 1;
const PROTOCOL_41: u32 = 1 << 9;
const SSL: u32 = 1 << 11;
const SECURE_CONNECTION: u32 = 1 << 15;
const PLUGIN_AUTH: u32 = 1 << 19;
const UTF8: u8 = 33;
