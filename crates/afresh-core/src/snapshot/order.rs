//! The order of a set's files.

use std::cmp::Ordering;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::spec::Role;

/// The same order as `Path::cmp` for normalized paths, but faster: it does not parse components.
pub fn path_order(a: &Path, b: &Path) -> Ordering {
    let (a, b) = (a.as_os_str().as_bytes(), b.as_os_str().as_bytes());
    let rank = |byte: u8| if byte == b'/' { 0 } else { byte };
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let shared = 8 * words.take_while(|(a, b)| a == b).count();
    a[shared..].iter().map(|&byte| rank(byte)).cmp(b[shared..].iter().map(|&byte| rank(byte)))
}

/// A file's path as the user would name it, and its role.
#[derive(Clone)]
pub(super) struct Key(pub Arc<Path>, pub Role);

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        path_order(&self.0, &other.0).then(self.1.cmp(&other.1))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_library() {
        let tails = ["a", "a/b", "a.b", "a-b/c", "ab", "b"];
        let paths = ["/", "/etc/s", "/etc/ssl/certs/"]
            .map(|head| tails.map(|tail| format!("{head}{tail}")));
        for a in paths.as_flattened().iter().map(Path::new) {
            for b in paths.as_flattened().iter().map(Path::new) {
                assert_eq!(path_order(a, b), a.cmp(b), "{a:?} {b:?}");
            }
        }
    }
}
