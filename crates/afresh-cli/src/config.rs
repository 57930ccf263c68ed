//! `afresh.toml`.
//!
//! A `[[rule]]` is turned into a command line for clap, so its keys, defaults and checks are those
//! of the flags and cannot drift from them. No value is quoted in an error, since a command or a
//! URL may hold a secret.

use std::any::TypeId;
use std::collections::HashMap;
use std::error::Error;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use afresh_core::Digest;
use afresh_engine::failure::Failure;
use afresh_engine::options::{Reporting, WatchRule};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// One `[[rule]]`.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub rule: WatchRule,
    /// A hash of the rule's keys and values, independent of their order and layout.
    pub digest: Digest,
    /// Like `digest`, without the keys that name watched files.
    pub action: Digest,
}

/// The rules of a file, or of each `*.toml` in a directory. It blocks.
pub fn load(path: &Path) -> Result<Vec<Entry>, Failure> {
    let files = if path.is_dir() {
        list(path).map_err(|it| unreadable(path, &it))?
    } else {
        vec![path.into()]
    };
    let (mut entries, mut first_uses) = (Vec::new(), HashMap::new());
    for file in &files {
        for (line, entry) in load_file(file)? {
            if let Some((other, first)) = first_uses.insert(entry.name.clone(), (file, line)) {
                let other =
                    if other == file { String::new() } else { format!(" of {}", other.display()) };
                return Err(Failure::usage(format!(
                    "{}:{line}: the rule on line {first}{other} is called {} too; give each its own `name`",
                    file.display(),
                    entry.name
                )));
            }
            entries.push(entry);
        }
    }
    let place =
        if files == [path] { ":1: there is no rule" } else { ": no *.toml file in it has a rule" };
    match entries.is_empty() {
        true => Err(Failure::usage(format!("{}{place}; start one with [[rule]]", path.display()))),
        false => Ok(entries),
    }
}

fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files =
        fs::read_dir(directory)?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    let is_hidden =
        |file: &Path| file.file_name().is_none_or(|it| it.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| file.extension().is_some_and(|it| it == "toml") && !is_hidden(file));
    files.sort();
    Ok(files)
}

/// The file's rules, each with the line on which it starts.
fn load_file(path: &Path) -> Result<Vec<(usize, Entry)>, Failure> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, &error))?;
    if bytes.len() as u64 > LARGEST {
        let path = path.display();
        return Err(Failure::usage(format!(
            "--config {path}: it is larger than 16 MiB; is it the right file?"
        )));
    }
    // Do not resolve symlinks: in a ConfigMap volume they lead to a directory that the next update
    // removes.
    let absolute = std::path::absolute(path).map_err(|error| unreadable(path, &error))?;
    let directory = absolute.parent().unwrap_or(&absolute);

    let located = |Mistake { at, text }| {
        let line = line_of(&bytes, at);
        Failure::usage(format!("{}:{line}: {text}", path.display()))
    };
    let text = str::from_utf8(&bytes).map_err(|error| {
        located(Mistake::new(error.valid_up_to(), "this is not UTF-8; save the file as UTF-8"))
    })?;
    parse(text, directory).map_err(located)
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::usage(format!("--config {}: cannot read it: {error}", path.display()))
}

fn parse(text: &str, directory: &Path) -> Result<Vec<(usize, Entry)>, Mistake> {
    let document = DeTable::parse(text).map_err(|error| syntax(text, &error))?;
    let flags = WatchRule::augment_args(Command::new("rule"));
    let mut reader =
        Reader { flags: flags.no_binary_name(true).disable_help_flag(true), directory };
    let (mut entries, mut counted, mut line) = (Vec::new(), 0, 1);
    for (at, table) in reader.tables(document.get_ref())? {
        line += line_of(&text.as_bytes()[counted..], at - counted) - 1;
        counted = at;
        entries.push((line, reader.rule(at, table)?));
    }
    Ok(entries)
}

struct Reader<'a> {
    flags: Command,
    /// Where relative paths start.
    directory: &'a Path,
}

