//! Everything that one file holds.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use rustls_pki_types::{CertificateDer, CertificateRevocationListDer};
use secrecy::SecretString;

use super::certificate::Certificate;
use super::format::Format;
use super::key::Key;
use super::parser::Parsed;
use crate::problem::Problem;

/// Certificates, keys and revocation lists parsed from bytes in memory.
pub struct Material {
    pub(super) name: PathBuf,
    pub(crate) format: Format,
    pub(crate) certificates: Vec<Certificate>,
    pub(crate) keys: Vec<Arc<Key>>,
    pub(crate) crls: Vec<CertificateRevocationListDer<'static>>,
    pub(super) openssl_refusal: Option<&'static str>,
}

impl Material {
    /// Parses any supported format. `name` stands for the path in messages.
    pub fn parse(
        name: impl Into<PathBuf>,
        bytes: &[u8],
        password: Option<&SecretString>,
    ) -> Result<Self, Problem> {
        let name = name.into();
        let passwords = password.map(std::slice::from_ref).unwrap_or_default();
        Parsed::read(&name, bytes, passwords).material.map_err(|error| Problem::new(name, error))
    }

    /// The certificates, in the order found.
    pub fn certificates(&self) -> Vec<CertificateDer<'static>> {
        self.certificates.iter().map(|certificate| certificate.der.clone()).collect()
    }

    /// Names a PEM layout that we read and OpenSSL would not, in a phrase that can follow "has".
    pub(crate) fn openssl_refusal(&self) -> Option<&'static str> {
        self.openssl_refusal
    }

    /// The certificates that a key could be meant for: the first, and each that issued no other.
    pub(super) fn leaves(&self) -> impl Iterator<Item = &Certificate> {
        let issued = self.certificates.iter().filter(|cert| cert.issuer != cert.subject);
        let issuers: HashSet<_> = issued.map(|cert| cert.issuer).collect();
        let is_leaf =
            move |cert: &Certificate| !cert.is_authority || !issuers.contains(&cert.subject);
        let all = self.certificates.iter().enumerate();
        all.filter(move |(index, cert)| *index == 0 || is_leaf(cert)).map(|(_, cert)| cert)
    }

    /// The leaf, if the file is a single chain rather than a bundle of trusted certificates.
    pub(crate) fn lone_leaf(&self) -> Option<&Certificate> {
        let is_issued =
            |cert: &&Certificate| cert.issuer != cert.subject || self.certificates.len() == 1;
        let mut leaves =
            self.certificates.iter().filter(|cert| !cert.is_authority).filter(is_issued);
        leaves.next().filter(|_| leaves.next().is_none())
    }

    /// Whether this is a keystore or PKCS#7 file without keys. A leaf in such a file is usually a
    /// copy.
    pub(crate) fn is_collection(&self) -> bool {
        let kinds = ["PKCS#7", "PKCS#12", "JKS", "JCEKS"];
        self.keys.is_empty() && kinds.iter().any(|kind| self.format.container.contains(kind))
    }

    /// Builds the problem for certificates that match no key in `keys`.
    pub(crate) fn mismatch(&self, keys: &Self) -> Problem {
        let place = match keys.name == self.name {
            true => "the same file".to_owned(),
            false => keys.name.display().to_string(),
        };
        let cause = format_args!(
            "the certificate does not match the key in {place}; replace whichever is outdated"
        );
        Problem::new(&self.name, cause)
    }
}

impl fmt::Debug for Material {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Material")
            .field("name", &self.name)
            .field("certificates", &self.certificates.len())
            .field("keys", &self.keys.len())
            .field("crls", &self.crls.len())
            .finish()
    }
}
