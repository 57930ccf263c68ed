//! File names that show which files are meant as a pair.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The name without its extensions, and without a last word that says which part of a pair it is.
///
/// It is `x` for `x.crt`, `x.pem.key` and `x-key.pem`, and empty for `cert.pem` and `privkey.pem`.
pub(super) fn stem(path: &Path) -> &[u8] {
    let mut stem = path.file_stem().unwrap_or_default().as_bytes();
    while let Some(rest) = PARTS.iter().find_map(|part| without_word(stem, part)) {
        stem = rest;
    }
    stem
}

/// Whether the name says that the file holds the issuers of a pair, as `chain.pem` does.
pub(super) fn is_of_issuers(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().as_bytes();
    ["chain", "issuer"].iter().any(|word| without_word(stem, word).is_some())
}

fn without_word<'a>(stem: &'a [u8], word: &str) -> Option<&'a [u8]> {
    let (rest, last) = stem.split_at(stem.len().checked_sub(word.len())?);
    match rest {
        _ if !last.eq_ignore_ascii_case(word.as_bytes()) => None,
        [] => Some(rest),
        [rest @ .., b'.' | b'-' | b'_'] => Some(rest),
        _ => None,
    }
}

const PARTS: [&str; 12] = [
    "cer",
    "cert",
    "certificate",
    "chain",
    "crt",
    "der",
    "fullchain",
    "issuer",
    "key",
    "pem",
    "private",
    "privkey",
];