impl Reader<'_> {
    /// Each `[[rule]]`, and where it starts.
    fn tables<'t>(&self, document: Table<'t>) -> Result<Vec<(usize, Table<'t>)>, Mistake> {
        let mut tables = Vec::new();
        for (key, at, value) in in_order(document) {
            let misshapen = || Mistake::new(at, "start each rule with [[rule]], in two brackets");
            if key != "rule" {
                let text = match key == NAME || self.flag(key).is_some() {
                    true => format!("`{key}` belongs to a rule; put a line [[rule]] above it"),
                    false => process_wide(key).unwrap_or_else(|| {
                        format!("unknown {}; start each rule with [[rule]]", shown(key))
                    }),
                };
                return Err(Mistake::new(at, text));
            }
            for item in value.get_ref().as_array().ok_or_else(misshapen)?.iter() {
                tables.push((item.span().start, item.get_ref().as_table().ok_or_else(misshapen)?));
            }
        }
        Ok(tables)
    }

    fn rule(&mut self, at: usize, table: &DeTable<'_>) -> Result<Entry, Mistake> {
        let in_target = table.get("in-target").and_then(|it| it.get_ref().as_bool()) == Some(true);
        let mut name = None;
        let mut words = Vec::new();
        for (key, at, value) in in_order(table) {
            if key == NAME {
                name = Some(rule_name(value)?);
                continue;
            }
            let flag = self.flag(key).ok_or_else(|| Mistake::new(at, self.unknown(key)))?;
            for value in values(flag, key, value)? {
                let at = value.span().start;
                let text = self.argument(flag, value.get_ref(), in_target);
                let text = text.map_err(|why| Mistake::new(at, format!("`{key}` {why}")))?;
                words.extend(text.map(|text| Word { key: key.to_owned(), at, text }));
            }
        }

        let rule = self.read(&words).map_err(|_| self.first_refused(at, &words))?;
        rule.check().map_err(|failure| Mistake::new(at, failure.to_string()))?;
        // The name is the key of the rule's record, so the default must not depend on the rule's
        // position.
        let name = name.or_else(|| rule.files.first().map(|path| path.display().to_string()));
        let name = name.ok_or_else(|| Mistake::new(at, "give the rule a `name`"))?;
        words.sort_by(|a, b| a.key.cmp(&b.key));
        let digest_without = |keys: &[&str]| {
            let words = words.iter().filter(|word| !keys.contains(&&*word.key));
            Digest::of(&Vec::from_iter(words.map(|word| word.text.as_encoded_bytes())).join(&0))
        };
        Ok(Entry { name, rule, digest: digest_without(&[]), action: digest_without(&FILE_KEYS) })
    }

    fn read(&mut self, words: &[Word]) -> Result<WatchRule, clap::Error> {
        let line = words.iter().map(|word| &word.text);
        WatchRule::from_arg_matches(&self.flags.try_get_matches_from_mut(line)?)
    }

    /// clap does not say which argument it refused, so search for the shortest list that fails.
    fn first_refused(&mut self, at: usize, words: &[Word]) -> Mistake {
        let counts: Vec<usize> = (1..=words.len()).collect();
        let index = counts.partition_point(|&count| self.read(&words[..count]).is_ok());
        let (Some(Word { key, at, .. }), Some(Err(error))) =
            (words.get(index), words.get(..=index).map(|words| self.read(words)))
        else {
            return Mistake::new(at, "the rule is incomplete");
        };
        if error.kind() == ErrorKind::ArgumentConflict {
            let both = [ContextKind::InvalidArg, ContextKind::PriorArg].map(|kind| {
                let usage = error.get(kind).map(ToString::to_string).unwrap_or_default();
                usage.trim_start_matches('-').split(' ').next().unwrap_or_default().to_owned()
            });
            return Mistake::new(*at, format!("give `{}` or `{}`, not both", both[0], both[1]));
        }
        let why = error.source().map_or_else(|| error.kind().to_string(), ToString::to_string);
        Mistake::new(*at, format!("bad `{key}`: {why}"))
    }

    /// The command-line argument for `value`. `None` for a switch that is off.
    fn argument(
        &self,
        flag: &Arg,
        value: &DeValue<'_>,
        in_target: bool,
    ) -> Result<Option<OsString>, String> {
        let mut argument = OsString::from(format!("--{}", flag.get_long().unwrap_or_default()));
        let is_path = flag.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        let text = match value {
            DeValue::Boolean(on) if !flag.get_action().takes_values() => {
                return Ok(on.then_some(argument));
            }
            _ if !flag.get_action().takes_values() => bail!("takes true or false, with no quotes"),
            DeValue::String(text) if text.is_empty() => {
                bail!("is empty; give a value, or leave the key out")
            }
            DeValue::String(text) if text.contains('\0') => {
                bail!("holds a NUL character; remove it")
            }
            DeValue::String(text) if is_path => {
                // These are read before there is a target to read them through.
                let is_ours = matches!(flag.get_id().as_str(), "pid_file" | "require_issuer");
                self.path(text, in_target && !is_ours)?.into()
            }
            DeValue::String(text) => OsString::from(text.as_ref()),
            DeValue::Integer(number) if !is_path => number.to_string().into(),
            other => bail!("takes a string in quotes, not {}", kind(other)),
        };
        argument.push("=");
        argument.push(text);
        Ok(Some(argument))
    }

    fn path(&self, text: &str, in_target: bool) -> Result<PathBuf, String> {
        if text.starts_with("~/") || text.starts_with('$') {
            bail!("starts with ~ or $, which is not expanded; write the path out");
        }
        if in_target && !text.starts_with('/') {
            bail!("must be absolute with `in-target`; write it as the target sees it");
        }
        let relative = text.strip_prefix("./").map_or(text, |it| it.trim_start_matches('/'));
        Ok(self.directory.join(relative))
    }

    fn flag(&self, key: &str) -> Option<&Arg> {
        self.flags.get_arguments().find(|flag| flag.get_long() == Some(key))
    }

    fn unknown(&self, key: &str) -> String {
        let typed = key.trim_start_matches('-').replace('_', "-").to_lowercase();
        if let Some(remedy) = process_wide(&typed) {
            return remedy;
        }
        let keys = self.flags.get_arguments().filter_map(Arg::get_long).chain([NAME]);
        let nearest = keys
            .map(|known| (strsim::jaro_winkler(&typed, known), known))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|&(similarity, _)| similarity > ALIKE);
        let guess = nearest.map(|(_, known)| format!("did you mean `{known}`?"));
        let hint = guess.as_deref().unwrap_or("the keys are the flags of `afresh watch --help`");
        format!("unknown {}; {hint}", shown(key))
    }
}

