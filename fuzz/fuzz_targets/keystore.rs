//! A keystore gives material or one line that says why not, and a cut PKCS#12 archive is refused.

#![no_main]

use afresh_core::Material;
use sha1::{Digest, Sha1};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    let is_java = matches!(bytes[..], [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..]);
    // No mutation would get past the hash at the end, and so none would reach the keys.
    if is_java && let Some((entries, hash)) = bytes.split_last_chunk_mut::<20>() {
        let start = Sha1::new_with_prefix(b"\0s\0e\0c\0r\0e\0tMighty Aphrodite");
        *hash = start.chain_update(entries).finalize().into();
    }
    let is_archive = matches!(bytes[..], [0x30, 0x82, _, _, 2, 1, 3, 0x30, ..]);
    for password in [None, Some(&"secret".into())] {
        match Material::parse("file", &bytes, password) {
            Ok(_) if is_archive => {
                let length = 4 + usize::from(u16::from_be_bytes([bytes[2], bytes[3]]));
                assert!(Material::parse("file", &bytes[..length - 1], password).is_err());
            }
            Ok(_) => {}
            Err(problem) => assert!(!problem.to_string().contains(char::is_control)),
        }
    }
});
