//! For each file, what the process holds, and the evidence.
//!
//! A process loads over an interval. If a file changes within it, what the process holds of that
//! file is unknown, even when the file has since gone back.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::{Digest, path_order};
use serde::{Deserialize, Serialize};

use super::history::Since;
use crate::record::seal;
use crate::{File, Revision};

#[derive(Default)]
pub struct Loaded {
    /// Sorted by path. A file that was removed stays until the process is known to be rid of it.
    pub rows: Vec<Row>,
    pub load: Option<Load>,
    /// When the last file left that has no row any more.
    removed: Option<Instant>,
}

pub struct Row {
    pub path: Arc<Path>,
    /// In the newest revision.
    pub disk: Option<Arc<File>>,
    pub since: Since,
    pub holds: Content,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    File(Digest),
    /// Another than the one on disk, which only the record knows, by its seal.
    Recorded(Digest),
    Absent,
    Unknown,
}

/// The weakest first. Records hold these names, and the status shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(strum::AsRefStr)]
#[strum(serialize_all = "lowercase")]
pub enum Evidence {
    /// Nothing is known to have changed, but the file may be newer than what the process read.
    Assumed,
    /// A reload was asked for.
    Sent,
    /// Nothing is known to have changed, and nothing suggests that it has.
    #[strum(serialize = "assumed")]
    Unchanged,
    Started,
    Probed,
}

/// An interval in which the process may read its files.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub kind: LoadKind,
    /// It is over once a look that began after this time has found the files valid.
    pub ends: Option<Instant>,
    pub is_disturbed: bool,
}

/// With `catch_up`, file times that are later than the start count as a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadKind {
    Start { at: Instant, catch_up: bool },
    Reload { at: Instant },
}

impl Row {
    /// For a path that the process has no contents of.
    pub fn new(path: Arc<Path>, since: Since) -> Self {
        let (holds, evidence) = (Content::Absent, Evidence::Unchanged);
        Self { path, disk: None, since, holds, evidence }
    }

    pub fn on_disk(&self) -> Content {
        self.disk.as_ref().map_or(Content::Absent, |file| Content::File(file.digest))
    }

    pub fn is_behind(&self) -> bool {
        self.holds != self.on_disk()
    }

    /// The evidence that the process holds what is on disk.
    pub fn rank(&self) -> Option<Evidence> {
        (!self.is_behind()).then_some(self.evidence)
    }

    pub fn is_proven(&self) -> bool {
        self.rank() >= Some(Evidence::Unchanged)
    }

    /// The process holds what is on disk.
    pub fn take(&mut self, evidence: Evidence) {
        (self.holds, self.evidence) = (self.on_disk(), evidence);
    }

    /// Finds out whether what the record speaks of is on disk.
    pub fn recognise(&mut self) {
        if let (Content::Recorded(sealed), Some(file)) = (self.holds, &self.disk)
            && sealed == seal(&file.path, file.digest)
        {
            self.holds = self.on_disk();
        }
    }

    /// Works out what a load has read of this file, and says whether that is unknown.
    fn read_in(&mut self, kind: LoadKind) -> bool {
        match kind {
            LoadKind::Start { at, catch_up } if self.since.changed <= Some(at) => {
                match self.since.touched <= at {
                    true => self.take(Evidence::Started),
                    false if catch_up => self.holds = Content::Unknown,
                    false if self.since.touched <= at + START_TICK => {
                        self.take(Evidence::Unchanged)
                    }
                    false => self.take(Evidence::Assumed),
                }
            }
            LoadKind::Reload { .. } if self.since.changed.is_none() => return false,
            LoadKind::Reload { at } if self.since.changed < Some(at) && !self.is_behind() => {}
            _ => self.holds = Content::Unknown,
        }
        self.holds == Content::Unknown
    }
}

