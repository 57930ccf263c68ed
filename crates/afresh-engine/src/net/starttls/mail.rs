//! SMTP (RFC 3207), IMAP and POP3 (RFC 2595).

use std::net::IpAddr;

use super::{Abort, Wire};

pub async fn begin_smtp(wire: &mut Wire<'_>, own: IpAddr) -> Result<(), Abort> {
    // An address is a valid name for any client, and a host name may not be.
    let hello = match own {
        IpAddr::V4(ip) => format!("EHLO [{ip}]\r\n"),
        IpAddr::V6(ip) => format!("EHLO [IPv6:{ip}]\r\n"),
    };
    let outcome = async {
        smtp_reply(wire).await?;
        for command in [&hello, "STARTTLS\r\n"] {
            wire.send(command.as_bytes()).await?;
            smtp_reply(wire).await?;
        }
        Ok(())
    };
    let outcome = outcome.await;
    leave_if_refused(wire, outcome, QUIT).await
}

pub async fn begin_imap(wire: &mut Wire<'_>) -> Result<(), Abort> {
    let outcome = async {
        imap_reply(wire, "*").await?;
        wire.send(b"a STARTTLS\r\n").await?;
        imap_reply(wire, "a").await
    };
    let outcome = outcome.await;
    leave_if_refused(wire, outcome, LOGOUT).await
}

pub async fn begin_pop3(wire: &mut Wire<'_>) -> Result<(), Abort> {
    let outcome = async {
        pop3_reply(wire).await?;
        wire.send(b"STLS\r\n").await?;
        pop3_reply(wire).await
    };
    let outcome = outcome.await;
    leave_if_refused(wire, outcome, QUIT).await
}

pub async fn quit(wire: &mut Wire<'_>) -> Result<(), Abort> {
    wire.send(QUIT).await?;
    wire.line().await.map(drop)
}

pub async fn log_out(wire: &mut Wire<'_>) -> Result<(), Abort> {
    wire.send(LOGOUT).await?;
    imap_reply(wire, "b").await
}

async fn leave_if_refused(
    wire: &mut Wire<'_>,
    outcome: Result<(), Abort>,
    quit_command: &[u8],
) -> Result<(), Abort> {
    if matches!(outcome, Err(Abort::Refused(_))) {
        let _ = wire.send(quit_command).await;
    }
    outcome
}

async fn smtp_reply(wire: &mut Wire<'_>) -> Result<(), Abort> {
    loop {
        let line = wire.line().await?;
        match line[..] {
            [b'2'..=b'5', b'0'..=b'9', b'0'..=b'9', b'-', ..] => {}
            [class @ b'2'..=b'5', b'0'..=b'9', b'0'..=b'9']
            | [class @ b'2'..=b'5', b'0'..=b'9', b'0'..=b'9', b' ', ..] => {
                return if class == b'2' { Ok(()) } else { Err(Abort::Refused(line)) };
            }
            _ => return Err(Abort::WrongProtocol),
        }
    }
}

/// The line with this tag, after any untagged ones.
async fn imap_reply(wire: &mut Wire<'_>, tag: &str) -> Result<(), Abort> {
    loop {
        let line = wire.line().await?;
        let mut words = line.split(|&byte| byte == b' ');
        let first = words.next().unwrap_or_default();
        let status = words.next().unwrap_or_default().to_ascii_uppercase();
        match (first, &status[..]) {
            (_, b"OK") if first == tag.as_bytes() => return Ok(()),
            (_, b"NO" | b"BAD" | b"BYE" | b"PREAUTH") if first == tag.as_bytes() => {
                return Err(Abort::Refused(line));
            }
            (b"*", _) if tag != "*" => {}
            _ => return Err(Abort::WrongProtocol),
        }
    }
}

async fn pop3_reply(wire: &mut Wire<'_>) -> Result<(), Abort> {
    match wire.line().await? {
        line if line.starts_with(b"+OK") => Ok(()),
        line if line.starts_with(b"-ERR") => Err(Abort::Refused(line)),
        _ => Err(Abort::WrongProtocol),
    }
}

const QUIT: &[u8] = b"QUIT\r\n";
const LOGOUT: &[u8] = b"b LOGOUT\r\n";
