//! What is loaded when afresh starts, and the record that tells the next run.

use std::collections::BTreeSet;
use std::time::Duration;

use afresh_core::{Digest, Problem};

use super::history::Since;
use super::loaded::Content::{self, Recorded, Unknown};
use super::loaded::{BEHIND, Evidence, Row};
use super::{RELOAD_TIME, Set};
use crate::record::{self, FileRecord, MOST_ENTRIES, SetRecord};
use crate::{File, Revision, RuleConfig, TargetKind, Time};

/// What is known of the time before the first valid revision.
pub enum Prior {
    /// There is no record. The files on disk are assumed to be in use.
    Nothing,
    /// The record is of another list of paths, so a change may be owed that it does not show.
    OtherPaths,
    /// The files were unusable at first, so the first valid revision is a change.
    Unusable,
    Record(Box<SetRecord>),
}

impl Prior {
    pub fn of(record: SetRecord, inputs: Digest) -> Self {
        match SetRecord::blank(inputs) {
            blank if record == blank => Self::Unusable,
            blank if record.inputs == blank.inputs => Self::Record(record.into()),
            _ => Self::OtherPaths,
        }
    }

    /// Whether the record says what its process has loaded. If not, that is inferred from the
    /// files' times.
    pub fn knows_process(&self) -> bool {
        matches!(self, Self::Record(it) if !it.is_of_another_process && !it.lacks_file_list())
    }
}

impl Set {
    /// A tolerated flaw in a file that, by the record, has been replaced. The core accepts the
    /// first files that it sees, but an action must not deliver such a replacement.
    pub fn flawed_replacement(&self, revision: &Revision) -> Option<Problem> {
        let Some(Prior::Record(record)) = &self.prior else { return None };
        let is_replacement = |flaw: &&Problem| {
            let Some(file) = flaw.path().and_then(|path| revision.file(path)) else { return false };
            let loaded =
                record.files.get(&*record::name(&file.path)).and_then(|it| it.hash.as_ref());
            loaded
                .and_then(|hex| Digest::from_hex(hex))
                .is_some_and(|recorded| !file.has_recorded_hash(recorded))
        };
        revision.tolerated_flaws.iter().find(is_replacement).cloned()
    }

    /// Fills `loaded` from the first valid revision.
    pub fn begin(&mut self, prior: Prior, revision: &Revision, rule: &RuleConfig, now: Time) {
        let has_target = rule.target != TargetKind::None;
        let catch_up = rule.catch_up || matches!(prior, Prior::OtherPaths);
        // With no process to compare times with, use the newest leaf: a server that presents it has
        // loaded since it was written. CAs are excepted, since many servers read them only at
        // start.
        let leaves = revision.certificates.iter().filter_map(|leaf| revision.file(&leaf.path));
        let last_leaf = leaves.filter(|file| !file.is_trust()).map(|file| file.modified).max();
        let baseline = |file: &File| match last_leaf.filter(|_| !has_target && !file.is_trust()) {
            Some(leaf) if file.modified <= leaf + WRITTEN_TOGETHER => Evidence::Unchanged,
            _ => Evidence::Assumed,
        };
        let rows = revision.files.iter().map(|file| {
            let mut row = Row::new(file.path.clone(), Since::times_of(file, now));
            row.disk = Some(file.clone());
            row.take(baseline(file));
            match prior {
                Prior::Unusable => {
                    (row.holds, row.since) = (Unknown, Since::change(row.since.touched))
                }
                // With no process to compare the files with, catching up means acting once.
                _ if catch_up && !has_target => row.holds = Unknown,
                _ => {}
            }
            row
        });
        self.loaded.fill(rows.collect());
        if let Prior::Record(record) = prior {
            self.restore(&record, revision, rule, now);
        }
    }

