//! The non-secret facts about TLS material.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::SignatureAlgorithm;
use sha2::{Digest as _, Sha256};

use crate::digest::Digest;
use crate::snapshot::File;
use crate::tls::{Certificate, CertificateInfo, ChainLink, chain_of};

/// The public facts of one file of TLS material.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    /// When its leaf is valid. For a bundle, from its first start to its last end.
    pub validity: Option<(SystemTime, SystemTime)>,
    /// The file holds CAs, and is not just a copy of a pair's chain like certbot's `chain.pem`.
    pub is_trust: bool,
}

/// A leaf or a bundle. While it is unchanged, later versions share the same `Arc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateFacts {
    /// The file that holds it. Of several with one leaf, the one with the longest chain.
    pub path: Arc<Path>,
    /// For a bundle: the hash of all its certificates in order, its first start and its last end,
    /// and otherwise the certificate that ends last.
    pub info: CertificateInfo,
    /// What else is known.
    pub kind: CertificateKind,
}

/// What a file's certificates are for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CertificateKind {
    /// One certificate, with its issuers.
    Leaf {
        /// The files that are in use if a server presents it, each once.
        covers: Vec<Arc<Path>>,
        /// What follows the leaf.
        chain: Vec<ChainLink>,
        /// Whether a server would present this leaf. False for a CA or client certificate in a set
        /// with other pairs. A leaf without a key counts only if the set has no pair.
        is_served: bool,
        /// The key's algorithm, if the set has the key and the provider can load it.
        algorithm: Option<SignatureAlgorithm>,
    },
    /// Certificates to trust.
    Bundle {
        /// How many it holds.
        count: usize,
        /// The hashes of their subjects in DER, sorted, each once.
        names: Vec<Digest>,
    },
}

impl CertificateFacts {
    /// A leaf of `file`, without a key.
    pub(super) fn lone(
        file: &File,
        leaf: &Certificate,
        all: &[Certificate],
        is_served: bool,
    ) -> Self {
        let kind = CertificateKind::Leaf {
            covers: vec![file.shared_path()],
            chain: chain_of(leaf, all)[1..].iter().map(|cert| cert.link()).collect(),
            is_served,
            algorithm: None,
        };
        Self { path: file.shared_path(), info: leaf.info.clone(), kind }
    }

    /// `None` if there are no certificates.
    pub(super) fn bundle(file: &File, all: &[Certificate]) -> Option<Self> {
        let last = all.iter().max_by_key(|cert| cert.info.not_after)?;
        let hasher = all.iter().fold(Sha256::new(), |hasher, cert| hasher.chain_update(&cert.der));
        let info = CertificateInfo {
            fingerprint: hex::encode(hasher.finalize()),
            not_before: all.iter().map(|cert| cert.info.not_before).min()?,
            ..last.info.clone()
        };
        let mut names: Vec<_> = all.iter().map(|cert| cert.subject).collect();
        names.sort_unstable();
        names.dedup();
        let kind = CertificateKind::Bundle { count: all.len(), names };
        Some(Self { path: file.shared_path(), info, kind })
    }

    pub(super) fn is_served(&self) -> bool {
        matches!(self.kind, CertificateKind::Leaf { is_served: true, .. })
    }

    /// The certificate's own file and, for a leaf, the other files that it covers.
    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<Path>> {
        let covers = match &self.kind {
            CertificateKind::Leaf { covers, .. } => &covers[..],
            CertificateKind::Bundle { .. } => &[],
        };
        std::iter::once(&self.path).chain(covers.iter().filter(|path| **path != self.path))
    }
}
