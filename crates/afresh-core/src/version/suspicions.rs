//! Finds suspicious replacements: changes to a leaf that an ordinary renewal never makes.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::facts::CertificateKind;
use super::holds::Suspicion;
use super::notes::{Kind, Notes};
use super::review::{FileView, Leaf, Review};
use crate::tls::{Name, Names};

pub(super) fn find(review: Review<'_>, notes: &mut Notes) -> Vec<Suspicion> {
    let (mut suspicions, mut renewals) = (Vec::new(), Vec::<Renewal<'_>>::new());
    let mut seen = HashMap::new();
    for (was, is) in review.changed() {
        suspicions.extend(layout(review, was, is, notes));
        let before = was.map(FileView::leaves).unwrap_or_default();
        for new in is.leaves() {
            // A file may have one leaf for each kind of key.
            let same =
                before.iter().find(|old| old.certificate().digest == new.certificate().digest);
            let alike = before.iter().find(|old| algorithm(old) == algorithm(&new));
            let Some(old) = same.or(alike).or(before.first()) else { continue };
            let renewal = Renewal { file: is, old: old.clone(), new };
            suspicions.extend(renewal.chain(review));
            // If several files have the same leaf, as certbot's `cert.pem` and `fullchain.pem` do,
            // check the one with the longest chain.
            let leaves = (old.certificate().digest, renewal.new.certificate().digest);
            let index = *seen.entry(leaves).or_insert(renewals.len());
            match renewals.get_mut(index) {
                Some(other) if other.length() >= renewal.length() => {}
                Some(other) => *other = renewal,
                None => renewals.push(renewal),
            }
        }
    }
    let served = OnceCell::new();
    for renewal in renewals {
        suspicions.extend(renewal.issuer(review));
        suspicions.extend(renewal.names(review, &served));
    }
    suspicions
}

/// Reports a PEM layout that OpenSSL would refuse. Only a new one is suspicious: a program that has
/// already read the layout does not use OpenSSL.
fn layout(
    review: Review<'_>,
    was: Option<FileView<'_>>,
    is: FileView<'_>,
    notes: &mut Notes,
) -> Option<Suspicion> {
    let refusal = is.material.openssl_refusal()?;
    let cause = format!("has {refusal}, which OpenSSL would not read");
    let remedy = "write it as ordinary PEM";
    if review.is_first || was.is_some_and(|was| was.material.openssl_refusal() == Some(refusal)) {
        notes.add(
            Kind::Contents,
            &review.new.files,
            is.position,
            format_args!("{cause}; {remedy}"),
        );
        return None;
    }
    Some(Suspicion { position: is.position, cause, remedy, is_severe: false })
}

/// One leaf in the place of another, in one file.
struct Renewal<'a> {
    file: FileView<'a>,
    old: Leaf<'a>,
    new: Leaf<'a>,
}

impl Renewal<'_> {
    fn length(&self) -> usize {
        self.old.chain.len() + self.new.chain.len()
    }

    fn chain(&self, review: Review<'_>) -> Option<Suspicion> {
        let (was, is) = (self.old.path(), self.new.path());
        let shorter = is.len() < was.len() && self.new.chain.len() < self.old.chain.len();
        if !shorter || is[0].is_self_signed(review.spec.signatures.as_ref()) {
            return None;
        }
        let issuer = was[1];
        // A public authority picks one of several intermediates for each renewal.
        let has_same_issuer = is[0].is_issued_by(issuer) || was[0].shares_public_authority(is[0]);
        if is.len() == 1 && !issuer.link().is_root && has_same_issuer {
            let cause = format!(
                "no longer has the intermediate certificate {}, which clients need",
                is[0].issuer_name()
            );
            return Some(self.suspicion(cause, "add it after the leaf", true));
        }
        let cause = format!("has a shorter chain: {} of {} certificates", is.len(), was.len());
        Some(self.suspicion(cause, "check that clients need none of the missing issuers", false))
    }

    fn issuer(&self, review: Review<'_>) -> Option<Suspicion> {
        let (was, is) = (self.old.path(), self.new.path());
        let algorithms = review.spec.signatures.as_ref();
        match (was[0].is_self_signed(algorithms), is[0].is_self_signed(algorithms)) {
            (true, true) => return None,
            (false, true) => {
                let cause = "holds a self-signed certificate in place of an issued one".to_owned();
                return Some(self.suspicion(cause, "put an issued one there", true));
            }
            _ => {}
        }
        // An authority moves between its intermediates, so any issuer in common will do.
        let has_common_issuer = was.iter().any(|old| is.iter().any(|new| old.shares_issuer(new)));
        let lacks_chain = was.len() == 1 || is.len() == 1;
        if has_common_issuer || lacks_chain && was[0].shares_public_authority(is[0]) {
            return None;
        }
        let [before, now] = [was, is].map(|path| path[path.len() - 1].issuer_name());
        let cause = match before == now {
            true => format!("has another issuer: {now} with a new key"),
            false => format!("has another issuer: {now} in place of {before}"),
        };
        Some(self.suspicion(cause, "check that clients trust it", false))
    }

    /// Reports names that the renewal has lost. `served` caches the names of the whole set.
    fn names(&self, review: Review<'_>, served: &OnceCell<Names>) -> Option<Suspicion> {
        let leaves = self.file.leaves();
        let own: Names = leaves.iter().flat_map(|leaf| leaf.certificate().names()).collect();
        let all = || {
            let facts = review.new.certificate_facts().iter().filter(|facts| facts.is_served());
            let leaves = facts.filter_map(|facts| Leaf::of(review.new, facts));
            leaves.flat_map(|leaf| leaf.certificate().names()).collect()
        };
        let is_lost = |name: &Name| !own.cover(name) && !served.get_or_init(all).cover(name);
        let lost: Vec<_> = self.old.certificate().names().filter(is_lost).collect();
        let cause = match &lost[..] {
            [] => return None,
            [name] => format!("has lost the name {name}"),
            [name, rest @ ..] => format!("has lost the name {name} and {} more", rest.len()),
        };
        Some(self.suspicion(
            cause,
            "if clients still use that name, have the certificate issued again",
            false,
        ))
    }

    fn suspicion(&self, cause: String, remedy: &'static str, is_severe: bool) -> Suspicion {
        Suspicion { position: self.file.position, cause, remedy, is_severe }
    }
}

fn algorithm(leaf: &Leaf<'_>) -> Option<rustls::SignatureAlgorithm> {
    match leaf.facts.kind {
        CertificateKind::Leaf { algorithm, .. } => algorithm,
        CertificateKind::Bundle { .. } => None,
    }
}
