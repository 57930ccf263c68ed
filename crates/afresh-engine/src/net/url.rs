//! URLs and addresses.

use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use base64::Engine;
use http::{HeaderValue, Uri};
use tokio::net::TcpStream;

/// An `http` or `https` URL. It shows neither its credentials nor its query.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    pub(super) secure: bool,
    pub(super) address: Address,
    /// The value of the `Host` header.
    pub(super) authority: String,
    pub(super) path_and_query: String,
    pub(super) authorization: Option<HeaderValue>,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let remedy = || "give a URL such as http://127.0.0.1:9090/-/reload".to_owned();
        let uri: Uri = text.parse().map_err(|_| remedy())?;
        let (secure, port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(remedy()),
        };
        // Most likely a password with a slash in it, which would be shown as part of the path.
        if uri.path().contains('@') {
            bail!("write an @ in the path as %40, and a / in a password as %2F");
        }
        let authority = uri.authority().ok_or_else(remedy)?.as_str();
        let (user, authority) =
            authority.rsplit_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
        let has_port = uri.host() != Some(authority);
        let address =
            if has_port { authority.parse() } else { format!("{authority}:{port}").parse() };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let address: Address = address.map_err(|_: String| remedy())?;
        let needs_brackets = address.host.contains(':');
        Ok(Self {
            secure,
            address,
            authority: authority.replace(|c| !needs_brackets && matches!(c, '[' | ']'), ""),
            path_and_query: format!("{}{query}", uri.path()),
            authorization: user.and_then(basic_authorization),
        })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.secure { "https" } else { "http" };
        let path = self.path_and_query.split('?').next().unwrap_or_default();
        write!(f, "{scheme}://{}{path}", self.authority)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `HOST:PORT`, with an IPv6 address in brackets. An IPv4 one may have them too, so that one template
/// serves both. The name is looked up at each connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// Succeeds if a connection is accepted within `limit`.
    pub async fn accepts(&self, limit: Duration) -> io::Result<()> {
        tokio::time::timeout(limit, self.connect()).await?.map(drop)
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let remedy = || "give HOST:PORT, such as 127.0.0.1:8443 or [::1]:8443".to_owned();
        let (host, port) = text.rsplit_once(':').ok_or_else(remedy)?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match bracketed {
            Some(ip) if ip.parse::<std::net::IpAddr>().is_ok() => ip,
            _ if !host.is_empty() && host.chars().all(is_name) => host,
            _ => return Err(remedy()),
        };
        match port.parse() {
            Ok(port @ 1..) => Ok(Self { host: host.to_owned(), port }),
            _ => Err(remedy()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Removes anything that may be a URL's credentials or query from a value that failed to parse.
pub fn redact(value: &str) -> String {
    // A command line that lacks its `exec:`, or a password with a space.
    if value.contains(char::is_whitespace) {
        let first = value.split(|c: char| c.is_whitespace() || ":=?@".contains(c)).next();
        return format!("{} ...", first.unwrap_or_default());
    }
    let (scheme, rest) = value.find("://").map_or(("", value), |at| value.split_at(at + 3));
    let (user, rest) = rest.rsplit_once('@').map_or(("", rest), |(_, rest)| ("...@", rest));
    let (rest, query) = rest.split_once('?').map_or((rest, ""), |(rest, _)| (rest, "?..."));
    format!("{scheme}{user}{rest}{query}")
}

fn basic_authorization(user: &str) -> Option<HeaderValue> {
    let mut bytes: Vec<u8> = percent_encoding::percent_decode_str(user).collect();
    if !user.contains(':') {
        bytes.push(b':');
    }
    let encoded = base64::engine::general_purpose::STANDARD.encode(bytes);
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_sent_and_never_shown() {
        let url: Url = "https://me:p%40ss@[::1]/reload?token=p4ss".parse().unwrap();
        assert_eq!(format!("{url} {url:?}"), "https://[::1]/reload https://[::1]/reload");
        assert_eq!(url.address, Address { host: "::1".to_owned(), port: 443 });
        assert_eq!(url.path_and_query, "/reload?token=p4ss");
        assert_eq!(url.authorization.unwrap(), "Basic bWU6cEBzcw==");
        assert_eq!(redact("htp://me:p?@ss@host/a?b=c"), "htp://...@host/a?...");
        assert_eq!(redact("http://me:p4ss word@host/"), "http ...");
        assert_eq!(redact("redis-cli -a p@ss ping"), "redis-cli ...");
        assert!("http://me:1234/p4ss@host/".parse::<Url>().is_err());
    }

    #[test]
    fn refuses_what_is_no_url() {
        for text in ["", "host:80", "ftp://host", "http://", "http://host:0", "http://host:99999"] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }
}
