//! PKCS#12 archives (RFC 7292), in DER or BER.

use std::collections::HashMap;

use super::asn1::{INTEGER, SEQUENCE};
use super::ber::{SET, Value};
use super::certificate::Certificate;
use super::error::ParseError;
use super::keystore::{Builder, Keystore};
use super::passwords::Passwords;
use super::pkcs12_mac::Mac;
use super::scheme::{Encrypted, PKCS, is_sequence};

/// Checks only the first bytes, so that a truncated archive is still recognised.
pub(super) fn is_archive(bytes: &[u8]) -> bool {
    let [SEQUENCE, length @ 0x80..=0x84, rest @ ..] = bytes else { return false };
    let contents = rest.get(usize::from(length - 0x80)..).unwrap_or_default();
    contents.starts_with(&[INTEGER, 1, 3, SEQUENCE])
}

pub(super) fn open(bytes: &[u8], passwords: &mut Passwords<'_>) -> Result<Keystore, ParseError> {
    let mut reader = Reader { store: Builder::new(passwords), key_ids: HashMap::new() };
    let damaged = || ParseError::Damaged("is a damaged or cut-off PKCS#12 archive".into());
    reader.archive(bytes).ok_or_else(damaged)?;
    reader.store.finish()
}

/// Its methods give `None` for damage.
struct Reader<'a, 'p> {
    store: Builder<'a, 'p>,
    /// Each `localKeyId`, numbered in the order found.
    key_ids: HashMap<Vec<u8>, usize>,
}

impl Reader<'_, '_> {
    fn archive(&mut self, bytes: &[u8]) -> Option<()> {
        // Editors and templates add a line end even to a binary file.
        let (archive, end) = Value::split(bytes).filter(|(_, end)| end.trim_ascii().is_empty())?;
        self.store.note("end", end);
        let (content, mac) = match self.outermost(archive.raw)?[..] {
            [_version, content] => (content, None),
            [_version, content, mac] => (content, Some(Mac::read(mac)?)),
            _ => return None,
        };
        let safes = match content.typed()? {
            (DATA, safes) => safes.octets()?,
            (id, _) => return self.unsupported_content(id),
        };
        if let Some(mac) = mac {
            match mac.verify(&safes, self.store.passwords) {
                Ok(password) => {
                    self.store.note("mac", &mac.scheme());
                    self.store.note("password", password.as_bytes());
                }
                Err(error) => self.store.fail(error),
            }
        }
        self.outermost(&safes)?.into_iter().try_for_each(|safe| self.safe(safe))
    }

    fn safe(&mut self, safe: Value<'_>) -> Option<()> {
        let bags = match safe.typed()? {
            (DATA, bags) => bags.octets()?,
            (ENCRYPTED_DATA, encrypted) => {
                let [_version, info, ..] = encrypted.fields()?[..] else { return None };
                let (algorithm, data) = match info.fields()?[..] {
                    [_type, _algorithm] => return Some(()),
                    [_type, algorithm, data] => (algorithm, data.string(IMPLICIT_0)?),
                    _ => return None,
                };
                match self.store.open(&Encrypted::new(algorithm, data)?) {
                    Some(bags) => bags,
                    None => return Some(()),
                }
            }
            (id, _) => return self.unsupported_content(id),
        };
        self.outermost(&bags)?.into_iter().try_for_each(|bag| self.bag(bag, 0))
    }

    fn bag(&mut self, bag: Value<'_>, depth: usize) -> Option<()> {
        let (id, value, attributes) = match bag.fields()?[..] {
            [id, value] => (id.oid()?, value.unwrapped()?, Vec::new()),
            [id, value, attributes] => (id.oid()?, value.unwrapped()?, attributes.items(SET)?),
            _ => return None,
        };
        self.store.note("bag", id);
        self.attributes(&attributes)?;
        match id.strip_prefix(PKCS).unwrap_or_default() {
            KEY_BAG => self.store.add_key(value.raw)?,
            SHROUDED_KEY_BAG => {
                if let Some(key) = self.store.open(&Encrypted::from_key_info(value)?) {
                    self.store.add_key(&key)?;
                }
            }
            CERTIFICATE_BAG => self.certificate(value)?,
            SECRET_BAG => {
                // Java encrypts a secret as it does a key. Other writers are free to do anything.
                let (id, secret) = value.typed()?;
                self.store.note("type", id);
                let info = secret.octets();
                match info.and_then(|info| Encrypted::from_key_info(Value::whole(&info)?)) {
                    Some(secret) => self.store.add_secret(&secret, is_sequence),
                    None => self.store.drop_digest(),
                }
            }
            BAG_OF_BAGS if depth < MAX_DEPTH => {
                value.fields()?.into_iter().try_for_each(|bag| self.bag(bag, depth + 1))?;
                self.store.note("end of bags", &[]);
            }
            _ => self.store.drop_digest(),
        }
        Some(())
    }

    fn certificate(&mut self, bag: Value<'_>) -> Option<()> {
        let (X509, certificate) = bag.typed()? else {
            self.store.fail(UNSUPPORTED);
            return Some(());
        };
        let der = certificate.octets()?;
        match self.store.is_unopenable() {
            true => _ = Value::whole(&der)?,
            false => self.store.add_certificate(Certificate::from_der(&der)?),
        }
        Some(())
    }

    fn attributes(&mut self, attributes: &[Value<'_>]) -> Option<()> {
        let mut facts = Vec::new();
        for attribute in attributes {
            let [id, values] = attribute.fields()?[..] else { return None };
            let (id, mut values) = (id.oid()?, values.to_der()?.to_vec());
            // The ID only links a key to its certificate, and Java derives it from the time. Hash
            // its ordinal instead, so that a rebuild keeps the digest.
            if id == LOCAL_KEY_ID {
                let next = self.key_ids.len();
                values = (*self.key_ids.entry(values).or_insert(next) as u64).to_be_bytes().into();
            }
            facts.push((id, values));
        }
        facts.sort_unstable();
        for (id, values) in facts {
            self.store.note("attribute", id);
            self.store.note("values", &values);
        }
        Some(())
    }

    /// Parses `bytes` as one SEQUENCE. The digest records whether it is DER, since a program may
    /// accept DER and refuse BER.
    fn outermost<'b>(&mut self, bytes: &'b [u8]) -> Option<Vec<Value<'b>>> {
        let value = Value::whole(bytes)?;
        match value.to_der() {
            Some(der) => self.store.note("is DER", &[u8::from(*der == bytes)]),
            None => self.store.drop_digest(),
        }
        value.fields()
    }

    /// PKCS#7 has more types, which are signed or encrypted with a public key.
    fn unsupported_content(&mut self, id: &[u8]) -> Option<()> {
        id.starts_with(PKCS).then(|| self.store.fail(UNSUPPORTED))
    }
}

pub(super) const UNSUPPORTED: ParseError = ParseError::Unopenable(
    "is a PKCS#12 archive of an unsupported kind; export it again with `openssl pkcs12`",
);

const DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
const ENCRYPTED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x06";
const LOCAL_KEY_ID: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x15";
const X509: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01";

// These follow the arc of PKCS.
const KEY_BAG: &[u8] = &[12, 10, 1, 1];
const SHROUDED_KEY_BAG: &[u8] = &[12, 10, 1, 2];
const CERTIFICATE_BAG: &[u8] = &[12, 10, 1, 3];
const SECRET_BAG: &[u8] = &[12, 10, 1, 5];
const BAG_OF_BAGS: &[u8] = &[12, 10, 1, 6];

const IMPLICIT_0: u8 = 0x80;
const MAX_DEPTH: usize = 4;
