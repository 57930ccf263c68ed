//! The files and certificates of a rule's status. There may be many, so they are listed on request.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use afresh_core::CertificateFacts;

use super::Machine;
use crate::Revision;
use crate::set::{Evidence, History, Row, Set};
use crate::status::{Certificate, CertificateStatus, FileStatus, RuleStatus};

impl Machine {
    /// Adds the lists of files and certificates, which [`Self::status`] leaves empty.
    pub fn add_lists(&self, status: &mut RuleStatus) {
        let of_set = |(index, set)| self.certificates_of(set, self.source(index));
        status.certificates = self.sets.iter().enumerate().flat_map(of_set).collect();
        status.files = self.files();
        let mut count: usize = self.sets.iter().map(|set| set.loaded.rows().len()).sum();
        // A file that is in several sets is listed once, with its weakest evidence.
        if self.sets.len() > 1 {
            let paths = self.sets.iter().flat_map(|set| set.loaded.rows()).map(|row| &row.path);
            count = HashSet::<_>::from_iter(paths).len();
            status.certificates = merge(std::mem::take(&mut status.certificates));
        }
        status.files_omitted = count.saturating_sub(MOST_FILES);
    }

    fn files(&self) -> Vec<FileStatus> {
        let rows = self.sets.iter().flat_map(|set| set.loaded.ranked(..).take(MOST_FILES));
        let mut rows = Vec::from_iter(rows);
        // The status describes the source's files, so a file that differs from the staged one has
        // no evidence.
        let newer = self.stage.as_ref().and_then(|stage| stage.newer());
        let rank = |row: &Row| {
            let digest = |it: &Revision| it.file(&row.path).map(|file| file.digest);
            let in_place = row.disk.as_ref().map(|file| file.digest);
            row.rank().filter(|_| newer.is_none_or(|newer| digest(newer) == in_place))
        };
        rows.sort_by_key(|row| rank(row));
        let mut seen = HashSet::new();
        rows.retain(|row| seen.insert(&row.path));
        let files = rows.into_iter().take(MOST_FILES).map(|row| FileStatus {
            path: row.path.display().to_string(),
            evidence: rank(row).filter(|_| self.is_up()).map(|it| it.as_ref().to_owned()),
        });
        files.collect()
    }

    fn certificates_of(&self, set: &Set, source: &History) -> Vec<CertificateStatus> {
        let mut delivered: HashMap<_, Vec<_>> = HashMap::new();
        for facts in set.in_use.iter().flat_map(|revision| &revision.certificates).rev() {
            delivered.entry(&*facts.path).or_default().push(&**facts);
        }
        let found = source.found.iter().map(|(path, facts)| (&**path, facts.as_deref()));
        let mut found = BTreeMap::from_iter(found);
        let newest = source.newest.as_ref().or(set.history.newest.as_ref());
        let valid = newest.into_iter().flat_map(|revision| &revision.certificates);
        let mut on_disk: Vec<(&Path, _)> =
            valid.map(|it| (&*it.path, found.remove(&*it.path).unwrap_or(Some(&**it)))).collect();
        on_disk.extend(found);
        let status = on_disk.into_iter().map(|(path, disk)| {
            let delivered = delivered.get_mut(path).and_then(Vec::pop);
            let served = set.probes.as_ref().and_then(|probes| probes.served.get(path));
            CertificateStatus {
                path: path.display().to_string(),
                disk: disk.map(Into::into),
                in_use: served.map(Certificate::from).or(delivered.map(Into::into)),
                verified: served.is_some(),
                proven: served.is_some() || delivered.is_some_and(|it| self.is_loaded(set, it)),
            }
        });
        status.collect()
    }

    /// Whether there is evidence that the process holds this version of a file.
    fn is_loaded(&self, set: &Set, facts: &CertificateFacts) -> bool {
        let delivered = set.in_use.as_ref().and_then(|revision| revision.file(&facts.path));
        let row = set.loaded.row(&facts.path).zip(delivered);
        self.is_up()
            && !set.never_read(&facts.path)
            && row.is_some_and(|(row, file)| row.has(file) && row.evidence >= Evidence::Started)
    }
}

fn merge(all: Vec<CertificateStatus>) -> Vec<CertificateStatus> {
    let certainty = |it: &CertificateStatus| (it.in_use == it.disk, it.proven, it.verified);
    let (mut merged, mut places) = (Vec::new(), HashMap::new());
    for status in all {
        let key = (status.path.clone(), status.disk.as_ref().map(|it| it.fingerprint.clone()));
        let place = *places.entry(key).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(known) if certainty(&status) < certainty(known) => *known = status,
            Some(_) => {}
            None => merged.push(status),
        }
    }
    merged
}

const MOST_FILES: usize = 100;
