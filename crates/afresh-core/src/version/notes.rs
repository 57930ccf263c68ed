//! Warnings and suspicions, and how long each stays with its file.

use std::fmt;
use std::sync::Arc;

use super::files::Files;
use super::generation::Version;
use super::scope::Scope;
use crate::problem::Problem;

#[derive(Default)]
pub(super) struct Notes(Vec<Note>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(super) enum Kind {
    /// A warning that is recomputed at each check of the file.
    State,
    /// A warning about the change to this version. Later versions drop it.
    Step,
    /// A warning that stays until the file changes.
    Contents,
    /// Like `Contents`, for a flaw that would be an error if the file had replaced a valid one.
    Flaw,
    /// A suspicious replacement. It also stays until the file changes.
    Suspicion,
}

impl Notes {
    /// The notes of `old` that still apply, except those that checking `scope` will produce again.
    pub fn carried(old: &Version, files: &Files, scope: &Scope) -> Self {
        let checked = Vec::from_iter(scope.files.iter().filter_map(|it| Some((it.old?, it.new))));
        let moved = |position: usize| match scope.has_same_paths {
            true => Some(position),
            false => files.position(old.file(position)),
        };
        let carry = |note: &Note| {
            let position = match checked.binary_search_by_key(&note.position, |(old, _)| *old) {
                _ if note.kind == Kind::Step => None,
                Err(_) => moved(note.position),
                Ok(_) if note.kind == Kind::State => None,
                Ok(index) => checked[index]
                    .1
                    .filter(|&new| files.at(new).digest() == old.file(note.position).digest()),
            };
            Some(Note { position: position?, ..note.clone() })
        };
        Self(old.notes.0.iter().filter_map(carry).collect())
    }

    pub fn add(&mut self, kind: Kind, files: &Files, position: usize, remark: impl fmt::Display) {
        let problem = Problem::new(files.at(position).path(), remark).into();
        self.0.push(Note { position, kind, problem });
    }

    pub fn flaws(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|note| note.kind == Kind::Flaw).map(|note| &*note.problem)
    }

    /// The warnings and the suspicions, each in the order of the files.
    pub fn lines(&mut self) -> (Vec<String>, Vec<String>) {
        self.0.sort_by_key(|note| (note.position, note.kind));
        let lines = |is_suspicion: bool| {
            let notes = self.0.iter().filter(|it| (it.kind == Kind::Suspicion) == is_suspicion);
            let mut lines: Vec<_> = notes.map(|note| note.problem.to_string()).collect();
            // A path with several roles is checked once for each.
            lines.dedup();
            lines
        };
        (lines(false), lines(true))
    }
}

#[derive(Clone)]
struct Note {
    position: usize,
    kind: Kind,
    problem: Arc<Problem>,
}
