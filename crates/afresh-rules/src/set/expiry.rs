//! When the certificates in use expire. They are kept sorted, so that a step looks only at the
//! first.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::Set;
use crate::Revision;

pub type Validity = (SystemTime, SystemTime);

/// A map from paths to values, which iterates in order of expiry.
pub struct ByEnd<T> {
    values: HashMap<Arc<Path>, (SystemTime, T)>,
    order: BTreeSet<(SystemTime, Arc<Path>)>,
}

/// The validities of the files of the revision in use.
#[derive(Default)]
pub struct Delivered {
    files: ByEnd<SystemTime>,
    /// The CAs of a directory count as one bundle: a system's trust store always has some expired.
    pool: ByEnd<SystemTime>,
}

impl Set {
    /// The certificates in use, earliest expiry first: those that a probe saw or, if none can tell,
    /// those last delivered.
    pub fn validities_in_use(&self) -> impl Iterator<Item = (&Path, Validity)> {
        let served = self.probes.as_ref().map(|probes| &probes.served);
        let seen = served.into_iter().flat_map(ByEnd::iter);
        let seen = seen.map(|(path, end, leaf)| (path, (leaf.not_before, end), true));
        let delivered = |(path, end, &start)| (path, (start, end), false);
        let Delivered { files, pool } = &self.validities;
        let recorded = self.expiry.iter().filter(|_| self.in_use.is_none());
        let recorded = recorded.map(|(path, validity)| (Path::new(path), *validity, false));
        // The recorded entry applies only with no revision in use. `pool` is empty then, so this
        // stays sorted.
        let last = pool.iter().next_back().map(delivered).into_iter().chain(recorded);
        merge(seen, merge(files.iter().map(delivered), last))
            .filter(move |(path, _, is_seen)| {
                *is_seen || served.is_none_or(|it| it.get(path).is_none())
            })
            .map(|(path, validity, _)| (path, validity))
    }

    pub(super) fn take_into_use(&mut self, revision: Option<Arc<Revision>>) {
        let old = std::mem::replace(&mut self.in_use, revision);
        let Some(new) = &self.in_use else { return self.validities = Delivered::default() };
        if old.as_ref().is_some_and(|old| Arc::ptr_eq(old, new)) {
            return;
        }
        let Delivered { files, pool } = &mut self.validities;
        for (was, is) in new.differences(old.as_deref()) {
            if let Some(was) = was {
                files.remove(&was.path);
                pool.remove(&was.path);
            }
            if let Some((file, (start, end))) = is.and_then(|file| Some((file, file.validity()?))) {
                let list = if file.is_listed && file.is_trust() { &mut *pool } else { &mut *files };
                list.insert(file.path.clone(), end, start);
            }
        }
    }
}

impl<T> ByEnd<T> {
    pub fn get(&self, path: &Path) -> Option<&T> {
        self.values.get(path).map(|(_, value)| value)
    }

    pub fn insert(&mut self, path: Arc<Path>, end: SystemTime, value: T) {
        self.remove(&path);
        self.order.insert((end, path.clone()));
        self.values.insert(path, (end, value));
    }

    pub fn remove(&mut self, path: &Path) {
        if let Some((path, (end, _))) = self.values.remove_entry(path) {
            self.order.remove(&(end, path));
        }
    }

    fn iter(&self) -> impl DoubleEndedIterator<Item = (&Path, SystemTime, &T)> {
        self.order.iter().filter_map(|(end, path)| Some((&**path, *end, self.get(path)?)))
    }
}

impl<T> Default for ByEnd<T> {
    fn default() -> Self {
        Self { values: HashMap::new(), order: BTreeSet::new() }
    }
}

/// The flag says whether a probe saw the certificate.
type Entry<'a> = (&'a Path, Validity, bool);

/// Merges two lists that are sorted by expiry. On a tie, `a` comes first.
fn merge<'a>(
    a: impl Iterator<Item = Entry<'a>>,
    b: impl Iterator<Item = Entry<'a>>,
) -> impl Iterator<Item = Entry<'a>> {
    let (mut a, mut b) = (a.peekable(), b.peekable());
    std::iter::from_fn(move || {
        let limit = b.peek().map(|(_, (_, end), _)| *end);
        a.next_if(|(_, (_, end), _)| limit.is_none_or(|limit| *end <= limit)).or_else(|| b.next())
    })
}
