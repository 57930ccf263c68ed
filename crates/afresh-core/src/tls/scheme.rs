//! Data that is encrypted with a password, by a scheme that an algorithm identifier names.

use md5::Md5;
use pkcs8::der::Decode;
use pkcs8::pkcs5::pbes2::{self, EncryptionScheme, Kdf};
use pkcs12::kdf::Pkcs12KeyType;
use sha1::Sha1;
use zeroize::Zeroizing;

use super::ber::Value;
use super::cipher::Cipher;
use super::derive;
use super::error::ParseError;
use super::passwords::{self, Passwords, TOO_COSTLY, affordable};

type Bytes = Zeroizing<Vec<u8>>;

pub(super) struct Encrypted {
    /// The error is always `ParseError::Unopenable`.
    scheme: Result<Scheme, ParseError>,
    data: Bytes,
}

pub(super) struct Decrypted<'a> {
    pub bytes: Bytes,
    pub password: &'a str,
    /// The algorithms and their costs, with no salt or IV.
    pub scheme: Vec<u8>,
}

impl Encrypted {
    /// Reads an `EncryptedPrivateKeyInfo`. `None` if it is damaged.
    pub fn from_key_info(info: Value<'_>) -> Option<Self> {
        let [algorithm, data] = info.fields()?[..] else { return None };
        Self::new(algorithm, data.octets()?)
    }

    /// `None` if it is damaged.
    pub fn new(algorithm: Value<'_>, data: Bytes) -> Option<Self> {
        let fields = algorithm.fields()?;
        Self::with_parameters(fields.first()?.oid()?, fields.get(1).copied(), data)
    }

    /// `None` if it is damaged.
    pub fn with_parameters(id: &[u8], parameters: Option<Value<'_>>, data: Bytes) -> Option<Self> {
        let scheme = match (id, legacy(id)) {
            (PBES2, _) => {
                let [kdf, cipher] = parameters?.fields()?[..] else { return None };
                kdf.fields()?.first()?.oid().and(cipher.fields()?.first()?.oid())?;
                let parsed = pbes2::Parameters::from_der(&parameters?.to_der()?);
                parsed.map(Scheme::Pbes2).map_err(|_| UNSUPPORTED)
            }
            (JKS, _) => (data.len() > 40).then_some(Ok(Scheme::Jks))?,
            (_, Some((derivation, cipher))) => {
                let [salt, iterations] = parameters?.fields()?[..] else { return None };
                let (id, salt, iterations) = (id.to_vec(), salt.octets()?, iterations.count()?);
                Ok(Scheme::Legacy(Legacy { id, derivation, cipher, salt, iterations }))
            }
            _ => Err(UNSUPPORTED),
        };
        let block = scheme.as_ref().map_or(1, Scheme::block_length);
        (!data.is_empty() && data.len().is_multiple_of(block)).then_some(Self { scheme, data })
    }

    /// A wrong password can give noise, so `is_plausible` has to judge each result.
    pub fn open<'a>(
        &self,
        passwords: &mut Passwords<'a>,
        max_scrypt_bytes: u64,
        is_plausible: fn(&[u8]) -> bool,
    ) -> Result<Decrypted<'a>, ParseError> {
        let scheme = self.scheme.as_ref().map_err(ParseError::clone)?;
        let iterations = scheme.iterations(max_scrypt_bytes)?;
        let attempt = |password: &str| scheme.decrypt(password, &self.data, is_plausible);
        let (bytes, password) = passwords.find(iterations, attempt)?;
        let scheme = [&iterations.to_be_bytes(), &scheme.algorithms()[..]].concat();
        Ok(Decrypted { bytes, password, scheme })
    }
}

/// Whether decrypted bytes are one SEQUENCE, as a key and a list of bags are.
pub(super) fn is_sequence(bytes: &[u8]) -> bool {
    Value::whole(bytes).and_then(Value::fields).is_some()
}

enum Scheme {
    Pbes2(pbes2::Parameters),
    Legacy(Legacy),
    Jks,
}

impl Scheme {
    fn block_length(&self) -> usize {
        use EncryptionScheme::{Aes128Cbc, Aes192Cbc, Aes256Cbc, DesCbc, DesEde3Cbc};
        match self {
            Self::Pbes2(parameters) => match parameters.encryption {
                Aes128Cbc { .. } | Aes192Cbc { .. } | Aes256Cbc { .. } => 16,
                DesCbc { .. } | DesEde3Cbc { .. } => 8,
                _ => 1,
            },
            Self::Legacy(legacy) => legacy.cipher.block_length(),
            Self::Jks => 1,
        }
    }

