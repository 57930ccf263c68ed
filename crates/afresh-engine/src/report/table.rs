//! The table of `afresh status`.

use afresh_rules::status::{
    ActionResult, ActionStatus, Certificate, CertificateStatus, RuleStatus, State,
};
use jiff::{SignedDuration, Timestamp};

use super::text::escape;

/// A row for each certificate of each rule, and then what each rule has to explain.
pub fn render(rules: &[RuleStatus], now: Timestamp) -> String {
    let header = ["RULE", "STATE", "CERTIFICATE", "ON DISK", "IN USE", "LAST ACTION"];
    let mut rows = vec![header.map(str::to_owned)];
    for rule in rules {
        let mut files = rule.certificates.iter().map(|file| certificate_cells(file, now));
        let [path, disk, in_use] = files.next().unwrap_or_else(|| [NONE; 3].map(str::to_owned));
        let mark = match rule.hold.as_deref() {
            _ if rule.halted => " (halted)",
            Some(RuleStatus::PAUSE) => " (paused)",
            _ => "",
        };
        let state = rule.state.as_ref().to_owned() + mark;
        let action = rule.last_action.as_ref().map_or(NONE.to_owned(), |last| action(last, now));
        rows.push([rule.name.clone(), state, path, disk, in_use, action]);
        let none = String::new;
        rows.extend(files.map(|[path, disk, in_use]| [none(), none(), path, disk, in_use, none()]));
    }

    let mut remarks: Vec<_> = rules.iter().flat_map(|rule| remarks(rule, now)).collect();
    if rules.iter().flat_map(|rule| &rule.certificates).any(is_unprobed) {
        remarks.push("* the process has loaded this, though no handshake shows it".to_owned());
    }
    let mut text = align(&rows);
    if !remarks.is_empty() {
        text.push('\n');
        text.extend(remarks.iter().map(|remark| escape(remark) + "\n"));
    }
    text
}

/// Lines up the columns, and escapes each cell.
pub fn align<const N: usize>(rows: &[[String; N]]) -> String {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| escape(cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths) {
            text += cell;
            text.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

fn certificate_cells(file: &CertificateStatus, now: Timestamp) -> [String; 3] {
    let cell = |certificate: &Option<Certificate>, mark: &str| {
        let Some(Certificate { fingerprint, not_after, count, .. }) = certificate else {
            return NONE.to_owned();
        };
        let count = count.filter(|&count| count > 1).map(|count| format!(" ({count} certs)"));
        let name = format!("{fingerprint:.8}{mark}{}", count.unwrap_or_default());
        let left = not_after.duration_since(now);
        if left.is_negative() {
            format!("{name} EXPIRED {} ago", roughly(-left))
        } else {
            format!("{name} {} left", roughly(left))
        }
    };
    let in_use = match file.in_use {
        Some(_) if is_unprobed(file) => cell(&file.in_use, "*"),
        Some(_) if !file.verified => "unknown".to_owned(),
        _ => cell(&file.in_use, ""),
    };
    [file.path.clone(), cell(&file.disk, ""), in_use]
}

fn is_unprobed(file: &CertificateStatus) -> bool {
    file.proven && !file.verified
}

fn action(last: &ActionStatus, now: Timestamp) -> String {
    let failed = if last.result == ActionResult::Failure { " failed" } else { "" };
    format!("{}{failed} {} ago", last.action.as_ref(), roughly(now.duration_since(last.at)))
}

fn remarks(rule: &RuleStatus, now: Timestamp) -> impl Iterator<Item = String> {
    let reason = rule.reason.as_ref().map(|reason| {
        let age = roughly(now.duration_since(rule.since));
        let until = rule.until.filter(|until| *until > now);
        let until = until.map(|until| match (rule.state, roughly(until.duration_since(now))) {
            (State::Invalid, left) => format!(" (next check in {left})"),
            (State::Stale, left) => format!(" (next attempt in {left})"),
            (_, left) => format!(" (this wait ends in {left})"),
        });
        let is_problem = rule.problems.iter().any(|problem| problem.message == *reason);
        let reason = if is_problem { "see the problem below" } else { reason };
        format!("{} for {age}: {reason}{}", rule.state.as_ref(), until.unwrap_or_default())
    });
    let problems = rule.problems.iter().map(|it| format!("problem: {}: {}", it.kind, it.message));
    let is_problem = |note: &String| rule.problems.iter().any(|it| it.message == *note);
    let notes = rule.notes.iter().filter(move |it| !is_problem(it)).map(|it| format!("note: {it}"));
    reason.into_iter().chain(problems).chain(notes).map(|text| format!("{}: {text}", rule.name))
}

/// In the largest unit that there are two of.
pub fn roughly(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    let units = [("y", 365 * 86_400), ("d", 86_400), ("h", 3600), ("m", 60)];
    let (unit, size) = units.into_iter().find(|(_, size)| seconds >= 2 * size).unwrap_or(("s", 1));
    format!("{}{unit}", seconds / size)
}

const NONE: &str = "-";

#[cfg(test)]
mod tests {
    use afresh_rules::status::Action;

    use super::*;
    use crate::report::samples::{at, certificate, rule};

    #[test]
    fn shows_each_certificate_beside_the_one_in_use_and_explains_below() {
        let day = 86_400;
        let web = RuleStatus {
            state: State::Stale,
            reason: Some("it serves\nthe old one".to_owned()),
            until: Some(at(day + 8)),
            certificates: vec![
                CertificateStatus {
                    verified: true,
                    ..certificate("/a", 90 * day, Some(day - 300))
                },
                certificate("/b\u{1b}[2J", 2 * day, Some(2 * day)),
                CertificateStatus { proven: false, ..certificate("/c", 2 * day, Some(2 * day)) },
            ],
            last_action: Some(ActionStatus {
                action: Action::Reload,
                result: ActionResult::Failure,
                at: at(day - 5),
                detail: String::new(),
            }),
            ..rule("web")
        };
        let db = RuleStatus { halted: true, notes: vec!["a note".to_owned()], ..rule("db") };
        let expected = r"
RULE  STATE             CERTIFICATE  ON DISK            IN USE                   LAST ACTION
web   stale             /a           0076a700 89d left  00015054 EXPIRED 5m ago  reload failed 5s ago
                        /b\u{1b}[2J  0002a300 24h left  0002a300* 24h left
                        /c           0002a300 24h left  unknown
db    current (halted)  -            -                  -                        -

web: stale for 24h: it serves\nthe old one (next attempt in 8s)
db: note: a note
* the process has loaded this, though no handshake shows it
";
        assert_eq!(render(&[web, db], at(day)), expected[1..]);
    }
}
