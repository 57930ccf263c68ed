//! Splits the text of a config into settings, and drops its comments.

use std::path::Path;

use super::programs::Kind;
use super::setting::{Setting, of_arguments};

pub fn parse(text: &str, kind: Kind, path: &Path) -> Vec<Setting> {
    let extension = path.extension().and_then(|it| it.to_str()).unwrap_or_default();
    match (kind, extension) {
        (Kind::Gunicorn, _) => any(text, "py"),
        (Kind::Other | Kind::Prometheus, _) | (Kind::Caddy, "json") => any(text, extension),
        (Kind::Nginx, _) => directives(text, &NGINX),
        (Kind::Slapd, "ldif") => directives(&text.replace("\n ", ""), &LINES),
        (Kind::Postfix, _) => postfix(text),
        (Kind::Mysql, _) => {
            let mut settings = directives(text, &INI);
            let is_servers = |name: &str| {
                ["mysqld", "mariadb", "mariadbd", "server", "client-server"].contains(&name)
                    || name.ends_with(|c: char| c.is_ascii_digit())
            };
            settings.retain(|it| it.name.starts_with("include") || is_servers(&it.section));
            settings
        }
        (Kind::Postgres | Kind::Dovecot, _) => directives(text, &INI),
        _ => directives(&text.replace("\\\n", " "), &LINES),
    }
}

/// The first word of each statement is the name.
fn directives(text: &str, syntax: &Syntax) -> Vec<Setting> {
    let mut section = String::new();
    let settings =
        statements(text, syntax).into_iter().filter_map(|Statement { words, .. }| {
            let (name, values) = words.split_first()?;
            if let Some(title) = name.strip_prefix('[') {
                section = title.trim_end_matches(']').to_owned();
            }
            Some(Setting { section: section.clone(), ..Setting::new(name, values) })
        });
    settings.collect()
}

/// An indented line continues the one before. A service in `master.cf` has settings after `-o`.
fn postfix(text: &str) -> Vec<Setting> {
    let mut joined = String::new();
    for line in text.lines().filter(|it| !matches!(it.trim().chars().next(), None | Some('#'))) {
        joined.extend([if line.starts_with([' ', '\t']) { "" } else { "\n" }, line]);
    }
    let mut settings = Vec::new();
    for line in joined.lines() {
        let words = || line.split([' ', '\t', ',']).filter(|it| !it.is_empty());
        if words().nth(1) == Some("inet") {
            settings.push(Setting::new("inet", words()));
            settings.extend(of_arguments(words()).into_iter().filter(|it| it.name.len() > 1));
        } else {
            settings.extend(directives(&line.replace(',', " "), &INI));
        }
    }
    settings
}

/// For YAML, TOML, JSON, INI, XML and scripts alike: each word is a value, named by the two before it.
fn any(text: &str, extension: &str) -> Vec<Setting> {
    let comments: &[_] = match extension {
        "xml" => &[("<!--", "-->")],
        "py" => &[("#", "\n"), ("\"\"\"", "\"\"\""), ("'''", "'''")],
        "js" | "mjs" | "cjs" | "ts" | "json" | "hcl" | "php" => {
            &[("#", "\n"), ("//", "\n"), ("/*", "*/")]
        }
        "properties" => &[("#", "\n"), ("!", "\n")],
        _ => &[("#", "\n"), ("//", "\n"), ("<!--", "-->")],
    };
    let is_code = ["js", "mjs", "cjs", "ts", "py", "php", "xml"].contains(&extension);
    let lines = text.lines().filter(|line| is_code || !line.trim_start().starts_with(';'));
    let text = Vec::from_iter(lines).join("\n");
    let (mut settings, mut parents) = (Vec::new(), Vec::<(usize, String)>::new());
    for Statement { words, line } in statements(&text, &Syntax { comments, ..ANY }) {
        let indent = line.len() - line.trim_start().len();
        parents.retain(|(depth, _)| *depth <= indent);
        if let [title] = &words[..] {
            // A section lasts to the next one, and a parent key only over what is indented.
            let start = line.trim_start();
            if start.starts_with('[') && indent == 0 {
                parents = vec![(0, title.to_lowercase())];
            } else if start.trim_end().trim_end_matches([' ', '{', '[']).ends_with(':') {
                parents.push((indent + 1, title.to_lowercase()));
            }
        }
        let section = parents.last().map_or("", |(_, title)| title);
        let is_quoted =
            |word: &str| ['"', '\''].iter().any(|it| line.contains(&format!("{it}{word}{it}")));
        let is_computed =
            extension == "py" && !matches!(&words[..], [_, value] if is_quoted(value));
        for (at, word) in words.iter().enumerate().filter(|(_, word)| !word.ends_with(':')) {
            let before = words[..at].iter().rev().take(2).take_while(|it| !it.contains('/'));
            let name = before.map(|it| it.trim_end_matches(':')).collect::<Vec<_>>().join(" ");
            settings.push(Setting {
                section: section.to_owned(),
                is_computed,
                ..Setting::new(&name, [word])
            });
        }
    }
    settings
}

