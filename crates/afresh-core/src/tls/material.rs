//! Everything that one file holds.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls_pki_types::{CertificateDer, CertificateRevocationListDer};
use secrecy::SecretString;

use super::certificate::Certificate;
use super::flaw::Flaw;
use super::format::Format;
use super::key::Key;
use super::{asn1, encrypted, layout, pem, recognise, revocation};
use crate::problem::Problem;
use crate::text::without_bom;

/// Certificates, keys and revocation lists parsed from bytes in memory.
pub struct Material {
    pub(super) name: PathBuf,
    pub(crate) format: Format,
    pub(crate) certificates: Vec<Certificate>,
    pub(crate) keys: Vec<Arc<Key>>,
    pub(crate) crls: Vec<CertificateRevocationListDer<'static>>,
    openssl_refusal: Option<&'static str>,
}

impl Material {
    /// Parses any supported format. `name` stands for the path in messages.
    pub fn parse(
        name: impl Into<PathBuf>,
        bytes: &[u8],
        password: Option<&SecretString>,
    ) -> Result<Self, Problem> {
        let name = name.into();
        Self::read(&name, bytes, password).map_err(|flaw| Problem::new(name, flaw))
    }

    /// The certificates, in the order found.
    pub fn certificates(&self) -> Vec<CertificateDer<'static>> {
        self.certificates.iter().map(|certificate| certificate.der.clone()).collect()
    }

    /// Reads a file that has to be material.
    pub(crate) fn read(
        name: &Path,
        bytes: &[u8],
        password: Option<&SecretString>,
    ) -> Result<Self, Flaw> {
        Parser::new(name, password).parse(bytes, true)
    }

    /// Reads a file that may be material.
    pub(crate) fn guess(
        name: &Path,
        bytes: &[u8],
        password: Option<&SecretString>,
    ) -> Result<Self, Flaw> {
        Parser::new(name, password).parse(bytes, recognise::has_telling_name(name))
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

    /// The end of the chain, if this is one chain and not a bundle of trusted certificates.
    pub(crate) fn lone_leaf(&self) -> Option<&Certificate> {
        let is_issued =
            |cert: &&Certificate| cert.issuer != cert.subject || self.certificates.len() == 1;
        let mut leaves =
            self.certificates.iter().filter(|cert| !cert.is_authority).filter(is_issued);
        leaves.next().filter(|_| leaves.next().is_none())
    }

    /// The problem that no key of `keys` fits these certificates.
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

struct Parser<'a> {
    material: Material,
    password: Option<&'a SecretString>,
    decryptions: usize,
}

impl<'a> Parser<'a> {
    fn new(name: &Path, password: Option<&'a SecretString>) -> Self {
        let material = Material {
            name: name.to_owned(),
            format: Format { container: "PEM", key: None },
            certificates: Vec::new(),
            keys: Vec::new(),
            crls: Vec::new(),
            openssl_refusal: None,
        };
        Self { material, password, decryptions: 0 }
    }

    fn parse(mut self, bytes: &[u8], allow_any_text: bool) -> Result<Material, Flaw> {
        let text = without_bom(bytes).map_err(|cause| Flaw::Foreign(cause.into()))?;
        if text.trim_ascii().is_empty() {
            return Err(Flaw::Foreign("is empty; it has to hold a certificate or key".into()));
        }
        // Editors and templates add a line end even to a binary file.
        let binary = match asn1::split(bytes) {
            Some((_, rest)) if rest.trim_ascii().is_empty() => &bytes[..bytes.len() - rest.len()],
            _ => bytes,
        };
        if encrypted::is_archive(binary) {
            self.archive(binary, "PKCS#12")?;
        } else if asn1::sequence(binary).is_some() && self.der(binary)? {
            self.material.format.container = "DER";
        } else if pem::find(text, b"-----").is_some() {
            self.pem(text, allow_any_text)?;
            if text.len() < bytes.len() {
                self.material.format.container = "PEM with a byte-order mark";
            }
        } else {
            match pem::decode(text) {
                Some(der) if encrypted::is_archive(&der) => self.archive(&der, "base64 PKCS#12")?,
                Some(inner)
                    if inner.starts_with(pem::BEGIN) || asn1::sequence(&inner).is_some() =>
                {
                    return Err(Flaw::Foreign("is base64 with no PEM markers; decode it".into()));
                }
                _ => return Err(UNKNOWN),
            }
        }
        Ok(self.material)
    }

