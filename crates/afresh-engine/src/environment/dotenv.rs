//! The syntax of a `.env` file. An error gives the line's number, and none of its text.
//!
//! The dotenvy crate would turn the password `pa$word` into `pa` without a word, and its errors
//! quote the line.

use std::ffi::OsStr;

use super::{LARGEST, Variables};

pub fn read(text: &str, variables: &mut Variables) -> Result<(), String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut rest = text.trim_start();
    // Limits the total size of the values after `${NAME}` is expanded.
    let mut room = LARGEST;
    while !rest.is_empty() {
        let at_line = |cause| {
            let line = 1 + text[..text.len() - rest.len()].matches('\n').count();
            format!("line {line} {cause}")
        };
        let after = match rest.starts_with('#') {
            true => split_line(rest).1,
            false => {
                let (name, value, after) =
                    assignment(rest, &Expander { variables, room }).map_err(at_line)?;
                room = room.saturating_sub(value.len());
                variables.insert(name.into(), value.into());
                after
            }
        };
        rest = after.trim_start();
    }
    Ok(())
}

/// The name, the value, and the text after them.
fn assignment<'t>(
    text: &'t str,
    expander: &Expander<'_>,
) -> Result<(&'t str, String, &'t str), Cause> {
    let exported = text.strip_prefix("export").filter(|rest| rest.starts_with(BLANKS));
    let text = exported.unwrap_or(text).trim_start_matches(BLANKS);
    let (name, text) =
        text.split_at(text.find(|c| !is_name(c) && c != '.' && c != '-').unwrap_or(text.len()));
    let text = text.trim_start_matches(BLANKS).strip_prefix('=').filter(|_| !name.is_empty());
    let text = text.ok_or("is not NAME=VALUE; mend it, or start it with #")?;
    let quoted = text.trim_start_matches(BLANKS);
    let Some(quote) = quoted.chars().next().filter(|c| ['"', '\''].contains(c)) else {
        if quoted.starts_with(['\u{2018}', '\u{201c}']) {
            return Err("has a typographic quote; type a plain one");
        }
        let (line, after) = split_line(text);
        let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with(BLANKS));
        let value = line[..comment.map_or(line.len(), |(at, _)| at)].trim_matches(BLANKS);
        return Ok((name, expander.expand(value, false)?, after));
    };
    let (inner, mut is_escaped) = (&quoted[1..], false);
    let end = inner.find(|c| {
        let was_escaped = std::mem::take(&mut is_escaped);
        is_escaped = c == '\\' && quote == '"' && !was_escaped;
        c == quote && !was_escaped
    });
    let (value, rest) = inner.split_at(end.ok_or("opens a quote that is never closed")?);
    let (tail, after) = split_line(&rest[1..]);
    if !tail.trim().is_empty() && !tail.trim().starts_with('#') {
        return Err("goes on after the closing quote; put the whole value in one pair of quotes");
    }
    Ok((name, if quote == '"' { expander.expand(value, true)? } else { value.to_owned() }, after))
}

struct Expander<'a> {
    variables: &'a Variables,
    room: usize,
}

impl Expander<'_> {
    fn expand(&self, mut text: &str, has_escapes: bool) -> Result<String, Cause> {
        let mut value = String::new();
        while let Some(first) = text.chars().next() {
            let rest = &text[first.len_utf8()..];
            let escaped =
                rest.chars().next().filter(|_| first == '\\' && has_escapes).and_then(unescape);
            text = if let Some(escaped) = escaped {
                value.push(escaped);
                &rest[1..]
            } else if let Some(rest) = text.strip_prefix("${") {
                let (name, rest) = rest.split_once('}').ok_or(UNSET)?;
                value += &self.get(name).ok_or(UNSET)?;
                rest
            } else if first == '$'
                && self.get(rest.split(|c| !is_name(c)).next().unwrap_or_default()).is_some()
            {
                // Ambiguous: some tools expand `$NAME`, and others do not.
                return Err(
                    "has $NAME of a variable that is set; write ${NAME} for its value, or use single quotes for the text",
                );
            } else {
                value.push(first);
                rest
            };
            if value.len() > self.room {
                return Err("makes the variables larger than 1 MiB; pass that as a file");
            }
        }
        Ok(value)
    }

    fn get(&self, name: &str) -> Option<String> {
        let own = || std::env::var_os(name).filter(|_| !name.is_empty());
        self.variables.get(OsStr::new(name)).cloned().or_else(own)?.into_string().ok()
    }
}

