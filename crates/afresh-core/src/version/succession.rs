//! Checks that a file that held a certificate, a key or a pair still does.

use super::holds::Suspicion;
use super::notes::{Kind, Notes};
use super::review::{FileView, Review};
use crate::digest::Digest;
use crate::problem::Problem;
use crate::snapshot::File;
use crate::spec::Role;
use crate::tls::{Material, ParseError};

/// Returns a suspicion for each CA file that has become empty.
pub(super) fn check_shape(
    review: Review<'_>,
    notes: &mut Notes,
) -> Result<Vec<Suspicion>, Problem> {
    let mut suspicions = Vec::new();
    for (before, position) in review.scope.files.iter().filter_map(|it| it.old.zip(it.new)) {
        let file = review.new.file(position);
        let Some(was) = FileView::of(review.old, before) else {
            check_unopenable(review.old.file(before), file)?;
            continue;
        };
        let Some(is) = FileView::of(review.new, position) else {
            if review.spec.holds && is_emptied_ca(was, file) {
                let cause = "has become empty, so its reader would trust no certificate".to_owned();
                suspicions.push(Suspicion {
                    position,
                    cause,
                    remedy: "restore it",
                    is_severe: true,
                });
                continue;
            }
            return Err(match file.material() {
                Some(Err(error)) => Problem::new(file.path(), error),
                _ => Problem::new(file.path(), "no longer holds a certificate or key; restore it"),
            });
        };
        if file.origin.is_guessed() {
            check_kinds(file, was.material, is.material)?;
            check_still_paired(review, was, is)?;
        }
        // afresh accepts forms that a stricter program may not.
        let format = (is.material.format != was.material.format)
            .then(|| format!("is now {}, and was {}", is.material.format, was.material.format));
        let order = (is.analysis.is_out_of_order && !was.analysis.is_out_of_order)
            .then(|| "no longer has its chain in order, leaf first".to_owned());
        for change in format.into_iter().chain(order) {
            let remark = format_args!("{change}; check that the program accepts that");
            notes.add(Kind::Step, &review.new.files, position, remark);
        }
    }
    Ok(suspicions)
}

/// cert-manager leaves `ca.crt` empty for an issuer that names no CA. For a self-signed leaf, that
/// file holds the leaf.
fn is_emptied_ca(was: FileView<'_>, file: &File) -> bool {
    file.role() == Role::File
        && (was.analysis.is_bundle || file.path().ends_with("ca.crt"))
        && !was.material.certificates.is_empty()
        && was.material.keys.is_empty()
        && ["", "\n", "\r\n"].iter().any(|text| file.bytes_digest() == Digest::of(text.as_bytes()))
}

/// A file that we could not open must still look like TLS material. An empty or truncated file does
/// not.
fn check_unopenable(before: &File, file: &File) -> Result<(), Problem> {
    let Some(Err(error @ ParseError::Unopenable(_))) = before.material() else { return Ok(()) };
    let cause = match file.material() {
        Some(Err(ParseError::Unopenable(_))) => return Ok(()),
        // A PEM file truncated between the certificate and its encrypted key still parses.
        Some(Ok(material))
            if material.keys.is_empty()
                && !error.is_unreadable_certificate()
                && material.format.container.starts_with("PEM") =>
        {
            "held encrypted material, and now has no private key; restore it"
        }
        Some(Ok(_)) => return Ok(()),
        _ => "held TLS material, and is now empty, cut off or something else; restore it",
    };
    Err(Problem::new(file.path(), cause))
}

fn check_kinds(file: &File, was: &Material, is: &Material) -> Result<(), Problem> {
    let kinds = [
        ("certificate", was.certificates.len(), is.certificates.len()),
        ("private key", was.keys.len(), is.keys.len()),
        ("revocation list", was.crls.len(), is.crls.len()),
    ];
    match kinds.into_iter().find(|&(_, before, now)| before > 0 && now == 0) {
        Some((kind, ..)) => {
            Err(Problem::new(file.path(), format_args!("no longer holds a {kind}; restore it")))
        }
        None => Ok(()),
    }
}

fn check_still_paired(
    review: Review<'_>,
    was: FileView<'_>,
    is: FileView<'_>,
) -> Result<(), Problem> {
    let (held, holds) = (was.analysis, is.analysis);
    let (old_counterpart, lost) =
        match (&held.key_file, &holds.key_file, &held.cert_file, &holds.cert_file) {
            (Some(counterpart), None, ..) => (counterpart, "key"),
            (.., Some(counterpart), None) => (counterpart, "certificate"),
            _ => return Ok(()),
        };
    let successor =
        review.new.files.position(old_counterpart).and_then(|at| FileView::of(review.new, at));
    let Some(counterpart) = successor else {
        let counterpart = old_counterpart.path().display();
        let cause = format_args!("has lost its {lost} {counterpart}; restore that, or remove both");
        return Err(Problem::new(is.file.path(), cause));
    };
    if lost == "certificate" {
        return Err(counterpart.material.mismatch(is.material));
    }
    // Allow a `ca.crt` or a trust store to keep an old self-signed leaf after that leaf and its key
    // are replaced.
    let is_trust = is.file.role() == Role::File
        && (is.material.is_collection()
            || is.material.certificates.iter().all(|it| it.is_authority))
        && counterpart.file.digest() != old_counterpart.digest()
        && counterpart.analysis.cert_file.is_some();
    if is_trust { Ok(()) } else { Err(is.material.mismatch(counterpart.material)) }
}