/// One argument of a rule's command line, and where it came from.
struct Word {
    key: String,
    at: usize,
    text: OsString,
}

#[derive(Debug)]
struct Mistake {
    /// A byte offset into the file.
    at: usize,
    text: String,
}

impl Mistake {
    fn new(at: usize, text: impl Into<String>) -> Self {
        Self { at, text: text.into() }
    }
}

/// The parser's own report is not used, since it quotes the line.
fn syntax(text: &str, error: &toml::de::Error) -> Mistake {
    let at = error.span().map_or(0, |span| span.start);
    let line = text.lines().nth(line_of(text.as_bytes(), at) - 1).unwrap_or_default();
    let pasted = line.chars().find(|c| LOOK_ALIKES.contains(c));
    let cause = match (error.message(), pasted) {
        _ if text.contains('\0') => "it holds NUL bytes; save the file as UTF-8".to_owned(),
        (_, Some(pasted)) => {
            format!("it holds U+{:04X}; type a plain quote or space there", u32::from(pasted))
        }
        ("duplicate key", _) => {
            "duplicate key; give several values as a list, and start each rule with [[rule]]".into()
        }
        (message, _) if message.contains("must be quoted") => "put the value in quotes".to_owned(),
        (message, _) => message.to_owned(),
    };
    Mistake::new(at, format!("this is not valid TOML: {cause}"))
}

/// Keys, their offsets and their values, from the top of the file down.
fn in_order<'t>(table: &'t DeTable<'t>) -> Vec<(&'t str, usize, &'t Value<'t>)> {
    let entries = table.iter().map(|(key, it)| (key.get_ref().as_ref(), key.span().start, it));
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|&(_, at, _)| at);
    entries
}

