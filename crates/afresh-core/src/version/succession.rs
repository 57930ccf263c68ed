//! Whether one generation of TLS material may follow another.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::SystemTime;

use super::generation::Version;
use super::inventory::Holding;
use super::observation::Observation;
use crate::problem::Problem;
use crate::snapshot::File;
use crate::spec::Role;
use crate::text::about;
use crate::tls::{Material, date};

/// What was a certificate, a key or a pair must still be one. Gives the files that are gone.
pub(super) fn check_shape(old: &Version, new: &mut Version) -> Result<Vec<PathBuf>, Problem> {
    let mut gone = Vec::new();
    let mut warnings = Vec::new();
    for (&position, held) in &old.inventory.holdings {
        let before = &*old.files.0[position];
        let Some(position) = new.files.position(before) else {
            gone.push(before);
            continue;
        };
        let file = &*new.files.0[position];
        let (Some(was), Some(is)) = (material(before), material(file)) else {
            return Err(match file.material() {
                Some(Err(flaw)) => Problem::new(file.path(), flaw),
                _ => Problem::new(file.path(), "no longer holds a certificate or key; restore it"),
            });
        };
        let holds = &new.inventory.holdings[&position];
        if file.origin.is_guessed() {
            check_kinds(file, was, is)?;
            check_mates(old, new, file, held, holds)?;
        }
        // afresh accepts forms that a stricter program may not.
        let format = (is.format != was.format)
            .then(|| format!("is now {}, and was {}", is.format, was.format));
        let order = (holds.is_out_of_order && !held.is_out_of_order)
            .then(|| "no longer has its chain in order, leaf first".to_owned());
        for change in format.into_iter().chain(order) {
            let remark = format_args!("{change}; check that the program accepts that");
            warnings.push(about(file.path(), remark));
        }
    }
    new.warnings.extend(warnings);
    if !gone.is_empty() {
        // What lives on under another name was only staged or renamed.
        let contents: HashSet<_> = new.files().map(File::digest).collect();
        gone.retain(|file| !contents.contains(&file.digest()));
    }
    Ok(gone.into_iter().map(|file| file.path().to_owned()).collect())
}

/// Holds back a certificate that is not valid yet, and refuses an expired one that is a step back.
pub(super) fn check_dates(
    old: Option<&Version>,
    new: &mut Version,
    now: SystemTime,
) -> Result<(), Observation> {
    let mut held = None;
    for (&position, holding) in &new.inventory.holdings {
        let (file, Some((start, end))) = (&new.files.0[position], holding.validity) else {
            continue;
        };
        let before =
            old.and_then(|old| old.inventory.holdings.get(&old.files.position(file)?)?.validity);
        // An authority may be trusted ahead of its time, as long as it displaces nothing.
        let is_harmless = holding.is_bundle && before.is_none();
        // A clock that is set back takes nothing out of use.
        if now < start && before != Some((start, end)) && !is_harmless {
            held = held.max(Some((start, file.path())));
        }
        if now > end {
            let expired = format!("holds a certificate that expired at {}", date(end));
            if before.is_some_and(|(_, old_end)| old_end > end) {
                return Err(Problem::new(file.path(), format_args!("{expired}; renew it")).into());
            }
            // A system's trust store always has a few of these.
            if !(holding.is_bundle && file.origin.is_listed) {
                new.warnings.push(about(file.path(), expired));
            }
        }
    }
    let Some((until, path)) = held else { return Ok(()) };
    let reason = format_args!("holds a certificate that is not valid before {}", date(until));
    Err(Observation::not_ready(path, reason, Some(until)))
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

fn check_mates(
    old: &Version,
    new: &Version,
    file: &File,
    held: &Holding,
    holds: &Holding,
) -> Result<(), Problem> {
    let (mate, lost) = match (held.key_file, holds.key_file, held.cert_file, holds.cert_file) {
        (Some(mate), None, ..) => (mate, "key"),
        (.., Some(mate), None) => (mate, "certificate"),
        _ => return Ok(()),
    };
    let mate_before = &old.files.0[mate];
    let successor = new.files.position(mate_before).and_then(|position| {
        let file = &new.files.0[position];
        Some((file, material(file)?, &new.inventory.holdings[&position]))
    });
    let (Some(own), Some((mate, mates, mate_holds))) = (material(file), successor) else {
        let mate = mate_before.path().display();
        let cause = format_args!("has lost its {lost} {mate}; restore that, or remove both");
        return Err(Problem::new(file.path(), cause));
    };
    if lost == "certificate" {
        return Err(mates.mismatch(own));
    }
    // A `ca.crt` that held a self-signed leaf stays behind when the leaf and its key move on.
    let is_trust = file.role() == Role::File
        && own.certificates.iter().all(|cert| cert.is_authority)
        && mate.digest() != mate_before.digest()
        && mate_holds.cert_file.is_some();
    if is_trust { Ok(()) } else { Err(own.mismatch(mates)) }
}

fn material(file: &File) -> Option<&Material> {
    file.material()?.as_ref().ok()
}
