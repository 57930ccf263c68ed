//! `--stage-link`: directories elsewhere that each show one directory of the stage. Its calls block.
//!
//! A mount of that directory would stay on one revision, so each is laid out as a kubelet's volume:
//!
//! ```text
//! ENTRY -> ..data/ENTRY
//! ..data -> STAGE/NAME         or SOURCE/NAME, while the stage is empty
//! ```

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use afresh_core::Spec;

use super::claim::list;
use super::directory::DATA;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// At the top of the stage.
    pub name: PathBuf,
    pub directory: PathBuf,
}

impl Link {
    /// Follows a switch of the stage at `root`. Only removes our own links: other entries may be
    /// mounts.
    pub(super) fn update(&self, root: &Path, spec: &Spec, is_empty: bool) -> io::Result<()> {
        let sources =
            spec.inputs.iter().flat_map(|it| std::path::absolute(it.path.join(&self.name)));
        let source = sources.into_iter().find(|path| path.is_dir());
        let shown = source.filter(|_| is_empty).unwrap_or_else(|| root.join(&self.name));
        let mut missing = HashSet::<OsString>::from_iter(entries(&shown));

        fs::create_dir_all(&self.directory)?;
        let (data, next) = (self.directory.join(DATA), self.directory.join(NEXT));
        // Replace the link even if its target is the same, since programs watch for this rename.
        if !is_empty || fs::read_link(&data).ok().as_ref() != Some(&shown) {
            let _ = fs::remove_file(&next);
            symlink(&shown, &next)?;
            fs::rename(next, data)?;
        }
        for name in entries(&self.directory) {
            let path = self.directory.join(&name);
            if !missing.remove(&name) && fs::read_link(&path).is_ok_and(|it| it.starts_with(DATA)) {
                fs::remove_file(path)?;
            }
        }
        let link = |name| symlink(Path::new(DATA).join(&name), self.directory.join(&name));
        missing.into_iter().try_for_each(link)
    }
}

/// Omits the kubelet's `..` entries. `directory` may be missing, since an empty volume is not
/// staged.
fn entries(directory: &Path) -> impl Iterator<Item = OsString> + use<> {
    let names = list(directory).unwrap_or_default().into_iter();
    names.filter(|name| !name.as_encoded_bytes().starts_with(b".."))
}

const NEXT: &str = "..data_tmp";
