//! The mode and owners of a staged file: those of its source, minus any access that the source's
//! directories deny.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use afresh_core::{Access, Permissions, Spec};
use nix::unistd::{Gid, User, getgrouplist};

use crate::paths::resolve;

pub fn of(metadata: &fs::Metadata) -> Access {
    Access { mode: metadata.mode() & 0o777, owner: metadata.uid(), group: metadata.gid() }
}

/// The real paths of a stage's sources.
pub struct Sources(Vec<PathBuf>);

impl Sources {
    /// Call this only once, since the sources' mounts may hang later, when a rollback is due.
    pub fn find(spec: &Spec) -> Self {
        Self(spec.inputs.iter().map(|it| resolve(&it.path)).collect())
    }

    /// The access of each directory above both the stage and all sources, which protects both
    /// alike.
    pub fn shared(&self, stage: &Path) -> io::Result<Vec<Access>> {
        let stage = resolve(stage);
        let above = stage.ancestors().filter(|path| self.0.iter().all(|it| it.starts_with(path)));
        above.map(|path| Ok(of(&path.metadata()?))).collect()
    }
}

/// Computes the access of staged files. Their directories, below the shared ones, are open to all.
pub struct Narrowed<'a> {
    shared: &'a [Access],
    /// Most files are alike, and a look-up of groups is slow.
    known: HashMap<&'a Permissions, Access>,
}

impl<'a> Narrowed<'a> {
    pub fn new(shared: &'a [Access]) -> Self {
        Self { shared, known: HashMap::new() }
    }

    pub fn apply(&mut self, copy: &File, source: &'a afresh_core::File) -> io::Result<()> {
        let Some(source) = source.permissions() else { return Ok(()) };
        let narrow = || {
            let mut closed = source.directories.clone();
            for shared in self.shared {
                closed.iter().position(|it| it == shared).map(|index| closed.remove(index));
            }
            closed.into_iter().fold(source.file, |file, above| restrict(file, above, is_member))
        };
        apply(copy, *self.known.entry(source).or_insert_with(narrow))
    }
}

/// The access that admits only those who can reach `file` through `directory`. If no mode expresses
/// that exactly, it admits fewer.
fn restrict(file: Access, directory: Access, is_member: impl Fn(u32, u32) -> bool) -> Access {
    let [own, group, other] = [6, 3, 0].map(|shift| file.mode >> shift & 0o7);
    let admits_group = directory.mode & 0o010 != 0;
    let (group_id, group_bits) = match (admits_group, file.group == directory.group) {
        (true, true) => (file.group, group),
        (true, false) if group & other != 0 => (directory.group, group & other),
        _ => (file.group, 0),
    };
    let directory_owner_bits =
        || if is_member(directory.owner, file.group) { group } else { other };
    let owner_passes = || admits_group && is_member(file.owner, directory.group);
    let (owner, owner_bits) = match file.owner {
        owner if owner == directory.owner || (owner != ROOT && owner_passes()) => (owner, own),
        _ if directory.owner != ROOT && directory_owner_bits() != 0 => {
            (directory.owner, directory_owner_bits())
        }
        _ => (ROOT, own),
    };
    Access { mode: owner_bits << 6 | group_bits << 3, owner, group: group_id }
}

/// Gives a file of ours this access. If its group cannot be set, our own group gains no access.
fn apply(file: &File, wanted: Access) -> io::Result<()> {
    let before = of(&file.metadata()?);
    let mut present = before.mode;
    let mut set_mode = |mode| match std::mem::replace(&mut present, mode) == mode {
        true => Ok(()),
        false => file.set_permissions(fs::Permissions::from_mode(mode)),
    };
    // afresh reads its copies when it starts.
    let mut mode = wanted.mode | 0o400;
    set_mode(before.mode & mode)?;
    if before.group != wanted.group && fchown(file, None, Some(wanted.group)).is_err() {
        let shared = mode >> 3 & mode & 0o7;
        mode = mode & 0o700 | shared << 3 | shared;
    }
    set_mode(mode)?;
    if before.owner != wanted.owner {
        // If this fails we remain the owner, which is safe since we could read the source.
        let _ = fchown(file, Some(wanted.owner), None);
    }
    Ok(())
}

fn is_member(user: u32, group: u32) -> bool {
    let groups = User::from_uid(user.into())
        .ok()
        .flatten()
        .and_then(|user| getgrouplist(&CString::new(user.name).ok()?, user.gid).ok());
    groups.is_some_and(|groups| groups.contains(&Gid::from_raw(group)))
}

const ROOT: u32 = 0;

#[cfg(test)]
mod tests {
    use super::*;

    /// Users 1 to 4 are in the group of their own number, and user 1 in group 2 as well.
    fn is_member(user: u32, group: u32) -> bool {
        user == group || (user, group) == (1, 2)
    }

    fn may(user: u32, access: Access, bit: u32) -> bool {
        let shift = match (user == access.owner, is_member(user, access.group)) {
            (true, _) => 6,
            (_, true) => 3,
            _ => 0,
        };
        access.mode >> shift & bit != 0
    }

    fn all(modes: &[u32]) -> impl Iterator<Item = Access> {
        let owners = (0..4).flat_map(|owner| (0..4).map(move |group| (owner, group)));
        owners
            .flat_map(|(owner, group)| modes.iter().map(move |&mode| Access { mode, owner, group }))
    }

    #[test]
    fn nobody_gains_access() {
        for file in all(&[0o600, 0o640, 0o644, 0o604, 0o440]) {
            for directory in all(&[0o700, 0o710, 0o750, 0o701]) {
                let staged = restrict(file, directory, is_member);
                for user in (1..5).filter(|&user| may(user, staged, 4)) {
                    let could = may(user, directory, 1) && may(user, file, 4);
                    assert!(could, "{user} reads {staged:?}, from {file:?} in {directory:?}");
                }
            }
        }
    }

    #[test]
    fn the_usual_readers_keep_theirs() {
        let access = |(mode, owner, group)| Access { mode, owner, group };
        for (file, directory, staged) in [
            ((0o644, 0, 0), (0o700, 0, 0), (0o600, 0, 0)),
            ((0o640, 0, 2), (0o710, 0, 2), (0o640, 0, 2)),
            ((0o644, 0, 0), (0o750, 0, 2), (0o640, 0, 2)),
            ((0o600, 1, 1), (0o710, 0, 2), (0o600, 1, 1)),
            ((0o644, 0, 0), (0o700, 3, 3), (0o400, 3, 0)),
        ] {
            assert_eq!(restrict(access(file), access(directory), is_member), access(staged));
        }
    }
}
