//! Checks the validity dates of certificates and revocation lists.

use std::time::SystemTime;

use super::notes::{Kind, Notes};
use super::observation::Observation;
use super::review::{FileView, Review};
use crate::problem::Problem;
use crate::tls::{date, list_ends};

/// Delays a certificate that is not valid yet. Refuses an expired one that expires before the one
/// it replaces.
pub(super) fn check_certificates(review: Review<'_>, notes: &mut Notes) -> Result<(), Observation> {
    let mut held = None;
    for (was, is) in review.views() {
        let Some(FileView { position, file, analysis, .. }) = is else { continue };
        let Some((start, end)) = analysis.validity else { continue };
        let before = was.and_then(|was| was.analysis.validity);
        // A CA may be trusted before it is valid, provided that it replaces nothing.
        let is_harmless = analysis.is_bundle && before.is_none();
        // Only changed dates are checked, so setting the clock back does not reject a certificate
        // in use.
        if before != Some((start, end)) && !is_harmless && !review.clock.has_reached(start) {
            held = held.max(Some((start, file.path())));
        }
        if review.clock.has_passed(end) {
            let expired = format!("holds a certificate that expired at {}", date(end));
            if before.is_some_and(|(_, old_end)| old_end > end) {
                return Err(Problem::new(file.path(), format_args!("{expired}; renew it")).into());
            }
            // A system's trust store always has a few of these.
            if !(analysis.is_bundle && file.origin.is_listed) {
                notes.add(Kind::State, &review.new.files, position, expired);
            }
        }
    }
    let Some((until, path)) = held else { return Ok(()) };
    let reason = format!("holds a certificate that is not valid before {}", date(until));
    Err(Observation::not_ready(path, reason, Some(until)))
}

/// Refuses an expired revocation list in place of a current one. OpenSSL would refuse every peer.
pub(super) fn check_lists(review: Review<'_>) -> Result<(), Problem> {
    let is_current = |end: &Option<SystemTime>| end.is_none_or(|end| !review.clock.has_passed(end));
    for (was, is) in review.changed() {
        let Some(was) = was.filter(|was| !was.material.crls.is_empty()) else { continue };
        let ends = list_ends(&is.material.crls);
        if ends.values().all(is_current) {
            continue;
        }
        let before = list_ends(&was.material.crls);
        for (list, end) in &ends {
            let Some(expired) = end.filter(|_| !is_current(end)) else { continue };
            let is_step_back = match before.get(list) {
                Some(end) => is_current(end),
                None => before.iter().any(|(old, end)| !ends.contains_key(old) && is_current(end)),
            };
            if is_step_back {
                let cause = format!(
                    "holds a revocation list that expired at {}; fetch a current one",
                    date(expired)
                );
                return Err(Problem::new(is.file.path(), cause));
            }
        }
    }
    Ok(())
}
