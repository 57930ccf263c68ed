//! Ties a server's resumable sessions to the trust that admitted the client.
//!
//! rustls skips the verifier when it resumes, so a session would outlive its CA or its
//! revocation. Each one is therefore stamped with its trust, and opens only under the same.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::hash::RandomState;
use std::sync::Mutex;

use afresh_core::Digest;
use zeroize::Zeroizing;

use crate::sync::lock;

/// The clients that one version of the trust has verified.
pub(super) struct VerifiedClients {
    /// Derived from the trust's contents only, so that it also matches tickets from other
    /// processes.
    stamp: String,
    /// Keyed at random, so that nobody can make a certificate that passes for another.
    hasher: RandomState,
    leaves: Mutex<HashSet<u64>>,
}

impl VerifiedClients {
    pub(super) fn new(trust: Digest) -> Self {
        Self { stamp: trust.expose_hex(), hasher: RandomState::new(), leaves: Mutex::default() }
    }

    pub(super) fn record(&self, leaf: &[u8]) {
        let hash = self.hasher.hash_one(leaf);
        let mut leaves = lock(&self.leaves);
        if leaves.len() >= MAX_LEAVES {
            // Forgetting costs a client one full handshake.
            leaves.clear();
        }
        leaves.insert(hash);
    }

    /// The session as it is to be stored, or `None` if this trust never saw its client.
    ///
    /// That happens when the trust changes between the client's certificate and the end of its
    /// handshake, which a client can drag out at will.
    pub(super) fn seal(&self, session: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let is_verified = first_certificate(session)
            .is_none_or(|leaf| lock(&self.leaves).contains(&self.hasher.hash_one(leaf)));
        is_verified.then(|| [session, self.stamp.as_bytes()].concat().into())
    }

    /// The inverse of [`VerifiedClients::seal`], or `None` if the session is from another trust.
    pub(super) fn open(&self, sealed: Vec<u8>) -> Option<Vec<u8>> {
        Zeroizing::new(sealed).strip_suffix(self.stamp.as_bytes()).map(<[u8]>::to_vec)
    }
}

/// Finds the client's leaf in a serialized session. The format is private to rustls, but contains
/// the chain in wire format: a three-byte length, then a DER sequence of that length.
fn first_certificate(session: &[u8]) -> Option<&[u8]> {
    (0..session.len()).find_map(|start| {
        let (&[0, high, low], rest) = session[start..].split_first_chunk()? else { return None };
        let der = rest.get(..usize::from(u16::from_be_bytes([high, low])))?;
        let claimed = match *der {
            [0x30, 0x81, length, ..] => 3 + usize::from(length),
            [0x30, 0x82, high, low, ..] => 4 + usize::from(u16::from_be_bytes([high, low])),
            _ => return None,
        };
        (claimed == der.len()).then_some(der)
    })
}

const MAX_LEAVES: usize = 1 << 16;