fn unescape(c: char) -> Option<char> {
    match c {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '"' | '\\' | '$' => Some(c),
        _ => None,
    }
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Completes a sentence that starts "line 3".
type Cause = &'static str;

const BLANKS: [char; 2] = [' ', '\t'];
const UNSET: Cause = "has ${NAME} of no variable that is set, and there are no defaults; set it above, or use single quotes for the text";

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(text: &str) -> Result<String, String> {
        let mut variables = Variables::new();
        read(text, &mut variables).map(|()| variables[OsStr::new("V")].to_str().unwrap().to_owned())
    }

    #[test]
    fn it_reads_as_people_write_it() {
        for (text, value) in [
            ("V=a", "a"),
            ("# note\r\n\r\n  export V = a b  # note\r\n", "a b"),
            ("V=a\rW=b\r", "a"),
            ("V=", ""),
            ("V= # note", ""),
            ("V=#a#b", "#a#b"),
            ("V=a=b==", "a=b=="),
            ("V=it's", "it's"),
            (r"V=C:\new", r"C:\new"),
            ("V=pa$$word$2b$unset_here", "pa$$word$2b$unset_here"),
            (r#"V="a \"b\" # \\ \n\$W \d" # note"#, "a \"b\" # \\ \n$W \\d"),
            (r"V='a \n ${W} \'", r"a \n ${W} \"),
            ("V=\"a\r\nb\"\r\nW=c", "a\nb"),
            ("W=é\nV=${W}/\"${W}\"", "é/\"é\""),
            ("V=a\nV=b", "b"),
            ("export=a\nexported=b\nV=${export}${exported}", "ab"),
        ] {
            assert_eq!(value_of(text).as_deref(), Ok(value), "{text}");
        }
    }

    #[test]
    fn a_mistake_gets_its_line_and_shows_no_text() {
        for (line, cause) in [
            ("hunter2", "is not NAME=VALUE"),
            ("=hunter2", "is not NAME=VALUE"),
            ("V: hunter2", "is not NAME=VALUE"),
            ("V=\"hunter2\nX=1", "opens a quote"),
            ("V='hunter2'x", "goes on after"),
            ("V=\u{201c}hunter2\u{201d}", "has a typographic quote"),
            ("V=${hunter2}", "has ${NAME}"),
            ("V=${W:-hunter2}", "has ${NAME}"),
            ("V=hunter2$W", "has $NAME"),
        ] {
            let error = value_of(&format!("W=1\n\n{line}\n")).unwrap_err();
            assert!(
                error.starts_with(&format!("line 3 {cause}")) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn values_that_double_are_refused_before_they_fill_the_memory() {
        let text = "V=0123456789\n".to_owned() + &"V=${V}${V}\n".repeat(100);
        assert!(value_of(&text).unwrap_err().contains("larger than 1 MiB"));
    }

    #[test]
    fn any_text_is_read_or_refused_and_a_quoted_value_comes_back() {
        let (mut random, alphabet) =
            (fastrand::Rng::with_seed(1), Vec::from_iter("V=é '\"\\${}#\nn".chars()));
        for _ in 0..5000 {
            let text = String::from_iter(
                (0..random.usize(..12)).map(|_| alphabet[random.usize(..alphabet.len())]),
            );
            let _ = read(&format!("V={text}"), &mut Variables::new());
            let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
            assert_eq!(value_of(&format!("V=\"{escaped}\"")), Ok(text));
        }
    }
}
