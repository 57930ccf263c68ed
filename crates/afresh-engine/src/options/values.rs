//! The values of flags.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::str::FromStr;

use rustls::pki_types::{DnsName, ServerName};

use crate::dns_name;
use crate::net::{Address, StartTls, Url};
use crate::probe::metric::Series;
use crate::process::{CommandLine, Signal};
use crate::stage::Link;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadySpec {
    Http(Url),
    Tcp(Address),
    Exec(CommandLine),
    Notify,
}

impl FromStr for ReadySpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "notify" => Ok(Self::Notify),
            Some(("exec", line)) => line.parse().map(Self::Exec),
            Some(("http" | "https", _)) => text.parse().map(Self::Http),
            Some(("tcp", rest)) if rest.starts_with("//") => {
                rest.trim_matches('/').parse().map(Self::Tcp)
            }
            _ => Err("give http(s)://URL, tcp://HOST:PORT, exec:CMD or notify".to_owned()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VerifySpec {
    Tls { address: Address, starttls: Option<StartTls>, sni: Option<String> },
    Workers,
    Metric(Url, Series),
    Exec(CommandLine),
}

impl FromStr for VerifySpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let remedy = || "give tls://HOST:PORT, workers, metric:URL#NAME or exec:CMD".to_owned();
        match text.split_once(':') {
            None if text == "workers" => return Ok(Self::Workers),
            Some(("exec", line)) => return line.parse().map(Self::Exec),
            Some(("metric", rest)) => {
                let remedy = "give metric:URL#NAME, such as metric:http://127.0.0.1:9090/metrics#reloads_total";
                let (url, series) = rest.split_once('#').ok_or(remedy)?;
                return Ok(Self::Metric(url.parse().map_err(|_| remedy)?, series.parse()?));
            }
            _ => {}
        }
        let rest = text.strip_prefix("tls://").ok_or_else(remedy)?;
        let (address, query) = rest.split_once('?').map_or((rest, None), |(a, b)| (a, Some(b)));
        let (mut starttls, mut sni) = (None, None);
        for parameter in query.into_iter().flat_map(|query| query.split('&')) {
            match parameter.split_once('=') {
                Some(("starttls", name)) if starttls.is_none() => starttls = Some(name.parse()?),
                Some(("sni", name)) if sni.is_none() => {
                    ensure!(DnsName::try_from(name).is_ok(), "give sni=NAME with a DNS name");
                    sni = Some(name.to_owned());
                }
                _ => bail!("after the ?, give sni=NAME, starttls=PROTOCOL, or both joined by &"),
            }
        }
        Ok(Self::Tls { address: address.trim_end_matches('/').parse()?, starttls, sni })
    }
}

pub fn reload_signal(text: &str) -> Result<Signal, String> {
    match text.parse()? {
        Signal::KILL => Err("no program can reload on it; use --restart".to_owned()),
        signal => Ok(signal),
    }
}

pub fn host_name(text: &str) -> Result<String, String> {
    let is_valid = ServerName::try_from(text.strip_prefix("*.").unwrap_or(text)).is_ok();
    ensure!(
        is_valid,
        "give one DNS name or IP address, such as www.example.com, and repeat the flag for more"
    );
    Ok(text.trim_end_matches('.').to_owned())
}

pub fn process_name(text: &str) -> Result<String, String> {
    if !text.is_empty() && !text.contains('/') {
        return Ok(text.to_owned());
    }
    let example = text.rsplit('/').find(|part| !part.is_empty()).unwrap_or("nginx");
    Err(format!("give a file name with no directory, such as {example}"))
}

pub fn stage_link(text: &str) -> Result<Link, String> {
    let is_name = |name: &str| !name.is_empty() && !name.contains('/') && !name.starts_with('.');
    match text.split_once('=') {
        Some((name, path)) if is_name(name) && path.starts_with('/') => {
            Ok(Link { name: name.into(), directory: path.into() })
        }
        _ => {
            bail!("give a directory at the top of the stage and a full path, such as tls=/etc/tls")
        }
    }
}

pub fn object_name(text: &str) -> Result<String, String> {
    ensure!(dns_name::is_valid(text), "give one name, in lower-case letters, digits, '-' and '.'");
    Ok(text.to_owned())
}

pub fn lease(text: &str) -> Result<String, String> {
    let is_valid = text.splitn(2, '/').all(dns_name::is_valid);
    ensure!(is_valid, "give NAME or NAMESPACE/NAME, in lower-case letters, digits, '-' and '.'");
    Ok(text.to_owned())
}

/// An address to listen on: `HOST:PORT`, or `:PORT` for all of this host's.
pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let remedy = || "give HOST:PORT, such as 127.0.0.1:8443, or :PORT for all addresses".to_owned();
    if let Some(port) = text.strip_prefix(':') {
        let port = port.parse().map_err(|_| remedy())?;
        // An IPv6 socket takes IPv4 too, but some hosts have no IPv6.
        return Ok(match UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)) {
            Ok(_) => (Ipv6Addr::UNSPECIFIED, port).into(),
            Err(_) => (Ipv4Addr::UNSPECIFIED, port).into(),
        });
    }
    text.to_socket_addrs().into_iter().flatten().min_by_key(SocketAddr::is_ipv6).ok_or_else(remedy)
}