impl Loaded {
    /// Takes in a revision. `date` says since when a file is there, unless it has stood still.
    /// Gives the paths whose contents differ, and whether the open load was disturbed.
    pub fn update(
        &mut self,
        revision: &Revision,
        date: impl Fn(Option<&File>, Option<&File>) -> Option<Since>,
    ) -> (Vec<PathBuf>, bool) {
        let mut old = std::mem::take(&mut self.rows).into_iter().peekable();
        let mut new = revision.files.iter().peekable();
        let (mut changed, mut is_disturbed) = (Vec::new(), false);
        self.rows.reserve_exact(revision.files.len());
        loop {
            let side = match (old.peek(), new.peek()) {
                (Some(row), Some(file)) => path_order(&row.path, &file.path),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            let (row, file) = (old.next_if(|_| side.is_le()), new.next_if(|_| side.is_ge()));
            let since = date(row.as_ref().and_then(|it| it.disk.as_deref()), file.map(Arc::as_ref));
            let Some(mut row) = row.or_else(|| Some(Row::new(file?.path.clone(), since?))) else {
                break;
            };
            let before = row.on_disk();
            row.disk = file.cloned();
            row.recognise();
            if before != row.on_disk() {
                changed.push(row.path.to_path_buf());
            }
            row.since = since.unwrap_or(row.since);
            if let (Some(load), Some(_)) = (self.load, since) {
                is_disturbed |= row.read_in(load.kind);
            }
            self.rows.push(row);
        }
        self.load.iter_mut().for_each(|load| load.is_disturbed |= is_disturbed);
        (changed, is_disturbed)
    }

    /// Works out what a process that is starting holds, and says whether any of it is unknown.
    pub fn read_at_start(&mut self, revision: &Revision) -> bool {
        let Some(Load { kind: kind @ LoadKind::Start { at, .. }, .. }) = self.load else {
            return false;
        };
        if let Some(removed) = self.removed.filter(|&removed| removed > at) {
            self.directory_row(revision, Since::change(removed));
        }
        let is_disturbed = self.rows.iter_mut().fold(false, |any, row| row.read_in(kind) | any);
        self.load.iter_mut().for_each(|load| load.is_disturbed |= is_disturbed);
        is_disturbed
    }

    /// The row that stands for files which have left, and which have no row of their own.
    pub fn directory_row(&mut self, revision: &Revision, since: Since) -> &mut Row {
        let path = revision.directory();
        let index = self.position(&path).unwrap_or_else(|index| {
            self.rows.insert(index, Row::new(path, since));
            index
        });
        self.rows[index].since = since;
        &mut self.rows[index]
    }

    /// Drops the rows of removed files: those that are proven, and those beyond a limit.
    pub fn prune(&mut self, revision: &Revision) {
        let (mut count, mut surplus) = (0, None);
        self.rows.retain(|row| {
            if row.disk.is_some() || row.is_behind() {
                return true;
            }
            count += usize::from(!row.is_proven());
            if !row.is_proven() && count <= MOST_REMOVED {
                return true;
            }
            surplus = surplus.or(Some(row.since).filter(|_| !row.is_proven()));
            self.removed = self.removed.max(row.since.changed);
            false
        });
        if let Some(since) = surplus {
            self.directory_row(revision, since).evidence = Evidence::Sent;
        }
    }

    pub fn is_starting(&self) -> bool {
        self.load.is_some_and(|load| matches!(load.kind, LoadKind::Start { .. }))
    }

    pub fn is_disturbed(&self) -> bool {
        self.load.is_some_and(|load| load.is_disturbed)
    }

    pub fn reloading_since(&self) -> Option<Instant> {
        if let LoadKind::Reload { at } = self.load?.kind { Some(at) } else { None }
    }

    pub fn position(&self, path: &Path) -> Result<usize, usize> {
        self.rows.binary_search_by(|row| path_order(&row.path, path))
    }

    pub fn behind(&mut self) -> impl Iterator<Item = &mut Row> {
        self.rows.iter_mut().filter(|row| row.is_behind())
    }

    pub fn is_behind(&self) -> bool {
        self.rows.iter().any(Row::is_behind)
    }

    /// Some file is known to differ, so no probe could show that all is well.
    pub fn is_surely_behind(&self) -> bool {
        self.rows.iter().any(|row| row.is_behind() && row.holds != Content::Unknown)
    }

    pub fn unproven(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| !row.is_proven())
    }

    /// The weakest evidence first.
    pub fn by_urgency(&self) -> impl Iterator<Item = &Row> {
        use Evidence::*;
        let ranks = [None, Some(Assumed), Some(Sent), Some(Unchanged), Some(Started), Some(Probed)];
        ranks.into_iter().flat_map(|rank| self.rows.iter().filter(move |row| row.rank() == rank))
    }

    /// The process started on these very files, and has not been seen using them.
    pub fn is_as_started(&self) -> bool {
        self.rows.iter().all(|row| row.rank() == Some(Evidence::Started))
    }
}

/// The kernel gives a process's start up to this much too early. Files are often written just before.
pub const START_TICK: Duration = Duration::from_millis(10);
/// Bounds the memory of a directory in which names come and go.
const MOST_REMOVED: usize = 1000;
