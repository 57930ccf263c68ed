//! A command line with `{placeholders}`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::Command;

/// The command with every known placeholder filled in. Other braces stay as they are.
pub fn command(words: &[OsString], values: &[(&str, OsString)]) -> Command {
    let mut words = words.iter().map(|word| fill(word, values));
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

fn fill(word: &OsStr, values: &[(&str, OsString)]) -> OsString {
    let mut rest = word.as_bytes();
    let mut filled = Vec::new();
    while !rest.is_empty() {
        let known = values.iter().find(|(name, _)| rest.starts_with(name.as_bytes()));
        filled.extend(known.map_or(&rest[..1], |(_, value)| value.as_bytes()));
        rest = &rest[known.map_or(1, |(name, _)| name.len())..];
    }
    OsString::from_vec(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_each_known_placeholder_once_and_leaves_other_braces() {
        let values = [("{cert}", "/{port}/c".into()), ("{port}", "1".into())];
        let filled = fill(OsStr::new("a {{cert}} ${x} :{port}{port} {por"), &values);
        assert_eq!(filled, "a {/{port}/c} ${x} :11 {por");
    }
}
