//! PKCS#7, BER, and keys in the older kinds of encryption.

use std::fs;

use afresh_core::{Material, Pair, Problem, Role};
use afresh_testkit::writers::{replace_pair, write_pair};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeEncrypt, KeyIvInit};
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use p12_keystore::EncryptionAlgorithm::PbeWithHmacSha256AndAes256;
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use sha1::Sha1;

use crate::material::archive;
use crate::support::*;

#[test]
fn pkcs7_is_read_under_either_label_and_in_der_or_ber() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), CA.issue());
    fs::write(dir.path().join("key"), &pair.key).unwrap();
    let [short, long] = [der, ber].map(|wrap| signed_data(wrap, &[&pair.der, &CA.der], b""));
    for bytes in [pem("PKCS7", &short), pem("CERTIFICATE", &long), short.clone(), long.clone()] {
        fs::write(dir.path().join("chain"), bytes).unwrap();
        let version = valid(&listed(dir.path()));
        let chain = Vec::from_iter(version.pairs()[0].chain().iter().map(|der| &der[..]));
        assert_eq!(chain, [&pair.der, &CA.der]);
    }
    assert_every_cut_is_damage(&short, 15);
    assert_every_cut_is_damage(&long, 15);
    assert_says(parse(&pem("PKCS7", &short[..short.len() - 48])).unwrap_err(), "is damaged");
}

#[test]
fn a_copy_of_the_leaf_in_a_collection_neither_leads_its_pair_nor_has_to_follow_it() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), CA.issue());
    write_pair(dir.path(), &pair);
    fs::write(dir.path().join("a.p7b"), signed_data(der, &[&pair.der, &CA.der], b"")).unwrap();
    let observer = Observer::new(listed(dir.path()));
    assert!(observer.valid().pairs()[0].cert_path().ends_with("tls.crt"));
    let renewed = CA.issue();
    replace_pair(dir.path(), &renewed);
    observer.serves(&renewed);
}

#[test]
fn a_signed_message_stays_opaque() {
    let dir = tempfile::tempdir().unwrap();
    let message = signed_data(ber, &[&CA.der], &der(0x30, b"\x02\x01\x01"));
    let huge = pem("PKCS7", &[&message[..], &[1; 13 << 20]].concat());
    fs::write(dir.path().join("huge.p7b"), huge).unwrap();
    fs::write(dir.path().join("text.p7b"), pem("PKCS7", &message)).unwrap();
    fs::write(dir.path().join("padded"), [&message[..], &[0; 9]].concat()).unwrap();
    let version = valid(&listed(dir.path()));
    assert!(version.certificate_facts().is_empty() && version.warnings().is_empty());
    assert_says(parse(&message).unwrap_err(), "not a bundle of certificates");
}

#[test]
fn a_sound_bundle_with_a_certificate_that_cannot_be_read_is_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let odd = der(0x30, b"\x30\x00\x30\x00\x03\x01\x00");
    fs::write(dir.path().join("ca.p7b"), signed_data(der, &[&CA.der, &odd], b"")).unwrap();
    assert_says(&valid(&listed(dir.path())).warnings()[0], "cannot be read");
    fs::write(dir.path().join("ca.p7b"), signed_data(der, &[&CA.der, b"\x30\x00"], b"")).unwrap();
    assert_says(invalid(&listed(dir.path())), "damaged");
}

#[test]
fn an_archive_may_have_indefinite_lengths_and_split_strings_at_every_level() {
    let pair = CA.issue();
    for wrap in [der, ber] {
        let bytes = pfx(wrap, &[shrouded(wrap, &pair), certificate_bag(wrap, &pair.der)]);
        let both = parse(&bytes).unwrap();
        assert_eq!(Pair::new(&both, &both, None).unwrap().chain()[0][..], pair.der);
        assert_says(Material::parse("file", &bytes, None).unwrap_err(), "give its password");
        assert_every_cut_is_damage(&bytes, 8);
    }
    assert_every_cut_is_damage(&archive(&pair, "secret", PbeWithHmacSha256AndAes256), 8);
}

