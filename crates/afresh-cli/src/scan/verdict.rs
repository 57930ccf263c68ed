//! Decides which file a served certificate came from, or that nothing shows it.

use std::time::SystemTime;

use afresh_core::Leaf;

use super::files::{Candidate, Files, Key};

pub enum Verdict<'a> {
    /// The file holds the served certificate.
    Current(&'a Candidate),
    /// The file holds its renewal.
    Stale(&'a Candidate),
    Unknown(String),
}

/// `all` is whatever the process serves on any port, `served` included.
pub fn judge<'a>(served: &Leaf, all: &[&Leaf], files: &'a Files, now: SystemTime) -> Verdict<'a> {
    let holders = Vec::from_iter(files.candidates.iter().filter(|it| it.leaf == *served));
    let with_same_names = with_same_names(served, all, files);
    let renewals = Vec::from_iter(
        with_same_names.iter().copied().filter(|it| why_not_renewal(it, served).is_none()),
    );
    let reason = match (&holders[..], &renewals[..]) {
        (&[holder], []) => return Verdict::Current(holder),
        ([_], _) => format!("{} holds it, but {} holds a renewal", list(&holders), list(&renewals)),
        ([_, _, ..], _) => format!("several files hold it: {}", list(&holders)),
        ([], [_, _, ..]) => format!("several files could be its renewal: {}", list(&renewals)),
        ([], &[renewal]) => match obstacle(renewal, served, all, files, now) {
            None => return Verdict::Stale(renewal),
            Some(why) => format!("{} looks like its renewal, but {why}", renewal.path.display()),
        },
        ([], []) => match with_same_names
            .iter()
            .find_map(|it| Some((&it.path, why_not_renewal(it, served)?)))
        {
            Some((path, why)) => format!("{} has the same names, but {why}", path.display()),
            None => nothing_found(files),
        },
    };
    Verdict::Unknown(reason)
}

/// The certificates on disk that have the names of `served`, and that the process does not serve.
fn with_same_names<'a>(served: &Leaf, all: &[&Leaf], files: &'a Files) -> Vec<&'a Candidate> {
    let has_same_names =
        |it: &Leaf| it.can_serve() && it.has_names_of(served) && !all.contains(&it);
    let mut found = Vec::from_iter(files.candidates.iter().filter(|it| has_same_names(&it.leaf)));
    // A site may have an RSA and an ECDSA certificate. Each is renewed with the same type of key.
    let is_alike = |it: &Leaf| it.has_names_of(served) && it.has_key_type_of(served);
    if files.candidates.iter().any(|it| is_alike(&it.leaf)) {
        found.retain(|it| is_alike(&it.leaf));
    }
    found
}

/// Why a certificate with the same names is no renewal.
fn why_not_renewal(candidate: &Candidate, served: &Leaf) -> Option<&'static str> {
    let dates = |leaf: &Leaf| (leaf.info().not_before, leaf.info().not_after);
    if dates(&candidate.leaf) < dates(served) {
        Some("its certificate is older than the one served")
    } else if !candidate.is_changed {
        Some("it has not changed since the process started, so the process read another")
    } else if !candidate.is_sure && !candidate.leaf.has_issuer_of(served) {
        Some("another issuer, and nothing shows that it is this server's")
    } else {
        None
    }
}

/// Why the server is not reported as stale, although there is exactly one renewal. `stale` would
/// call for a reload.
fn obstacle(
    renewal: &Candidate,
    served: &Leaf,
    all: &[&Leaf],
    files: &Files,
    now: SystemTime,
) -> Option<String> {
    let also_matches = |other: &&Leaf| {
        *other != served
            && renewal.leaf.has_names_of(other)
            && files.candidates.iter().all(|it| it.leaf != **other)
            && with_same_names(other, all, files).iter().any(|it| std::ptr::eq(*it, renewal))
    };
    if all.iter().any(also_matches) {
        Some("also like that of another certificate of this process".to_owned())
    } else if renewal.key == Key::Mismatched {
        Some("its key does not match; mend that before any reload".to_owned())
    } else if !renewal.is_valid_at(now) {
        Some("it is not valid now; mend that before any reload".to_owned())
    } else {
        files.gaps.first().cloned()
    }
}

fn nothing_found(files: &Files) -> String {
    let reason = match (files.gaps.first(), files.candidates.iter().any(|it| it.leaf.can_serve())) {
        (Some(gap), _) => gap,
        (None, true) => "no file that it names holds this certificate or a renewal",
        (None, false) if files.has_config => {
            "its arguments and configs lead to no certificate file"
        }
        (None, false) => "its arguments and environment lead to no config or certificate file",
    };
    reason.to_owned()
}

fn list(candidates: &[&Candidate]) -> String {
    let paths = candidates.iter().take(LISTED).map(|it| it.path.display().to_string());
    let more = (candidates.len() > LISTED).then(|| format!("{} more", candidates.len() - LISTED));
    Vec::from_iter(paths.chain(more)).join(", ")
}

const LISTED: usize = 3;
