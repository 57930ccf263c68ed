//! Finds each certificate's key among the files, and refuses a pair that does not match.

use std::collections::{HashMap, HashSet};

use super::inventory::{Holding, Holdings, Item};
use super::namesakes;
use crate::problem::Problem;
use crate::spec::{Role, Spec};
use crate::tls::{Keyring, Pair};

/// Gives each item a holding, with its mates and its pairs.
pub(super) fn pair_up(spec: &Spec, items: &[Item<'_>]) -> Result<Holdings, Problem> {
    let holding = |item: &Item<'_>| Holding { input: item.file.origin.input, ..Holding::default() };
    let mut holdings = items.iter().map(|item| (item.position, holding(item))).collect();
    let group = |roles: &[Role]| -> Vec<Item<'_>> {
        items.iter().filter(|item| roles.contains(&item.file.role())).copied().collect()
    };
    let (named, found) = (group(&[Role::Cert, Role::Key]), group(&[Role::File]));
    let mut pairs = find_mates(spec, &named, &mut holdings)?;
    pairs.extend(find_mates(spec, &found, &mut holdings)?);
    check_named_mates(&named, &holdings)?;
    check_namesakes(&found, &holdings)?;

    pairs.sort_by_key(|(item, _)| item.file.origin.input);
    let trusted: HashSet<_> = group(&[Role::Ca]).iter().map(|item| item.file.path()).collect();
    for (position, mut pair) in merge(pairs) {
        // A served leaf says nothing about whom the server trusts.
        pair.retain_files(|path| !trusted.contains(path));
        holdings.entry(position).or_default().pairs.push(pair);
    }
    Ok(holdings)
}

/// Gives each pair with the file of its certificate.
fn find_mates<'a>(
    spec: &Spec,
    items: &[Item<'a>],
    holdings: &mut Holdings,
) -> Result<Vec<(Item<'a>, Pair)>, Problem> {
    let keyring = Keyring::new(items.iter().map(|item| item.material), spec.keys)?;
    let mut pairs = Vec::new();
    for item in items {
        for mate in keyring.mates(item.material) {
            for &owner in &mate.owners {
                holdings.entry(items[owner].position).or_default().cert_file =
                    Some(item.file.clone());
            }
            let holding = holdings.entry(item.position).or_default();
            if holding.key_file.is_none() {
                holding.key_file = Some(items[mate.owners[0]].file.clone());
                holding.validity = Some((mate.pair.leaf().not_before, mate.pair.leaf().not_after));
                holding.is_out_of_order = mate.is_out_of_order;
            }
            pairs.push((item, mate.owners, mate.pair));
        }
    }
    // A certificate beside a `--key` counts only if no `--cert` has one for that key.
    let from_certs = pairs.iter().filter(|(item, ..)| item.file.role() == Role::Cert);
    let taken: HashSet<usize> = from_certs.flat_map(|(_, owners, _)| owners.clone()).collect();
    pairs.retain(|(item, owners, _)| {
        item.file.role() != Role::Key || !owners.iter().any(|owner| taken.contains(owner))
    });
    Ok(pairs.into_iter().map(|(item, _, pair)| (*item, pair)).collect())
}

fn check_named_mates(items: &[Item<'_>], holdings: &Holdings) -> Result<(), Problem> {
    let with_role = |role| items.iter().filter(move |item| item.file.role() == role);
    let cert = with_role(Role::Cert).find(|item| holdings[&item.position].key_file.is_none());
    let key = with_role(Role::Key).find(|item| holdings[&item.position].cert_file.is_none());
    match (cert, key) {
        (None, None) => Ok(()),
        (Some(cert), key) => Err(match key.or(with_role(Role::Key).next()) {
            Some(key) => cert.material.mismatch(key.material),
            None if !cert.material.keys.is_empty() => cert.material.mismatch(cert.material),
            None => Problem::new(cert.file.path(), "has no private key; name the key file too"),
        }),
        (None, Some(key)) => Err(Problem::new(
            key.file.path(),
            "is a key that matches no certificate; name its certificate file too",
        )),
    }
}

/// With no history to go by, a name still shows that `a.crt` and `a.key` are meant as a pair.
fn check_namesakes(items: &[Item<'_>], holdings: &Holdings) -> Result<(), Problem> {
    let unpaired = items.iter().filter(|item| {
        let holding = &holdings[&item.position];
        holding.key_file.is_none() && holding.cert_file.is_none()
    });
    let mut keys = HashMap::<_, Vec<_>>::new();
    for key in unpaired.clone().filter(|item| !item.material.keys.is_empty()) {
        let path = key.file.path();
        keys.entry((path.parent(), namesakes::stem(path))).or_default().push(key);
    }
    for cert in unpaired.filter(|item| !item.material.certificates.is_empty()) {
        let path = cert.file.path();
        // `chain.pem`, or a system's `cert.pem`, is not meant for the key beside it.
        let is_one_chain = cert.material.lone_leaf().is_some()
            || matches!(&cert.material.certificates[..], [only] if only.link().is_root)
                && !namesakes::is_of_issuers(path);
        let is_meant =
            |key: &&&Item<'_>| is_one_chain || key.file.path().file_stem() == path.file_stem();
        let mut namesakes = keys.get(&(path.parent(), namesakes::stem(path))).into_iter().flatten();
        if let Some(key) = namesakes.find(is_meant) {
            return Err(cert.material.mismatch(key.material));
        }
    }
    Ok(())
}

/// One leaf is one pair, though it be in both `cert.pem` and `fullchain.pem`. Each comes with the
/// position of the first file that has it.
fn merge(mut pairs: Vec<(Item<'_>, Pair)>) -> Vec<(usize, Pair)> {
    // A collection speaks for a pair only if no other file has its leaf.
    pairs.sort_by_key(|(item, _)| item.material.is_collection());
    let (mut merged, mut seen) = (Vec::<(usize, Pair)>::new(), HashMap::new());
    for (item, pair) in pairs {
        let index = *seen.entry(pair.leaf().fingerprint.clone()).or_insert(merged.len());
        match merged.get_mut(index) {
            Some((_, first)) => first.absorb(pair, !item.material.is_collection()),
            None => merged.push((item.position, pair)),
        }
    }
    merged
}
