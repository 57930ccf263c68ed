//! Files that hold one line of secret text.

use secrecy::SecretString;

use super::file::File;
use crate::spec::Spec;
use crate::text::without_bom;

pub(super) fn token(bytes: &[u8]) -> Result<SecretString, &'static str> {
    let token = without_bom(bytes)?.trim_ascii();
    if token.is_empty() {
        return Err("is empty; it has to hold a token");
    }
    if token.iter().any(|byte| matches!(byte, b'\r' | b'\n')) {
        return Err("has several lines; it has to hold one token and nothing else");
    }
    match str::from_utf8(token) {
        Ok(token) if token.bytes().all(|byte| matches!(byte, b'\t' | b' '..=b'~')) => {
            Ok(token.into())
        }
        _ => Err("has characters that an HTTP header cannot carry; it has to hold one token"),
    }
}

/// The passwords from the password files or, if there are none, `Spec::password`.
pub(super) fn passwords<'a>(
    spec: &Spec,
    files: impl Iterator<Item = &'a File>,
) -> Vec<SecretString> {
    let found = Vec::from_iter(files.filter_map(|file| file.secret()?.ok()).cloned());
    if found.is_empty() { Vec::from_iter(spec.password.clone()) } else { found }
}

/// The first line, as OpenSSL and nginx take it. Spaces are part of a password.
pub(super) fn password(bytes: &[u8]) -> Result<SecretString, &'static str> {
    let mut lines = without_bom(bytes)?.split(|byte| matches!(byte, b'\r' | b'\n'));
    let line = str::from_utf8(lines.next().unwrap_or_default());
    line.map(Into::into).map_err(|_| "is not UTF-8 text; save the password as UTF-8")
}
