//! Paths with `*`, `?`, `[...]` or `**` in them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// A pattern stands for the files and directories below its base that match it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob {
    base: PathBuf,
    parts: Vec<Part>,
}

/// How a path relates to a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Neither the path nor anything below it can match.
    Outside,
    /// If it is a directory, something in it may match.
    Above,
    /// It matches, or a directory above it does.
    Within,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    /// `**`: any number of directories.
    Levels,
    /// One component. It also matches its literal text, since a real name may contain brackets.
    Name(OsString, Option<glob::Pattern>),
}

impl Glob {
    /// `None` if the path has no wildcard.
    pub fn new(path: &Path) -> Option<Self> {
        let parts = Vec::from_iter(path.iter().map(Part::of));
        let first = parts.iter().position(|part| !matches!(part, Part::Name(_, None)))?;
        Some(Self { base: path.iter().take(first).collect(), parts: parts[first..].to_vec() })
    }

    /// The directory before the first wildcard. It is empty for a pattern such as `*.pem`.
    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Matches `path`, which must spell the base directory as the pattern does.
    pub fn reach(&self, path: &Path) -> Reach {
        let Ok(rest) = path.strip_prefix(&self.base) else { return Reach::Outside };
        // The parts that the next name may match.
        let mut next = self.with_skips(vec![0]);
        for name in rest {
            if next.contains(&self.parts.len()) {
                break;
            }
            let step = |&at: &usize| match &self.parts[at] {
                Part::Levels => Some(at),
                part => part.matches(name).then_some(at + 1),
            };
            next = self.with_skips(next.iter().filter_map(step).collect());
        }
        match next.last() {
            None => Reach::Outside,
            Some(&at) if at == self.parts.len() => Reach::Within,
            Some(_) => Reach::Above,
        }
    }

    /// Adds the position after each `**`, since `**` may match zero directories. The result is
    /// sorted.
    fn with_skips(&self, mut positions: Vec<usize>) -> Vec<usize> {
        for (at, part) in self.parts.iter().enumerate() {
            if *part == Part::Levels && positions.contains(&at) {
                positions.push(at + 1);
            }
        }
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}

impl Part {
    fn of(name: &OsStr) -> Self {
        match name.to_str().filter(|name| name.contains(['*', '?', '['])) {
            Some("**") => Self::Levels,
            // Within a name, as in a shell, several stars are one.
            Some(text) => {
                let mut text = Vec::from_iter(text.chars());
                text.dedup_by(|a, b| (*a, *b) == ('*', '*'));
                Self::Name(name.into(), glob::Pattern::new(&String::from_iter(text)).ok())
            }
            None => Self::Name(name.into(), None),
        }
    }

    fn matches(&self, name: &OsStr) -> bool {
        let Self::Name(own, pattern) = self else { return true };
        own == name || pattern.as_ref().is_some_and(|it| it.matches(&name.to_string_lossy()))
    }
}

#[cfg(test)]
mod tests {
    use super::Reach::{Above, Outside, Within};
    use super::*;

    #[test]
    fn a_path_is_matched_name_by_name() {
        for (pattern, path, reach) in [
            ("/a/*.pem", "/a/b.pem", Within),
            ("/a/*.pem", "/a/b.pem/c", Within),
            ("/a/*.pem", "/a/b/c.pem", Outside),
            ("/a/*.pem", "/b/c.pem", Outside),
            ("/a/*/tls.???", "/a/b", Above),
            ("/a/*/tls.???", "/a/b/tls.key", Within),
            ("/a/**/*.pem", "/a/b.pem", Within),
            ("/a/**/*.pem", "/a/b/c/d.pem", Within),
            ("/a/**/*.pem", "/a/b/c.txt", Above),
            ("/a/**.pem", "/a/b.pem", Within),
            ("*.[ck]*", "tls.crt", Within),
            ("/a[1]/*", "/a[1]/b", Within),
        ] {
            let glob = Glob::new(Path::new(pattern)).unwrap();
            assert_eq!(glob.reach(Path::new(path)), reach, "{pattern} and {path}");
        }
    }

    #[test]
    fn a_path_without_a_wildcard_is_no_pattern() {
        assert_eq!(Glob::new(Path::new("/a/b[.pem")), None);
    }
}
