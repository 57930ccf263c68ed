//! `--stage-link`: directories elsewhere that each show one directory of the stage. Its calls block.
//!
//! A mount of that directory would stay on one revision, so each is laid out as a kubelet's volume:
//!
//! ```text
//! ENTRY -> ..data/ENTRY
//! ..data -> STAGE/NAME         or SOURCE/NAME, while the stage is empty
//! .ENTRY -> SOURCE/NAME/.ENTRY for a name that is never staged
//! ```

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use afresh_core::{Spec, is_member};

use super::claim::list;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// At the top of the stage.
    pub name: PathBuf,
    pub directory: PathBuf,
}

impl Link {
    /// Follows a switch of the stage at `root`. Whatever is no link of ours stays: it may be a mount.
    pub(super) fn update(&self, root: &Path, spec: &Spec, is_empty: bool) -> io::Result<()> {
        let sources =
            spec.inputs.iter().flat_map(|it| std::path::absolute(it.path.join(&self.name)));
        let source = sources.into_iter().find(|path| path.is_dir());
        let shown = source.clone().filter(|_| is_empty).unwrap_or_else(|| root.join(&self.name));
        let unstaged = source.iter().flat_map(|source| {
            let names = entries(source).filter(|name| !is_member(name));
            names.map(|name| (name.clone(), source.join(name)))
        });
        let staged = entries(&shown).map(|name| (name.clone(), Path::new(DATA).join(name)));
        let wanted: HashMap<_, _> = unstaged.chain(staged).collect();

        fs::create_dir_all(&self.directory)?;
        // Also if it leads where it did, since programs watch for this rename.
        let next = self.directory.join(NEXT);
        let _ = fs::remove_file(&next);
        symlink(&shown, &next)?;
        fs::rename(next, self.directory.join(DATA))?;
        for name in entries(&self.directory) {
            let path = self.directory.join(&name);
            let is_outdated = |target: PathBuf| {
                let is_ours = target.starts_with(DATA) || target.parent() == source.as_deref();
                is_ours && wanted.get(&name) != Some(&target)
            };
            if fs::read_link(&path).is_ok_and(is_outdated) {
                fs::remove_file(path)?;
            }
        }
        wanted.into_iter().try_for_each(|(name, target)| {
            match symlink(target, self.directory.join(name)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
                result => result,
            }
        })
    }
}

/// Without the kubelet's own. A volume with no files has no directory in the stage.
fn entries(directory: &Path) -> impl Iterator<Item = OsString> + use<> {
    let names = list(directory).unwrap_or_default().into_iter();
    names.filter(|name| !name.as_encoded_bytes().starts_with(b".."))
}

const DATA: &str = "..data";
const NEXT: &str = "..data_tmp";
