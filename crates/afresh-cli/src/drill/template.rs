//! A command line with `{placeholders}`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::Command;

/// The command with every known placeholder filled in. Other braces stay as they are.
pub fn command(words: &[OsString], values: &[(&str, &OsStr)]) -> Command {
    let mut words = words.iter().map(|word| fill(word, values));
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

fn fill(word: &OsStr, values: &[(&str, &OsStr)]) -> OsString {
    let mut rest = word.as_bytes();
    let mut filled = Vec::new();
    while let Some((&first, tail)) = rest.split_first() {
        let known = values
            .iter()
            .find_map(|(name, value)| Some((value, rest.strip_prefix(name.as_bytes())?)));
        if let Some((value, after)) = known {
            filled.extend(value.as_bytes());
            rest = after;
        } else {
            filled.push(first);
            rest = tail;
        }
    }
    OsString::from_vec(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_each_known_placeholder_once_and_leaves_other_braces() {
        let values = [("{cert}", OsStr::new("/{port}/c")), ("{port}", OsStr::new("1"))];
        let filled = fill(OsStr::new("a {{cert}} ${x} :{port}{port} {por"), &values);
        assert_eq!(filled, "a {/{port}/c} ${x} :11 {por");
    }
}
