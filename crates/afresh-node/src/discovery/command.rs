//! Finds the program in a container's command, behind launchers and shells.

use crate::knowledge::Component;

/// The component that `words` finally run, and its command line. If they run no component, returns
/// the words to search for flags.
pub fn unwrap(words: &[String]) -> (Option<Component>, Vec<String>) {
    let Some((script, arguments)) = script_of(words) else {
        return component_in(words, true).unwrap_or((None, words.to_vec()));
    };
    let expand = |word: String| if word == "$@" { arguments.to_vec() } else { vec![word] };
    let commands = commands_of(script).map(|it| it.into_iter().flat_map(expand).collect());
    let commands: Vec<Vec<String>> = commands.collect();
    let found = commands.iter().rev().find_map(|command| component_in(command, false));
    found.unwrap_or((None, commands.concat()))
}

/// After a flag, or in a script, search on only behind a known launcher: `ls /var/lib/etcd` does
/// not run etcd.
fn component_in(words: &[String], is_whole: bool) -> Option<(Option<Component>, Vec<String>)> {
    let first = words.iter().position(|word| word.starts_with('-') || !word.contains('='))?;
    // A command that starts with a flag follows the image's entry point, which is go-runner.
    let is_launched = is_launcher(&words[first]) || (is_whole && words[first].starts_with('-'));
    let reach = match is_launched {
        true => words.len(),
        false if is_whole => words.iter().take_while(|word| !word.starts_with('-')).count(),
        false => first + 1,
    };
    (first..reach).find_map(|at| {
        let is_value = at > 0 && takes_a_path(&words[at - 1]);
        let component =
            base_name(&words[at]).parse().ok().filter(|it| *it != Component::Kubelet)?;
        (!is_value && !words[at].contains('=')).then(|| (Some(component), words[at..].to_vec()))
    })
}

/// Whether `word` is a launcher flag that takes a value. If so, the next word is not the program.
fn takes_a_path(word: &str) -> bool {
    let switches = ["", "also-stdout", "redirect-stderr", "i", "g", "s"];
    let name = word.trim_start_matches('-');
    let is_flag = word.starts_with('-') && name.parse::<u32>().is_err();
    is_flag && !word.contains('=') && !switches.contains(&name)
}

fn is_launcher(word: &str) -> bool {
    LAUNCHERS.split(' ').any(|launcher| launcher == base_name(word))
}

/// The script of `sh -c SCRIPT`, and the arguments that it gets.
fn script_of(words: &[String]) -> Option<(&str, &[String])> {
    let is_shell = |word: &String| matches!(base_name(word), "sh" | "ash" | "bash" | "dash");
    let shell = words.iter().position(is_shell).filter(|&at| at == 0 || is_launcher(&words[0]))?;
    let asks_for_script =
        |it: &String| it.starts_with('-') && !it.starts_with("--") && it.contains('c');
    let option = shell + words[shell..].iter().position(asks_for_script)?;
    let script = option + words[option..].iter().position(|it| !it.starts_with('-'))?;
    // `sh SCRIPT_FILE -c` gives the flag to the file.
    let is_own = words[shell + 1..option].iter().all(|it| it.starts_with('-') || it == "pipefail");
    is_own.then(|| (words[script].as_str(), words.get(script + 2..).unwrap_or_default()))
}

/// The simple commands of a script, without their redirections.
fn commands_of(script: &str) -> impl Iterator<Item = Vec<String>> {
    let (mut quote, mut previous) = (None, ' ');
    let ends_command = move |c: char| {
        let (before, is_escaped) = (previous, previous == '\\' && quote != Some('\''));
        previous = if is_escaped { '_' } else { c };
        match (quote, c) {
            _ if is_escaped => {}
            (Some('#'), '\n') => return quote.take().is_some(),
            (Some(open), _) if open == c && c != '#' => quote = None,
            (None, '\'' | '"') => quote = Some(c),
            (None, '#') if before.is_whitespace() => quote = Some(c),
            (None, '&') => return before != '>',
            (None, ';' | '|' | '\n') => return true,
            _ => {}
        }
        false
    };
    let commands =
        script.split_inclusive(ends_command).map(|it| it.trim_end_matches([';', '|', '&']));
    commands.filter_map(shlex::split).map(|words| {
        let redirects = |word: &String| word.trim_start_matches(['1', '2']).starts_with(['<', '>']);
        // A line continuation leaves an empty word.
        words.into_iter().filter(|it| !it.is_empty()).take_while(|it| !redirects(it)).collect()
    })
}

/// Spells each `$NAME` as `${NAME}`.
pub fn with_braces(word: &str) -> String {
    let mut parts = word.split('$');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |word, part| {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
        match part.split_at(end) {
            ("", rest) => format!("{word}${rest}"),
            (name, rest) => format!("{word}${{{name}}}{rest}"),
        }
    })
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

const LAUNCHERS: &str = "go-runner kube-log-runner exec then else env nice ionice chrt taskset \
    flock setsid tini dumb-init busybox";

#[cfg(test)]
mod tests {
    use super::*;

    fn found(words: &[&str]) -> Option<String> {
        let (component, words) = unwrap(&Vec::from_iter(words.iter().map(|it| it.to_string())));
        component.map(|_| words.join(" "))
    }

    #[test]
    fn sees_through_launchers_and_shells() {
        let scripts = [
            "set -e; exec /bin/etcd --name=a",
            "set -euo pipefail\n# it's etcd\nexec nice -n -5 /bin/etcd \\\n  --name='a'\n",
            "mkfifo /p; (tee -a /var/log/etcd </p &) ; exec /bin/etcd --name=a > /p 2>&1",
            "test -d /var/lib/etcd && A=b /bin/etcd \"--name=a\" 2>&1 | tee /log",
        ];
        for script in scripts {
            assert_eq!(
                found(&["/bin/sh", "-ec", script]).as_deref(),
                Some("/bin/etcd --name=a"),
                "{script}"
            );
        }
        for start in [
            &["/go-runner", "--log-file=/var/log/etcd", "--also-stdout"][..],
            &["/go-runner", "-log-file", "/var/log/etcd"],
            &["--log-file=/a", "--also-stdout=false"],
            &["tini", "--", "bash", "-o", "pipefail", "-c", "exec \"$@\"", "sh"],
            &["/entrypoint.sh"],
        ] {
            let words = [start, &["/bin/etcd", "--name=a"]].concat();
            assert_eq!(found(&words).as_deref(), Some("/bin/etcd --name=a"), "{start:?}");
        }
    }

    #[test]
    fn a_path_that_ends_in_a_components_name_is_no_component() {
        assert_eq!(found(&["backup", "--from", "/var/lib/etcd"]), None);
        assert_eq!(found(&["--from", "/var/lib/etcd"]), None);
        assert_eq!(
            found(&["sh", "-c", "while :; do ls /var/lib/etcd; echo 'a; etcd'; done"]),
            None
        );
    }
}
