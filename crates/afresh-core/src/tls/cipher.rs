//! The ciphers of the older kinds of encrypted files.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, StreamCipher};
use zeroize::Zeroizing;

/// A block cipher in CBC mode, or RC4. The numbers are key lengths in bytes.
#[derive(Clone, Copy)]
pub(super) enum Cipher {
    Aes128,
    Aes192,
    Aes256,
    Des,
    TwoKeyDes,
    TripleDes,
    Rc2(usize),
    Rc4(usize),
}

impl Cipher {
    pub fn key_length(self) -> usize {
        match self {
            Self::Des => 8,
            Self::Aes128 | Self::TwoKeyDes => 16,
            Self::Aes192 | Self::TripleDes => 24,
            Self::Aes256 => 32,
            Self::Rc2(length) | Self::Rc4(length) => length,
        }
    }

    pub fn block_length(self) -> usize {
        match self {
            Self::Aes128 | Self::Aes192 | Self::Aes256 => 16,
            Self::Des | Self::TwoKeyDes | Self::TripleDes | Self::Rc2(_) => 8,
            Self::Rc4(_) => 1,
        }
    }

    /// `None` if the padding is wrong. A wrong key can still give a result.
    pub fn decrypt(self, key: &[u8], iv: &[u8], data: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let mut text = Zeroizing::new(data.to_vec());
        let length = match self {
            Self::Aes128 => cbc::<aes::Aes128Dec>(key, iv, &mut text)?,
            Self::Aes192 => cbc::<aes::Aes192Dec>(key, iv, &mut text)?,
            Self::Aes256 => cbc::<aes::Aes256Dec>(key, iv, &mut text)?,
            Self::Des => cbc::<des::Des>(key, iv, &mut text)?,
            Self::TwoKeyDes => cbc::<des::TdesEde2>(key, iv, &mut text)?,
            Self::TripleDes => cbc::<des::TdesEde3>(key, iv, &mut text)?,
            Self::Rc2(_) => cbc::<rc2::Rc2>(key, iv, &mut text)?,
            Self::Rc4(_) => {
                rc4::Rc4::new_from_slice(key).ok()?.apply_keystream(&mut text);
                text.len()
            }
        };
        text.truncate(length);
        Some(text)
    }
}

/// Gives the length without the padding.
fn cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], text: &mut [u8]) -> Option<usize> {
    let decryptor = cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?;
    decryptor.decrypt_padded::<Pkcs7>(text).ok().map(<[u8]>::len)
}
