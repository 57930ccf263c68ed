//! Tells TLS material from other files, when the user has not said which is which.

use std::path::Path;

use memchr::memmem;

use super::{asn1, encrypted, jks, pem, pkcs7};
use crate::text::without_bom;

/// Whether a file that starts with `head` is worth parsing. Parsing a file that `is_huge` would
/// fail the set, so its name or first bytes are not enough evidence.
pub(crate) fn looks_like_material(path: &Path, head: &[u8], is_huge: bool) -> bool {
    if is_backup(path) {
        return false;
    }
    let text = without_bom(head).unwrap_or_default();
    // A JSON key file has PEM in a string.
    if text.trim_ascii_start().starts_with(b"{") {
        return false;
    }
    let starts_line = |before: &[u8]| {
        before.rsplit(pem::is_line_end).next().is_none_or(|rest| rest.trim_ascii().is_empty())
    };
    let is_document = |before: &[u8]| is_commentary(before) && starts_line(before);
    match memmem::find(text, pem::BEGIN) {
        // Signed messages and licences have a BEGIN line, and need not have an END.
        Some(_) if !has_tls_block(text, is_huge) => false,
        Some(at) if has_tls_extension(path) || is_document(&text[..at]) => true,
        _ if is_huge => false,
        // "MI" is how a long SEQUENCE starts in base64.
        _ => {
            has_tls_extension(path)
                || matches!(head, [asn1::SEQUENCE, 0x80..=0x84, ..] | [b'M', b'I', ..])
                || matches!(head, [asn1::SEQUENCE, _, asn1::INTEGER, 1, ..])
                || jks::kind(head).is_some()
                || encrypted::is_key(head)
                || pkcs7::is_signed_data(head)
        }
    }
}

/// Whether `text` has a PEM block of a TLS type. A truncated label counts as one.
fn has_tls_block(mut text: &[u8], is_huge: bool) -> bool {
    const ENDINGS: [&str; 5] = ["CERTIFICATE", "PRIVATE KEY", "PUBLIC KEY", "CRL", "PARAMETERS"];
    let is_tls = |label: &[u8]| {
        // PKCS#7 of that size is a message, and no bundle.
        ENDINGS.iter().any(|end| label.ends_with(end.as_bytes()))
            || (!is_huge && pkcs7::LABELS.iter().any(|known| label == known.as_bytes()))
    };
    while let Some(at) = memmem::find(text, pem::BEGIN) {
        text = &text[at + pem::BEGIN.len()..];
        let label = memmem::find(text, b"-----").map(|end| &text[..end]);
        if label.is_none_or(is_tls) {
            return true;
        }
    }
    false
}

pub(super) fn has_tls_extension(path: &Path) -> bool {
    const EXTENSIONS: [&str; 15] = [
        "pem",
        "crt",
        "cer",
        "cert",
        "key",
        "crl",
        "der",
        "p12",
        "pfx",
        "p7b",
        "p7c",
        "jks",
        "jceks",
        "keystore",
        "truststore",
    ];
    path.extension().is_some_and(|own| EXTENSIONS.iter().any(|ext| own.eq_ignore_ascii_case(ext)))
}

/// Whether `text` is only the comments that tools write around PEM blocks. Other text means a
/// config file with an embedded certificate, where valid blocks do not show that the file is
/// complete.
pub(super) fn is_commentary(text: &[u8]) -> bool {
    const STARTS: [&str; 9] = [
        "#",
        " ",
        "\t",
        "Bag Attributes",
        "Key Attributes",
        "Certificate:",
        "Private-Key:",
        "subject=",
        "issuer=",
    ];
    text.split(pem::is_line_end).all(|line| {
        line.is_empty() || STARTS.iter().any(|start| line.starts_with(start.as_bytes()))
    })
}

/// Whether this is a backup such as `tls.crt.bak` or `tls.key.20260101`. Backups need not match a
/// current key or certificate.
fn is_backup(path: &Path) -> bool {
    let Some(extension) = path.extension().and_then(|extension| extension.to_str()) else {
        return false;
    };
    let is_dated = extension.starts_with(|c: char| c.is_ascii_digit())
        && path.file_stem().is_some_and(|stem| has_tls_extension(stem.as_ref()));
    is_dated
        || ["bak", "backup", "old", "orig", "save", "prev", "dpkg-", "rpm"]
            .iter()
            .any(|mark| extension.starts_with(mark))
}
