//! Certificates and keys as Go reads them.
//!
//! Go is both more and less strict than afresh's own parser: it skips a damaged block, but takes
//! only unencrypted PEM, with the leaf first.

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::PAD;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate};

pub fn check_authorities(bytes: &[u8]) -> Result<(), String> {
    let usable = certificates(bytes).iter().any(|der| X509Certificate::from_der(der).is_ok());
    if usable { Ok(()) } else { Err(missing("certificate")) }
}

pub fn check_pair(cert: &[u8], key: &[u8]) -> Result<(), String> {
    let chain = certificates(cert);
    let leaf = chain.first().and_then(|der| X509Certificate::from_der(der).ok());
    let (_, leaf) = leaf.ok_or_else(|| missing("certificate"))?;
    let key = private_key(key).ok_or_else(|| missing("unencrypted private key"))?;
    // Go supports key sizes and curves that this provider lacks. Accept those keys unchecked.
    let Ok(signer) = any_supported_type(&key) else {
        return Ok(());
    };
    let Some(public) = signer.public_key() else { return Ok(()) };
    let Ok((_, public)) = SubjectPublicKeyInfo::from_der(&public) else { return Ok(()) };
    if public.subject_public_key.data != leaf.public_key().subject_public_key.data {
        bail!(
            "the key does not match the first certificate; replace both together, with the leaf first"
        );
    }
    Ok(())
}

pub fn check_signing_pair(cert: &[u8], key: &[u8]) -> Result<(), String> {
    if certificates(cert).len() > 1 {
        bail!(
            "a signer takes exactly one certificate; give it a file of its own beside the bundle"
        );
    }
    check_pair(cert, key)
}

pub fn check_private_key(bytes: &[u8]) -> Result<(), String> {
    let usable = blocks(bytes).any(|block| block.private_key().is_some());
    if usable { Ok(()) } else { Err(missing("unencrypted private key")) }
}

/// Any block will do that has a public key in it, whatever its label says.
pub fn check_public_keys(bytes: &[u8]) -> Result<(), String> {
    if blocks(bytes).next().is_some() { Ok(()) } else { Err(missing("key")) }
}

pub fn certificates(bytes: &[u8]) -> Vec<CertificateDer<'static>> {
    blocks(bytes).filter(|it| it.label == "CERTIFICATE").map(|it| it.der.into()).collect()
}

/// The first private key, which is the only one that Go tries.
pub fn private_key(bytes: &[u8]) -> Option<PrivateKeyDer<'static>> {
    blocks(bytes).find(|block| block.label.ends_with("PRIVATE KEY"))?.private_key()
}

pub fn decode_base64(text: &str, ignored: &[char]) -> Option<Vec<u8>> {
    const GO: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    GO.decode(text.replace(ignored, "")).ok()
}

fn missing(what: &str) -> String {
    format!(
        "there is no whole {what} in PEM; save it as PEM, with no byte-order mark and each marker on its own line"
    )
}

struct Block {
    label: String,
    der: Vec<u8>,
}

impl Block {
    fn private_key(self) -> Option<PrivateKeyDer<'static>> {
        PrivateKeyDer::try_from(self.der).ok().filter(|_| self.label.ends_with("PRIVATE KEY"))
    }
}

fn blocks(bytes: &[u8]) -> impl Iterator<Item = Block> {
    let text = String::from_utf8_lossy(bytes);
    let mut found = Vec::new();
    let mut open: Option<(&str, String)> = None;
    for line in text.lines().map(|line| line.trim_end_matches([' ', '\t', '\r'])) {
        let marker = |start: &str| line.strip_prefix(start)?.strip_suffix("-----");
        if let Some(label) = marker("-----BEGIN ") {
            open = Some((label, String::new()));
        } else if let Some(end) = marker("-----END ") {
            let whole = open.take().filter(|(label, _)| *label == end);
            let der = whole.and_then(|(_, body)| decode_base64(&body, &[' ', '\t', '\r']));
            found.extend(der.map(|der| Block { label: end.to_owned(), der }));
        } else if let Some((_, body)) = &mut open
            && !(body.is_empty() && line.contains(':'))
        {
            body.push_str(line);
        }
    }
    found.into_iter()
}
