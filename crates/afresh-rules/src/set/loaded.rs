//! For each file, what the process holds, and the evidence.
//!
//! A process loads over an interval. If a file changes within it, what the process holds of that
//! file is unknown, even when the file has since gone back.

use std::collections::BTreeSet;
use std::ops::{RangeBounds, RangeInclusive, RangeTo, RangeToInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::{Digest, path_order};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::history::Since;
use crate::{File, Revision};

#[derive(Default)]
pub struct Loaded {
    /// Sorted by path. A removed file keeps its row until the process is known to have dropped it.
    rows: Vec<Row>,
    /// The positions of the rows of each rank, so that a step costs what has changed and no more.
    ranks: [BTreeSet<usize>; RANKS],
    pub load: Option<Load>,
    /// The latest removal time of any file whose row has been pruned.
    removed: Option<Instant>,
}

pub struct Row {
    pub path: Arc<Path>,
    /// The file in the newest revision. `None` if it was removed.
    pub disk: Option<Arc<File>>,
    pub since: Since,
    pub holds: Content,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    File(Digest),
    /// Contents that differ from the disk, known only by their hash in the record.
    Recorded(Digest),
    Absent,
    Unknown,
}

/// The weakest first. Records hold these names, and the status shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(strum::AsRefStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Evidence {
    /// Nothing is known to have changed, but the file may be newer than what the process read.
    Assumed,
    /// A reload was asked for.
    Sent,
    /// The file was read after the reload was asked for. The program may still have refused it.
    Read,
    /// Nothing is known to have changed, and nothing suggests that it has.
    #[strum(serialize = "assumed")]
    Unchanged,
    /// A reload was asked for, and the process has no use for the file.
    Unused,
    Started,
    /// TLS material that was read in a reload which has worked, or by a program that reloads itself.
    #[strum(serialize = "read")]
    Accepted,
    Probed,
}