    fn pem(&mut self, text: &[u8], allow_any_text: bool) -> Result<(), Flaw> {
        let document = pem::split(text)?;
        if !allow_any_text && !document.text.iter().all(|text| recognise::is_commentary(text)) {
            return Err(Flaw::Foreign("has other text around its PEM blocks; remove it".into()));
        }
        self.material.openssl_refusal = layout::openssl_refusal(&document);
        // A block that cannot be opened does not excuse damage in a later one.
        let mut sealed = Ok(());
        for (index, block) in document.blocks.iter().enumerate() {
            match self.block(block) {
                Ok(true) => {}
                Ok(false) => {
                    let cause = format!("PEM block {} ({}) is damaged", index + 1, block.label);
                    return Err(Flaw::Damaged(cause.into()));
                }
                Err(flaw) => sealed = sealed.and(Err(flaw)),
            }
        }
        sealed?;
        let Material { certificates, keys, crls, .. } = &self.material;
        if certificates.len() + keys.len() + crls.len() > 0 {
            return Ok(());
        }
        let label = document.blocks.first().ok_or(UNKNOWN)?.label;
        let cause = format!("holds a PEM block of type {label}, but no TLS certificate or key");
        Err(Flaw::Foreign(cause.into()))
    }

    /// Reports whether the block is sound.
    fn block(&mut self, block: &pem::Block<'_>) -> Result<bool, Flaw> {
        let der = || pem::decode(block.body);
        Ok(match block.label {
            "CERTIFICATE" | "X509 CERTIFICATE" => der().is_some_and(|der| self.certificate(&der)),
            // OpenSSL's trust settings follow the certificate.
            "TRUSTED CERTIFICATE" => der().is_some_and(|der| {
                let settings = asn1::split(&der).map_or(0, |(_, rest)| rest.len());
                self.certificate(&der[..der.len() - settings])
            }),
            "X509 CRL" => der().is_some_and(|der| self.crl(&der)),
            "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY" | "ENCRYPTED PRIVATE KEY" => {
                if pem::find(block.body, b"Proc-Type:").is_some() {
                    return Err(encrypted::UNSUPPORTED_KEY);
                }
                der().map_or(Ok(false), |der| self.key(&der))?
            }
            "DH PARAMETERS" | "EC PARAMETERS" | "PUBLIC KEY" | "RSA PUBLIC KEY" => {
                der().is_some_and(|der| matches!(asn1::split(&der), Some((_, []))))
            }
            _ => true,
        })
    }

    fn der(&mut self, der: &[u8]) -> Result<bool, Flaw> {
        Ok(self.certificate(der) || self.crl(der) || self.key(der)?)
    }

    fn certificate(&mut self, der: &[u8]) -> bool {
        Certificate::from_der(der).map(|found| self.material.certificates.push(found)).is_some()
    }

    fn crl(&mut self, der: &[u8]) -> bool {
        let is_sound = revocation::is_sound(der);
        self.material.crls.extend(is_sound.then(|| der.to_vec().into()));
        is_sound
    }

    fn key(&mut self, der: &[u8]) -> Result<bool, Flaw> {
        let (key, encoding) = if encrypted::is_key(der) {
            // Each can cost a second.
            self.decryptions += 1;
            if self.decryptions > 8 {
                return Err(Flaw::Sealed("has more than 8 encrypted keys; split it"));
            }
            (encrypted::open_key(der, self.password)?, "encrypted PKCS#8 key")
        } else {
            let Some(key) = Key::from_der(der) else { return Ok(false) };
            let encoding = key.encoding();
            (key, encoding)
        };
        self.material.format.key.get_or_insert(encoding);
        self.material.keys.push(Arc::new(key));
        Ok(true)
    }

    fn archive(&mut self, der: &[u8], container: &'static str) -> Result<(), Flaw> {
        let (certificates, keys) = encrypted::open_archive(der, self.password)?;
        if certificates.is_empty() && keys.is_empty() {
            return Err(Flaw::Foreign("is a PKCS#12 archive with no certificate or key".into()));
        }
        self.material.format.container = container;
        self.material.certificates = certificates;
        self.material.keys = keys.into_iter().map(Arc::new).collect();
        Ok(())
    }
}

const UNKNOWN: Flaw = Flaw::Foreign(std::borrow::Cow::Borrowed(
    "is not a certificate or key in PEM, DER or PKCS#12 form; check that it is the right file",
));
