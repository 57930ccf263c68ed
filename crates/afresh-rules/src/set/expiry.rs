//! When the certificates in use end.

use std::path::Path;
use std::time::SystemTime;

use super::Set;
use crate::File;

pub type Validity = (SystemTime, SystemTime);

impl Set {
    /// What a probe saw or, if none can tell, what was last delivered.
    pub fn validities_in_use(&self) -> impl Iterator<Item = (&Path, Validity)> {
        let served = self.probes.as_ref().map(|probes| &probes.served);
        let files = self.in_use.iter().flat_map(|revision| &revision.files);
        let dated = files.filter_map(|file| Some((&**file, file.validity()?)));
        // The CAs of a directory count as one bundle: a system's trust store always has some expired.
        let is_pooled = |(file, _): &(&File, _)| file.is_listed && file.is_trust();
        let pool = dated.clone().filter(is_pooled).max_by_key(|(_, (_, end))| *end);
        let delivered = dated.filter(move |it| !is_pooled(it)).chain(pool);
        let recorded = self.expiry.iter().filter(|_| self.in_use.is_none());
        let unseen = (delivered.map(|(file, validity)| (&*file.path, validity)))
            .chain(recorded.map(|(path, validity)| (Path::new(path), *validity)))
            .filter(move |(path, _)| served.is_none_or(|served| !served.contains_key(*path)));
        let seen = served.into_iter().flatten();
        seen.map(|(path, leaf)| (&**path, (leaf.not_before, leaf.not_after))).chain(unseen)
    }
}
