//! LDAP's StartTLS operation (RFC 4511).

use super::{Abort, Wire};

pub async fn begin(wire: &mut Wire<'_>) -> Result<(), Abort> {
    wire.send(START_TLS).await?;
    if wire.byte().await? != SEQUENCE {
        return Err(Abort::WrongProtocol);
    }
    let length = match wire.byte().await? {
        short @ 0..=0x7f => short.into(),
        long @ 0x81..=0x84 => number(&wire.bytes((long - 0x80).into()).await?),
        _ => return Err(Abort::WrongProtocol),
    };
    let message = wire.bytes(length).await?;
    match result(&message).ok_or(Abort::WrongProtocol)? {
        (0, _) => Ok(()),
        (code, words) => {
            let _ = end(wire).await;
            Err(Abort::Refused([words, format!(" (result {code})").as_bytes()].concat()))
        }
    }
}

pub async fn end(wire: &mut Wire<'_>) -> Result<(), Abort> {
    wire.send(UNBIND).await?;
    // There is no reply. Closing with session tickets unread would reset the connection.
    wire.byte().await.map(drop)
}

/// The result code and the diagnostic message.
fn result(mut message: &[u8]) -> Option<(usize, &[u8])> {
    element(&mut message, INTEGER)?;
    let mut response = element(&mut message, EXTENDED_RESPONSE)?;
    let code = element(&mut response, ENUMERATED).filter(|it| (1..=4).contains(&it.len()))?;
    element(&mut response, OCTET_STRING)?;
    Some((number(code), element(&mut response, OCTET_STRING)?))
}

/// Takes one element off the front. Lengths need not be minimal, and Active Directory's are not.
fn element<'a>(input: &mut &'a [u8], tag: u8) -> Option<&'a [u8]> {
    let (length, rest) = match input.strip_prefix(&[tag])? {
        [short @ 0..=0x7f, rest @ ..] => ((*short).into(), rest),
        [long @ 0x81..=0x84, rest @ ..] => {
            let (digits, rest) = rest.split_at_checked((long - 0x80).into())?;
            (number(digits), rest)
        }
        _ => return None,
    };
    let content;
    (content, *input) = rest.split_at_checked(length)?;
    Some(content)
}

fn number(digits: &[u8]) -> usize {
    digits.iter().fold(0, |number, &digit| number << 8 | usize::from(digit))
}

/// Message 1: an extended request with the operation's name.
const START_TLS: &[u8] = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037";
/// Message 2.
const UNBIND: &[u8] = b"\x30\x05\x02\x01\x02\x42\x00";

const INTEGER: u8 = 0x02;
const OCTET_STRING: u8 = 0x04;
const ENUMERATED: u8 = 0x0a;
const SEQUENCE: u8 = 0x30;
const EXTENDED_RESPONSE: u8 = 0x78;
