//! Rebuilds a set's files from stored copies, as a scan would have read them.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use zeroize::Zeroizing;

use super::file::{File, Origin, Reader};
use super::names::filter;
use super::order::Key;
use super::secret;
use crate::digest::Digest;
use crate::disk::{Access, Permissions};
use crate::glob::Reach;
use crate::spec::{Input, Role, Spec};

/// A copy of one file.
pub struct StoredFile {
    /// The path of the original file.
    pub path: PathBuf,
    /// Its contents.
    pub bytes: Zeroizing<Vec<u8>>,
    /// The mode and owners of the copy.
    pub access: Access,
}

/// Parses the copies, sorted as in a snapshot. A file that matches no input gets `Role::Opaque`.
pub(crate) fn restore_files(spec: &Spec, stored: &[StoredFile]) -> Vec<Arc<File>> {
    let mut inputs: HashMap<&Path, Vec<usize>> = HashMap::new();
    for (index, input) in spec.inputs.iter().enumerate() {
        inputs.entry(&input.path).or_default().push(index);
    }
    let globs = Vec::from_iter((0..spec.inputs.len()).filter(|&it| spec.inputs[it].glob.is_some()));
    let mut wanted = BTreeMap::new();
    for file in stored {
        let is_within = |above: &&Path| {
            file.path.strip_prefix(above).is_ok_and(|rest| rest.iter().all(filter(spec)))
        };
        let above = file.path.ancestors().filter(is_within).filter_map(|path| inputs.get(path));
        let is_match = |input: &Input| {
            input.glob.as_ref().is_some_and(|glob| glob.reach(&file.path) == Reach::Within)
        };
        let matching = globs.iter().copied().filter(|&index| is_match(&spec.inputs[index]));
        let mut indices = Vec::from_iter(above.flatten().copied().chain(matching));
        indices.sort_unstable();
        let roles = indices.iter().map(|&index| (index, spec.inputs[index].role));
        for (input, role) in roles.chain(indices.is_empty().then_some((0, Role::Opaque))) {
            wanted.entry(Key(file.path.as_path().into(), role)).or_insert((input, file));
        }
    }
    let read = |(Key(path, role), &(input, file)): (&Key, &(usize, &StoredFile)), passwords| {
        let origin = Origin {
            path: path.clone(),
            role: *role,
            input,
            is_listed: spec.inputs.get(input).is_none_or(|input| input.path != **path),
            is_committed: false,
            is_mount_point: false,
            is_relinked: false,
            directory: 0,
            written: SystemTime::UNIX_EPOCH,
            modified: SystemTime::UNIX_EPOCH,
            permissions: Some(Permissions { file: file.access, directories: Vec::new() }.into()),
        };
        Reader { spec, passwords }.file(origin, Digest::of(&file.bytes), Some(file.bytes.clone()))
    };
    let passwords = wanted.iter().filter(|(key, _)| key.1 == Role::Password);
    let passwords = Vec::from_iter(passwords.map(|it| read(it, &[])));
    let passwords = secret::passwords(spec, passwords.iter());
    wanted.iter().map(|it| Arc::new(read(it, &passwords))).collect()
}
