//! Splits text into PEM blocks.
//!
//! Lenient about layout and strict about damage. The usual parsers are the reverse: they want
//! each marker on a line of its own, and pass over a block whose first line is broken.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem::find;
use zeroize::Zeroizing;

use super::error::ParseError;

pub(super) const BEGIN: &[u8] = b"-----BEGIN ";
const END: &[u8] = b"-----END ";
const DASHES: &[u8] = b"-----";

pub(super) struct Document<'a> {
    pub blocks: Vec<Block<'a>>,
    /// What stands before, between and after the blocks.
    pub text: Vec<&'a [u8]>,
}

pub(super) struct Block<'a> {
    /// Short and printable.
    pub label: &'a str,
    pub body: &'a [u8],
}

pub(super) fn split(mut rest: &[u8]) -> Result<Document<'_>, ParseError> {
    let mut document = Document { blocks: Vec::new(), text: Vec::new() };
    loop {
        let number = document.blocks.len() + 1;
        let damaged = |how: &str| ParseError::Damaged(format!("PEM block {number} {how}").into());
        let begin = find_marker(rest, BEGIN);
        let text = &rest[..begin.unwrap_or(rest.len())];
        if find_marker(text, END).is_some() {
            return Err(damaged("has no BEGIN line"));
        }
        document.text.push(text);
        // A crash can leave a stretch of a file filled with zeros.
        if (begin.is_some() || number > 1) && find(text, &[0; 4]).is_some() {
            return Err(damaged("is overwritten with zeros"));
        }
        let Some(begin) = begin else {
            let last_line = text.rsplit(is_line_end).next().unwrap_or_default();
            let is_cut = !last_line.is_empty() && BEGIN.starts_with(last_line);
            return if is_cut { Err(damaged("is cut off")) } else { Ok(document) };
        };
        let (label, after) =
            label(&rest[begin + BEGIN.len()..]).ok_or_else(|| damaged("is cut off"))?;
        let end = find(after, END).ok_or_else(|| damaged("is cut off"))?;
        let body = &after[..end];
        match self::label(&after[end + END.len()..]) {
            Some((closing, after)) if closing == label && find(body, BEGIN).is_none() => {
                rest = after
            }
            _ => return Err(damaged("is cut off")),
        }
        document.blocks.push(Block { label, body });
    }
}

/// Decodes base64 with any white space in it.
pub(super) fn decode(text: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let mut compact = Zeroizing::new(Vec::with_capacity(text.len()));
    compact.extend(text.iter().filter(|byte| !byte.is_ascii_whitespace()));
    let mut bytes = Zeroizing::new(Vec::new());
    STANDARD.decode_vec(&*compact, &mut bytes).ok()?;
    Some(bytes)
}

pub(super) fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Passes over lines that are commented out, as OpenSSL does.
fn find_marker(text: &[u8], marker: &[u8]) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + find(&text[from..], marker)?;
        let line = text[from..at].rsplit(is_line_end).next().unwrap_or_default();
        if !line.trim_ascii_start().starts_with(b"#") {
            return Some(at);
        }
        from = at + text[at..].iter().position(is_line_end)?;
    }
}

/// The label at the start of `text`, and what follows its closing dashes.
fn label(text: &[u8]) -> Option<(&str, &[u8])> {
    let length = find(&text[..text.len().min(48)], DASHES)?;
    let label = str::from_utf8(&text[..length]).ok()?;
    let is_printable = label.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    is_printable.then(|| (label, &text[length + DASHES.len()..]))
}