/// An interval in which the process may read its files.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub kind: LoadKind,
    /// The load is over once a look that began after this time has found the files valid.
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
    /// A row for a path that the process has not loaded.
    pub fn new(path: Arc<Path>, since: Since) -> Self {
        let (holds, evidence) = (Content::Absent, Evidence::Unchanged);
        Self { path, disk: None, since, holds, evidence }
    }

    pub fn on_disk(&self) -> Content {
        self.disk.as_ref().map_or(Content::Absent, |file| Content::File(file.digest))
    }

    pub fn has(&self, file: &File) -> bool {
        self.holds == Content::File(file.digest)
    }

    pub fn is_behind(&self) -> bool {
        self.holds != self.on_disk()
    }

    pub fn rank(&self) -> Rank {
        (!self.is_behind()).then_some(self.evidence)
    }

    pub fn is_proven(&self) -> bool {
        !UNPROVEN.contains(&self.rank())
    }

    /// Records that the process holds what is on disk.
    pub fn take(&mut self, evidence: Evidence) {
        (self.holds, self.evidence) = (self.on_disk(), evidence);
    }

    /// If the recorded hash matches the file on disk, notes that the process holds that file.
    pub fn recognise(&mut self) {
        if let (Content::Recorded(recorded), Some(file)) = (self.holds, &self.disk)
            && file.has_recorded_hash(recorded)
        {
            self.holds = self.on_disk();
        }
    }

    /// Works out which version of this file a load has read. Returns true if that is unknown.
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
    pub fn fill(&mut self, rows: Vec<Row>) {
        self.rows = rows;
        self.index();
    }

    /// Updates the rows of `files`. `date` gives the time of each change, or `None` for an
    /// untouched file. Returns the paths whose contents changed, and whether a change fell within
    /// the open load.
    pub fn update<'a>(
        &mut self,
        files: impl Iterator<Item = (Arc<Path>, Option<&'a Arc<File>>)>,
        date: impl Fn(Option<&File>, Option<&File>) -> Option<Since>,
    ) -> (Vec<PathBuf>, bool) {
        let (mut changed, mut is_disturbed, mut added) = (Vec::new(), false, Vec::new());
        let load = self.load;
        let mut take = |row: &mut Row, file: Option<&Arc<File>>| {
            let (before, since) = (row.on_disk(), date(row.disk.as_deref(), file.map(Arc::as_ref)));
            row.disk = file.cloned();
            row.recognise();
            if before != row.on_disk() {
                changed.push(row.path.to_path_buf());
            }
            row.since = since.unwrap_or(row.since);
            if let (Some(load), Some(_)) = (load, since) {
                is_disturbed |= row.read_in(load.kind);
            }
        };
        for (path, file) in files {
            if let Ok(position) = self.position(&path) {
                self.edit(position, |row| take(row, file));
            } else if let Some(since) = date(None, file.map(Arc::as_ref)) {
                added.push(Row::new(path, since));
                added.last_mut().into_iter().for_each(|row| take(row, file));
            }
        }
        if !added.is_empty() {
            self.rows.reserve_exact(added.len());
            self.rows.append(&mut added);
            self.rows.sort_by(|a, b| path_order(&a.path, &b.path));
            self.index();
        }
        self.load.iter_mut().for_each(|load| load.is_disturbed |= is_disturbed);
        (changed, is_disturbed)
    }

    /// Works out what a starting process holds. Returns true if any of it is unknown.
    pub fn read_at_start(&mut self, revision: &Revision) -> bool {
        let Some(Load { kind: kind @ LoadKind::Start { at, .. }, .. }) = self.load else {
            return false;
        };
        if let Some(removed) = self.removed.filter(|&removed| removed > at) {
            self.edit_directory_row(revision, Since::change(removed), |_| {});
        }
        let mut is_disturbed = false;
        self.edit_ranks(.., |row| is_disturbed |= row.read_in(kind));
        self.load.iter_mut().for_each(|load| load.is_disturbed |= is_disturbed);
        is_disturbed
    }

    /// Edits the directory's row, which represents removed files that have no row of their own.
    pub fn edit_directory_row(
        &mut self,
        revision: &Revision,
        since: Since,
        edit: impl FnOnce(&mut Row),
    ) {
        let path = revision.directory();
        let position = self.position(&path).unwrap_or_else(|position| {
            self.rows.insert(position, Row::new(path, since));
            position
        });
        self.rows[position].since = since;
        edit(&mut self.rows[position]);
        self.index();
    }

    /// Drops the rows of removed files: those that are proven, and those beyond a limit.
    pub fn prune(&mut self, revision: &Revision) {
        let unproven = self.unproven().filter(|row| row.disk.is_none()).count();
        if self.rows.len() == revision.files.len() + unproven && unproven <= MOST_REMOVED {
            return;
        }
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
        match surplus {
            Some(since) => {
                self.edit_directory_row(revision, since, |row| row.evidence = Evidence::Sent)
            }
            None => self.index(),
        }
    }

    fn edit(&mut self, position: usize, edit: impl FnOnce(&mut Row)) {
        let row = &mut self.rows[position];
        let before = slot(row.rank());
        edit(row);
        if slot(row.rank()) != before {
            self.ranks[before].remove(&position);
            self.ranks[slot(row.rank())].insert(position);
        }
    }

    pub fn edit_path(&mut self, path: &Path, edit: impl FnOnce(&mut Row)) {
        if let Ok(position) = self.position(path) {
            self.edit(position, edit);
        }
    }

    pub fn edit_ranks(&mut self, ranks: impl RangeBounds<Rank>, mut edit: impl FnMut(&mut Row)) {
        for position in Vec::from_iter(self.positions(ranks)) {
            self.edit(position, &mut edit);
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

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    fn position(&self, path: &Path) -> Result<usize, usize> {
        self.rows.binary_search_by(|row| path_order(&row.path, path))
    }

    pub fn row(&self, path: &Path) -> Option<&Row> {
        Some(&self.rows[self.position(path).ok()?])
    }

    /// The weakest evidence first.
    pub fn ranked(&self, ranks: impl RangeBounds<Rank>) -> impl Iterator<Item = &Row> {
        self.positions(ranks).map(|position| &self.rows[position])
    }

    pub fn unproven(&self) -> impl Iterator<Item = &Row> {
        self.ranked(UNPROVEN)
    }

    pub fn is_proven(&self) -> bool {
        self.unproven().next().is_none()
    }

    pub fn is_behind(&self) -> bool {
        self.ranked(BEHIND).next().is_some()
    }

    /// Whether some file is known to differ, and not merely unknown. No probe could then show a
    /// match.
    pub fn is_surely_behind(&self) -> bool {
        self.ranked(BEHIND).any(|row| row.holds != Content::Unknown)
    }

    /// Whether the process started on exactly these files, and has not been seen using them.
    pub fn is_as_started(&self) -> bool {
        self.ranks[slot(Some(Evidence::Started))].len() == self.rows.len()
    }

    fn positions(&self, ranks: impl RangeBounds<Rank>) -> impl Iterator<Item = usize> {
        let all = [None].into_iter().chain(Evidence::VARIANTS.iter().copied().map(Some));
        let wanted = all.zip(&self.ranks).filter(move |(rank, _)| ranks.contains(rank));
        wanted.flat_map(|(_, positions)| positions.iter().copied())
    }

    fn index(&mut self) {
        let mut ranks: [Vec<usize>; RANKS] = Default::default();
        self.rows.iter().enumerate().for_each(|(index, row)| ranks[slot(row.rank())].push(index));
        self.ranks = ranks.map(BTreeSet::from_iter);
    }
}

fn slot(rank: Rank) -> usize {
    rank.map_or(0, |evidence| evidence as usize + 1)
}

/// The evidence that the process holds what is on disk. `None` if it does not, or may not.
pub type Rank = Option<Evidence>;

pub const BEHIND: RangeToInclusive<Rank> = ..=None;
pub const RELOADED: RangeInclusive<Rank> = Some(Evidence::Sent)..=Some(Evidence::Read);
pub const UNPROVEN: RangeTo<Rank> = ..Some(Evidence::Unchanged);
const RANKS: usize = Evidence::VARIANTS.len() + 1;
/// The kernel gives a process's start up to this much too early. Files are often written just before.
pub const START_TICK: Duration = Duration::from_millis(10);
/// Bounds the memory of a directory in which names come and go.
const MOST_REMOVED: usize = 1000;
