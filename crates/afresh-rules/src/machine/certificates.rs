//! The certificates of a rule's status. There may be many, so they are listed only on request.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use afresh_core::CertificateFacts;

use super::Machine;
use crate::set::{Evidence, History, Set};
use crate::status::{Certificate, CertificateStatus};

impl Machine {
    pub fn certificates(&self) -> Vec<CertificateStatus> {
        let of_set = |(index, set)| self.certificates_of(set, self.source(index));
        self.sets.iter().enumerate().flat_map(of_set).collect()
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
