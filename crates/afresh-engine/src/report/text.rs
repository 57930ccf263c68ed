//! Makes text from outside (file names, subjects, a command's output) harmless and short.

use std::io::{self, Write};

pub use afresh_core::text::escape;
use afresh_core::text::needs_escape;

use crate::failure::Failure;

/// The same JSON document, but also escapes the unsafe characters that JSON allows in strings.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c > ' ' && needs_escape(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Writes to stdout. A closed pipe, as with `head`, is not an error.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write to stdout: {error}")
        }
        _ => Ok(()),
    }
}

/// `text` in at most `limit` bytes, ending in an ellipsis if it was cut.
pub fn shorten(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        let end = (0..=limit.saturating_sub(3)).rfind(|&end| text.is_char_boundary(end));
        text.truncate(end.unwrap_or(0));
        text.push_str("...");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\"a\n\u{1b}[2J\u{9b}\u{7f}\u{202e}";

    #[test]
    fn hazards_become_visible_and_the_rest_stays() {
        assert_eq!(escape(HOSTILE), r#"é"a\n\u{1b}[2J\u{9b}\u{7f}\u{202e}"#);
        assert_eq!(escape(&escape(HOSTILE)), escape(HOSTILE));
    }

    #[test]
    fn escaped_json_means_the_same() {
        let json = escape_json(&serde_json::to_string_pretty(&[HOSTILE]).unwrap());
        assert!(json.chars().all(|c| c == '\n' || !needs_escape(c)), "{json:?}");
        assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [HOSTILE]);
    }

    #[test]
    fn shortening_keeps_characters_whole() {
        assert_eq!(shorten("ééééé".to_owned(), 10), "ééééé");
        assert_eq!(shorten("ééééé".to_owned(), 8), "éé...");
    }
}
