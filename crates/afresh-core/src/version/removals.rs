//! Waits briefly when TLS material is removed from a directory, in case it is being replaced.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::generation::Version;
use super::observation::Observation;
use super::review::Review;
use crate::digest::Digest;
use crate::snapshot::File;

#[derive(Default)]
pub(super) struct Removals {
    /// The wait of the previous check.
    earlier: Option<Wait>,
    /// The wait of the current check.
    present: Option<Wait>,
    /// Files that recently appeared as copies of other files, and when. Their removal causes no
    /// wait.
    copies: HashMap<Arc<Path>, (Digest, Instant)>,
}

impl Removals {
    /// Call this at the start of each check.
    pub fn begin(&mut self, now: Instant) {
        self.earlier = self.present.take();
        self.copies.retain(|_, (_, since)| now < *since + COPY_LIFETIME);
    }

    /// Returns `NotReady` while waiting for a removed file to come back.
    pub fn check(
        &mut self,
        review: Review<'_>,
        now: Instant,
        wall: SystemTime,
    ) -> Result<(), Observation> {
        let left = review.scope.files.iter().filter(|positions| positions.new.is_none());
        let left =
            left.filter_map(|it| it.old.filter(|&at| review.old.inventory.analysis(at).is_some()));
        let is_copy =
            |file: &File| self.copies.get(file.path()).is_some_and(|it| it.0 == file.digest());
        let left = Vec::from_iter(left.map(|at| review.old.file(at)).filter(|it| !is_copy(it)));
        // Contents that still exist under another name were a temporary copy, or were renamed.
        let (_, gone) = split_by_presence(left, review.new);
        if gone.is_empty() {
            return Ok(());
        }
        let paths = Vec::from_iter(gone.into_iter().map(File::shared_path));
        let earlier = self.earlier.clone().filter(|wait| wait.paths == paths);
        let wait = earlier.unwrap_or(Wait { paths, ends: now + WAIT, shown: wall + WAIT });
        if now >= wait.ends {
            return Ok(());
        }
        let Wait { paths, shown, .. } = self.present.insert(wait);
        Err(Observation::not_ready(&paths[0], "was removed, and may yet come back", Some(*shown)))
    }

    /// Records which new files of a valid version are copies of existing files.
    pub fn note_copies(&mut self, review: Review<'_>, now: Instant) {
        if review.is_first {
            return;
        }
        let came = review.scope.files.iter().filter(|positions| positions.old.is_none());
        let came =
            came.filter_map(|it| it.new.filter(|&at| review.new.inventory.analysis(at).is_some()));
        let (copies, _) =
            split_by_presence(came.map(|at| review.new.file(at)).collect(), review.old);
        // If the original disappeared in the same change, the file was renamed rather than copied.
        let left = review.scope.files.iter().filter(|positions| positions.new.is_none());
        let mut left =
            Vec::from_iter(left.filter_map(|it| Some(review.old.file(it.old?).digest())));
        left.sort_unstable();
        for file in copies.into_iter().filter(|file| left.binary_search(&file.digest()).is_err()) {
            self.copies.insert(file.shared_path(), (file.digest(), now));
        }
    }
}

/// Splits `files` into those whose contents exist in `version`, and the rest.
fn split_by_presence<'a>(
    files: Vec<&'a File>,
    version: &Version,
) -> (Vec<&'a File>, Vec<&'a File>) {
    if files.is_empty() {
        return (files, Vec::new());
    }
    let mut wanted = Vec::from_iter(files.iter().map(|file| file.digest()));
    wanted.sort_unstable();
    let digests = version.files().map(File::digest);
    let mut present = Vec::from_iter(digests.filter(|digest| wanted.binary_search(digest).is_ok()));
    present.sort_unstable();
    files.into_iter().partition(|file| present.binary_search(&file.digest()).is_ok())
}

#[derive(Clone)]
struct Wait {
    /// Never empty.
    paths: Vec<Arc<Path>>,
    ends: Instant,
    shown: SystemTime,
}

const WAIT: Duration = Duration::from_secs(2);

/// A copy older than this may be in use, so its removal is waited for like any other.
const COPY_LIFETIME: Duration = Duration::from_secs(60);
