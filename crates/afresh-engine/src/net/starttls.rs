//! Protocols that begin in the clear, and switch to TLS when the client asks.

mod ldap;
mod mail;
mod mysql;
mod postgres;
pub mod recognise;
#[cfg(test)]
mod tests;
mod wire;

use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use self::wire::Wire;
use crate::deadline::within;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartTls {
    Postgres,
    Mysql,
    Smtp,
    Imap,
    Pop3,
    Ldap,
}

impl StartTls {
    pub const ALL: [Self; 6] =
        [Self::Postgres, Self::Mysql, Self::Smtp, Self::Imap, Self::Pop3, Self::Ldap];

    /// Takes a new connection to the point where the TLS handshake begins.
    pub(super) async fn begin(self, stream: &mut TcpStream) -> io::Result<()> {
        let own = stream.local_addr()?.ip();
        within(NEGOTIATION_TIMEOUT, self.negotiate(Wire::new(stream), own)).await.unwrap_or_else(
            || {
                let cause = format!("it did not answer in {}; {TLS_AT_ONCE}", self.protocol());
                Err(io::Error::new(io::ErrorKind::TimedOut, cause))
            },
        )
    }

    async fn negotiate(self, mut wire: Wire<'_>, own: std::net::IpAddr) -> io::Result<()> {
        let outcome = match self {
            Self::Postgres => postgres::begin(&mut wire).await,
            Self::Mysql => mysql::begin(&mut wire).await,
            Self::Smtp => mail::begin_smtp(&mut wire, own).await,
            Self::Imap => mail::begin_imap(&mut wire).await,
            Self::Pop3 => mail::begin_pop3(&mut wire).await,
            Self::Ldap => ldap::begin(&mut wire).await,
        };
        let other = recognise::by_greeting(wire.received()).filter(|other| *other != self);
        let suggestion = other.map(|other| other.suggestion());
        let cause = match outcome {
            // A TLS server says nothing before the client's hello.
            Ok(()) if !wire.has_unread() => return Ok(()),
            Err(Abort::Io(error)) => return Err(error),
            Err(Abort::Refused(words)) => {
                let cause = format!("it refused to start TLS: {}", quote(&words));
                return Err(io::Error::new(REFUSED, cause));
            }
            Ok(()) | Err(Abort::WrongProtocol | Abort::Closed) if suggestion.is_some() => {
                suggestion.unwrap_or_default()
            }
            Err(Abort::Closed) if !wire.received().is_empty() => {
                "it closed the connection before TLS began".to_owned()
            }
            Ok(()) | Err(Abort::WrongProtocol | Abort::Closed) => match wire.received() {
                [] => format!("it closed the connection unanswered; {TLS_AT_ONCE}"),
                received if recognise::is_tls(received) => {
                    "it speaks TLS at once, which needs no starttls".to_owned()
                }
                received => {
                    format!("it does not speak {}, and said {}", self.protocol(), quote(received))
                }
            },
        };
        Err(io::Error::other(cause))
    }

    /// Ends the session properly after the handshake, since servers log abrupt disconnects.
    pub(super) async fn end(self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
        within(QUIT_TIMEOUT, self.send_quit(Wire::new(stream))).await;
    }

    async fn send_quit(self, mut wire: Wire<'_>) {
        // The certificate is known by now, so a failure changes nothing.
        let _ = match self {
            // PostgreSQL logs nothing about a client that leaves before its first message.
            Self::Postgres => Ok(()),
            Self::Mysql => mysql::end(&mut wire).await,
            Self::Smtp | Self::Pop3 => mail::quit(&mut wire).await,
            Self::Imap => mail::log_out(&mut wire).await,
            Self::Ldap => ldap::end(&mut wire).await,
        };
    }

    pub(super) fn suggestion(self) -> String {
        format!("it speaks {}, which needs ?starttls={self}", self.protocol())
    }

    fn protocol(self) -> &'static str {
        match self {
            Self::Postgres => "PostgreSQL",
            Self::Mysql => "MySQL",
            Self::Smtp => "SMTP",
            Self::Imap => "IMAP",
            Self::Pop3 => "POP3",
            Self::Ldap => "LDAP",
        }
    }
}

impl FromStr for StartTls {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|it| it.to_string() == text);
        known.ok_or_else(|| "give starttls=postgres, mysql, smtp, imap, pop3 or ldap".to_owned())
    }
}

/// The value of `starttls=`.
impl fmt::Display for StartTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
            Self::Smtp => "smtp",
            Self::Imap => "imap",
            Self::Pop3 => "pop3",
            Self::Ldap => "ldap",
        })
    }
}

/// Why an exchange stopped.
#[derive(Debug)]
enum Abort {
    /// The server speaks the protocol, and refused with this message.
    Refused(Vec<u8>),
    /// The reply is not valid in the protocol.
    WrongProtocol,
    Closed,
    Io(io::Error),
}

impl From<io::Error> for Abort {
    fn from(error: io::Error) -> Self {
        if recognise::is_hang_up(&error) { Self::Closed } else { Self::Io(error) }
    }
}

/// The start of a server's message, escaped for the log.
pub fn quote(words: &[u8]) -> String {
    let line = words.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    format!("\"{}\"", line[..line.len().min(160)].escape_ascii()).replace("\\'", "'")
}

/// The kind of error when a server speaks the protocol, and will not start TLS.
pub const REFUSED: io::ErrorKind = io::ErrorKind::Unsupported;

const TLS_AT_ONCE: &str = "a port that speaks TLS at once needs no starttls";
/// Shorter than a probe's own timeout, so that the error can name the protocol.
const NEGOTIATION_TIMEOUT: Duration = Duration::from_secs(3);
const QUIT_TIMEOUT: Duration = Duration::from_millis(500);