/// A flag that may be repeated takes a list, or one value.
fn values<'t>(flag: &Arg, key: &str, value: &'t Value<'t>) -> Result<&'t [Value<'t>], Mistake> {
    match value.get_ref() {
        DeValue::Array(list) if matches!(flag.get_action(), ArgAction::Append) => Ok(list),
        DeValue::Array(_) => Err(Mistake::new(
            value.span().start,
            format!("`{key}` takes one value, not a list; write it as you would after --{key}"),
        )),
        _ => Ok(std::slice::from_ref(value)),
    }
}

fn rule_name(value: &Value<'_>) -> Result<String, Mistake> {
    let name = value.get_ref().as_str().filter(|name| {
        (1..=LONGEST_NAME).contains(&name.trim().len()) && !name.contains(char::is_control)
    });
    name.map(|name| name.trim().to_owned()).ok_or_else(|| {
        let text = format!("`name` takes one line of 1 to {LONGEST_NAME} bytes, in quotes");
        Mistake::new(value.span().start, text)
    })
}

/// The remedy, if `key` is a flag of the whole process.
fn process_wide(key: &str) -> Option<String> {
    let flags = Reporting::augment_args(Command::new("afresh"));
    let flag = flags.get_arguments().find(|flag| flag.get_long() == Some(key))?;
    let variable = flag.get_env().map(|name| format!(", or set {}", name.display()));
    let variable = variable.unwrap_or_default();
    Some(format!("`{key}` applies to all rules, so it is not a key; pass --{key}{variable}"))
}

/// A key is quoted only if it looks like one: a line of base64 parses as a key too.
fn shown(key: &str) -> String {
    let is_key = key.len() <= LONGEST_KEY && !key.contains(char::is_control);
    if is_key { format!("key `{key}`") } else { "key".to_owned() }
}