#[test]
fn damage_inside_an_archive_is_found_with_no_password() {
    let cut = &CA.der[..CA.der.len() - 1];
    let mut key = shrouded(der, &CA.issue());
    // The length of the last field no longer agrees with those around it.
    let at = key.windows(3).position(|bytes| bytes == [0x04, 0x81, 0x90]).unwrap();
    key[at + 2] -= 8;
    for bag in [certificate_bag(der, cut), key] {
        let problem = Material::parse("file", &pfx(der, &[bag]), None).unwrap_err();
        assert_says(problem, "damaged or cut-off");
    }
}

#[test]
fn an_archive_with_an_unknown_bag_counts_by_its_bytes_and_ber_differs_from_der() {
    let dir = tempfile::tempdir().unwrap();
    let (store, password) = (dir.path().join("a"), dir.path().join("b"));
    fs::write(&password, "secret").unwrap();
    let digests = |bytes: Vec<u8>| {
        fs::write(&store, bytes).unwrap();
        let version = valid(&spec([(&store, Role::Ca), (&password, Role::Password)]));
        version.files().map(|file| (file.digest(), file.bytes_digest())).next().unwrap()
    };
    let known = certificate_bag(der, &CA.der);
    let (digest, bytes) = digests(pfx(der, std::slice::from_ref(&known)));
    assert_ne!(digest, bytes);
    assert_ne!(digests(pfx(ber, std::slice::from_ref(&known))).0, digest);
    let (digest, bytes) = digests(pfx(der, &[known, typed(der, &[12, 10, 1, 99], b"\x05\x00")]));
    assert_eq!(digest, bytes);
}

#[test]
fn nesting_without_end_is_refused() {
    let levels = 1_000_000;
    let pieces = [b"\x24\x80".repeat(levels), b"\0\0".repeat(levels)].concat();
    let bytes = ber(0x30, &[b"\x02\x01\x03", &typed(ber, &[7, 1], &pieces)[..]].concat());
    assert_says(parse(&bytes).unwrap_err(), "damaged");
}

#[test]
fn a_key_with_a_proc_type_header_opens_in_any_layout() {
    let (pair, iv) = (CA.issue(), [0xab; 16]);
    let key = Md5::new_with_prefix("secret").chain_update(&iv[..8]).finalize();
    let data = encrypt::<aes::Aes128>(&key, &iv, &key_der(&pair));
    let block = |data: &[u8]| {
        let headers = format!("Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{}", "AB".repeat(16));
        let text = String::from_utf8(pem("EC PRIVATE KEY", data)).unwrap();
        text.replacen('\n', &format!("\n{headers}\n\n"), 1)
    };
    for line_end in ["\n", "\r\n", " ", ""] {
        let both = parse((block(&data).replace('\n', line_end) + &pair.cert).as_bytes()).unwrap();
        Pair::new(&both, &both, None).unwrap();
    }
    let says = |text: String| Material::parse("file", text.as_bytes(), None).unwrap_err();
    assert_says(says(block(&data)), "give its password");
    assert_says(says(block(&data).replace("AES", "ARIA")), "unsupported");
    for broken in [block(&data[1..]), block(&[]), block(&data).replacen("ABAB", "XYAB", 1)] {
        assert_says(says(broken), "is damaged");
    }
}

#[test]
fn a_key_in_pbes1_opens_and_its_damage_needs_no_password() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), CA.issue());
    let key = pbes1(der, &pair, 2);
    let cert = parse(&pair.der).unwrap();
    for bytes in [&key, &pem("ENCRYPTED PRIVATE KEY", &key)] {
        Pair::new(&cert, &parse(bytes).unwrap(), None).unwrap();
    }
    assert_every_cut_is_damage(&key, 16);
    fs::write(dir.path().join("file"), pem("ENCRYPTED PRIVATE KEY", &key[..96])).unwrap();
    assert_says(invalid(&listed(dir.path())), "is damaged");
    assert_says(parse(&pbes1(der, &pair, 0x7f_ffff)).unwrap_err(), "too much work");
}

fn parse(bytes: &[u8]) -> Result<Material, Problem> {
    Material::parse("file", bytes, Some(&"secret".into()))
}

/// Puts a tag and a length around some contents.
type Wrap = fn(u8, &[u8]) -> Vec<u8>;

pub fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], contents].concat()
}

