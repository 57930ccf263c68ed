//! Finds each certificate's key among the files, and refuses a pair that does not match.

use std::collections::{HashMap, HashSet};

use super::inventory::{Analyses, Analysis, Item};
use super::stems;
use crate::problem::Problem;
use crate::spec::{Role, Spec};
use crate::tls::{Keyring, Pair};

/// Creates each item's analysis, with its pairs and its matching key or certificate file.
pub(super) fn pair_up(spec: &Spec, items: &[Item<'_>]) -> Result<Analyses, Problem> {
    let analysis =
        |item: &Item<'_>| Analysis { input: item.file.origin.input, ..Analysis::default() };
    let mut analyses = items.iter().map(|item| (item.position, analysis(item))).collect();
    let group = |roles: &[Role]| -> Vec<Item<'_>> {
        items.iter().filter(|item| roles.contains(&item.file.role())).copied().collect()
    };
    let (named, found) = (group(&[Role::Cert, Role::Key]), group(&[Role::File]));
    let mut pairs = find_pairs(spec, &named, &mut analyses)?;
    pairs.extend(find_pairs(spec, &found, &mut analyses)?);
    check_named_pairs(&named, &analyses)?;
    check_same_stem_pairs(&found, &analyses)?;

    pairs.sort_by_key(|(item, _)| item.file.origin.input);
    let trusted: HashSet<_> = group(&[Role::Ca]).iter().map(|item| item.file.path()).collect();
    for (position, mut pair) in merge(pairs) {
        // A served leaf says nothing about whom the server trusts.
        pair.retain_files(|path| !trusted.contains(path));
        analyses.entry(position).or_default().pairs.push(pair);
    }
    Ok(analyses)
}

/// Gives each pair with the file of its certificate.
fn find_pairs<'a>(
    spec: &Spec,
    items: &[Item<'a>],
    analyses: &mut Analyses,
) -> Result<Vec<(Item<'a>, Pair)>, Problem> {
    let keyring = Keyring::new(items.iter().map(|item| item.material), spec.keys)?;
    let mut pairs = Vec::new();
    for item in items {
        for matched in keyring.matches(item.material) {
            for &owner in &matched.owners {
                analyses.entry(items[owner].position).or_default().cert_file =
                    Some(item.file.clone());
            }
            let analysis = analyses.entry(item.position).or_default();
            if analysis.key_file.is_none() {
                analysis.key_file = Some(items[matched.owners[0]].file.clone());
                analysis.validity =
                    Some((matched.pair.leaf().not_before, matched.pair.leaf().not_after));
                analysis.is_out_of_order = matched.is_out_of_order;
            }
            pairs.push((item, matched.owners, matched.pair));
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

fn check_named_pairs(items: &[Item<'_>], analyses: &Analyses) -> Result<(), Problem> {
    let with_role = |role| items.iter().filter(move |item| item.file.role() == role);
    let cert = with_role(Role::Cert).find(|item| analyses[&item.position].key_file.is_none());
    let key = with_role(Role::Key).find(|item| analyses[&item.position].cert_file.is_none());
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

/// Refuses a certificate and a key that do not match although their names, such as `a.crt` and
/// `a.key`, make them a pair. This needs no earlier version.
fn check_same_stem_pairs(items: &[Item<'_>], analyses: &Analyses) -> Result<(), Problem> {
    let unpaired = items.iter().filter(|item| {
        let analysis = &analyses[&item.position];
        analysis.key_file.is_none() && analysis.cert_file.is_none()
    });
    let mut keys = HashMap::<_, Vec<_>>::new();
    for key in unpaired.clone().filter(|item| !item.material.keys.is_empty()) {
        let path = key.file.path();
        keys.entry((path.parent(), stems::stem(path))).or_default().push(key);
    }
    for cert in unpaired.filter(|item| !item.material.certificates.is_empty()) {
        let path = cert.file.path();
        // `chain.pem`, or a system's `cert.pem`, is not meant for the key beside it.
        let is_one_chain = cert.material.lone_leaf().is_some()
            || matches!(&cert.material.certificates[..], [only] if only.link().is_root)
                && !stems::is_of_issuers(path);
        let is_meant =
            |key: &&&Item<'_>| is_one_chain || key.file.path().file_stem() == path.file_stem();
        let mut same_stem = keys.get(&(path.parent(), stems::stem(path))).into_iter().flatten();
        if let Some(key) = same_stem.find(is_meant) {
            return Err(cert.material.mismatch(key.material));
        }
    }
    Ok(())
}

/// Merges pairs with the same leaf, such as those of `cert.pem` and `fullchain.pem`. Returns each
/// with the position of the first file that has the leaf.
fn merge(mut pairs: Vec<(Item<'_>, Pair)>) -> Vec<(usize, Pair)> {
    // Sort collections last, so that one represents a pair only if no other file has the leaf.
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
