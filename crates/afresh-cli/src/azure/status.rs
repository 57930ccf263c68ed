//! The credential's state, in the terms of a rule.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use afresh::azure;
use afresh_rules::status::{Certificate, CertificateStatus, Problem, RuleStatus, State};
use afresh_rules::{expiring_from, timestamp};

pub const RULE: &str = "azure";

pub struct Subject {
    /// The certificate's path. `None` with a federated token.
    pub path: Option<PathBuf>,
    pub before_expiry: Duration,
}

pub struct Facts {
    pub credential: azure::Status,
    pub has_had_token: bool,
    /// Why there is no valid token for the scope that afresh tries certificates with.
    pub outage: Option<String>,
}

/// Builds the status. A state or a problem that is unchanged since `before` keeps its timestamp.
pub fn derive(
    subject: &Subject,
    facts: &Facts,
    before: Option<&RuleStatus>,
    now: SystemTime,
) -> RuleStatus {
    let (credential, (state, reason)) = (&facts.credential, state(facts));
    let is_behind = state == State::Stale
        || credential.is_refused
        || (credential.in_use.is_some() && credential.in_use != credential.newest);
    let behind_since = before.and_then(|it| it.behind_since).unwrap_or(timestamp(now));
    let problem = expiry(subject, credential, now).map(|(kind, message)| {
        let earlier = before.and_then(|it| it.problems.iter().find(|it| it.kind == kind));
        Problem { kind: kind.into(), message, since: earlier.map_or(timestamp(now), |it| it.since) }
    });
    let certificate = subject.path.as_ref().map(|path| CertificateStatus {
        path: path.display().to_string(),
        disk: credential.newest.as_ref().map(describe),
        in_use: credential.in_use.as_ref().map(describe),
        // Entra has given a token for it.
        verified: credential.in_use.is_some(),
        proven: credential.in_use.is_some(),
    });
    let note = credential.request_error.as_ref().filter(|_| state != State::Stale);
    RuleStatus {
        name: RULE.to_owned(),
        state,
        reason,
        since: before.filter(|it| it.state == state).map_or(timestamp(now), |it| it.since),
        behind_since: is_behind.then_some(behind_since),
        certificates: Vec::from_iter(certificate),
        notes: Vec::from_iter(note.map(|error| format!("the last token request failed: {error}"))),
        problems: Vec::from_iter(problem),
        ..RuleStatus::default()
    }
}

fn state(Facts { credential, has_had_token, outage }: &Facts) -> (State, Option<String>) {
    let is_proven = *has_had_token && credential.in_use == credential.newest;
    let error = credential.request_error.clone().filter(|_| credential.is_refused || !is_proven);
    let (state, reason) = match (&credential.file_error, outage.clone().or(error)) {
        (Some(error), _) => (State::Invalid, error.to_string()),
        (None, Some(error)) => {
            let fallback = credential.fallback_until.map(|until| {
                format!("; the replaced certificate signs until {:.0} at most", timestamp(until))
            });
            (State::Stale, error + &fallback.unwrap_or_default())
        }
        (None, None) if is_proven => return (State::Current, None),
        (None, None) if *has_had_token => (State::Pending, "trying the new certificate".into()),
        (None, None) => (State::Unverified, "Entra has not given a token yet".into()),
    };
    (state, Some(reason))
}

fn expiry(
    subject: &Subject,
    credential: &azure::Status,
    now: SystemTime,
) -> Option<(&'static str, String)> {
    let (path, newest) = (subject.path.as_ref()?.display(), credential.newest.as_ref()?);
    let in_use = credential.in_use.as_ref().unwrap_or(newest);
    let (end, is_renewed) = (timestamp(in_use.not_after), newest.not_after > in_use.not_after);
    if now > in_use.not_after {
        let remedy = if is_renewed { "register the new one in Entra" } else { "renew it" };
        let message = format!("{path}: the certificate in use expired at {end}; {remedy}");
        return Some((Problem::EXPIRED, message));
    }
    let is_near =
        now >= expiring_from((in_use.not_before, in_use.not_after), subject.before_expiry);
    let message = format!("{path}: the certificate in use expires at {end}; renew it");
    (is_near && !is_renewed).then_some((Problem::EXPIRING, message))
}

fn describe(certificate: &azure::Certificate) -> Certificate {
    Certificate {
        subject: certificate.subject.clone(),
        serial: certificate.serial.clone(),
        fingerprint: certificate.fingerprint.clone(),
        not_after: timestamp(certificate.not_after),
        count: None,
    }
}