/// With an indefinite length, and a string in pieces of which the first is in pieces again.
fn ber(tag: u8, contents: &[u8]) -> Vec<u8> {
    if tag & 0x20 != 0 {
        return [&[tag, 0x80], contents, &[0, 0]].concat();
    }
    let (head, tail) = contents.split_at(contents.len() / 2);
    ber(tag | 0x20, &[ber(0x24, &der(0x04, head)), der(0x04, tail)].concat())
}

/// An identifier under the arc of PKCS.
fn oid(rest: &[u8]) -> Vec<u8> {
    der(0x06, &[b"\x2a\x86\x48\x86\xf7\x0d\x01", rest].concat())
}

fn typed(wrap: Wrap, id: &[u8], value: &[u8]) -> Vec<u8> {
    wrap(0x30, &[oid(id), wrap(0xa0, value)].concat())
}

fn pem(label: &str, bytes: &[u8]) -> Vec<u8> {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(bytes)).into()
}

fn signed_data(wrap: Wrap, certificates: &[&[u8]], signers: &[u8]) -> Vec<u8> {
    let start = [der(0x02, &[1]), wrap(0x31, b""), wrap(0x30, &oid(&[7, 1]))].concat();
    let fields = [start, wrap(0xa0, &certificates.concat()), wrap(0x31, signers)];
    typed(wrap, &[7, 2], &wrap(0x30, &fields.concat()))
}

fn pfx(wrap: Wrap, bags: &[Vec<u8>]) -> Vec<u8> {
    let safes = wrap(0x30, &typed(wrap, &[7, 1], &wrap(0x04, &wrap(0x30, &bags.concat()))));
    let key = derive_key_utf8::<Sha1>("secret", SALT, Pkcs12KeyType::Mac, 1, 20).unwrap();
    let mac = Hmac::<Sha1>::new_from_slice(&key).unwrap().chain_update(&safes).finalize();
    let info = [wrap(0x30, &der(0x06, b"\x2b\x0e\x03\x02\x1a")), wrap(0x04, &mac.into_bytes())];
    let mac = wrap(0x30, &[wrap(0x30, &info.concat()), wrap(0x04, SALT)].concat());
    wrap(0x30, &[der(0x02, &[3]), typed(wrap, &[7, 1], &wrap(0x04, &safes)), mac].concat())
}

fn certificate_bag(wrap: Wrap, certificate: &[u8]) -> Vec<u8> {
    typed(wrap, &[12, 10, 1, 3], &typed(wrap, &[9, 22, 1], &wrap(0x04, certificate)))
}

fn shrouded(wrap: Wrap, pair: &afresh_testkit::pki::Pair) -> Vec<u8> {
    typed(wrap, &[12, 10, 1, 2], &pbes1(wrap, pair, 2))
}

/// With MD5 and DES. It takes two iterations, whatever it `claims`.
fn pbes1(wrap: Wrap, pair: &afresh_testkit::pki::Pair, claims: u32) -> Vec<u8> {
    let hash = Md5::digest(Md5::new_with_prefix("secret").chain_update(SALT).finalize());
    let data = encrypt::<des::Des>(&hash[..8], &hash[8..], &key_der(pair));
    let count = der(0x02, &claims.to_be_bytes()[claims.leading_zeros() as usize / 8..]);
    let algorithm = [oid(&[5, 3]), wrap(0x30, &[wrap(0x04, SALT), count].concat())].concat();
    wrap(0x30, &[wrap(0x30, &algorithm), wrap(0x04, &data)].concat())
}

fn encrypt<C>(key: &[u8], iv: &[u8], text: &[u8]) -> Vec<u8>
where
    C: cbc::cipher::BlockCipherEncrypt + KeyInit,
{
    let mut buffer = [text, &[0; 16]].concat();
    let encryptor = cbc::Encryptor::<C>::new_from_slices(key, iv).unwrap();
    encryptor.encrypt_padded::<Pkcs7>(&mut buffer, text.len()).unwrap().to_vec()
}

pub fn key_der(pair: &afresh_testkit::pki::Pair) -> Vec<u8> {
    rcgen::KeyPair::from_pem(&pair.key).unwrap().serialize_der()
}

const SALT: &[u8] = b"saltsalt";
