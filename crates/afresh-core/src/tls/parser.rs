//! Finds the format of a file, and gathers its material.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use memchr::memmem;
use secrecy::SecretString;

use super::ber::Value;
use super::certificate::Certificate;
use super::error::{ParseError, UNREADABLE_CERTIFICATE};
use super::format::Format;
use super::key::Key;
use super::keystore::Keystore;
use super::material::Material;
use super::passwords::Passwords;
use super::pkcs7::{self, Bundle};
use super::{asn1, encrypted, jks, layout, pem, pkcs12, proc_type, recognise, revocation};
use crate::digest::Digest;
use crate::text::without_bom;

/// What came of reading one file.
pub(crate) struct Parsed {
    pub material: Result<Material, ParseError>,
    /// For a keystore that was opened and understood in full: what a program would see in it.
    pub digest: Option<Digest>,
}

impl Parsed {
    /// Reads a file that has to be material.
    pub fn read(name: &Path, bytes: &[u8], passwords: &[SecretString]) -> Self {
        Parser::new(name, passwords).parse(bytes, true)
    }

    /// Reads a file that may be material.
    pub fn guess(name: &Path, bytes: &[u8], passwords: &[SecretString]) -> Self {
        Parser::new(name, passwords).parse(bytes, recognise::has_tls_extension(name))
    }
}

struct Parser<'a> {
    material: Material,
    digest: Option<Digest>,
    passwords: Passwords<'a>,
    decryptions: usize,
}

impl<'a> Parser<'a> {
    fn new(name: &Path, passwords: &'a [SecretString]) -> Self {
        let material = Material {
            name: name.to_owned(),
            format: Format { container: "PEM", key: None },
            certificates: Vec::new(),
            keys: Vec::new(),
            crls: Vec::new(),
            openssl_refusal: None,
        };
        Self { material, digest: None, passwords: Passwords::new(passwords), decryptions: 0 }
    }

    fn parse(mut self, bytes: &[u8], allow_any_text: bool) -> Parsed {
        let result = self.file(bytes, allow_any_text);
        // Most files hold one certificate, and the first push makes room for four.
        self.material.certificates.shrink_to_fit();
        Parsed { material: result.map(|()| self.material), digest: self.digest }
    }

    fn file(&mut self, bytes: &[u8], allow_any_text: bool) -> Result<(), ParseError> {
        let text = without_bom(bytes).map_err(|cause| ParseError::NotTls(cause.into()))?;
        if text.trim_ascii().is_empty() {
            return Err(ParseError::NotTls(
                "is empty; it has to hold a certificate, key or revocation list".into(),
            ));
        }
        // Editors and templates add a line end even to a binary file.
        let binary = match Value::split(bytes) {
            Some((value, rest)) if rest.trim_ascii().is_empty() => value.raw,
            _ => bytes,
        };
        if let Some(kind) = jks::kind(bytes) {
            let keystore = jks::open(bytes, &mut self.passwords)?;
            self.keystore(keystore, kind)?;
        } else if pkcs12::is_archive(bytes) {
            self.archive(bytes, "PKCS#12")?;
        } else if pkcs7::is_signed_data(bytes) {
            if !self.bundle(bytes, "DER PKCS#7")? {
                return Err(ParseError::Damaged("is a damaged or cut-off PKCS#7 file".into()));
            }
            if self.is_empty() {
                return Err(NO_BUNDLE);
            }
        } else if encrypted::is_key(bytes) {
            if !self.key(Value::split(bytes).map_or(bytes, |(key, _)| key.raw))? {
                return Err(ParseError::Damaged("is a damaged or cut-off encrypted key".into()));
            }
            self.material.format.container = "DER";
        } else if asn1::sequence(binary).is_some() && self.der(binary)? {
            self.material.format.container = "DER";
        } else if memmem::find(text, b"-----").is_some() {
            self.pem(text, allow_any_text)?;
            if text.len() < bytes.len() {
                self.material.format.container = "PEM with a byte-order mark";
            }
        } else {
            match pem::decode(text) {
                Some(der) if pkcs12::is_archive(&der) => self.archive(&der, "base64 PKCS#12")?,
                Some(inner)
                    if inner.starts_with(pem::BEGIN) || asn1::sequence(&inner).is_some() =>
                {
                    return Err(ParseError::NotTls(
                        "is base64 with no PEM markers; decode it".into(),
                    ));
                }
                _ => return Err(UNKNOWN),
            }
        }
        Ok(())
    }

    fn pem(&mut self, text: &[u8], allow_any_text: bool) -> Result<(), ParseError> {
        let document = pem::split(text)?;
        if !allow_any_text && !document.text.iter().all(|text| recognise::is_commentary(text)) {
            return Err(ParseError::NotTls(
                "has other text around its PEM blocks; remove it".into(),
            ));
        }
        self.material.openssl_refusal = layout::openssl_refusal(&document);
        // Keep going after a block that cannot be opened: damage in a later block takes priority.
        let mut first_error = Ok(());
        for (index, block) in document.blocks.iter().enumerate() {
            match self.block(block) {
                Ok(true) => {}
                Ok(false) => {
                    let cause = format!("PEM block {} ({}) is damaged", index + 1, block.label);
                    return Err(ParseError::Damaged(cause.into()));
                }
                Err(error) => first_error = first_error.and(Err(error)),
            }
        }
        first_error?;
        if !self.is_empty() {
            return Ok(());
        }
        let label = document.blocks.first().ok_or(UNKNOWN)?.label;
        let cause = format!("holds a PEM block of type {label}, but no TLS certificate or key");
        Err(ParseError::NotTls(cause.into()))
    }

