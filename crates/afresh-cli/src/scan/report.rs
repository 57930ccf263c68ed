//! The result of a scan, as a table and as JSON.

use std::net::SocketAddr;
use std::time::SystemTime;

use afresh_engine::report::table::{align, roughly};
use afresh_engine::report::text::{escape, escape_json, shorten};
use jiff::Timestamp;
use serde::Serialize;

use super::examine::{Examined, Finding};
use super::files::Key;
use super::verdict::Verdict;

/// These field names are part of the JSON output, and must not change.
#[derive(Serialize)]
pub struct Report {
    pub certificates: Vec<Row>,
    pub unseen: Vec<Unseen>,
}

#[derive(Serialize)]
pub struct Row {
    pid: u32,
    process: String,
    container: bool,
    addresses: Vec<SocketAddr>,
    subject: String,
    names: Vec<String>,
    fingerprint: String,
    not_after: Timestamp,
    expired: bool,
    state: State,
    file: Option<String>,
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::AsRefStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum State {
    Current,
    Stale,
    Unknown,
}

/// Something that the scan could not see, or left alone.
#[derive(Clone, Serialize)]
pub struct Unseen {
    pub pid: Option<u32>,
    pub process: Option<String>,
    pub address: Option<SocketAddr>,
    pub reason: String,
}

impl Report {
    pub fn new(servers: &[Examined], unseen: Vec<Unseen>, now: SystemTime) -> Self {
        let mut certificates = Vec::new();
        for server in servers {
            certificates.extend(server.findings(now).iter().map(|it| Row::new(server, it, now)));
        }
        let of_servers = servers.iter().flat_map(|it| it.unseen.iter().cloned());
        Self { certificates, unseen: of_servers.chain(unseen).collect() }
    }

    pub fn is_healthy(&self) -> bool {
        self.certificates.iter().all(|it| it.state != State::Stale && !it.expired)
    }

    pub fn json(&self) -> String {
        let text = serde_json::to_string_pretty(self).expect("it has only text keys");
        escape_json(&text) + "\n"
    }

    pub fn table(&self, now: Timestamp) -> String {
        let header = ["PID", "PROCESS", "PORT", "CERTIFICATE", "EXPIRES", "STATE", "FILE"];
        let mut rows = vec![header.map(str::to_owned)];
        rows.extend(self.certificates.iter().map(|row| row.cells(now)));
        let text = if rows.len() > 1 { align(&rows) } else { "found no TLS server\n".to_owned() };
        let remarks = String::from_iter(self.remarks().map(|line| line + "\n"));
        if remarks.is_empty() { text } else { format!("{text}\n{remarks}") }
    }

    /// The reasons and what was not seen, as escaped lines.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let reasons = self.certificates.iter().filter_map(|it| {
            Some(format!("{}[{}] {}: {}", it.process, it.pid, it.label(), it.reason.as_ref()?))
        });
        reasons.chain(self.unseen.iter().map(Unseen::line)).map(|line| escape(&line))
    }
}

impl Row {
    fn new(examined: &Examined, finding: &Finding, now: SystemTime) -> Self {
        let (state, file, reason) = match &finding.verdict {
            Verdict::Current(file) => {
                let warning = "its key on disk does not match; mend that before any reload";
                (State::Current, Some(file), (file.key == Key::Mismatched).then(|| warning.into()))
            }
            Verdict::Stale(file) => (State::Stale, Some(file), None),
            Verdict::Unknown(reason) => (State::Unknown, None, Some(reason.clone())),
        };
        let info = finding.leaf.info();
        Self {
            pid: examined.server.pid,
            process: examined.server.name.clone(),
            container: examined.files.is_contained,
            addresses: finding.answers.iter().map(|(address, _)| *address).collect(),
            subject: info.subject.clone(),
            names: info.dns_names.clone(),
            fingerprint: info.fingerprint.clone(),
            not_after: info.not_after.try_into().unwrap_or(Timestamp::MAX),
            expired: info.not_after < now,
            state,
            file: file.map(|it| it.path.display().to_string()),
            reason,
        }
    }

    fn cells(&self, now: Timestamp) -> [String; 7] {
        let mut ports = Vec::from_iter(self.addresses.iter().map(|it| it.port().to_string()));
        ports.dedup();
        let left = roughly(self.not_after.duration_since(now).abs());
        let place = if self.container { " (in its container)" } else { "" };
        [
            self.pid.to_string(),
            self.process.clone(),
            shorten(ports.join(","), WIDEST),
            self.label(),
            if self.expired { format!("EXPIRED {left} ago") } else { format!("in {left}") },
            self.state.as_ref().to_owned(),
            self.file.as_ref().map_or("-".to_owned(), |file| format!("{file}{place}")),
        ]
    }

    fn label(&self) -> String {
        let name = shorten(self.names.first().unwrap_or(&self.subject).clone(), WIDEST);
        format!("{:.8} {name}", self.fingerprint)
    }
}

impl Unseen {
    pub fn of(pid: u32, reason: String) -> Self {
        Self { pid: Some(pid), process: None, address: None, reason }
    }

    fn line(&self) -> String {
        let Some(pid) = self.pid else { return self.reason.clone() };
        let address = self.address.map(|it| format!(" {it}")).unwrap_or_default();
        format!("{}[{pid}]{address}: {}", self.process.as_deref().unwrap_or("process"), self.reason)
    }
}

const WIDEST: usize = 40;
