//! What was a certificate, a key or a pair must still be one.

use super::holds::Doubt;
use super::notes::{Kind, Notes};
use super::review::{Review, Side};
use crate::digest::Digest;
use crate::problem::Problem;
use crate::snapshot::File;
use crate::spec::Role;
use crate::tls::{Flaw, Material};

/// Gives the doubts about CA files that have become empty.
pub(super) fn check_shape(review: Review<'_>, notes: &mut Notes) -> Result<Vec<Doubt>, Problem> {
    let mut doubts = Vec::new();
    for (before, position) in review.scope.files.iter().filter_map(|it| it.old.zip(it.new)) {
        let file = review.new.file(position);
        let Some(was) = Side::of(review.old, before) else {
            check_sealed(review.old.file(before), file)?;
            continue;
        };
        let Some(is) = Side::of(review.new, position) else {
            if review.spec.holds && is_emptied_ca(was, file) {
                let cause = "has become empty, so its reader would trust no certificate".to_owned();
                doubts.push(Doubt { position, cause, remedy: "restore it", is_grave: true });
                continue;
            }
            return Err(match file.material() {
                Some(Err(flaw)) => Problem::new(file.path(), flaw),
                _ => Problem::new(file.path(), "no longer holds a certificate or key; restore it"),
            });
        };
        if file.origin.is_guessed() {
            check_kinds(file, was.material, is.material)?;
            check_mates(review, was, is)?;
        }
        // afresh accepts forms that a stricter program may not.
        let format = (is.material.format != was.material.format)
            .then(|| format!("is now {}, and was {}", is.material.format, was.material.format));
        let order = (is.holding.is_out_of_order && !was.holding.is_out_of_order)
            .then(|| "no longer has its chain in order, leaf first".to_owned());
        for change in format.into_iter().chain(order) {
            let remark = format_args!("{change}; check that the program accepts that");
            notes.add(Kind::Step, &review.new.files, position, remark);
        }
    }
    Ok(doubts)
}

/// cert-manager leaves `ca.crt` empty for an issuer that names no CA. For a self-signed leaf, that
/// file holds the leaf.
fn is_emptied_ca(was: Side<'_>, file: &File) -> bool {
    file.role() == Role::File
        && (was.holding.is_bundle || file.path().ends_with("ca.crt"))
        && !was.material.certificates.is_empty()
        && was.material.keys.is_empty()
        && ["", "\n", "\r\n"].iter().any(|text| file.bytes_digest() == Digest::of(text.as_bytes()))
}

/// What could not be opened must stay recognisable, which an empty or cut file is not.
fn check_sealed(before: &File, file: &File) -> Result<(), Problem> {
    let Some(Err(seal @ Flaw::Sealed(_))) = before.material() else { return Ok(()) };
    let cause = match file.material() {
        Some(Err(Flaw::Sealed(_))) => return Ok(()),
        // PEM that is cut between a certificate and the key that sealed it has no broken block.
        Some(Ok(material))
            if material.keys.is_empty()
                && !seal.is_of_certificate()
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

fn check_mates(review: Review<'_>, was: Side<'_>, is: Side<'_>) -> Result<(), Problem> {
    let (held, holds) = (was.holding, is.holding);
    let (mate_before, lost) =
        match (&held.key_file, &holds.key_file, &held.cert_file, &holds.cert_file) {
            (Some(mate), None, ..) => (mate, "key"),
            (.., Some(mate), None) => (mate, "certificate"),
            _ => return Ok(()),
        };
    let successor = review.new.files.position(mate_before).and_then(|at| Side::of(review.new, at));
    let Some(mate) = successor else {
        let mate = mate_before.path().display();
        let cause = format_args!("has lost its {lost} {mate}; restore that, or remove both");
        return Err(Problem::new(is.file.path(), cause));
    };
    if lost == "certificate" {
        return Err(mate.material.mismatch(is.material));
    }
    // A `ca.crt` that held a self-signed leaf stays behind when the leaf and its key move on. So
    // does a trust store.
    let is_trust = is.file.role() == Role::File
        && (is.material.is_collection()
            || is.material.certificates.iter().all(|it| it.is_authority))
        && mate.file.digest() != mate_before.digest()
        && mate.holding.cert_file.is_some();
    if is_trust { Ok(()) } else { Err(is.material.mismatch(mate.material)) }
}
