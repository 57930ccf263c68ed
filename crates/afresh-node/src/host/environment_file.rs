//! The syntax of systemd's `EnvironmentFile=`, which is neither a shell's nor that of a `.env` file.

use std::iter::Peekable;
use std::str::Chars;

/// Names and values in order. As in systemd, a line that is no assignment is passed over.
pub fn parse(bytes: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let (mut chars, mut variables) = (text.chars().peekable(), Vec::new());
    while let Some(first) = chars.find(|c| !c.is_whitespace()) {
        let is_comment = matches!(first, '#' | ';');
        let mut name = String::from(first);
        while let Some(c) = chars.next_if(|&c| c != '\n' && (c != '=' || is_comment)) {
            name.push(c);
        }
        if chars.next() == Some('=') {
            variables.push((name.trim_end().to_owned(), value(&mut chars)));
        }
    }
    variables
}

/// Quoted parts, and then plain text to the end of the line. `#` starts no comment here.
fn value(chars: &mut Peekable<Chars>) -> String {
    let mut value = String::new();
    loop {
        while chars.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
        match chars.next_if(|c| matches!(c, '"' | '\'')) {
            Some(quote) => value += &until(quote, chars),
            None => return value + until('\n', chars).trim_end(),
        }
    }
}

fn until(end: char, chars: &mut Peekable<Chars>) -> String {
    let mut text = String::new();
    while let Some(c) = chars.next().filter(|&c| c != end) {
        let escapes = |next: &char| end == '\n' || "\"\\`$\n".contains(*next);
        match chars.next_if(|next| c == '\\' && end != '\'' && escapes(next)) {
            Some('\n') => {}
            escaped => text.push(escaped.unwrap_or(c)),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_as_systemd_does() {
        let text =
            "# A=no\r\n ; B=no\nnothing\nC = one # two \nD=\"a \\\n\\\"b\\n\" 'c\\'\nE=\nF=a\\\nb";
        let expected = [("C", "one # two"), ("D", "a \"b\\nc\\"), ("E", ""), ("F", "ab")];
        assert_eq!(super::parse(text.as_bytes()), expected.map(|(a, b)| (a.into(), b.into())));
    }
}
