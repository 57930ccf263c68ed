//! Decides what may be sent to a port, before anything is.

use std::collections::HashMap;

use super::programs::Kind;
use super::{Setting, Settings};
use crate::net::StartTls;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeMethod {
    /// The config says that the port has no TLS.
    Plain,
    /// Sending bytes to the port may do harm, and nothing suggests TLS.
    Avoid,
    Tls,
    /// TLS after a header in the PROXY protocol.
    Proxied,
    StartTls(StartTls),
    /// Wait for a greeting, and send nothing if none comes.
    Greeting,
    /// Wait for a greeting, and try TLS if none comes.
    GreetingOrTls,
}

impl ProbeMethod {
    /// For a process whose files could not be read.
    pub fn without_config(kind: Kind, ports: &[u16]) -> HashMap<u16, Self> {
        ports.iter().map(|&port| (port, Self::usual(kind, port, false))).collect()
    }

    fn usual(kind: Kind, port: u16, has_certificates: bool) -> Self {
        match (kind, port) {
            (Kind::Postgres, _) | (Kind::Other, 5432 | 6432) => Self::StartTls(StartTls::Postgres),
            (Kind::Slapd | Kind::Other, 389) => Self::StartTls(StartTls::Ldap),
            (Kind::Postfix, 465) => Self::Tls,
            (Kind::Mysql | Kind::Postfix, _)
            | (Kind::Other | Kind::Dovecot, 21 | 25 | 110 | 143 | 587 | 3306) => Self::Greeting,
            // Prometheus exporters use the same ports as raw printers.
            (Kind::Prometheus, _) => Self::GreetingOrTls,
            _ if UNSAFE_TO_PROBE.contains(&port) && !has_certificates => Self::Avoid,
            _ => Self::GreetingOrTls,
        }
    }
}

impl Settings<'_> {
    /// The approach for each of `ports`.
    pub fn probe_methods(
        &self,
        ports: &[u16],
        has_certificates: bool,
    ) -> HashMap<u16, ProbeMethod> {
        let configured = self.configured();
        let choose = |port: u16| match configured.get(&port) {
            // A part of the config that was not read may turn TLS on.
            Some(&it) if it != ProbeMethod::Plain || self.gaps.is_empty() => it,
            _ => ProbeMethod::usual(self.program.kind, port, has_certificates),
        };
        ports.iter().map(|&port| (port, choose(port))).collect()
    }

    fn configured(&self) -> HashMap<u16, ProbeMethod> {
        let mut ports = HashMap::new();
        // Several lines may be about one port, and one that turns TLS on holds for all.
        let mut note = |port: Option<u16>, approach| {
            if let Some(known) = port.map(|port| ports.entry(port).or_insert(approach))
                && (*known == ProbeMethod::Plain || approach == ProbeMethod::Proxied)
            {
                *known = approach;
            }
        };
        let tls_if = |is_tls| if is_tls { ProbeMethod::Tls } else { ProbeMethod::Plain };
        let has = |name: &str, value| self.all.iter().any(|it| it.name == name && it.has(value));
        let is_all_tls = has("ssl", "on");
        // The port of the block that a line is in.
        let (mut block, mut is_tls_outside) = (None, false);
        // The approach for the Dovecot listener that a line is in.
        let mut mail = None;
        for line in &self.all {
            let port = || port_of(&self.substitute(line.value())?);
            match (self.program.kind, &*line.name) {
                (Kind::Nginx, "listen") if line.has("ssl") || is_all_tls => {
                    note(port(), tls_behind(line, "proxy_protocol"));
                }
                // Its mail proxy may offer STARTTLS.
                (Kind::Nginx, "listen") if matches!(port(), Some(25 | 110 | 143 | 587)) => {
                    note(port(), ProbeMethod::Greeting);
                }
                (Kind::Nginx, "listen") | (Kind::Redis, "port") => note(port(), ProbeMethod::Plain),
                (Kind::Haproxy, "bind") => {
                    let approach = match line.has("ssl") {
                        true => tls_behind(line, "accept-proxy"),
                        false => ProbeMethod::Plain,
                    };
                    let addresses = self.substitute(line.value()).unwrap_or_default();
                    addresses.split(',').for_each(|it| note(port_of(it), approach));
                }
                (Kind::Redis, "tls-port") => note(port(), ProbeMethod::Tls),
                (Kind::Mosquitto, "listener" | "port") | (Kind::Apache, "<virtualhost") => {
                    block = port();
                    note(block, tls_if(is_tls_outside));
                }
                (Kind::Apache, "</virtualhost>") => block = None,
                (Kind::Apache, "listen") if line.has("https") => note(port(), ProbeMethod::Tls),
                (Kind::Apache, "sslengine") if line.has("on") && block.is_none() => {
                    is_tls_outside = true
                }
                (Kind::Apache, "sslengine") if line.has("on") => note(block, ProbeMethod::Tls),
                (Kind::Mosquitto, "certfile") => note(block, ProbeMethod::Tls),
                (Kind::Postfix, "inet") if line.has("smtpd_tls_wrappermode=yes") => {
                    note(port(), ProbeMethod::Tls);
                }
                (Kind::Dovecot, "inet-listener") => {
                    mail = match line.value() {
                        "imap" | "pop3" | "submission" => Some(ProbeMethod::Greeting),
                        "imaps" | "pop3s" | "submissions" => Some(ProbeMethod::Tls),
                        _ => None,
                    };
                }
                (Kind::Dovecot, "ssl") if line.has("yes") => {
                    mail = mail.and(Some(ProbeMethod::Tls))
                }
                (Kind::Dovecot, "port") if mail.is_some() => block = port(),
                (Kind::Dovecot, "}") => {
                    mail.take().into_iter().for_each(|it| note(block.take(), it))
                }
                (Kind::Slapd, "h") => {
                    for url in line.value().split_whitespace() {
                        let port = |usual| Some(port_of(url).unwrap_or(usual));
                        if url.starts_with("ldaps:") {
                            note(port(636), ProbeMethod::Tls);
                        } else if url.starts_with("ldap:") {
                            note(port(389), ProbeMethod::StartTls(StartTls::Ldap));
                        }
                    }
                }
                _ => {}
            }
        }
        if is_tls_outside {
            ports.retain(|_, approach| *approach != ProbeMethod::Plain);
        }
        ports
    }
}

fn tls_behind(line: &Setting, proxy_option: &str) -> ProbeMethod {
    if line.has(proxy_option) { ProbeMethod::Proxied } else { ProbeMethod::Tls }
}

fn port_of(address: &str) -> Option<u16> {
    match address.trim_end_matches(['/', '>']).rsplit(':').next()? {
        "smtps" | "submissions" => Some(465),
        port => port.parse().ok(),
    }
}

/// SSH, Telnet, S7, Modbus, rsh and syslog, LPD, serial bridges, the Java debugger, VNC, raw
/// printers, DNP3 and EtherNet/IP. They print, log or execute what they receive, or penalise the
/// sender.
const UNSAFE_TO_PROBE: [u16; 20] = [
    22, 23, 102, 502, 512, 513, 514, 515, 601, 2000, 2001, 4001, 5005, 5900, 5901, 9100, 9101,
    9102, 20000, 44818,
];
