//! Opens PEM keys that are encrypted in OpenSSL's traditional way, with a `Proc-Type` header.

use zeroize::Zeroizing;

use memchr::memmem;

use super::cipher::Cipher;
use super::error::ParseError;
use super::key::Key;
use super::passwords::Passwords;
use super::scheme::UNSUPPORTED;
use super::{derive, pem};

pub(super) fn has_header(body: &[u8]) -> bool {
    memmem::find(body, PROC_TYPE).is_some()
}

/// Takes the body of a PEM block. `None` if it is damaged.
pub(super) fn open(body: &[u8], passwords: &mut Passwords<'_>) -> Result<Option<Key>, ParseError> {
    let Some(Block { cipher, iv, data }) = Block::read(body) else { return Ok(None) };
    let cipher = cipher.ok_or(UNSUPPORTED)?;
    let (key, _) = passwords.find(1, |password| {
        // The start of the IV is also the salt.
        let secret = derive::openssl(password.as_bytes(), &iv[..8]);
        Key::from_der(&cipher.decrypt(&secret[..cipher.key_length()], &iv, &data)?)
    })?;
    Ok(Some(key))
}

struct Block {
    /// `None` for one that we do not have.
    cipher: Option<Cipher>,
    iv: Vec<u8>,
    data: Zeroizing<Vec<u8>>,
}

impl Block {
    fn read(body: &[u8]) -> Option<Self> {
        let mut rest = body.trim_ascii_start();
        for word in [PROC_TYPE, b"4,", b"ENCRYPTED", b"DEK-Info:"] {
            rest = rest.strip_prefix(word)?.trim_ascii_start();
        }
        let (name, rest) = rest.split_at(memmem::find(rest, b",")?);
        let (cipher, rest) = (cipher(name), rest[1..].trim_ascii_start());
        // The line ends may be lost, so the cipher says where the IV ends.
        let digits = match cipher {
            Some(cipher) => 2 * cipher.block_length(),
            None => rest.iter().position(u8::is_ascii_whitespace)?,
        };
        let (iv, text) = rest.split_at_checked(digits)?;
        let iv = hex::decode(iv).ok()?;
        let (data, block) = (pem::decode(text)?, cipher.map_or(1, Cipher::block_length));
        (!data.is_empty() && data.len().is_multiple_of(block)).then_some(Self { cipher, iv, data })
    }
}

fn cipher(name: &[u8]) -> Option<Cipher> {
    Some(match &name.to_ascii_uppercase()[..] {
        b"AES-128-CBC" => Cipher::Aes128,
        b"AES-192-CBC" => Cipher::Aes192,
        b"AES-256-CBC" => Cipher::Aes256,
        b"DES-CBC" => Cipher::Des,
        b"DES-EDE-CBC" => Cipher::TwoKeyDes,
        b"DES-EDE3-CBC" => Cipher::TripleDes,
        _ => return None,
    })
}

const PROC_TYPE: &[u8] = b"Proc-Type:";
