//! Writes the config that would keep the scanned servers current.

use std::collections::HashSet;
use std::path::Path;
use std::time::SystemTime;

use super::config::ports::Approach;
use super::examine::{Examined, Finding};
use super::files::{Candidate, Key, Lock};
use super::verdict::Verdict;
use crate::preset::Preset;
use crate::process::sockets::other_network;
use crate::report::text::{escape, escape_json};

/// One rule for each server of which a file is known, unless a reload could bring it down.
pub fn of(servers: &[Examined], now: SystemTime) -> Vec<String> {
    let mut names = HashSet::new();
    servers.iter().filter_map(|server| rule(server, &server.findings(now), &mut names)).collect()
}

/// The servers that get no rule although their files are known, as escaped lines.
pub fn withheld(servers: &[Examined]) -> impl Iterator<Item = String> {
    servers.iter().filter_map(|Examined { server, files, .. }| {
        let (name, pid, path) = (&server.name, server.pid, files.broken()?.path.display());
        Some(escape(&format!("{name}[{pid}]: no rule until {path} and its key match")))
    })
}

fn rule(examined: &Examined, findings: &[Finding], names: &mut HashSet<String>) -> Option<String> {
    let Examined { server, files, .. } = examined;
    if files.broken().is_some() {
        return None;
    }
    let known = findings.iter().filter_map(|finding| match finding.verdict {
        Verdict::Current(file) | Verdict::Stale(file) => Some((finding, file)),
        Verdict::Unknown(_) => None,
    });
    // TOML has no way to write other paths.
    let (findings, known): (Vec<_>, Vec<_>) =
        known.filter(|(_, it)| it.path.to_str().is_some()).unzip();
    let port = findings.first()?.answers.first()?.0.port();
    let preset = server.names.iter().find_map(|name| Preset::of_program(name));

    let mut rule = Rule("[[rule]]\n".to_owned());
    // The name is the key of the rule's record, so it has the port, which outlasts the process.
    let plain = server.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let stem = format!("{}-{port}", preset.map_or(&*plain, |it| it.name));
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    rule.set(
        "name",
        [stem.clone()].into_iter().chain(numbered).find(|it| names.insert(it.clone())),
    );
    rule.set("preset", preset.map(|it| it.name));
    match files.pid_file.as_deref().and_then(Path::to_str) {
        Some(path) => rule.set("pid-file", [path]),
        None => {
            rule.comment(
                "This ID ends with the process. Use `pid-file` or `process-name` if you can.",
            );
            rule.line(format!("pid = {}", server.pid));
        }
    }
    if files.is_contained {
        rule.line("in-target = true".to_owned());
    }
    let can_compare = rule.files(&known);
    if preset.is_none() {
        let mut probes = Vec::from_iter(findings.iter().filter_map(|it| probe(it)));
        probes.retain(|_| can_compare && matches!(other_network(server.pid), Ok(None)));
        rule.set("verify", probes);
        rule.comment(
            "This rule only reports. Add what makes the program read its files again: `signal`, \
             `exec`, `reload-url` or `restart = true`.",
        );
    }
    Some(rule.0)
}

fn probe(finding: &Finding) -> Option<String> {
    finding.answers.iter().find_map(|(_, answer)| {
        let address = answer.route.destination();
        match answer.approach {
            Approach::Tls => Some(format!("tls://{address}")),
            Approach::StartTls(protocol) => Some(format!("tls://{address}?starttls={protocol}")),
            _ => None,
        }
    })
}

struct Rule(String);

impl Rule {
    /// Reports whether the rule can read a certificate, for a probe to compare with.
    fn files(&mut self, known: &[&Candidate]) -> bool {
        let (closed, open): (Vec<&Candidate>, Vec<_>) =
            known.iter().partition(|it| it.lock == Lock::Password);
        self.set("cert", open.iter().filter_map(|it| it.path.to_str()));
        let keys = open.iter().filter_map(|it| match &it.key {
            Key::In(path) if *path != it.path => path.to_str(),
            _ => None,
        });
        self.set("key", keys);
        let passwords = open.iter().filter_map(|it| match &it.lock {
            Lock::PasswordIn(path) => path.to_str(),
            _ => None,
        });
        self.set("password-file", passwords);
        if !closed.is_empty() {
            self.comment(
                "Add `password-file`, so that afresh can check and verify what is in `file`.",
            );
            self.set("file", closed.iter().filter_map(|it| it.path.to_str()));
        }
        !open.is_empty()
    }

    /// Writes nothing for no value, and a list for several.
    fn set<T: AsRef<str>>(&mut self, key: &str, values: impl IntoIterator<Item = T>) {
        // With U+007F escaped too, a JSON string is a TOML string.
        let quote = |it: T| escape_json(&serde_json::Value::from(it.as_ref()).to_string());
        let mut seen = HashSet::new();
        let values = values.into_iter().map(quote).filter(|it| seen.insert(it.clone()));
        match &Vec::from_iter(values)[..] {
            [] => {}
            [value] => self.line(format!("{key} = {value}")),
            values => self.line(format!("{key} = [{}]", values.join(", "))),
        }
    }

    fn comment(&mut self, text: &str) {
        self.line(format!("# {}", escape(text)));
    }

    fn line(&mut self, line: String) {
        self.0.extend([&line, "\n"]);
    }
}