    fn restore(&mut self, record: &SetRecord, revision: &Revision, rule: &RuleConfig, now: Time) {
        let digest = |hex: &Option<String>| hex.as_deref().and_then(Digest::from_hex);
        self.delivered = digest(&record.delivered);
        // An earlier release identified a keystore by `bytes_digest`.
        let is_this = |known| [revision.digest, revision.bytes_digest].map(Some).contains(&known);
        self.attempt.restarted = is_this(digest(&record.restarted));
        let is_same = is_this(self.delivered);
        let has_target = rule.target != TargetKind::None;
        self.loaded.edit_ranks(.., |row| {
            let Some(file) = row.disk.clone() else { return };
            let name = record::name(&file.path);
            let is_newer = record.modified.is_none_or(|seen| file.modified > seen);
            let unlisted = match (record.assumed, record.uncovered) {
                (true, _) => Evidence::Assumed,
                (_, true) => Evidence::Sent,
                _ if file.is_trust() && !has_target => Evidence::Assumed,
                _ => Evidence::Unchanged,
            };
            (row.holds, row.evidence) = match record.files.get(&*name) {
                Some(it) => (digest(&it.hash).map_or(Unknown, Recorded), it.evidence),
                None if is_same || (self.delivered.is_some() && !is_newer) => {
                    (row.on_disk(), unlisted)
                }
                None => (Unknown, unlisted),
            };
            row.recognise();
            // The file is in a new directory, whose time is unreliable: any write in a directory
            // overwrites the time at which it was renamed into place.
            let is_undated = !file.is_relinked
                && !record.directories.is_empty()
                && !record.directories.contains(&file.directory);
            // Date the change, for a process that started while afresh was down. A rewritten file
            // may have held other contents in between. A new symlink to the same file is no change.
            row.since.changed = match row.is_behind() {
                true if is_undated => Some(now.instant),
                true => Some(row.since.touched),
                false if record.lacks_file_list() => None,
                false => is_newer.then(|| now.instant_of(file.written).min(now.instant)),
            };
            let is_caught_up = rule.catch_up && has_target && row.evidence == Evidence::Assumed;
            if (record.loading && is_newer) || is_caught_up {
                self.attempt.restarted = false;
                row.holds = Unknown;
            }
        });

        // The times of the remaining files cannot show whether a file was removed.
        let names = revision.files.iter().map(|file| record::name(&file.path));
        let still_there = names.filter(|name| record.files.contains_key(&**name)).count();
        let has_only_grown =
            (1..MOST_ENTRIES).contains(&still_there) && still_there == record.files.len();
        let may_have_lost = digest(&record.listing) != revision.listing && !has_only_grown;
        if may_have_lost || (!is_same && !self.loaded.is_behind()) {
            let since = if is_same { now.instant_of(std::time::UNIX_EPOCH) } else { now.instant };
            self.loaded.edit_directory_row(revision, Since::change(since), |row| match is_same {
                true => row.evidence = Evidence::Sent,
                false => row.holds = Unknown,
            });
        }
        if record.loading && self.loaded.load.is_none() {
            self.begin_reload(now.instant, Some(now.instant + RELOAD_TIME));
        }
    }

    /// With `is_reloading`, changed files are recorded as unknown: if afresh dies now, the next run
    /// cannot tell how far the reload got.
    pub fn record(&self, is_reloading: bool) -> Option<SetRecord> {
        let Some(revision) = &self.history.newest else {
            return match self.prior.as_ref()? {
                Prior::Record(record) => Some(SetRecord::clone(record)),
                Prior::Unusable => Some(SetRecord::blank(self.config.inputs)),
                Prior::Nothing | Prior::OtherPaths => None,
            };
        };
        let is_known = |row: &Row| row.holds != Unknown && !(is_reloading && row.is_behind());
        let hex = |digest: Digest| digest.expose_hex();
        let files = self.loaded.ranked(..).map(|row| {
            let hash = match row.holds {
                _ if !is_known(row) => None,
                Content::File(digest) => Some(hex(record::hash_with_path(&row.path, digest))),
                Recorded(recorded) => Some(hex(recorded)),
                _ => None,
            };
            (record::name(&row.path).into_owned(), FileRecord { hash, evidence: row.evidence })
        });
        let directories = BTreeSet::from_iter(revision.files.iter().map(|file| file.directory));
        let expiry = self.validities_in_use().next();
        let is_listed = self.loaded.rows().len() == revision.files.len();
        let behind = || self.loaded.ranked(BEHIND);
        let fits = behind().nth(MOST_ENTRIES).is_none();
        Some(SetRecord {
            inputs: hex(self.config.inputs),
            delivered: self.delivered.filter(|_| fits && behind().all(is_known)).map(hex),
            assumed: self.loaded.unproven().any(|row| row.evidence == Evidence::Assumed),
            uncovered: !self.loaded.is_proven(),
            restarted: self.attempt.restarted.then(|| hex(revision.digest)),
            listing: revision.listing.filter(|_| is_listed).map(hex),
            leaves: self.probes.as_ref().map(|probes| probes.leaves.record()).unwrap_or_default(),
            files: files.take(MOST_ENTRIES).collect(),
            directories: directories.into_iter().take(MOST_ENTRIES).collect(),
            expiry: expiry.map(|(path, validity)| (record::name(path).into_owned(), validity)),
            modified: revision.modified(),
            is_of_another_process: false,
            loading: is_reloading || self.loaded.load.is_some(),
        })
    }
}

/// Files that are written within this time of one another belong to one change.
const WRITTEN_TOGETHER: Duration = Duration::from_secs(1);
