//! One revision's directory in a stage.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use afresh_core::{Access, Digest, Spec, StoredFile, Version, open_as_own};

use super::access;
use super::names::{Names, Tree, tops};
use super::record::{self, Manifest};

pub struct Written {
    pub number: u64,
    pub path: PathBuf,
    pub version: Arc<Version>,
    /// Its entries at the top.
    pub tops: HashSet<OsString>,
}

/// What all revisions of a stage share.
pub struct Context {
    pub spec: Spec,
    pub names: Names,
    /// The access of the directories above both the stage and its sources.
    pub shared: Vec<Access>,
}

impl Written {
    /// Writes a whole revision to disk. Files that are unchanged from `beside` are hard-linked.
    pub fn create(
        parent: &Path,
        number: u64,
        version: &Arc<Version>,
        beside: Option<&Self>,
        context: &Context,
    ) -> io::Result<Self> {
        let tree = context.names.tree(version).map_err(io::Error::other)?;
        let path = parent.join(number.to_string());
        let written =
            Self { number, path, version: version.clone(), tops: tops(tree.keys().copied()) };
        written.fill(&tree, beside, context).inspect_err(|_| _ = remove(&written.path))?;
        Ok(written)
    }

    /// `None` if the revision was modified, or if the rule's paths now give its files other names.
    pub fn open(parent: &Path, number: u64, context: &Context) -> io::Result<Option<Self>> {
        let path = parent.join(number.to_string());
        let Some(manifest) = record::read::<Manifest>(&path.with_extension("json"))? else {
            return Ok(None);
        };
        let (mut names, mut stored) = (Vec::new(), Vec::new());
        for (name, source) in manifest.files() {
            let place = path.join(&name);
            let access = match place.symlink_metadata() {
                Ok(metadata) if metadata.is_file() => access::of(&metadata),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => return Ok(None),
            };
            stored.push(StoredFile { path: source, bytes: fs::read(place)?.into(), access });
            names.push(name);
        }
        let digests = stored.iter().map(|file| Digest::of(&file.bytes));
        let known: HashSet<&Path> = names.iter().map(PathBuf::as_path).collect();
        let is_intact = manifest.checksum
            == record::checksum(names.iter().map(|it| &**it).zip(digests))
            && stored
                .iter()
                .flat_map(|file| context.names.all(&file.path))
                .all(|it| known.contains(it));
        let version = Version::from_stored(&context.spec, &stored).ok().filter(|_| is_intact);
        let tops = tops(known.into_iter());
        Ok(version.map(|version| Self { number, path, version: version.into(), tops }))
    }

    /// Follows a `chmod` or `chown` of the source. `version` has the same contents, though a
    /// keystore in it may have another salt than the copy.
    pub fn update(&mut self, version: &Arc<Version>, context: &Context) -> io::Result<()> {
        let differs = self.version.permissions_digest() != version.permissions_digest();
        let old = std::mem::replace(&mut self.version, version.clone());
        if differs { self.narrow(context).inspect_err(|_| self.version = old) } else { Ok(()) }
    }

    /// Gives each file its mode and its owners again.
    pub fn narrow(&self, context: &Context) -> io::Result<()> {
        let mut narrowed = access::Narrowed::new(&context.shared);
        let mut tree = context.names.tree(&self.version).map_err(io::Error::other)?.into_iter();
        tree.try_for_each(|(name, file)| narrowed.apply(&open_as_own(&self.path.join(name))?, file))
    }

    fn fill(&self, tree: &Tree<'_>, beside: Option<&Self>, context: &Context) -> io::Result<()> {
        let directories: BTreeSet<_> =
            tree.keys().flat_map(|name| name.ancestors().skip(1)).chain([Path::new("")]).collect();
        directories.iter().try_for_each(|name| make_directory(&self.path.join(name)))?;
        let (mut narrowed, mut copies) = (access::Narrowed::new(&context.shared), 0);
        let earlier = beside.iter().flat_map(|it| it.version.files());
        let alike: HashSet<_> = earlier.map(|file| (file.path(), file.permissions())).collect();
        for (name, file) in tree {
            let (path, bytes) = (self.path.join(name), file.bytes().unwrap_or_default());
            // Hard links share their mode. A new mode may break the program, so it needs a copy.
            let is_alike = alike.contains(&(file.path(), file.permissions()));
            let old = beside.filter(|_| is_alike).map(|it| it.path.join(name));
            if old.is_some_and(|old| holds(&old, bytes) && fs::hard_link(old, &path).is_ok()) {
                continue;
            }
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            // A default ACL of the stage's directory would admit more users. Most files have none.
            let _ = rustix::fs::fremovexattr(&copy, "system.posix_acl_access");
            copy.write_all(bytes)?;
            narrowed.apply(&copy, file)?;
            copies += 1;
            if copies <= FEW {
                copy.sync_all()?;
            }
        }
        // One flush of the file system is quicker than thousands of single ones.
        match copies.max(directories.len()) > FEW {
            true => rustix::fs::syncfs(File::open(&self.path)?)?,
            false => {
                directories.iter().try_for_each(|it| File::open(self.path.join(it))?.sync_all())?
            }
        }
        let digests = tree.iter().map(|(name, file)| (*name, file.bytes_digest()));
        let checksum = record::checksum(digests);
        let sources = tree.iter().map(|(name, file)| (*name, file.path()));
        record::write(&self.path.with_extension("json"), Manifest::new(checksum, sources))
    }
}

/// Removes a revision's directory and its manifest.
pub fn remove(path: &Path) -> io::Result<()> {
    let results = [fs::remove_file(path.with_extension("json")), fs::remove_dir_all(path)];
    let mut errors = results.into_iter().filter_map(Result::err);
    errors.find(|error| error.kind() != ErrorKind::NotFound).map_or(Ok(()), Err)
}

/// Open to all, whatever the umask. The modes of the files say who may read.
pub fn make_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().mode(OPEN).create(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(OPEN))
}

/// Compares the bytes on disk, since someone may have written to the staged copy.
fn holds(path: &Path, bytes: &[u8]) -> bool {
    let mut copy = zeroize::Zeroizing::new(Vec::with_capacity(bytes.len() + 1));
    path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == bytes.len() as u64)
        && open_as_own(path).and_then(|mut file| file.read_to_end(&mut copy)).is_ok()
        && *copy == bytes
}

pub const OPEN: u32 = 0o755;
const FEW: usize = 32;
