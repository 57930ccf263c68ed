//! Files that someone has begun to write and has not closed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::snapshot::Snapshot;

/// How long to wait for a writer to close its file. Some never do.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// By real path.
#[derive(Default)]
pub(super) struct Writers(HashMap<PathBuf, Writer>);

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
impl Writers {
    /// Records a new file. It counts as being written only while it is empty, since `link` creates
    /// a complete file and no close event follows.
    pub fn created(&mut self, real: &Path, now: Instant) {
        self.0.insert(real.to_owned(), Writer { since: now, last_write: None });
    }

    pub fn wrote(&mut self, real: &Path, now: Instant) -> Write {
        match self.0.get_mut(real) {
            Some(Writer { since, last_write: Some(last) }) if now < *last + MAX_WAIT => {
                *last = now;
                if now < *since + MAX_WAIT { Write::Awaited } else { Write::Endless }
            }
            _ => {
                self.0.insert(real.to_owned(), Writer { since: now, last_write: Some(now) });
                Write::First
            }
        }
    }

    /// The file was closed, removed or renamed, or another took its name.
    pub fn finished(&mut self, real: &Path) {
        self.0.remove(real);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The files whose writers we no longer wait for.
    pub fn busy_files(&self, now: Instant) -> Vec<PathBuf> {
        let overdue = self.0.iter().filter(|(_, writer)| now >= writer.since + MAX_WAIT);
        overdue.map(|(real, _)| real.clone()).collect()
    }

    /// The first file of `snapshot` to wait for, and until when.
    pub fn awaited(&mut self, snapshot: &Snapshot, now: Instant) -> Option<(PathBuf, Instant)> {
        self.0.retain(|_, writer| now < writer.last_write.unwrap_or(writer.since) + MAX_WAIT);
        if self.0.is_empty() {
            return None;
        }
        // Hashing each path of a large set would cost more than all the rest of a look.
        let few =
            (self.0.len() <= 8).then(|| Vec::from_iter(self.0.keys().map(|it| it.as_os_str())));
        snapshot.locations().find_map(|(file, real, size)| {
            if few.as_ref().is_some_and(|few| !few.contains(&real.as_os_str())) {
                return None;
            }
            let writer = self.0.get(real)?;
            let until = writer.since + MAX_WAIT;
            (now < until && (writer.last_write.is_some() || size == 0))
                .then(|| (file.path().to_owned(), until))
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Write {
    First,
    /// By a writer that we are already waiting for.
    Awaited,
    /// By a writer that we have given up on.
    Endless,
}

struct Writer {
    since: Instant,
    last_write: Option<Instant>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_for_a_writer_ends_and_starts_again_after_a_pause() {
        let (mut writers, path, start) = (Writers::default(), Path::new("/a"), Instant::now());
        let mut write_at = |seconds| writers.wrote(path, start + Duration::from_secs(seconds));
        assert_eq!(write_at(0), Write::First);
        assert_eq!(write_at(4), Write::Awaited);
        assert_eq!(write_at(6), Write::Endless);
        assert_eq!(write_at(10), Write::Endless);
        assert_eq!(write_at(16), Write::First);
    }
}
