//! Writes the config that would keep the scanned servers current.

use std::collections::HashSet;
use std::path::Path;
use std::time::SystemTime;

use afresh_core::Leaf;
use afresh_engine::preset::Preset;
use afresh_engine::process::sockets::other_network;
use afresh_engine::report::text::{escape, escape_json};
use afresh_engine::settings::ports::ProbeMethod;

use super::examine::{Examined, Finding};
use super::files::{Candidate, Files, Key, Lock};
use super::verdict::Verdict;

/// One rule for each server of which a file is known, unless a reload could bring it down.
pub fn of(servers: &[Examined], now: SystemTime) -> Vec<String> {
    let mut names = HashSet::new();
    servers.iter().filter_map(|server| rule(server, now, &mut names)).collect()
}

/// The servers that get no rule although their files are known, as escaped lines.
pub fn withheld(servers: &[Examined], now: SystemTime) -> impl Iterator<Item = String> {
    servers.iter().filter_map(move |examined| {
        let (name, pid) = (&examined.server.name, examined.server.pid);
        let served = Vec::from_iter(examined.answers.iter().flat_map(|(_, it)| &it.leaves));
        let condition = hazard(&examined.files, &served, now)?;
        Some(escape(&format!("{name}[{pid}]: no rule until {condition}")))
    })
}

/// What has to be mended before a reload, which loads all of a server's files.
pub(super) fn hazard(files: &Files, served: &[&Leaf], now: SystemTime) -> Option<String> {
    if let Some(file) = files.sure().find(|it| it.key == Key::Mismatched) {
        return Some(format!("{} and its key match", file.path.display()));
    }
    if let Some(path) = &files.unpaired {
        return Some(format!("{} is part of a matching pair of files", path.display()));
    }
    let is_new = |it: &&Candidate| it.is_sure && !served.contains(&&it.leaf);
    let file = files.candidates.iter().filter(is_new).find(|it| !it.is_valid_at(now))?;
    Some(format!("{} holds a certificate that is valid now", file.path.display()))
}

fn rule(examined: &Examined, now: SystemTime, names: &mut HashSet<String>) -> Option<String> {
    let Examined { server, files, .. } = examined;
    let findings = examined.findings(now);
    if hazard(files, &Vec::from_iter(findings.iter().map(|it| it.leaf)), now).is_some() {
        return None;
    }
    let known = findings.iter().filter_map(|finding| match finding.verdict {
        Verdict::Current(file) | Verdict::Stale(file) => Some((finding, file)),
        Verdict::Unknown(_) => None,
    });
    // TOML cannot hold a path that is not UTF-8.
    let (findings, mut known): (Vec<_>, Vec<_>) =
        known.filter(|(_, it)| it.path.to_str().is_some()).unzip();
    // Watch the server's other files too: a reload loads them all, so it has to wait while one is
    // broken.
    known.extend(files.candidates.iter().filter(|it| it.is_sure));
    let port = findings.first()?.answers.first()?.0.port();
    let preset = server.names.iter().find_map(|name| Preset::of_program(name));

    let mut rule = Rule("[[rule]]\n".to_owned());
    // The name is the key of the rule's record, so use the port, which outlasts the process, and
    // not the PID.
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
        if preset.is_some() {
            rule.comment(
                "The preset runs programs of this container without its seccomp filter or AppArmor \
                 profile. If you do not trust it, see docs/security.md.",
            );
        }
        rule.line("in-target = true".to_owned());
    }
    // Catch up, since the rule's own probe may not find an SNI name that selects the old
    // certificate.
    if preset.is_some() && findings.iter().any(|it| matches!(it.verdict, Verdict::Stale(_))) {
        rule.line("catch-up = true".to_owned());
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
            ProbeMethod::Tls => Some(format!("tls://{address}")),
            ProbeMethod::StartTls(protocol) => Some(format!("tls://{address}?starttls={protocol}")),
            _ => None,
        }
    })
}

struct Rule(String);

impl Rule {
    /// Writes the keys that name files. Returns whether the rule can read a certificate for a probe
    /// to compare with.
    fn files(&mut self, known: &[&Candidate]) -> bool {
        let (closed, open): (Vec<&Candidate>, Vec<_>) =
            known.iter().partition(|it| it.lock == Lock::Password || !matches!(it.key, Key::In(_)));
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
                "afresh found or opened no key for `file`. To have the pair checked, make it \
                 `cert`, and add `key` or `password-file`.",
            );
            self.set("file", closed.iter().filter_map(|it| it.path.to_str()));
        }
        !open.is_empty() || closed.iter().any(|it| it.lock == Lock::None)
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
