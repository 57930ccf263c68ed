//! A server's command line. The arguments are untrusted: they are passed on whole, and never shown.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The first word is the program.
pub struct Arguments(pub Vec<OsString>);

impl Arguments {
    /// Parses `/proc/PID/cmdline`. `None` if the process has replaced its arguments with a title.
    pub fn parse(cmdline: &[u8]) -> Option<Self> {
        let cmdline = cmdline.strip_suffix(b"\0").unwrap_or(cmdline);
        let words = Vec::from_iter(cmdline.split(|&byte| byte == 0));
        if let Some(joined) = words[0].strip_prefix(NGINX_TITLE) {
            return Some(Self::of_joined(joined));
        }
        let is_title = words[0].is_empty() || words[0].windows(2).any(|it| it == b": ");
        (!is_title)
            .then(|| Self(words.into_iter().map(|it| OsStr::from_bytes(it).into()).collect()))
    }

    /// nginx's title joins its arguments with spaces. nginx takes only options, so a word without a
    /// dash continues the previous value.
    fn of_joined(line: &[u8]) -> Self {
        let mut words: Vec<Vec<u8>> = Vec::new();
        for piece in line.trim_ascii_end().split(|&byte| byte == b' ') {
            let is_option = matches!(piece, [b'-', letter, ..] if b"cpgeq".contains(letter));
            match words.last_mut() {
                Some(last) if !is_option && !matches!(last[..], [b'-', _]) => {
                    last.extend([b" ", piece].concat())
                }
                _ => words.push(piece.to_vec()),
            }
        }
        Self(words.into_iter().map(OsString::from_vec).collect())
    }

    /// Each use of one of these options, with its value.
    pub fn options(&self, names: &[&'static str]) -> Vec<(&'static str, OsString)> {
        let (mut words, mut found) = (self.0.iter().skip(1), Vec::new());
        while let Some(word) = words.next() {
            if word == "--" {
                found.extend(
                    words.by_ref().filter(|_| names.contains(&"--")).map(|it| ("--", it.clone())),
                );
            } else if let Some((name, attached)) =
                names.iter().find_map(|name| Some((*name, after(word.as_bytes(), name)?)))
            {
                let value =
                    attached.map(OsStr::from_bytes).or_else(|| words.next().map(|it| &**it));
                found.extend(value.map(|value| (name, value.to_owned())));
            }
        }
        found
    }

    pub fn value(&self, name: &'static str) -> Option<OsString> {
        self.options(&[name]).pop().map(|(_, value)| value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().skip(1).any(|word| after(word.as_bytes(), name).is_some())
    }

    /// The words that give these options to another run of the program.
    pub fn passing(&self, names: &[&'static str]) -> Vec<OsString> {
        let mut words = Vec::new();
        for (name, value) in self.options(names) {
            match name {
                "--" if words.contains(&name.into()) => words.push(value),
                // PostgreSQL takes a long option only in this form, and Mosquitto only in the other.
                _ if name.len() > 2 && !self.0.contains(&name.into()) => {
                    words.push([name.as_ref(), &*value].join(OsStr::new("=")))
                }
                _ => words.extend([name.into(), value]),
            }
        }
        words
    }
}

/// `Some` if `word` is the option `name`. The inner value is set if it is attached, as in `-cFILE`.
fn after<'a>(word: &'a [u8], name: &str) -> Option<Option<&'a [u8]>> {
    let Some(long) = name.strip_prefix("--") else {
        return word
            .strip_prefix(name.as_bytes())
            .map(|rest| Some(rest).filter(|it| !it.is_empty()));
    };
    // Go programs take a long option with one dash too.
    let word = word.strip_prefix(b"--").or(word.strip_prefix(b"-")).filter(|_| !long.is_empty())?;
    match word.strip_prefix(long.as_bytes())? {
        [] => Some(None),
        [b'=', value @ ..] => Some(Some(value)),
        _ => None,
    }
}

const NGINX_TITLE: &[u8] = b"nginx: master process ";

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(cmdline: &str, names: &[&'static str]) -> Vec<OsString> {
        Arguments::parse(cmdline.replace('|', "\0").as_bytes()).unwrap().passing(names)
    }

    #[test]
    fn the_title_of_nginx_gives_its_options_back() {
        let title = "nginx: master process /o pt/nginx -q -c /a b.conf -gdaemon off; -p /x|||";
        let expected = ["-c", "/a b.conf", "-g", "daemon off;", "-p", "/x"];
        assert_eq!(passed(title, &["-c", "-p", "-g"]), expected);
    }

    #[test]
    fn only_the_named_options_are_passed_on() {
        let line = "haproxy|-W|-f|$(a); b|-sf|12|--|c.cfg|d.cfg|";
        assert_eq!(passed(line, &["-f", "--"]), ["-f", "$(a); b", "--", "c.cfg", "d.cfg"]);
        assert_eq!(passed(line, &["-f"]), ["-f", "$(a); b"]);
        assert_eq!(passed("httpd|-DSSL|-k|start|-f|", &["-D", "-f"]), ["-D", "SSL"]);
        assert_eq!(passed("caddy|run|-config|a|--configs=b|", &["--config"]), ["--config=a"]);
        assert_eq!(passed("caddy|run|--config|a|", &["--config"]), ["--config", "a"]);
    }

    #[test]
    fn any_other_title_has_none() {
        assert!(Arguments::parse(b"gunicorn: master [app]\0\0").is_none());
        assert!(Arguments::parse(b"").is_none());
    }
}
