//! The command of a hook or a probe.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;
use std::{env, fmt};

use afresh_rules::Finding;

/// A line that is spawned directly if it has no shell syntax, and by `/bin/sh -c` if it has.
///
/// Its arguments may hold a password, so it shows only the program's name.
#[derive(Clone, PartialEq, Eq)]
pub struct CommandLine {
    line: String,
    words: Option<Vec<String>>,
}

impl CommandLine {
    /// A placeholder that only names `program` in messages.
    pub fn label(program: &str) -> Self {
        Self { line: program.to_owned(), words: Some(vec![program.to_owned()]) }
    }

    pub fn command(&self) -> Command {
        let shell = [SHELL, "-c", &self.line].map(str::to_owned);
        let words = self.words.as_deref().unwrap_or(&shell);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    /// The same line for the shell, which can run a script that has no `#!` line.
    pub fn through_shell(&self) -> Self {
        Self { line: self.line.clone(), words: None }
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.line.contains(text)
    }

    /// Whether a word of the line names `program` or its systemd unit. Shells never match.
    pub fn names(&self, program: &str) -> bool {
        let words = self.line.split(|c: char| c.is_whitespace() || ";&|'\"".contains(c));
        let mut names = words.filter_map(|word| word.rsplit('/').next());
        !["sh", "bash", "dash", "ash"].contains(&program)
            && names.any(|name| name.trim_end_matches(".service") == program)
    }

    /// Checks that the program exists. `flag` is the flag that gave the line.
    pub fn preflight(&self, flag: &str) -> Vec<Finding> {
        let text = match &self.words {
            Some(words) if !Self::can_run(words[0].as_ref()) => format!(
                "{flag}: {} is not an executable program here; install it, or give its full path",
                words[0]
            ),
            None if !Self::can_run(SHELL.as_ref()) => format!(
                "{flag}: the line has shell syntax, and there is no {SHELL}; \
                 give a program with plain arguments, or use an image with a shell"
            ),
            _ => return Vec::new(),
        };
        vec![Finding::Broken(text)]
    }

    /// Whether `program` names an executable file, by itself or on the `PATH`.
    pub fn can_run(program: &OsStr) -> bool {
        let executable = |path: &Path| {
            path.metadata()
                .is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
        };
        if program.as_encoded_bytes().contains(&b'/') {
            return executable(program.as_ref());
        }
        let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        env::split_paths(&path).any(|directory| executable(&directory.join(program)))
    }
}

impl FromStr for CommandLine {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        if line.trim().is_empty() || line.contains('\0') {
            bail!("give a command, such as 'nginx -s reload'");
        }
        Ok(Self { line: line.to_owned(), words: plain_words(line) })
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.trim();
        match line.split_whitespace().next().filter(|word| !word.contains('=')) {
            _ if self.words.as_ref().is_some_and(|words| words == &[line]) => write!(f, "`{line}`"),
            Some(word) if word == line => write!(f, "`{word}`"),
            Some(word) => write!(f, "`{word} ...`"),
            None => f.write_str("the command"),
        }
    }
}

impl fmt::Debug for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The words of a line in which a shell would do nothing but split it and remove quotes.
fn plain_words(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    for c in line.trim().chars() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('"'), '$' | '`' | '\\') => return None,
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (None, _) if "|&;<>()$`\\*?[]{}#~!\n".contains(c) => return None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    let first = words.first()?;
    // A builtin needs the shell, unless a program of the same name exists.
    let builtin = BUILTINS.contains(&first.as_str()) && !CommandLine::can_run(first.as_ref());
    (quote.is_none() && !first.contains('=') && !builtin).then_some(words)
}

const SHELL: &str = "/bin/sh";
const BUILTINS: [&str; 19] = [
    ".", ":", "cd", "command", "echo", "eval", "exec", "exit", "export", "false", "kill", "printf",
    "read", "set", "test", "true", "type", "ulimit", "umask",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_lines_need_no_shell() {
        let words = plain_words(r#" nginx -g 'daemon off;' "a b"c '' --x=1 "#).unwrap();
        assert_eq!(words, ["nginx", "-g", "daemon off;", "a bc", "", "--x=1"]);
    }

    #[test]
    fn any_shell_syntax_goes_to_the_shell() {
        for line in ["a | b", "a $X", "a \"$X\"", "X=1 a", "a *", "a\nb", "a 'b", "exit 1", "a ~"] {
            assert_eq!(plain_words(line), None, "{line}");
        }
    }

    #[test]
    fn arguments_are_never_shown() {
        for line in ["curl -u me:hunter2", "TOKEN=hunter2 curl"] {
            let line: CommandLine = line.parse().unwrap();
            assert!(!format!("{line} {line:?}").contains("hunter2"));
        }
    }

    /// Wherever we split a line ourselves, a real shell gets the same words.
    #[test]
    fn splits_as_the_shell_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "ab  ''\"\"=-%é,^\t$\\;#".chars().collect();
        let mut compared = 0;
        while compared < 100 {
            let tail: String = (0..10).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let line = format!("printf '<%s>' x {tail}");
            let Some(words) = plain_words(&line) else { continue };
            let output = Command::new(SHELL).args(["-c", &line]).output().unwrap();
            let ours: String = words[2..].iter().map(|word| format!("<{word}>")).collect();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), ours, "{line}");
            compared += 1;
        }
    }
}
