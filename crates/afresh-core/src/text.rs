//! Decodes external text, and escapes it for one-line messages.

use std::borrow::Cow;
use std::path::Path;

use zeroize::Zeroizing;

/// Escapes whatever could end a line, steer a terminal or reverse the direction of text.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Control characters, line separators, and the marks that reorder text on a screen.
pub fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A line about one file.
pub(crate) fn about(path: &Path, remark: impl std::fmt::Display) -> String {
    escape(&format!("{}: {remark}", path.display()))
}

/// Decodes a Kubernetes manifest or kubeconfig, and drops any byte-order mark. Kubernetes reads
/// these with a port of libyaml, which accepts UTF-16 with a byte-order mark as well as UTF-8, so
/// we must too. Do not use this for other files.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = rest.as_chunks() else { return None };
        let units = Zeroizing::new(Vec::from_iter(pairs.iter().copied().map(unit)));
        String::from_utf16(&units).ok().map(Cow::Owned)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(Cow::Borrowed),
    }
}

/// Drops a UTF-8 byte-order mark, and refuses UTF-16, which no server reads.
pub(crate) fn without_bom(bytes: &[u8]) -> Result<&[u8], &'static str> {
    match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err("is UTF-16 text; save it as UTF-8"),
        [0xef, 0xbb, 0xbf, rest @ ..] => Ok(rest),
        _ => Ok(bytes),
    }
}