    /// Reports whether the block is sound.
    fn block(&mut self, block: &pem::Block<'_>) -> Result<bool, ParseError> {
        let der = || pem::decode(block.body);
        Ok(match block.label {
            "CERTIFICATE" | "X509 CERTIFICATE" => match der() {
                // Windows gives PKCS#7 this label.
                Some(der) if pkcs7::is_signed_data(&der) => {
                    self.bundle(&der, "PEM PKCS#7 labelled CERTIFICATE")?
                }
                der => der.is_some_and(|der| self.certificate(&der)),
            },
            label if pkcs7::LABELS.contains(&label) => match der() {
                Some(der) if pkcs7::is_signed_data(&der) => self.bundle(&der, "PEM PKCS#7")?,
                der => der.is_some_and(|der| Value::split(&der).is_some()),
            },
            // OpenSSL's trust settings follow the certificate.
            "TRUSTED CERTIFICATE" => der().is_some_and(|der| {
                let settings = asn1::split(&der).map_or(0, |(_, rest)| rest.len());
                self.certificate(&der[..der.len() - settings])
            }),
            "X509 CRL" => der().is_some_and(|der| self.crl(&der)),
            "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY" | "ENCRYPTED PRIVATE KEY" => {
                if proc_type::has_header(block.body) {
                    let key = proc_type::open(block.body, &mut self.passwords)?;
                    return Ok(self.add_key(key, "key with a Proc-Type header"));
                }
                der().map_or(Ok(false), |der| self.key(&der))?
            }
            "DH PARAMETERS" | "EC PARAMETERS" | "PUBLIC KEY" | "RSA PUBLIC KEY" => {
                der().is_some_and(|der| matches!(asn1::split(&der), Some((_, []))))
            }
            _ => true,
        })
    }

    fn der(&mut self, der: &[u8]) -> Result<bool, ParseError> {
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

    /// Reports whether the key is sound.
    fn key(&mut self, der: &[u8]) -> Result<bool, ParseError> {
        if !encrypted::is_key(der) {
            let key = Key::from_der(der);
            let encoding = key.as_ref().map(Key::encoding).unwrap_or_default();
            return Ok(self.add_key(key, encoding));
        }
        let Some(key) = encrypted::read(der) else { return Ok(false) };
        // Each decryption can take a second.
        self.decryptions += 1;
        if self.decryptions > 8 {
            return Err(ParseError::Unopenable("has more than 8 encrypted keys; split it"));
        }
        let key = encrypted::open(&key, &mut self.passwords)?;
        Ok(self.add_key(key, "encrypted PKCS#8 key"))
    }

    /// Adds `key`, and returns false if it is `None`.
    fn add_key(&mut self, key: Option<Key>, encoding: &'static str) -> bool {
        let Some(key) = key else { return false };
        self.material.format.key.get_or_insert(encoding);
        self.material.keys.push(Arc::new(key));
        true
    }

    /// Reports whether the PKCS#7 is sound. Other programs ignore what follows it, and so do we.
    fn bundle(&mut self, ber: &[u8], container: &'static str) -> Result<bool, ParseError> {
        let Some(bundle) = Value::split(ber).and_then(|(info, _)| Bundle::read(info)) else {
            return Ok(false);
        };
        let mut result = Ok(true);
        let certificates = bundle.certificates.iter().map(|item| (item, true));
        for (item, is_certificate) in certificates.chain(bundle.crls.iter().map(|it| (it, false))) {
            let add = if is_certificate { Self::certificate } else { Self::crl };
            if !add(self, item.raw) && !item.to_der().is_some_and(|der| add(self, &der)) {
                if !item.is_signed() {
                    return Ok(false);
                }
                result = Err(UNREADABLE_CERTIFICATE);
            }
            self.material.format.container = container;
        }
        result
    }

    fn archive(&mut self, ber: &[u8], container: &'static str) -> Result<(), ParseError> {
        let keystore = pkcs12::open(ber, &mut self.passwords)?;
        self.keystore(keystore, container)
    }

    fn keystore(&mut self, keystore: Keystore, container: &'static str) -> Result<(), ParseError> {
        let Keystore { certificates, keys, digest } = keystore;
        self.digest = digest.map(|it| Digest::of(&[container.as_bytes(), &it.0].concat()));
        self.material.format.container = container;
        self.material.certificates = certificates;
        self.material.keys = keys.into_iter().map(Arc::new).collect();
        if self.is_empty() {
            let cause = format!("is a {container} keystore with no certificate or key");
            return Err(ParseError::NotTls(cause.into()));
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        let Material { certificates, keys, crls, .. } = &self.material;
        certificates.is_empty() && keys.is_empty() && crls.is_empty()
    }
}

const UNKNOWN: ParseError = ParseError::NotTls(Cow::Borrowed(
    "is not a certificate or key in PEM, DER, PKCS#7, PKCS#12 or JKS form; \
     check that it is the right file",
));
const NO_BUNDLE: ParseError = ParseError::NotTls(Cow::Borrowed(
    "is a signed or empty PKCS#7 message, not a bundle of certificates; \
     check that it is the right file",
));
