//! What the readers of PKCS#12, JKS and JCEKS gather.

use sha2::{Digest as _, Sha256};
use zeroize::Zeroizing;

use super::certificate::Certificate;
use super::error::ParseError;
use super::key::Key;
use super::passwords::Passwords;
use super::scheme::{Encrypted, is_sequence};
use crate::digest::Digest;

pub(super) struct Keystore {
    pub certificates: Vec<Certificate>,
    pub keys: Vec<Key>,
    /// A hash of the decoded entries, without salts or dates. `None` if a part was not understood.
    pub digest: Option<Digest>,
}

/// Collects a keystore's entries. Parsing continues after a part that cannot be opened, so that
/// later damage is still found.
pub(super) struct Builder<'a, 'p> {
    pub passwords: &'a mut Passwords<'p>,
    certificates: Vec<Certificate>,
    keys: Vec<Key>,
    summary: Option<Sha256>,
    first_error: Option<ParseError>,
}

impl<'a, 'p> Builder<'a, 'p> {
    pub fn new(passwords: &'a mut Passwords<'p>) -> Self {
        let summary = Some(Sha256::new());
        Self { passwords, certificates: Vec::new(), keys: Vec::new(), summary, first_error: None }
    }

    /// Adds a fact to the digest.
    pub fn note(&mut self, kind: &str, fact: &[u8]) {
        let Some(summary) = &mut self.summary else { return };
        for part in [kind.as_bytes(), fact] {
            summary.update((part.len() as u64).to_be_bytes());
            summary.update(part);
        }
    }

    /// Gives up the digest, since a change could hide in a part that is not understood.
    pub fn drop_digest(&mut self) {
        self.summary = None;
    }

    pub fn fail(&mut self, error: ParseError) {
        self.first_error.get_or_insert(error);
    }

    pub fn is_unopenable(&self) -> bool {
        self.first_error.is_some()
    }

    /// Decrypts a key or a list of bags. `None` if this part or an earlier one could not be opened.
    pub fn open(&mut self, part: &Encrypted) -> Option<Zeroizing<Vec<u8>>> {
        self.decrypt(part, is_sequence).map_err(|error| self.fail(error)).ok()
    }

    /// Adds a secret entry to the digest. Secrets are not TLS material, so failing to decrypt one
    /// is not an error.
    pub fn add_secret(&mut self, secret: &Encrypted, is_plausible: fn(&[u8]) -> bool) {
        match self.decrypt(secret, is_plausible) {
            Ok(bytes) => self.note("secret", &bytes),
            Err(_) => self.drop_digest(),
        }
    }

    /// `None` if it is damaged.
    pub fn add_key(&mut self, ber: &[u8]) -> Option<()> {
        self.note("key", ber);
        self.keys.push(Key::from_ber(ber)?);
        if self.keys.len() > MAX_KEYS {
            self.fail(ParseError::Unopenable("has more than 10,000 keys; split it"));
        }
        Some(())
    }

    pub fn add_certificate(&mut self, certificate: Certificate) {
        self.note("certificate", &certificate.der);
        self.certificates.push(certificate);
    }

    pub fn finish(self) -> Result<Keystore, ParseError> {
        let Self { certificates, keys, summary, first_error, .. } = self;
        let digest = summary.map(|summary| Digest(summary.finalize().into()));
        first_error.map_or(Ok(Keystore { certificates, keys, digest }), Err)
    }

    fn decrypt(
        &mut self,
        part: &Encrypted,
        is_plausible: fn(&[u8]) -> bool,
    ) -> Result<Zeroizing<Vec<u8>>, ParseError> {
        if let Some(error) = &self.first_error {
            return Err(error.clone());
        }
        let plain = part.open(self.passwords, MAX_SCRYPT_BYTES, is_plausible)?;
        self.note("scheme", &plain.scheme);
        self.note("password", plain.password.as_bytes());
        Ok(plain.bytes)
    }
}

const MAX_KEYS: usize = 10_000;
const MAX_SCRYPT_BYTES: u64 = 1 << 30;
