//! A server's certificate, to be compared with others that may be its renewals.

use std::collections::HashSet;

use super::certificate::{Certificate, CertificateInfo};
use super::material::Material;

/// One certificate that a server presents, or could.
#[derive(Debug)]
pub struct Leaf(Certificate);

impl Leaf {
    /// Reads one certificate.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        Certificate::from_der(der).map(Self)
    }

    /// Its public facts.
    pub fn info(&self) -> &CertificateInfo {
        &self.0.info
    }

    /// False for a signing CA and for a client's certificate.
    pub fn can_serve(&self) -> bool {
        self.0.can_serve
    }

    /// Whether it has each name and address of `other`, or its subject if that has none.
    pub fn has_names_of(&self, other: &Self) -> bool {
        let own: HashSet<_> = self.0.names().collect();
        match other.0.names().next() {
            Some(_) => other.0.names().all(|name| own.contains(&name)),
            None => self.0.subject == other.0.subject,
        }
    }

    /// Goes by name, so a CA with a new key counts, and so does another intermediate of a public CA.
    pub fn has_issuer_of(&self, other: &Self) -> bool {
        self.0.issuer == other.0.issuer || self.0.shares_public_authority(&other.0)
    }

    /// Whether both keys are RSA, or both ECDSA, and so on.
    pub fn has_key_type_of(&self, other: &Self) -> bool {
        self.0.public.blurred() == other.0.public.blurred()
    }
}

impl PartialEq for Leaf {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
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

    /// A key that does not carry its public half counts if it is of the right type.
    pub fn has_key_of(&self, leaf: &Leaf) -> bool {
        let wanted = leaf.0.public;
        self.public_halves(None).any(|key| key == wanted || key == wanted.blurred())
    }
}
