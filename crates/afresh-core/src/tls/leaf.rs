//! A server's certificate, to be compared with others that may be its renewals.

use std::collections::HashSet;

use super::certificate::{Certificate, CertificateInfo};
use super::material::Material;
use super::names::Name;

/// One certificate that a server presents, or could.
pub struct Leaf {
    certificate: Certificate,
    names: HashSet<Name>,
}

impl Leaf {
    /// Reads one certificate.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let certificate = Certificate::from_der(der)?;
        Some(Self { names: certificate.names().collect(), certificate })
    }

    /// Its public facts.
    pub fn info(&self) -> &CertificateInfo {
        &self.certificate.info
    }

    /// False for a signing CA and for a client's certificate.
    pub fn can_serve(&self) -> bool {
        self.certificate.can_serve
    }

    /// Whether it has each name and address of `other`, or its subject if that has none.
    pub fn has_names_of(&self, other: &Self) -> bool {
        match other.names.is_empty() {
            false => self.names.is_superset(&other.names),
            true => self.certificate.subject == other.certificate.subject,
        }
    }

    /// Compares issuers by name. The same CA with a new key matches, and so does another
    /// intermediate of the same public CA.
    pub fn has_issuer_of(&self, other: &Self) -> bool {
        self.certificate.issuer == other.certificate.issuer
            || self.certificate.shares_public_authority(&other.certificate)
    }

    /// Whether both keys are RSA, or both ECDSA, and so on.
    pub fn has_key_type_of(&self, other: &Self) -> bool {
        self.certificate.public.algorithm_only() == other.certificate.public.algorithm_only()
    }
}

impl PartialEq for Leaf {
    fn eq(&self, other: &Self) -> bool {
        self.certificate.digest == other.certificate.digest
    }
}

impl Material {
    /// What a server would present from this file: the leaves whose keys it holds, or else the first.
    pub fn server_leaves(&self) -> Vec<Leaf> {
        let all = self.leaves().filter_map(|leaf| Leaf::from_der(&leaf.der));
        let (paired, others): (Vec<_>, Vec<_>) = all.partition(|leaf| self.has_key_of(leaf));
        if paired.is_empty() { others.into_iter().take(1).collect() } else { paired }
    }

    /// Whether it holds any private key.
    pub fn has_key(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Whether the file has the leaf's key. A key with no embedded public key matches by algorithm
    /// alone.
    pub fn has_key_of(&self, leaf: &Leaf) -> bool {
        let wanted = leaf.certificate.public;
        self.public_halves(None).any(|key| key == wanted || key == wanted.algorithm_only())
    }
}