struct Statement<'a> {
    words: Vec<String>,
    /// The line on which it starts.
    line: &'a str,
}

fn statements<'a>(text: &'a str, syntax: &Syntax) -> Vec<Statement<'a>> {
    let (mut all, mut words) = (Vec::new(), Vec::new());
    let (mut rest, mut lines) = (text, text.lines());
    let mut line = lines.next().unwrap_or_default();
    while let Some(first) = rest.chars().next() {
        let comment = syntax.comments.iter().find(|(start, _)| rest.starts_with(start));
        let length = if let Some(&(start, end)) = comment {
            let inside = &rest[start.len()..];
            let kept = usize::from(end == "\n");
            inside.find(end).map_or(rest.len(), |at| start.len() + at + end.len() - kept)
        } else if syntax.ends.contains(&first) {
            all.extend((!words.is_empty()).then(|| Statement { words: words.split_off(0), line }));
            1
        } else if first.is_whitespace()
            || syntax.gaps.contains(&first) && !syntax.quotes.contains(&first)
        {
            first.len_utf8()
        } else {
            let (word, length) = word(rest, syntax);
            words.extend((word != ":").then(|| word.to_owned()));
            length
        };
        for _ in rest[..length].matches('\n') {
            line = lines.next().unwrap_or_default();
        }
        rest = &rest[length..];
    }
    all.extend((!words.is_empty()).then_some(Statement { words, line }));
    all
}

/// The word that `text` starts with, and the length that it takes there.
fn word<'a>(text: &'a str, syntax: &Syntax) -> (&'a str, usize) {
    if let Some(quote) = text.chars().next().filter(|it| syntax.quotes.contains(it)) {
        let mut is_escaped = false;
        let end = text[1..].find(|c| {
            let is_end = c == quote && !is_escaped || c == '\n' && syntax.ends.contains(&c);
            is_escaped = c == '\\' && !is_escaped;
            is_end
        });
        let end = end.map_or(text.len(), |at| at + 1);
        return (&text[1..end], end + usize::from(text[end..].starts_with(quote)));
    }
    let (mut is_in_variable, mut before) = (false, ' ');
    let end = text.find(|c: char| {
        let is_kept = is_in_variable || (before, c) == ('$', '{');
        (is_in_variable, before) = (is_kept && c != '}', c);
        let is_gap = syntax.ends.contains(&c) || syntax.gaps.contains(&c);
        c.is_whitespace() || (is_gap && !is_kept)
    });
    let end = end.unwrap_or(text.len());
    (&text[..end], end)
}

struct Syntax {
    /// The start and end of each kind of comment. A comment never starts inside a word.
    comments: &'static [(&'static str, &'static str)],
    /// What ends a statement.
    ends: &'static [char],
    /// Characters that separate words, besides white space.
    gaps: &'static [char],
    quotes: &'static [char],
}

const LINES: Syntax =
    Syntax { comments: &[("#", "\n")], ends: &['\n'], gaps: &[], quotes: &['"', '\''] };
const NGINX: Syntax = Syntax { ends: &[';', '{', '}'], ..LINES };
const INI: Syntax = Syntax { comments: &[("#", "\n"), (";", "\n")], gaps: &['=', '<'], ..LINES };
const ANY: Syntax = Syntax {
    ends: &['\n', ',', ';', '{', '}', '<', '>'],
    gaps: &['=', '(', ')', '[', ']', '"', '\'', '`'],
    quotes: &['"', '\'', '`'],
    ..LINES
};
