//! The names and the issuers that the user requires of the served leaves.

use std::collections::HashMap;
use std::path::Path;

use rustls::crypto::WebPkiSupportedAlgorithms;

use super::generation::Version;
use super::review::{Leaf, Review};
use crate::digest::Digest;
use crate::problem::Problem;
use crate::tls::{Certificate, Name, Names, Signature};

pub(super) fn check_names(review: Review<'_>) -> Result<(), Problem> {
    let Review { spec, old, new, scope, .. } = review;
    let required = spec.required_names.iter().map(|name| (name, true));
    for (text, is_required) in required.chain(spec.probed_names.iter().map(|name| (name, false))) {
        let name = Name::parse(text);
        let has_name = |leaf: &Leaf<'_>| Names::from_iter(leaf.certificate().names()).cover(&name);
        let had = served(old, scope.old_positions()).find(has_name);
        // If no file in the scope had a required name, an unchanged file outside it still does.
        let is_in_question = had.is_some() || is_required && scope.is_everything;
        let everywhere = scope.new_positions().chain(0..new.files().len());
        if !is_in_question || served(new, everywhere).any(|leaf| has_name(&leaf)) {
            continue;
        }
        let asker = if is_required { "is required" } else { "a probe asks for" };
        let remedy = "have a certificate issued for it";
        return Err(match had {
            Some(leaf) => Problem::new(
                &*leaf.facts.path,
                format_args!("has lost the name {name}, which {asker}; {remedy}"),
            ),
            None => Problem::new(
                path_to_blame(review),
                format_args!("has no certificate for the name {name}, which {asker}; {remedy}"),
            ),
        });
    }
    Ok(())
}

pub(super) fn check_issuers(review: Review<'_>) -> Result<(), Problem> {
    let Review { spec, new, scope, .. } = review;
    if spec.required_issuers.is_empty() {
        return Ok(());
    }
    if served(new, 0..new.files().len()).next().is_none() {
        let cause = "has no server certificate, though an issuer is required; check the path";
        return Err(Problem::new(path_to_blame(review), cause));
    }
    let required = spec.required_issuers.iter().filter_map(|der| Certificate::from_der(der));
    let required = Vec::from_iter(required);
    let mut search = Search { algorithms: spec.signatures.as_ref(), known: HashMap::new() };
    match served(new, scope.new_positions()).find(|leaf| !search.reaches(leaf, &required)) {
        None => Ok(()),
        Some(leaf) => Err(Problem::new(
            &*leaf.facts.path,
            format_args!(
                "does not chain to a required issuer, but to {}; add the missing intermediate, or \
                 have it issued again",
                leaf.path()[leaf.path().len() - 1].issuer_name()
            ),
        )),
    }
}

fn served(
    version: &Version,
    positions: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Leaf<'_>> {
    let listed = version.inventory.analyses_at(positions).flat_map(|analysis| &analysis.listed);
    listed.filter(|facts| facts.is_served()).filter_map(|facts| Leaf::of(version, facts))
}

/// The path to blame for what the whole set lacks: its only served leaf, or else its first input.
fn path_to_blame(review: Review<'_>) -> &Path {
    let mut leaves = served(review.new, 0..review.new.files().len());
    match (leaves.next(), leaves.next()) {
        (Some(only), None) => &only.facts.path,
        _ => review.spec.inputs.first().map_or(Path::new(""), |input| &input.path),
    }
}

/// Follows signatures upwards. Pairs share their intermediates, so each is checked once.
struct Search<'a> {
    algorithms: Option<&'a WebPkiSupportedAlgorithms>,
    known: HashMap<(Digest, Digest), bool>,
}

impl Search<'_> {
    fn reaches(&mut self, leaf: &Leaf<'_>, required: &[Certificate]) -> bool {
        let mut unused = leaf.chain[1..].to_vec();
        unused.retain(|issuer| issuer.is_authority);
        let mut reached = vec![leaf.certificate()];
        while let Some(cert) = reached.pop() {
            if required.iter().any(|it| it.digest == cert.digest || self.has_signed(it, cert)) {
                return true;
            }
            reached.extend(unused.extract_if(.., |issuer| self.has_signed(issuer, cert)));
        }
        false
    }

    fn has_signed(&mut self, issuer: &Certificate, cert: &Certificate) -> bool {
        let check = || match cert.signature_by(issuer, self.algorithms) {
            Signature::Valid => true,
            Signature::Invalid => false,
            Signature::Unknown => cert.is_issued_by(issuer),
        };
        // A client looks an issuer up by its name, and only then checks the signature.
        cert.names_as_issuer(issuer)
            && *self.known.entry((issuer.digest, cert.digest)).or_insert_with(check)
    }
}