    /// The cost of one attempt. For scrypt, 128 bytes of memory count as one iteration.
    fn iterations(&self, max_scrypt_bytes: u64) -> Result<u64, ParseError> {
        match self {
            Self::Pbes2(parameters) => match &parameters.kdf {
                Kdf::Pbkdf2(kdf) => affordable(kdf.iteration_count).map(u64::from),
                Kdf::Scrypt(kdf) if kdf.cost_parameter.is_power_of_two() => {
                    let factors = [kdf.block_size.into(), kdf.parallelization.into()];
                    let work = factors.into_iter().try_fold(kdf.cost_parameter, u64::checked_mul);
                    work.filter(|it| (1..=max_scrypt_bytes / 128).contains(it)).ok_or(TOO_COSTLY)
                }
                _ => Err(UNSUPPORTED),
            },
            Self::Legacy(legacy) => affordable(legacy.iterations).map(u64::from),
            Self::Jks => Ok(1),
        }
    }

    fn algorithms(&self) -> Vec<u8> {
        match self {
            Self::Pbes2(pbes2::Parameters { kdf, encryption }) => {
                let hash = kdf.pbkdf2().map_or(kdf.oid(), |kdf| kdf.prf.oid());
                [PBES2, hash.as_bytes(), encryption.oid().as_bytes()].concat()
            }
            Self::Legacy(legacy) => legacy.id.clone(),
            Self::Jks => JKS.to_vec(),
        }
    }

    fn decrypt(
        &self,
        password: &str,
        data: &[u8],
        is_plausible: fn(&[u8]) -> bool,
    ) -> Option<Bytes> {
        let plain = match self {
            Self::Pbes2(parameters) => {
                let mut text = Zeroizing::new(data.to_vec());
                let length = parameters.decrypt_in_place(password, &mut text).ok()?.len();
                text.truncate(length);
                Some(text)
            }
            Self::Legacy(legacy @ Legacy { derivation: Derivation::Pkcs12, .. }) => {
                let results = passwords::pkcs12_forms(password);
                results.filter_map(|form| legacy.decrypt(&form, data)).find(|it| is_plausible(it))
            }
            Self::Legacy(legacy) => legacy.decrypt(password.as_bytes(), data),
            Self::Jks => derive::unmask_jks(&passwords::utf16(password), data),
        };
        plain.filter(|plain| is_plausible(plain))
    }
}

/// A scheme whose identifier names both the derivation and the cipher.
struct Legacy {
    id: Vec<u8>,
    derivation: Derivation,
    cipher: Cipher,
    salt: Bytes,
    iterations: u32,
}

enum Derivation {
    Md5,
    Sha1,
    Pkcs12,
    Jceks,
}

impl Legacy {
    fn decrypt(&self, password: &[u8], data: &[u8]) -> Option<Bytes> {
        let Self { cipher, salt, iterations, .. } = self;
        let both = match self.derivation {
            Derivation::Md5 => derive::pbkdf1::<Md5>(password, salt, *iterations),
            Derivation::Sha1 => derive::pbkdf1::<Sha1>(password, salt, *iterations),
            Derivation::Jceks => derive::jceks(password, salt, *iterations),
            Derivation::Pkcs12 => {
                let part =
                    |purpose, length| derive::pkcs12(password, salt, *iterations, purpose, length);
                let key = part(Pkcs12KeyType::EncryptionKey, cipher.key_length())?;
                return cipher.decrypt(&key, &part(Pkcs12KeyType::Iv, 8)?, data);
            }
        };
        let (key, rest) = both.split_at_checked(cipher.key_length())?;
        cipher.decrypt(key, rest.get(..8)?, data)
    }
}

fn legacy(id: &[u8]) -> Option<(Derivation, Cipher)> {
    if id == JCEKS {
        return Some((Derivation::Jceks, Cipher::TripleDes));
    }
    Some(match id.strip_prefix(PKCS)? {
        [5, 3] => (Derivation::Md5, Cipher::Des),
        [5, 6] => (Derivation::Md5, Cipher::Rc2(8)),
        [5, 10] => (Derivation::Sha1, Cipher::Des),
        [5, 11] => (Derivation::Sha1, Cipher::Rc2(8)),
        [12, 1, 1] => (Derivation::Pkcs12, Cipher::Rc4(16)),
        [12, 1, 2] => (Derivation::Pkcs12, Cipher::Rc4(5)),
        [12, 1, 3] => (Derivation::Pkcs12, Cipher::TripleDes),
        [12, 1, 4] => (Derivation::Pkcs12, Cipher::TwoKeyDes),
        [12, 1, 5] => (Derivation::Pkcs12, Cipher::Rc2(16)),
        [12, 1, 6] => (Derivation::Pkcs12, Cipher::Rc2(5)),
        _ => return None,
    })
}

pub(super) const UNSUPPORTED: ParseError = ParseError::Unopenable(
    "is encrypted in an unsupported way; convert it to AES-256-CBC with `openssl`",
);

/// 1.2.840.113549.1, the arc of all PKCS standards.
pub(super) const PKCS: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01";
const PBES2: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0d";
/// 1.3.6.1.4.1.42.2.17.1.1
const JKS: &[u8] = b"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01";
/// 1.3.6.1.4.1.42.2.19.1
pub(super) const JCEKS: &[u8] = b"\x2b\x06\x01\x04\x01\x2a\x02\x13\x01";
