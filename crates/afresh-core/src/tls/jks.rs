//! Java's own keystores, JKS and JCEKS.
//!
//! Both formats are a list of entries, followed by a hash of the entries and the store's password.
//! Certificates are not encrypted. Each key is encrypted, possibly with a different password.

use sha1::{Digest as _, Sha1};
use zeroize::Zeroizing;

use super::ber::Value;
use super::certificate::Certificate;
use super::error::{ParseError, UNREADABLE_CERTIFICATE};
use super::java_stream::{self, Stream};
use super::keystore::{Builder, Keystore};
use super::passwords::{Passwords, utf16};
use super::scheme::{Encrypted, JCEKS};

/// "JKS" or "JCEKS". Checks only the first bytes, so that a truncated keystore is still recognised.
pub(super) fn kind(bytes: &[u8]) -> Option<&'static str> {
    let (magic, rest) = bytes.split_first_chunk()?;
    let version = &rest[..rest.len().min(4)];
    let is_known = [[0, 0, 0, 1], [0, 0, 0, 2]].iter().any(|known| known.starts_with(version));
    match u32::from_be_bytes(*magic) {
        0xfeed_feed if is_known => Some("JKS"),
        0xcece_cece if is_known => Some("JCEKS"),
        _ => None,
    }
}

pub(super) fn open(bytes: &[u8], passwords: &mut Passwords<'_>) -> Result<Keystore, ParseError> {
    let mut store = Builder::new(passwords);
    let damaged = || ParseError::Damaged("is a damaged or cut-off Java keystore".into());
    read(bytes, &mut store).ok_or_else(damaged)?;
    store.finish()
}

/// `None` if it is damaged.
fn read(bytes: &[u8], store: &mut Builder<'_, '_>) -> Option<()> {
    let mut stream = Stream(bytes);
    let (_magic, version, count) = (stream.int()?, stream.int()?, stream.int()?);
    if count > MAX_ENTRIES {
        return None;
    }
    let entries = (0..count).map(|_| Entry::read(&mut stream, version));
    let mut entries = entries.collect::<Option<Vec<_>>>()?;
    let hashed = &bytes[..bytes.len() - stream.0.len()];
    let hash = stream.take(20)?;

    let fits = |password: &str| {
        let hasher = Sha1::new_with_prefix(utf16(password)).chain_update(HASH_PREFIX);
        hasher.chain_update(hashed).finalize()[..] == *hash
    };
    let is_trust_store = entries.iter().all(|entry| matches!(entry.content, Content::Trusted));
    let password = match store.passwords.find(1, |password| fits(password).then_some(())) {
        Ok(((), password)) => Ok(password),
        Err(_) if is_trust_store && fits(USUAL_PASSWORD) => Ok(USUAL_PASSWORD),
        Err(error) => Err(error),
    };
    match password {
        Ok(password) => store.note("password", password.as_bytes()),
        // Java ignores trailing bytes. Together with a failed hash, though, they suggest a wrong
        // entry count, so report damage.
        Err(_) if !stream.0.trim_ascii().is_empty() => return None,
        // Java too reads a trust store unchecked if it has no password.
        Err(_) if is_trust_store && !store.passwords.are_given => store.drop_digest(),
        Err(error) => store.fail(error),
    }
    store.note("version", &bytes[..8]);
    // Java finds entries by alias, so their order says nothing. Leaves come first, as in a chain.
    entries.sort_by_key(|entry| (!matches!(entry.content, Content::Key(_)), entry.alias));
    entries.iter().try_for_each(|entry| entry.add_to(store))
}

struct Entry<'a> {
    alias: &'a [u8],
    content: Content,
    /// The type of each, and its bytes.
    certificates: Vec<(&'a [u8], &'a [u8])>,
}

enum Content {
    Key(Encrypted),
    Trusted,
    /// `None` if it is encrypted in a way that we do not know.
    Secret(Option<Encrypted>),
}

impl<'a> Entry<'a> {
    fn read(stream: &mut Stream<'a>, version: usize) -> Option<Self> {
        let (tag, alias, _date) = (stream.int()?, stream.text()?, stream.take(8)?);
        let (content, count) = match tag {
            1 => {
                let key = Encrypted::from_key_info(Value::whole(stream.bytes()?)?)?;
                (Content::Key(key), stream.int()?)
            }
            2 => (Content::Trusted, 1),
            3 => (Content::Secret(secret(stream)?), 0),
            _ => return None,
        };
        let certificates = (0..count).map(|_| {
            let kind = if version == 1 { X509 } else { stream.text()? };
            Some((kind, stream.bytes()?))
        });
        Some(Self { alias, content, certificates: certificates.collect::<Option<_>>()? })
    }

    fn add_to(&self, store: &mut Builder<'_, '_>) -> Option<()> {
        store.note("alias", self.alias);
        match &self.content {
            Content::Key(key) => {
                if let Some(key) = store.open(key) {
                    store.add_key(&key)?;
                }
            }
            Content::Trusted => {}
            Content::Secret(Some(secret)) => store.add_secret(secret, java_stream::is_object),
            Content::Secret(None) => store.drop_digest(),
        }
        for &(kind, der) in &self.certificates {
            store.note("type", kind);
            match Certificate::from_der(der) {
                Some(certificate) => store.add_certificate(certificate),
                None if kind != X509 || Value::whole(der)?.is_signed() => {
                    store.fail(UNREADABLE_CERTIFICATE);
                }
                None => return None,
            }
        }
        Some(())
    }
}

fn secret(stream: &mut Stream<'_>) -> Option<Option<Encrypted>> {
    let object = stream.sealed_object()?;
    if object.algorithm != b"PBEWithMD5AndTripleDES" {
        return Some(None);
    }
    let data = Zeroizing::new(object.data.to_vec());
    Encrypted::with_parameters(JCEKS, Value::whole(object.parameters), data).map(Some)
}

const MAX_ENTRIES: usize = 100_000;
const X509: &[u8] = b"X.509";
/// The format puts these words between the password and the entries.
const HASH_PREFIX: &[u8] = b"Mighty Aphrodite";
/// The password of Java's `cacerts`, and of most other trust stores.
const USUAL_PASSWORD: &str = "changeit";