fn kind(value: &DeValue<'_>) -> &'static str {
    match value {
        DeValue::String(_) => "a string",
        DeValue::Integer(_) | DeValue::Float(_) => "a number",
        DeValue::Boolean(_) => "true or false",
        DeValue::Datetime(_) => "a date or a time",
        DeValue::Array(_) => "a list",
        DeValue::Table(_) => "a table",
    }
}

fn line_of(text: &[u8], at: usize) -> usize {
    1 + text.iter().take(at).filter(|&&byte| byte == b'\n').count()
}

type Table<'t> = &'t DeTable<'t>;
type Value<'t> = Spanned<DeValue<'t>>;

const FILE_KEYS: [&str; 6] = ["file", "cert", "key", "ca", "token-file", "password-file"];
const NAME: &str = "name";
const LONGEST_NAME: usize = 200;
const LONGEST_KEY: usize = 30;
const LARGEST: u64 = 16 << 20;
/// What web pages and word processors make of spaces and quotes.
const LOOK_ALIKES: [char; 5] = ['\u{a0}', '\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}'];
/// The Jaro-Winkler similarity above which a known key is suggested.
const ALIKE: f64 = 0.8;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn rules(text: &str) -> Vec<(String, WatchRule)> {
        let entries = parse(text, Path::new("/etc/afresh")).unwrap();
        entries.into_iter().map(|(_, entry)| (entry.name, entry.rule)).collect()
    }

    fn refusal(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let refusal = load(file.path()).unwrap_err().to_string();
        refusal.strip_prefix(&format!("{}:", file.path().display())).unwrap().to_owned()
    }

    #[test]
    fn a_rule_equals_its_flags() {
        let read = rules(
            r#"[[rule]]
            name = "web"
            file = ["/a", "/b c"]
            cert = "/tls.crt"
            key = "/tls.key"
            pid = 7
            signal = 1
            restart = true
            catch-up = false
            validate = "-x --y=z"
            grace = "1m30s""#,
        );
        let flags = WatchRule::augment_args(Command::new("watch")).get_matches_from(
            "watch|-f|/a|-f|/b c|--cert|/tls.crt|--key|/tls.key|--pid|7|--signal|HUP|--restart\
             |--validate=-x --y=z|--grace|90s"
                .split('|'),
        );
        let expected = vec![("web".to_owned(), WatchRule::from_arg_matches(&flags).unwrap())];
        assert_eq!(format!("{read:?}"), format!("{expected:?}"));
        assert_eq!(read[0].1.actions.grace, Duration::from_secs(90));
    }

    #[test]
    fn relative_paths_start_at_the_file_and_name_a_nameless_rule() {
        let read = rules(
            "[[rule]]\nfile = './tls'\n[[rule]]\nfile = '/x'\nin-target = true\npid-file = 'p'",
        );
        assert_eq!(read[0].0, "/etc/afresh/tls");
        assert_eq!(read[0].1.files.file, [Path::new("/etc/afresh/tls")]);
        assert_eq!(read[1].1.target.pid_file.as_deref(), Some(Path::new("/etc/afresh/p")));
    }

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        let plain = "[[rule]]\nfile = '/a'\n";
        let saved = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        assert_eq!(format!("{:?}", rules(&saved)), format!("{:?}", rules(plain)));
    }

    #[test]
    fn a_mistake_in_a_rule_gets_its_line_and_a_remedy() {
        for (line, expected) in [
            ("singal = 'HUP'", "3: unknown key `singal`; did you mean `signal`?"),
            ("process_name = 'x'", "3: unknown key `process_name`; did you mean `process-name`?"),
            ("files = ['/b']", "3: unknown key `files`; did you mean `file`?"),
            ("zzz = 1", "3: unknown key `zzz`; the keys are the flags"),
            ("state_dir = '/s'", "3: `state-dir` applies to all rules"),
            ("grace = 30", "3: bad `grace`: write a number and a unit"),
            ("grace = 30s", "3: this is not valid TOML: put the value in quotes"),
            ("exec = \u{201c}true\u{201d}", "3: this is not valid TOML: it holds U+201C"),
            ("restart = 'yes'", "3: `restart` takes true or false"),
            ("exec = ['a', 'b']", "3: `exec` takes one value"),
            ("exec = true", "3: `exec` takes a string in quotes"),
            ("ca = [\n'/b',\n'',\n]", "5: `ca` is empty"),
            ("verify = [\n'tls://a:1',\n'a:1',\n'tls://a:2']", "5: bad `verify`"),
            ("ca = '~/ca.crt'", "3: `ca` starts with ~"),
            ("ca = 'ca.crt'\nin-target = true", "3: `ca` must be absolute"),
            ("pid = 0", "3: bad `pid`"),
            ("process-name = '/bin/x'", "3: bad `process-name`: give a file name"),
            ("lease = 'Web'", "3: bad `lease`: give NAME or NAMESPACE/NAME"),
            ("lease = 'a/b/c'", "3: bad `lease`"),
            ("pid = 1\nprocess-name = 'x'", "4: give `pid` or `process-name`, not both"),
            (
                "file = '/b'",
                "3: this is not valid TOML: duplicate key; give several values as a list",
            ),
            ("name = ''", "3: `name` takes one line"),
            ("[[rule]]\nfile = '/a'", "3: the rule on line 1 is called /a too"),
            ("[[rule]]\nname = 'no files'", "3: "),
        ] {
            let refusal = refusal(&format!("[[rule]]\nfile = '/a'\n{line}\n"));
            assert!(refusal.starts_with(expected), "{line}: {refusal}");
        }
    }

    #[test]
    fn a_file_of_the_wrong_shape_is_told_the_right_one() {
        for text in
            ["", "# nothing", "[rule]\nfile = '/a'", "[[rules]]", "file = '/a'", "rule = [1]"]
        {
            let refusal = refusal(text);
            assert!(
                refusal.starts_with("1: ") && refusal.contains("[[rule]]"),
                "{text}: {refusal}"
            );
        }
    }

    #[test]
    fn no_value_is_quoted() {
        for line in [
            "reload-url = 'ftp://user:hunter2@host/'",
            "exec = \"curl -u user:hunter2",
            "exec = ['hunter2']",
            "verify = 'https://user:hunter2@host/'",
            "MIIEvQIBADANBgkqhkiG9w0BAQEFAASChunter2 = 1",
        ] {
            let refusal = refusal(&format!("[[rule]]\nfile = '/a'\n{line}\n"));
            assert!(!refusal.contains("hunter2"), "{refusal}");
        }
    }
}
