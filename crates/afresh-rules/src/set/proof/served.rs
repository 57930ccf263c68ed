//! Compares what a server presented with the leaf and the chain on disk.

use afresh_core::{CertificateInfo, ChainLink};

use super::leaves::{Leaves, chain};
use crate::Handshake;

/// Each text continues a sentence about the server.
pub enum Comparison {
    /// The server sent the leaf and every intermediate.
    Match,
    /// Like `Match`, with a chain that none of the leaf's earlier files had.
    NewChain,
    /// The server uses an earlier version of the file.
    Mismatch(String),
    /// The server sent the leaf, but not all of the file's intermediates.
    Incomplete(String),
    Unrelated(String),
}

/// `is_elsewhere` knows the leaves of the rule's other sets.
pub fn compare(
    Handshake { wanted, leaf, chain: served, .. }: &Handshake,
    leaves: &Leaves,
    is_elsewhere: &impl Fn(&CertificateInfo) -> bool,
) -> Comparison {
    let (path, new) = (wanted.path.display(), &wanted.info);
    if leaf == new {
        let (on_disk, earlier) = (chain(wanted).unwrap_or_default(), leaves.earlier_chains(leaf));
        // Servers drop the root, or add issuers from their own store.
        let is_like = |other: &[ChainLink]| intermediates(other).eq(intermediates(served));
        let is_new = match earlier.iter().any(|old| is_like(old)) {
            true => served == on_disk && !earlier.contains(served),
            false => !earlier.is_empty() && is_like(on_disk),
        };
        // What follows the root is no issuer of the leaf: a keystore may hold trusted CAs too.
        let mut needed = on_disk.iter().take_while(|link| !link.is_root);
        if is_new {
            Comparison::NewChain
        } else if !is_like(on_disk) && earlier.iter().any(|old| is_like(old)) {
            Comparison::Mismatch(format!("serves the certificate of {path} with its old chain"))
        } else if needed.all(|link| served.contains(link)) {
            Comparison::Match
        } else {
            Comparison::Incomplete(format!(
                "serves the certificate of {path} without the intermediates of that file, so \
                 clients may refuse it; have the program read the whole chain"
            ))
        }
    } else if leaves.is_on_disk(leaf) || is_elsewhere(leaf) {
        Comparison::Unrelated(format!("answers with another certificate than {path}"))
    } else if leaves.was_on_disk(leaf)
        || (!leaf.subject.is_empty() && leaf.subject == new.subject)
        || leaf.dns_names.iter().any(|name| new.dns_names.contains(name))
    {
        Comparison::Mismatch(format!(
            "serves another certificate (serial {}) than {path} (serial {})",
            leaf.serial, new.serial
        ))
    } else {
        Comparison::Unrelated(format!(
            "serves \"{}\", which is no version of {path}; check that the server uses that file, \
             and the address and ?sni= of any --verify",
            leaf.subject
        ))
    }
}

fn intermediates(chain: &[ChainLink]) -> impl Iterator<Item = &ChainLink> {
    chain.iter().filter(|link| !link.is_root)
}
